"""Lists the mistakes: from an estate's manifests, its CRDs, and the AWS calls that its service makes."""

import asyncio
import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from netsteady.model.errors import AwsError
from netsteady.model.resources import CRDS
from tests.world import key_of, merged, now

# The API server or the webhook refuses a change of these.
_IMMUTABLE = {
    "targetGroupARN",
    "targetType",
    "multiClusterTargetGroup",
    "nodeName",
    "readinessGates",
    "providerID",
}
_UNEDITED = {"Deployment"}  # nothing here rolls a template out; the edits of its pods stand for that
_DERIVED = {"EndpointSlice", "DNSEndpoint"}  # a controller makes these again
_KINDS = {"healthCheck": "health check", "targetPort": "target port"}  # of edit, by field
_REMOVED = object()
_AWS_FAULTS = {
    "denied": AwsError(403, "AccessDeniedException", "not authorized"),
    "throttled": AwsError(429, "ThrottlingException", "rate exceeded"),
    "hung": None,
}


class Mistake(NamedTuple):
    name: str
    kind: str
    make: Callable[[], object]
    undo: Callable[[], object]
    edit: tuple = ()  # of manifests: those that are applied, and the keys of those that are deleted


def mistakes(estate):
    original = dict(estate.manifests)

    def restore(*keys):
        async def undo():
            for key in keys:
                if "deletionTimestamp" in estate.api.objects.get(key, {}).get("metadata", {}):
                    estate.api.remove(key)  # as a person would end a deletion that a finalizer holds up
                estate.apply(original[key])

        return lambda: asyncio.ensure_future(undo())

    def edit(name, *objects):
        kind = next((kind for field, kind in _KINDS.items() if field in name), "edit")
        undo = restore(*map(key_of, objects))
        return Mistake(name, kind, lambda: list(map(estate.apply, objects)), undo, (objects, ()))

    def deletion(key):
        keys = [*_dependents(key, original), key]
        return Mistake(
            f"{key} deleted", "deletion", lambda: list(map(estate.delete, keys)), restore(*keys), ((), [key])
        )

    def addition(name, obj):
        new = merged(obj, {"metadata": {"name": "new"}})
        return Mistake(
            name, "edit", partial(estate.apply, new), partial(estate.delete, key_of(new)), ([new], ())
        )

    for key, obj in original.items():
        yield deletion(key)
        for name, edited in _edits(obj, original.values()) if key.kind not in _UNEDITED else ():
            if key.kind == "ClusterCIDR":  # immutable, so the mistake is made in a new one
                yield addition(f"a copy of {key} with {name}", edited)
            elif all("port" in port for port in _get(edited, ("spec", "ports")) or ()):  # else it is refused
                yield edit(f"{key} {name}", edited)
    for key in estate.api.objects:
        if key.kind in _DERIVED:
            yield Mistake(f"{key} deleted", "derived", partial(estate.api.delete, key), lambda: None)
    for name, objects in estate.changes().items():
        yield edit(name, *objects)
    for kind, resource in estate.crds:
        yield _without_crd(estate, kind, resource, original)
    for name, (make, undo) in estate.hand_edits().items():
        yield Mistake(name, "by hand", make, undo or (lambda: None))
    for operation in estate.operations:
        for how, error in _AWS_FAULTS.items():
            yield _aws_fault(estate, operation, how, error)


def _dependents(owner, manifests):
    if owner.kind == "Namespace":
        return [key for key in manifests if key.namespace == owner.name]
    pods = (key for key in manifests if key.kind == "Pod" and key.name.startswith(f"{owner.name}-"))
    return list(pods) if owner.kind == "Deployment" else []


def _edits(obj, siblings):
    alike = [other for other in siblings if other["kind"] == obj["kind"]]
    for root in ("spec",), ("data",), ("metadata", "labels"), ("metadata", "annotations"):
        for path, value in _fields(_get(obj, root), root):
            if path[:2] == ("spec", "containers") and "args" not in path:
                continue  # immutable; but a static pod is made again when its flags are edited
            spelt = ".".join(map(str, path))
            others = {
                repr(found): found for other in alike if (found := _get(other, path)) not in (None, value)
            }
            variants = {"removed": _REMOVED} | {
                f"set to {text[:40]}": found for text, found in others.items()
            }
            if isinstance(value, str) and value:
                variants |= {"mistyped": value[:-1] + "x", "emptied": ""}
            elif isinstance(value, bool):
                variants |= {"mistyped": not value}
            elif isinstance(value, int):
                variants |= {"mistyped": value + 1}
            elif isinstance(value, list | dict):
                variants |= {"emptied": type(value)()}
            for how, new in variants.items():
                yield f"{spelt} {how}", _with(obj, path, new)


def _fields(value, path):
    inner = enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ()
    for step, member in inner:
        if step not in _IMMUTABLE:
            yield (*path, step), member
            yield from _fields(member, (*path, step))


def _get(obj, path):
    try:
        for step in path:
            obj = obj[step]
    except (LookupError, TypeError):
        return None
    return obj


def _with(obj, path, value):
    edited = copy.deepcopy(obj)
    if value is _REMOVED:
        del _get(edited, path[:-1])[path[-1]]
    else:
        _get(edited, path[:-1])[path[-1]] = value
    return edited


def _without_crd(estate, kind, resource, original):
    """The manifests stay as they were: nobody meant to delete the objects."""
    api, crd, keys = estate.api, CRDS.key(resource), [key for key in original if key.kind == kind]

    async def delete():
        api.put(crd, metadata={"deletionTimestamp": now(), "finalizers": ["cleanup"]})
        for key in keys:
            api.delete(key)
        while any(key in api.objects for key in keys):
            await asyncio.sleep(1)
        api.remove(crd)
        api.unserved.add(resource)
        estate.process.feed.relist()

    def make():
        tasks.append(asyncio.ensure_future(delete()))

    def install():
        tasks.pop().cancel()
        for key in (crd, *keys):
            if key in api.objects:  # as a person would end a deletion that a finalizer holds up
                api.remove(key)
        api.unserved.clear()
        for key in keys:
            estate.apply(original[key])
        estate.process.feed.relist()

    tasks = []
    return Mistake(f"the CRD of {kind} deleted", "crd", make, install)


def _aws_fault(estate, operation, how, error):
    account = estate.world.account

    def make():
        account.errors.update({operation: error}) if error else account.hung.add(operation)
        tasks.append(asyncio.ensure_future(estate.routine()))

    def undo():
        account.errors.clear()
        account.hung.clear()

    tasks = []
    return Mistake(f"{operation} {how}", "aws", make, undo)
