"""Finds netsteady's own pods, and reads their flags."""

from collections.abc import Collection

from netsteady.base.settings import ProcessSettings
from netsteady.kube.client import Kube
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.resources import PODS
from netsteady_cli import objects, options
from netsteady_cli.objects import Pod

COMPONENTS = ("gateway", *SERVICES)
NAME_LABEL, COMPONENT_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/component"
OURS = {"labelSelector": f"{NAME_LABEL}=netsteady"}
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


def flag_value(pod: Pod, name: str) -> str | None:
    """A flag that is followed by no value reads as "true"."""
    words = [word for container in pod.spec.containers for word in (*container.command, *container.args)]
    value = None
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith(f"{name}="):
            value = word.partition("=")[2]
        elif word == name:
            value = "true" if following.startswith("-") else following
    return value


def is_set(pod: Pod, name: str) -> bool:
    return (flag_value(pod, name) or "").lower() in ("true", "t", "1")


def control_namespace(pod: Pod) -> str:
    return flag_value(pod, "--control-namespace") or pod.metadata.namespace


async def find_pods(
    kube: Kube, settings: ProcessSettings, components: Collection[str], namespace: str | None
) -> list[Pod]:
    """Raises NoPods sooner than return none."""
    # An on-call Role reaches one namespace, so a refused search of them all is no failure.
    guesses, refused = ("", options.context_namespace(settings), _USUAL_NAMESPACE), False
    for guess in (namespace,) if namespace else dict.fromkeys(guesses):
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
