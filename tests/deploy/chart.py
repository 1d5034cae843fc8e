"""The chart, through the real helm."""

import json
import subprocess
import tempfile
from pathlib import Path

from netsteady_sandbox.api import documents
from netsteady_sandbox.aws import ACCOUNT, REGION, VPC
from netsteady_sandbox.cluster import SERVICES
from netsteady_sandbox.process import loopback_environment
from netsteady_sandbox.product import CLUSTER_NAME
from netsteady_sandbox.programs import program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "k8s/chart"
NAMESPACE = "netsteady-system"
WEBHOOKS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
REQUIRED = {"image": {"repository": "netsteady"}, "clusterName": CLUSTER_NAME}
IN_THE_SANDBOX = {"aws": {"region": REGION, "vpcId": VPC, "accountId": ACCOUNT}, "defaults": {"replicas": 1}}


def enable(*services, **settings):
    """Values that turn on these services, or all four."""
    return {name: {"enabled": True, **settings} for name in services or SERVICES}


def helm(*words, values=(), cluster=None):
    """Later `values` are laid over earlier ones. Without `cluster`, helm has none to reach."""
    with tempfile.TemporaryDirectory() as home:
        files = [Path(home, f"values-{number}.json") for number in range(len(values))]
        for file, content in zip(files, values, strict=True):
            file.write_text(json.dumps(content))
        own = {"HOME": home, "KUBECONFIG": str(cluster.kubeconfig() if cluster else Path(home, "none"))}
        inherited = {name: text for name, text in loopback_environment().items() if "HELM_" not in name}
        argv = [program("helm"), f"--namespace={NAMESPACE}", *words, *(f"--values={file}" for file in files)]
        return subprocess.run(argv, env=inherited | own, capture_output=True, text=True)


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def template(*values, release="netsteady"):
    return helm("template", release, CHART, values=[REQUIRED, *values])


def render(*values, release="netsteady"):
    return documents(output(template(*values, release=release)))


def install(cluster, *values):
    """Install or upgrade. The webhooks name a Service, which nothing here could reach: see `Kubelet`."""
    words = "upgrade", "--install", "--create-namespace", "netsteady", CHART
    return output(helm(*words, values=[REQUIRED, IN_THE_SANDBOX, *values], cluster=cluster))


def of_kind(objects, *kinds):
    return [obj for obj in objects if obj["kind"] in kinds]


def component_of(obj):
    return obj["metadata"]["labels"]["app.kubernetes.io/component"]


def by_component(objects, kind):
    return {component_of(obj): obj for obj in of_kind(objects, kind)}


def deployments(objects):
    """Those of the gateway and the services."""
    return {name: obj for name, obj in by_component(objects, "Deployment").items() if name != "issuer"}


def pod_specs(objects):
    return {name: obj["spec"]["template"]["spec"] for name, obj in deployments(objects).items()}
