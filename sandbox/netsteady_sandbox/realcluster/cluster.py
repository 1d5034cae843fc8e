"""The control plane, and the routes that a cloud would make between its nodes."""

import json
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from netsteady.model.errors import StartupError

from ..api import Api
from ..certificates import Authority, new_key, write_key
from ..polling import eventually
from ..process import Process
from ..programs import program
from .host import run
from .images import Image
from .isolation import ADDRESS, isolated
from .node import Node

SERVICE_RANGE = "10.96.0.0/12"
_API_SERVICE = "10.96.0.1"
_ETCD = "http://127.0.0.1:2379"


def fetch_programs() -> None:
    """Call this before `run_isolated`, where nothing can be fetched."""
    for name in ("etcd", "kube-apiserver"):
        program(name)


class RealCluster(Api):
    """Nothing gives its nodes a pod CIDR, so they are NotReady until something that you run does.

    It is not stopped: it ends with the command that `run_isolated` runs.
    """

    def __init__(self, home: Path, nodes: int = 2) -> None:
        if not isolated():
            raise StartupError("the real cluster changes its network, so start it under run_isolated")
        home.mkdir(parents=True, exist_ok=True)
        self.home = home = home.absolute()
        token = secrets.token_hex(16)
        tls = Authority().issue("kube-apiserver", home / "certs", addresses=(ADDRESS, _API_SERVICE))
        super().__init__(f"https://{ADDRESS}:6443", tls / "ca.crt", token)
        (home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        write_key(new_key(), home / "sa.key")
        self.kubeconfig = self._write_kubeconfig(token)
        self.nodes = {
            f"node-{n}": Node(f"node-{n}", f"{ADDRESS}{n}", home / f"node-{n}", self.ca)
            for n in range(1, nodes + 1)
        }

    def start(self, images: Sequence[Image]) -> None:
        """`images` go to every node, and must include the busybox image."""
        home, tls = self.home, self.ca.parent
        self._start(
            program("etcd"),
            "--data-dir=/run/etcd",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--unsafe-no-fsync",
        )
        apiserver = self._start(
            program("kube-apiserver"),
            f"--etcd-servers={_ETCD}",
            f"--advertise-address={ADDRESS}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--tls-cert-file={tls}/tls.crt",
            f"--tls-private-key-file={tls}/tls.key",
            f"--kubelet-client-certificate={tls}/tls.crt",
            f"--kubelet-client-key={tls}/tls.key",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={home}/sa.key",
            f"--service-account-signing-key-file={home}/sa.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={home}/tokens.csv",
            "--authorization-mode=RBAC",
            # As in a managed cluster, the control plane has no kube-proxy and dials a webhook's pods.
            "--enable-aggregator-routing",
        )
        apiserver.await_ready(lambda: self.http.get(f"{self.url}/readyz", timeout=10).ok, 300)
        alone = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self._start(program("kube-apiserver").with_name("kube-scheduler"), *alone)
        self._start(
            program("kube-controller-manager"),
            *alone,
            f"--service-account-private-key-file={home}/sa.key",
            f"--root-ca-file={self.ca}",
            "--flex-volume-plugin-dir=/run/volume-plugins",
        )
        for node in self.nodes.values():
            node.start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.load(*images), self.nodes.values()))
        eventually(lambda: all(self.get("Node", name) for name in self.nodes), 300, "every node registered")
        eventually(lambda: self.get("ServiceAccount", "default"), 300, "kube-controller-manager at work")
        for node in self.nodes.values():
            threading.Thread(target=self._route, args=(node,), name=f"route {node.name}", daemon=True).start()

    def _route(self, node: Node) -> None:
        def pod_cidr() -> str:
            return str(self.read("Node", node.name)["spec"]["podCIDR"])

        run("ip", "route", "add", eventually(pod_cidr, float("inf")), "via", node.address)

    def _start(self, path: Path, *flags: str) -> Process:
        return Process([path, *flags], self.home / f"{path.name}.log").start()

    def _write_kubeconfig(self, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        }
        path = self.home / "admin.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path
