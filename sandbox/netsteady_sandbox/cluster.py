"""A real etcd and kube-apiserver on loopback."""

import functools
import json
import os
import platform
import re
import secrets
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import yaml

from netsteady.model.descriptor import SERVICES as SERVICES

from . import audit
from .api import Api, Object, checked, manifest
from .certificates import Authority, new_key, write_key
from .crds import CRD, catalogue
from .polling import eventually
from .ports import free_address, free_port
from .process import Process, loopback_environment
from .programs import program

COMPONENTS = ("gateway", *SERVICES)
SERVICE_CIDRS = "10.233.0.0/18,fd00:10:233::/116"
# Each user's group. All but "admin" are audited, and "guest" may do only what a test grants it.
_USERS = {"admin": "system:masters", "guest": "guests"} | dict.fromkeys((*COMPONENTS, "peer"), "under-test")
# Leases are renewed all the time, and a review is a question although it is sent as a create.
_NOT_COUNTED = ("coordination.k8s.io", "authorization.k8s.io", "authentication.k8s.io")
_RBAC = "rbac.authorization.k8s.io/v1"
# Those versions have one address family by default, and most also serve port 8080 without authentication.
_FLAGS_BEFORE_1_21 = ("--feature-gates=IPv6DualStack=true", "--insecure-port=0")


@functools.cache
def kubernetes_version() -> tuple[int, ...]:
    """That of the sandbox's kube-apiserver, such as (1, 34, 3)."""
    printed = subprocess.check_output([program("kube-apiserver"), "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", printed)[:3]))


