"""Runs what the chart installed, as plain processes.

Arguments, variables, certificates and ServiceAccount tokens are the installed ones. Three things differ
from a pod: each port becomes a free one on 127.0.0.1, a mounted Secret is a temporary folder, and the token
arrives in a kubeconfig.
"""

import base64
import copy
import functools
import signal
import tempfile
from pathlib import Path

from netsteady_sandbox.api import checked, manifest
from netsteady_sandbox.polling import settles
from netsteady_sandbox.ports import free_port
from netsteady_sandbox.process import Process, loopback_environment
from netsteady_sandbox.product import NETSTEADY, Component, Product
from tests.deploy.chart import NAMESPACE, WEBHOOKS, component_of


def secrets(cluster):
    stored = cluster.list("Secret", NAMESPACE)
    return {
        secret["metadata"]["name"]: secret["data"]
        for secret in stored
        if secret["type"] == "kubernetes.io/tls"
    }


def ca_bundles(cluster):
    configurations = (configuration for kind in WEBHOOKS for configuration in cluster.list(kind))
    return {
        hook["clientConfig"].get("caBundle")
        for configuration in configurations
        for hook in configuration["webhooks"]
    }


def issuer_process(cluster):
    pod = cluster.read("Deployment", "netsteady-issuer", NAMESPACE)["spec"]["template"]["spec"]
    folder = Path(tempfile.mkdtemp(dir=cluster.home))
    kubeconfig = folder / "kubeconfig"
    kubeconfig.write_text(
        cluster.service_account_kubeconfig(pod["serviceAccountName"], NAMESPACE).read_text()
    )
    return Process([*NETSTEADY, *pod["containers"][0]["args"], f"--kubeconfig={kubeconfig}"], folder / "log")


def await_issuer(cluster):
    def undone():
        (rule,), stored = cluster.read("Role", "netsteady-issuer", NAMESPACE)["rules"], secrets(cluster)
        missing = set(rule["resourceNames"]) - stored.keys()
        return missing or ca_bundles(cluster) - {stored["netsteady-ca"]["ca.crt"]}

    settles(undone, set(), 60)


