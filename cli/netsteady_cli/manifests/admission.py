"""What is filled in between `kubectl apply` and etcd: by the service's webhooks, and node ports."""

import copy
import functools
import operator
from collections.abc import Iterator, Mapping

from netsteady.model.admission import AdmissionRequest, Webhook
from netsteady.model.keys import Key
from netsteady.model.objects import Json

_NODE_PORTS = range(32767, 29999, -1)


async def admit(webhooks: Mapping[str, Webhook], key: Key, obj: Json, live: Json | None) -> tuple[Json, str]:
    """The object as the hooks for its kind leave it, and their refusal if there is one.

    A hook is known by its path, which ends in the kind, as kubebuilder names them. Pods' hooks add only
    gates and sleeps, which no plan of a pod without an address depends on.
    """
    obj = copy.deepcopy(obj)
    for path in sorted(webhooks):  # "/mutate-" comes before "/validate-"
        if key.kind != "Pod" and path.endswith(f"-{key.kind.lower()}"):
            request = AdmissionRequest("plan", "UPDATE" if live else "CREATE", key.namespace, obj, live)
            response = await webhooks[path](request)
            if response.denial:
                return obj, response.denial
            for step in response.patch:  # ours only ever set a field
                parts = step["path"].split("/")[1:]
                *parents, name = (part.replace("~1", "/").replace("~0", "~") for part in parts)
                functools.reduce(operator.getitem, parents, obj)[name] = step["value"]
    return obj, ""


def allocate_node_ports(service: Json, live: Json | None) -> Iterator[str]:
    """In place, as the API server would. Yields a note for each number that only stands for the real one."""
    spec = service["spec"]
    ports = spec.get("ports") or ()
    if spec["type"] not in ("NodePort", "LoadBalancer"):
        for port in ports:
            port.pop("nodePort", None)
        return
    # A port keeps its node port for as long as it keeps its name.
    stored = (live or {}).get("spec", {}).get("ports") or ()
    held = {port.get("name", ""): port.get("nodePort") for port in stored}
    taken = {*held.values(), *(port.get("nodePort") for port in ports)}
    free = (number for number in _NODE_PORTS if number not in taken)
    for port in (port for port in ports if not port.get("nodePort")):
        if kept := held.get(port.get("name", "")):
            port["nodePort"] = kept
        elif spec["type"] == "NodePort" or spec.get("allocateLoadBalancerNodePorts", True):
            port["nodePort"] = next(free, 0)
            yield f"{port['nodePort']} stands for the node port that its port {port['port']} would be given"
