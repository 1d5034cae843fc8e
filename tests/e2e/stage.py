"""What every scenario shares: the cluster, AWS with its load balancers, and a user's terminal."""

import base64
import copy
import os
import subprocess
import sys
from pathlib import Path

import yaml

from netsteady_sandbox.api import Api, checked, manifest
from netsteady_sandbox.aws import Aws
from netsteady_sandbox.aws.dataplane import REPORTED_LAGS, DataPlane
from netsteady_sandbox.crds import catalogue
from netsteady_sandbox.process import loopback_environment
from netsteady_sandbox.programs import program
from tests.e2e.prepare import CLIENTS, ROOT
from tests.e2e.release import Release
from tests.e2e.waiting import until

GATEWAY_API = "gateway.networking.k8s.io/v1"
GATEWAY_CLASS = "amazon-vpc-lattice"


class Stage:
    """`nodes` are the sandbox's, by name, and empty on a cluster that the user names."""

    def __init__(self, options, kubeconfig, address, nodes):
        self.options, self.kubeconfig, self.nodes = options, kubeconfig, nodes
        self.home = options.home
        self.checkout = self.home / "checkout"
        self.checkout.mkdir()
        (self.checkout / "k8s").symlink_to(ROOT / "k8s")
        self.aws = Aws(host=address, realistic=True)
        self.plane = DataPlane(self.aws, lag=REPORTED_LAGS, longest_interval=2, direct=True).__enter__()
        self.api = self._connect()
        self.release = Release(self)

    def install_crds(self):
        """Stand-ins, or the real ones in $NETSTEADY_CRDS. Those that the cluster has are left alone."""
        folder = os.environ.get("NETSTEADY_CRDS")
        crds, served = catalogue(Path(folder) if folder else None), self.api.discover()
        self.api.apply(*(crd for kind, crd in crds.items() if kind not in served))
        until(lambda: self.api.discover().keys() >= crds.keys(), "the CRDs served")
        controller = {"controllerName": "application-networking.k8s.aws/gateway-api-controller"}
        self.api.apply(manifest(GATEWAY_API, "GatewayClass", GATEWAY_CLASS, spec=controller))
        self.crds = crds

    def environment(self, kubeconfig=None):
        folders = [Path(sys.executable).parent, *(program(name).parent for name in CLIENTS)]
        own = {
            "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
            "HOME": str(self.home),
            "KUBECONFIG": str(kubeconfig or self.kubeconfig),
        }
        return loopback_environment() | self.aws.environment() | own

    def shell(self, script, kubeconfig=None, codes=(0,), stdin=""):
        """Run it in a folder that stands for the user's checkout. Any other exit code fails the scenario."""
        result = subprocess.run(
            ["nice", f"--adjustment={max(-os.nice(0), 0)}", "bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.checkout,
            env=self.environment(kubeconfig),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode in codes, (
            f"{script}\nexited {result.returncode}\n{result.stdout}{result.stderr}"
        )
        return result

    def token(self, account, namespace):
        path = f"{self.api.path('ServiceAccount', account, namespace)}/token"
        request = {"spec": {"expirationSeconds": 4 * 3600}}
        return checked(self.api.http.post(path, json=request))["status"]["token"]

    def kubeconfig_of(self, account, namespace):
        """A file with which to act as a ServiceAccount, and as nobody else."""
        config = copy.deepcopy(self._config)
        config["users"][0]["user"] = {"token": self.token(account, namespace)}
        path = self.home / f"{account}.kubeconfig"
        path.touch(0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def pods(self, namespace, selector=""):
        reply = self.api.http.get(self.api.path("Pod", "", namespace), params={"labelSelector": selector})
        return checked(reply)["items"]

    def _connect(self):
        """Through kubectl, which understands every kind of credential that a named cluster may have."""
        token = self.shell(
            "kubectl create serviceaccount e2e -n kube-system >&2\n"
            "kubectl create clusterrolebinding e2e --clusterrole=cluster-admin"
            " --serviceaccount=kube-system:e2e >&2\n"
            "kubectl create token e2e -n kube-system --duration=4h"
        ).stdout.strip()
        self._config = yaml.safe_load(self.shell("kubectl config view --minify --flatten").stdout)
        cluster = self._config["clusters"][0]["cluster"]
        ca = self.home / "cluster-ca.crt"
        ca.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
        return Api(cluster["server"], ca, token)
