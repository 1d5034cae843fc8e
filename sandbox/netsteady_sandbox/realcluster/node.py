"""A node: containerd, a kubelet and kube-proxy, on a link to the control plane's bridge."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..process import Process
from ..programs import program
from . import cgroups
from .host import run
from .images import BUSYBOX, Image
from .isolation import ADDRESS, BRIDGE

# containerd fills this in, and the node turns Ready, only when the node has been given a pod CIDR.
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "{{.PodCIDR}}", "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}
_CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{sandbox_image}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/run/cni-config", conf_template = "{home}/network.json" }}
[plugins."io.containerd.internal.v1.opt"]
  path = "/run/opt"
"""


class Node:
    def __init__(self, name: str, address: str, home: Path, ca: Path) -> None:
        self.name, self.address, self.home = name, address, home
        (home / "log").mkdir(parents=True)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            # With no cgroup for the pod, the kubelet panics if it ever believes that one needs resizing.
            "featureGates": {"InPlacePodVerticalScaling": False},
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "failCgroupV1": False,
            "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
            "resolvConf": "",
            "clusterDNS": ["10.96.0.10"],  # Nothing is there, but without it each pod gets a Warning.
            "volumePluginDir": "/run/volume-plugins",
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "10Mi"},
            "authentication": {"x509": {"clientCAFile": str(ca)}},
            "authorization": {"mode": "AlwaysAllow"},
        }
        (home / "kubelet.json").write_text(json.dumps(kubelet))
        (home / "network.json").write_text(json.dumps(_NETWORK))
        (home / "containerd.toml").write_text(_CONTAINERD.format(sandbox_image=BUSYBOX, home=home))
        self.daemons = Process(
            [
                *cgroups.joining(cgroups.create(name, weight=3)),
                *("nsenter", f"--net=/run/netns/{name}"),
                *("unshare", "--mount", "--uts", "--ipc", "--cgroup", f"--wd={home}"),
                *("bash", Path(__file__).with_suffix(".sh"), name, address, program("kube-apiserver").parent),
            ],
            home / "log" / f"{name}.log",
        )

    def start(self) -> None:
        run("ip", "netns", "add", self.name)
        run("ip", "link", "add", self.name, "type", "veth", "peer", "eth0", "netns", self.name)
        run("ip", "link", "set", self.name, "master", BRIDGE, "up")
        for command in (
            "link set lo up",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
            f"route add default via {ADDRESS}",
        ):
            run("ip", "-netns", self.name, *command.split())
        self.daemons.start()

    def load(self, *images: Image) -> None:
        self.daemons.await_ready(self._has_containerd)
        for image in images:
            run(*self._ctr(), "images", "import", image.archive)

    def kill_container(self, container_id: str) -> None:
        """SIGKILL, as from the kernel when memory runs out."""
        run(*self._ctr(), "tasks", "kill", "--signal=SIGKILL", container_id.rpartition("/")[2])

    @contextlib.contextmanager
    def dropping(self, match: str) -> Iterator[None]:
        """Loses the packets from the node, or to or from its pods, that an nftables expression matches.

        With an empty one, the node is dead to everybody else.
        """
        nft = "nsenter", f"--net=/run/netns/{self.name}", "nft"
        chain = "add chain ip cut out { type filter hook postrouting priority 0; }"
        run(*nft, f"add table ip cut; {chain}; add rule ip cut out {match} drop")
        try:
            yield
        finally:
            run(*nft, "delete table ip cut")

    def _has_containerd(self) -> bool:
        # Until the log exists the node has no mounts of its own, and no socket.
        started = (self.home / "log/kubelet.log").exists()
        return started and subprocess.run([*self._ctr(), "version"], capture_output=True).returncode == 0

    def _ctr(self) -> list[str]:
        assert self.daemons.child
        return ["nsenter", f"--target={self.daemons.child.pid}", "--mount", "ctr", "--namespace=k8s.io"]
