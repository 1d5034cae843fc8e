"""A cluster that runs real pods: kubelets, containerd and kube-proxy, in Linux namespaces of its own.

`host` says what the machine must offer, and `images` builds what the pods run; both need the network.
`isolation` then runs a command where there is none, and `RealCluster` is started from that command.
"""
