"""The targets that a binding should have."""

from dataclasses import dataclass, field

from ..api import Object
from .context import View, condition, name_of

_EXCLUDING_LABELS = {
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/exclude-from-external-load-balancers",
}
_EXCLUDING_TAINTS = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}


@dataclass(frozen=True, order=True)
class Endpoint:
    id: str
    port: int
    instance: str = field(compare=False)  # that it runs on
    pod: Object | None = field(default=None, compare=False, repr=False)


def resolve(binding: Object, view: View) -> list[Endpoint] | None:
    """None if the Service, or its port, does not exist."""
    namespace, reference = name_of(binding)[0], binding["spec"]["serviceRef"]
    service = view.services.get((namespace, reference["name"]), {"spec": {}})
    ports = service["spec"].get("ports", ())
    port = next((port for port in ports if reference["port"] in (port["port"], port.get("name"))), None)
    if port is None:
        return None
    if binding["spec"].get("targetType") == "instance":
        labels = binding["spec"].get("nodeSelector", {}).get("matchLabels", {})
        nodes = [_instance(node) for node in view.nodes.values() if _serves(node, labels)]
        return sorted(Endpoint(instance, port["nodePort"], instance) for instance in nodes)
    return sorted(set(_pods(service, port.get("name", ""), view)))


def _pods(service: Object, port_name: str, view: View) -> list[Endpoint]:
    namespace, name = name_of(service)
    found = []
    for (its_namespace, _), part in view.slices.items():
        owner = part["metadata"].get("labels", {}).get("kubernetes.io/service-name")
        ports = [port["port"] for port in part.get("ports") or () if port_name in ("", port.get("name"))]
        for endpoint in part.get("endpoints") or () if (its_namespace, owner) == (namespace, name) else ():
            pod = view.pods.get((namespace, endpoint.get("targetRef", {}).get("name", "")))
            node = view.nodes.get(("", pod["spec"].get("nodeName", "")), {}) if pod else {}
            if pod and _is_wanted(endpoint.get("conditions", {}), pod, node):
                found += [Endpoint(endpoint["addresses"][0], port, _instance(node), pod) for port in ports]
    return found


def _is_wanted(conditions: Object, pod: Object, node: Object) -> bool:
    """A pod that waits only for its gates is registered, or they would never open."""
    running = (
        condition(pod, "ContainersReady").get("status") == condition(node, "Ready").get("status") == "True"
    )
    return bool(conditions.get("ready", True) or (running and not conditions.get("terminating")))


def _serves(node: Object, selector: dict[str, str]) -> bool:
    labels = node["metadata"].get("labels", {})
    taints = {taint["key"] for taint in node["spec"].get("taints", ())}
    excluded = labels.keys() & _EXCLUDING_LABELS or taints & _EXCLUDING_TAINTS
    return (
        selector.items() <= labels.items()
        and not excluded
        and condition(node, "Ready").get("status") == "True"
    )


def _instance(node: Object) -> str:
    return str(node.get("spec", {}).get("providerID", "").rpartition("/")[2])
