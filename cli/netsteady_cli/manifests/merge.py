"""The object that the API server would hold after `kubectl apply`. Pure."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

from netsteady.model.objects import Json
from netsteady_cli.manifests.schema import Schema

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# What `kubectl get -o yaml` leaves in a file, and no manifest can set.
_SERVER_SET = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)


@dataclass(frozen=True, slots=True)
class Rules:
    """How the server treats one kind."""

    schema: Schema
    built_in: bool
    has_status: bool  # as a subresource, which an apply does not reach
    service_family: str = "IPv4"  # of the cluster's first Service range


def applied(manifest: Json, live: Json | None, rules: Rules, now: str, last: Json | None = None) -> Json:
    """`manifest` already has the namespace that it would be sent to. Raises ValueError if it is invalid.

    `last` is what was applied before, if that is known better than from kubectl's annotation.
    """
    desired = _settable(manifest, rules)
    # Alone among these kinds, a Node is created with the status that it is given.
    if live is None and manifest["kind"] == "Node" and "status" in manifest:
        desired["status"] = manifest["status"]
    result: Json = _merged(live, _settable(last or last_applied(live) or {}, rules), desired, rules.schema)
    metadata = result["metadata"]
    if live is None:
        identity = "/".join((manifest["kind"], metadata.get("namespace", ""), metadata["name"]))
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, identity))
        metadata |= {"uid": uid, "resourceVersion": "0", "creationTimestamp": now, "generation": 1}
    result = dict(rules.schema.with_defaults(result, built_in=rules.built_in))
    checked = {name: value for name, value in result.items() if name != "status"}
    if mistake := next(rules.schema.mistakes(checked), ""):
        raise ValueError(mistake)
    if rules.built_in:
        _add_built_in_defaults(result, rules)
    if live and "generation" in metadata and _intent(result, rules) != _intent(live, rules):
        result["metadata"]["generation"] += 1
    return result


def last_applied(live: Json | None) -> Json | None:
    """What kubectl applied last time, from which it knows the fields that a manifest has dropped."""
    try:
        found = json.loads((live or {})["metadata"]["annotations"][LAST_APPLIED])
    except (KeyError, ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _settable(manifest: Json, rules: Rules) -> Json:
    metadata = manifest.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    fields = {name: value for name, value in manifest.items() if name != "status" or not rules.has_status}
    kept = {name: value for name, value in metadata.items() if name not in _SERVER_SET}
    # kubectl always sends this map, for its own annotation, so dropping it spares other people's entries.
    return fields | {"metadata": kept | {"annotations": kept.get("annotations") or {}}}


def _intent(obj: Json, rules: Rules) -> Json:
    ignored = ("apiVersion", "metadata", "status" if rules.has_status else "")
    return {name: value for name, value in obj.items() if name not in ignored}


def _merged(live: Any, last: Any, desired: Any, schema: Schema) -> Any:
    """Three ways: what is wanted wins, what was applied and is no longer wanted goes, the rest stays."""
    if isinstance(desired, dict):
        live, last = (value if isinstance(value, dict) else {} for value in (live, last))
        result = {name: value for name, value in live.items() if name in desired or name not in last}
        for name, value in desired.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = _merged(live.get(name), last.get(name), value, schema.field(name))
        return result
    if not isinstance(desired, list):
        return desired
    if schema.merge_key:
        return _merged_by_key(live, last, desired, schema)
    return [_merged(None, None, item, schema.items) for item in desired]


def _merged_by_key(live: Any, last: Any, desired: list[Any], schema: Schema) -> list[Any]:
    def name(item: Any) -> str:
        return str(item.get(schema.merge_key) if isinstance(item, dict) else item)

    stored, before = ({name(item): item for item in items or ()} for items in (live, last))
    merged = [_merged(stored.get(name(item)), before.get(name(item)), item, schema.items) for item in desired]
    managed = {*map(name, desired), *before}
    places = {item_name: place for place, item_name in enumerate(stored)}
    others = [item for item in live or () if name(item) not in managed]
    result = []
    for item in merged:
        # Somebody else's item stays ahead of those that it was ahead of.
        while others and places[name(others[0])] < places.get(name(item), -1):
            result.append(others.pop(0))
        result.append(item)
    return result + others


def _add_built_in_defaults(obj: Json, rules: Rules) -> None:
    """Those that the server sets in Go, and so does not publish, as far as a service reads them."""
    kind, spec = obj["kind"], obj.get("spec", {})
    if kind == "Service":
        spec = obj["spec"] = {"type": "ClusterIP", "sessionAffinity": "None"} | spec
        for port in spec.get("ports", ()):
            port["targetPort"] = port.get("targetPort") or port.get("port")
        if spec["type"] != "ExternalName":
            families = spec.setdefault("ipFamilies", [rules.service_family])
            spec.setdefault("ipFamilyPolicy", "SingleStack" if len(families) == 1 else "RequireDualStack")
        if spec["type"] in ("NodePort", "LoadBalancer"):
            spec.setdefault("externalTrafficPolicy", "Cluster")
    elif kind == "EndpointSlice":
        obj["ports"] = [{"name": "", "protocol": "TCP"} | port for port in obj.get("ports") or ()]
    elif kind == "Namespace":
        obj["metadata"].setdefault("labels", {})["kubernetes.io/metadata.name"] = obj["metadata"]["name"]
    elif kind == "Node" and (cidrs := spec.get("podCIDRs") or list(filter(None, [spec.get("podCIDR")]))):
        spec |= {"podCIDR": cidrs[0], "podCIDRs": cidrs}
    elif kind == "Pod":
        obj.setdefault("status", {"phase": "Pending"})
