# node.sh NAME ADDRESS PROGRAMS: the daemons of one node, in the node's folder and its own namespaces.
set -eu
name=$1 address=$2 programs=$3
echo "$name" >/proc/sys/kernel/hostname

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mount --bind log /var/log
# Mounted again, each hierarchy starts at this node's cgroup, and shows no other.
umount --recursive /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
for controller in $(cut -d: -f2 /proc/self/cgroup); do
  mkdir "/sys/fs/cgroup/${controller#name=}"
  mount -t cgroup -o "${controller/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
done
mount --make-rshared /
mkdir /sys/fs/cgroup/cpu/k8s.io
cp /sys/fs/cgroup/cpu/cpu.shares /sys/fs/cgroup/cpu/k8s.io/ # All pods together would else weigh as one process.
echo 1 >/proc/sys/net/ipv4/ip_forward
# A connection to a pod that has gone is refused at once. It would else be routed back and forth until it
# timed out, and a client that waited for that would send, and lose, fewer requests.
nft 'add table ip gone; add chain ip gone forward { type filter hook forward priority 0; }
  add rule ip gone forward iif eth0 oif eth0 ct status & dnat == 0 ip protocol tcp reject with tcp reset'

# The kubelet sets these three for the whole machine. It gets private files instead, and the rest read-only.
for folder in kernel vm; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

containerd --config=containerd.toml >log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.1; done
"$programs/kubelet" --kubeconfig=../admin.kubeconfig --config=kubelet.json --node-ip="$address" \
  --housekeeping-interval=60s >log/kubelet.log 2>&1 &
# The conntrack settings are the whole machine's too, and zero leaves them alone.
"$programs/kube-proxy" --kubeconfig=../admin.kubeconfig --proxy-mode=nftables --conntrack-max-per-core=0 \
  --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 \
  --oom-score-adj="$(cat /proc/self/oom_score_adj)" >log/kube-proxy.log 2>&1 &
wait -n
echo "a daemon has exited: see $PWD/log"