class Kubelet(Product):
    def __init__(self, cluster, aws):
        super().__init__(cluster, aws)
        self._home = Path(tempfile.mkdtemp(dir=cluster.home))
        self.issuer = None
        self._mounts = {}  # the Secret's name, by folder
        self.ports = {}  # by label, then by the port's name
        self.webhook_hosts = {}  # the port and CA bundle, by the name that an API server would ask for

    def run(self):
        """Start every replica of every Deployment, and wait for its readiness probe."""
        probes = {}
        if self.cluster.get("Deployment", "netsteady-issuer", NAMESPACE):
            self.run_issuer()
        for deployment in self.cluster.list("Deployment", NAMESPACE):
            if component_of(deployment) == "issuer":
                continue
            template = deployment["spec"]["template"]
            (container,) = template["spec"]["containers"]
            for number in range(1, deployment["spec"]["replicas"] + 1):
                label = container["name"] + (f"-{number}" if number > 1 else "")
                self._create_pod(label, copy.deepcopy(template))
                probes[label] = container["readinessProbe"]["httpGet"]["path"]
        self.point_webhooks_at_loopback()
        self.resume(wait=False)
        for label, path in probes.items():
            self[label].wait(path)

    def run_issuer(self):
        """Start the issuer unless it runs, and wait until it has done its work."""
        if not self.issuer:
            self.issuer = issuer_process(self.cluster).start()
            self.issuer.await_ready(lambda: '"started"' in self.issuer.output())
        await_issuer(self.cluster)

    def stop_issuer(self):
        if self.issuer:
            assert self.issuer.stop(signal.SIGTERM) == 0
            self.issuer = None

    def __exit__(self, *error):
        try:
            self.stop_issuer()
        finally:
            super().__exit__(*error)

    def _create_pod(self, label, template):
        (container,) = template["spec"]["containers"]
        ports = {str(port["containerPort"]): free_port() for port in container["ports"]}
        for port in container["ports"]:
            port["containerPort"] = ports[str(port["containerPort"])]
            port.pop("hostPort", None)  # Before Kubernetes 1.28, a template on the host network gets one.
        self.ports[label] = {port["name"]: port["containerPort"] for port in container["ports"]}
        notes = template["metadata"]["annotations"]
        notes["prometheus.io/port"] = str(ports[notes["prometheus.io/port"]])
        status = {"phase": "Running", "podIP": "127.0.0.1"}
        pod = self.cluster.apply(
            manifest("v1", "Pod", f"netsteady-{label}", NAMESPACE, **template, status=status)
        )

        replacements = {old: str(new) for old, new in ports.items()}
        replacements |= {f":{old}": f"127.0.0.1:{new}" for old, new in ports.items()}
        secrets = {volume["name"]: volume["secret"]["secretName"] for volume in pod["spec"]["volumes"]}
        for mount in container["volumeMounts"]:
            folder = self._home / f"{label}-{mount['name']}"
            self._mounts[folder] = secrets[mount["name"]]
            self._project(folder)
            replacements[mount["mountPath"]] = str(folder)

        name, *args = container["args"]
        flags = [f"{flag}={replacements.get(text, text)}" for flag, text in (a.split("=", 1) for a in args)]
        kubeconfig = self.cluster.service_account_kubeconfig(pod["spec"]["serviceAccountName"], NAMESPACE)
        # Another replica's token would replace this one's under its feet.
        own = self._home / f"{label}.kubeconfig"
        own.write_text(kubeconfig.read_text())
        component = Component(name, self.cluster, self.aws, [*flags, f"--kubeconfig={own}"])
        # The region and the rest must come from the chart, not from the sandbox's usual variables.
        keys = {name: text for name, text in self.aws.environment().items() if "REGION" not in name}
        component.env = loopback_environment() | keys | {v["name"]: _value(v, pod) for v in container["env"]}
        self.components[label] = component

    def _project(self, folder):
        """All of a Secret's files change at once, through a link, as in a pod."""
        version = Path(tempfile.mkdtemp(dir=self._home))
        for name, text in self.cluster.read("Secret", self._mounts[folder], NAMESPACE)["data"].items():
            (version / name).write_bytes(base64.b64decode(text))
        link = version.with_suffix(".link")
        link.symlink_to(version)
        link.replace(folder)

    def sync_secrets(self, label):
        self._project(self._home / f"{label}-tls")

    def point_webhooks_at_loopback(self):
        """No Service routes here, so each hook gets the URL of a pod that its Service selects."""
        for kind in WEBHOOKS:
            for configuration in self.cluster.list(kind):
                for hook in configuration["webhooks"]:
                    self._redirect(hook["clientConfig"])
                url = self.cluster.path(kind, configuration["metadata"]["name"])
                checked(self.cluster.http.put(url, json=configuration))

    def _redirect(self, client):
        reference = client.pop("service")
        service = self.cluster.read("Service", reference["name"], reference["namespace"])["spec"]
        (target,) = (port["targetPort"] for port in service["ports"] if port["port"] == reference["port"])
        pods = (pod["metadata"] for pod in self.cluster.list("Pod", NAMESPACE))
        chosen = next(pod for pod in pods if service["selector"].items() <= pod["labels"].items())
        port = self.ports[chosen["name"].removeprefix("netsteady-")][target]
        client["url"] = f"https://127.0.0.1:{port}{reference['path']}"
        self.webhook_hosts["{name}.{namespace}.svc".format(**reference)] = port, client["caBundle"]

    def forbidden(self):
        requests = self.cluster.audit.read()
        return [
            str(request)
            for request in requests
            if request.code == 403 and request.user.startswith("system:service")
        ]


def _value(variable, pod):
    if "value" in variable:
        return variable["value"]
    return functools.reduce(dict.get, variable["valueFrom"]["fieldRef"]["fieldPath"].split("."), pod)
