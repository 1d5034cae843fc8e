"""Finds netsteady's own pods, and reads their flags and the ConfigMap that controls them."""

from collections.abc import Collection, Iterator
from typing import Any

from netsteady.kube.client import Kube
from netsteady.model.control import Control, ControlData, control_name
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.resources import CONFIG_MAPS, PODS
from netsteady_cli import objects, options
from netsteady_cli.components import service_type
from netsteady_cli.flags import COMPONENTS
from netsteady_cli.objects import Pod
from netsteady_cli.service_flags import settings_of

NAME_LABEL, COMPONENT_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/component"
# From the API server's cache. For a consistent list, it may read every pod of the cluster from etcd.
OURS = {"labelSelector": f"{NAME_LABEL}=netsteady", "resourceVersion": "0"}
_USUAL_NAMESPACE = "netsteady-system"


class NoPods(StartupError):
    """None was found where this kubeconfig may look."""


def component_of(pod: Pod) -> str:
    """Empty for a pod that is not one of netsteady's components."""
    labels = pod.metadata.labels
    ours = labels.get(NAME_LABEL) == "netsteady" and labels.get(COMPONENT_LABEL) in COMPONENTS
    return labels[COMPONENT_LABEL] if ours and not pod.finished else ""


def replica_name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"


def pod_settings(pod: Pod) -> Any:
    """The settings of a service's pod; the defaults if the service would refuse its flags and not start."""
    service = service_type(pod.metadata.labels[COMPONENT_LABEL])
    try:
        return settings_of(service, pod, [], {})
    except StartupError:
        return settings_of(service, None, [], {})


def control_namespace(pod: Pod) -> str:
    return str(pod_settings(pod).control_namespace or pod.metadata.namespace)


async def read_control(kube: Kube, service: str, namespace: str) -> ControlData:
    key = CONFIG_MAPS.key(control_name(service), namespace)
    return (await objects.read(kube, CONFIG_MAPS, key, Control) or Control()).data


def _guesses(flags: options.ClusterFlags) -> Iterator[str]:
    yield ""
    yield from dict.fromkeys((options.context_namespace(flags), _USUAL_NAMESPACE))


async def find_pods(
    kube: Kube, flags: options.ClusterFlags, components: Collection[str], namespace: str | None
) -> list[Pod]:
    """Raises NoPods sooner than return none."""
    # An on-call Role reaches one namespace, so a refused search of them all is no failure.
    refused = False
    for guess in (namespace,) if namespace else _guesses(flags):
        try:
            listed = await objects.read_list(kube, PODS, Pod, guess, OURS)
        except KubeError as error:
            if error.status != 403:
                raise
            refused = True
            continue
        if pods := [pod for pod in listed or () if component_of(pod) in components]:
            return pods
        if not guess:
            break
    what = "netsteady" if len(components) >= len(SERVICES) else " or ".join(components)
    where = f" in {namespace}" if namespace else ""
    where += " where this kubeconfig may list pods" if refused else ""
    raise NoPods(f"found no pod of {what}{where}; see --system-namespace and --address")