class Cluster(Api):
    """No kubelet, scheduler or controller-manager runs: callers write statuses and EndpointSlices.

    `crds` names the kinds to install at the start, all by default. They are stand-ins, except for those
    found in `crd_folder` or else $NETSTEADY_CRDS. `flags` go to kube-apiserver.
    """

    def __init__(
        self,
        home: Path,
        service_cidrs: str = SERVICE_CIDRS,
        flags: Sequence[str] = (),
        crds: Iterable[str] | None = None,
        crd_folder: Path | None = None,
        audited: bool = True,
    ) -> None:
        folder = crd_folder or os.environ.get("NETSTEADY_CRDS")
        self.catalogue = catalogue(Path(folder) if folder else None)
        self._first_crds = tuple(self.catalogue if crds is None else crds)
        home.mkdir(parents=True, exist_ok=True)
        self.home = home = home.absolute()
        self.authority = Authority()
        self.tokens = {user: secrets.token_hex(16) for user in _USERS}
        self.audit = audit.AuditLog(home / "audit.log")
        port, etcd_url = free_port(), f"http://{free_address()}"
        tls = self.authority.issue("kube-apiserver", home / "certs")
        super().__init__(f"https://127.0.0.1:{port}", tls / "ca.crt", self.tokens["admin"])

        users = (f"{self.tokens[user]},{user},{user},{group}\n" for user, group in _USERS.items())
        (home / "tokens.csv").write_text("".join(users))
        (home / "audit.json").write_text(json.dumps(audit.POLICY))
        write_key(new_key(), home / "sa.key")
        auditing = [
            f"--audit-policy-file={home}/audit.json",
            f"--audit-log-path={self.audit.path}",
            "--audit-log-maxsize=100000",  # Megabytes: a rotation would lose the reader's place.
        ]
        self.etcd = Process(
            [
                program("etcd"),
                f"--data-dir={home}/etcd",
                f"--listen-client-urls={etcd_url}",
                f"--advertise-client-urls={etcd_url}",
                f"--listen-peer-urls=http://{free_address()}",
                "--unsafe-no-fsync",
                f"--quota-backend-bytes={8 << 30}",
            ],
            home / "etcd.log",
            # etcd 3.4 starts on Arm only when told that this is meant.
            {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("arm64", "aarch64") else {},
        )
        self.apiserver = Process(
            [
                program("kube-apiserver"),
                f"--etcd-servers={etcd_url}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                f"--secure-port={port}",
                f"--tls-cert-file={tls}/tls.crt",
                f"--tls-private-key-file={tls}/tls.key",
                f"--service-account-key-file={home}/sa.key",
                f"--service-account-signing-key-file={home}/sa.key",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--token-auth-file={home}/tokens.csv",
                "--authorization-mode=RBAC",
                f"--service-cluster-ip-range={service_cidrs}",
                # Nothing here makes each namespace's default ServiceAccount, which that plugin demands.
                "--disable-admission-plugins=ServiceAccount",
                *(_FLAGS_BEFORE_1_21 if kubernetes_version() < (1, 21) else ()),
                *(auditing if audited else ()),
                *flags,
            ],
            home / "kube-apiserver.log",
        )

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.start_apiserver()
        self.install_crds(*self._first_crds)
        self.authorize(*COMPONENTS)
        eventually(lambda: self.get("Service", "kubernetes"), what="the kubernetes Service")

    def start_apiserver(self) -> None:
        """Start whichever of etcd and the API server is not running. The data outlives both."""
        self.etcd.start()
        self.apiserver.start().await_ready(lambda: self.http.get(f"{self.url}/readyz", timeout=10).ok)

    def stop(self) -> None:
        self.apiserver.stop()
        self.etcd.stop()
        self.http.close()

    def authorize(self, *users: str) -> None:
        """Let these components do anything, and the others only what Roles grant them."""
        subjects = [{"kind": "User", "name": user} for user in (*users, "peer")]
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        self.apply(manifest(_RBAC, "ClusterRoleBinding", "under-test", roleRef=role, subjects=subjects))

    def kubeconfig(self, user: str = "admin") -> Path:
        """A file for "admin", a component, "peer" (may do anything) or "guest" (may do nothing)."""
        return self._write_kubeconfig(user, self.tokens[user])

    def service_account_kubeconfig(self, name: str, namespace: str = "default") -> Path:
        """A file with a real token of an existing ServiceAccount."""
        reply = self.http.post(f"{self.path('ServiceAccount', name, namespace)}/token", json={"spec": {}})
        return self._write_kubeconfig(f"{namespace}.{name}", checked(reply)["status"]["token"], namespace)

    def _write_kubeconfig(self, user: str, token: str, namespace: str = "") -> Path:
        context = {"cluster": "sandbox", "user": user} | ({"namespace": namespace} if namespace else {})
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [
                {"name": "sandbox", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}
            ],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
        }
        path, text = self.home / f"{user}.kubeconfig", yaml.safe_dump(config)
        # A running replica may be reading the same file.
        if not path.exists() or path.read_text() != text:
            path.touch(0o600)
            path.write_text(text)
        return path

    def kubectl(self, *words: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run the real kubectl as the administrator."""
        own = f"--kubeconfig={self.kubeconfig()}", f"--cache-dir={self.home}/kubectl"
        argv = [str(program("kubectl")), *own, *words]
        return subprocess.run(argv, input=stdin, env=loopback_environment(), capture_output=True, text=True)

    def install_crds(self, *kinds: str) -> None:
        """Install the CRDs of these kinds, such as "ClusterCIDR", and wait until they are served."""
        for kind in kinds:
            self.apply(self.catalogue[kind])
        eventually(lambda: self.discover().keys() >= set(kinds), what=f"{kinds} in discovery")
        for kind in kinds:
            self._resources.pop(kind, None)
        eventually(lambda: all(self.http.get(self.path(kind)).ok for kind in kinds), what=f"{kinds} served")

    def remove_crds(self, *kinds: str) -> None:
        """Delete the CRDs of these kinds with all their objects, finalizers or not, and wait for that."""
        doomed = [crd for crd in self.list(CRD) if crd["spec"]["names"]["kind"] in kinds]

        def removed(crd: Object) -> bool:
            kind = crd["spec"]["names"]["kind"]
            if self.get(CRD, crd["metadata"]["name"]) is None:
                return True
            for obj in self.list(kind):
                self.release(kind, obj["metadata"])
            self.delete(CRD, crd["metadata"]["name"])
            return False

        eventually(lambda: not [crd for crd in doomed if not removed(crd)], what=f"{kinds} deleted")
        eventually(lambda: self.discover().keys().isdisjoint(kinds), what=f"{kinds} gone from discovery")

    def release(self, kind: str, metadata: Object) -> None:
        """Take the finalizers off an object."""
        if metadata.get("finalizers"):
            self.patch(
                kind, metadata["name"], {"metadata": {"finalizers": None}}, metadata.get("namespace", "")
            )

    def requests(self, *verbs: str) -> tuple[str, ...]:
        """Audited requests for objects, as "user verb uri code". Leases and access reviews are left out."""
        return tuple(
            str(request)
            for request in self.audit.read()
            if request.verb in verbs and request.resource and request.group not in _NOT_COUNTED
        )

    def writes(self) -> tuple[str, ...]:
        return self.requests(*audit.WRITE_VERBS)
