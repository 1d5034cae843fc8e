"""What a write changes, field by field. Pure."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netsteady.plan import KubeCall, Write, payload, resolve
from netsteady_cli.options import Report

# Guards and clocks: they are in every patch, and no reader is deciding about them.
_NOISE = ("metadata.uid", "metadata.resourceVersion")
_CLOCK = "lastTransitionTime"
_REMOVING = ("Delete", "Deregister", "Revoke", "Untag")
_EMPTY: tuple[Any, ...] = (None, "", [], {})


class Change(Report, frozen=True):
    path: str
    old: Any = None  # None if there is none, or it is not known
    new: Any = None  # None if it is removed


def changes(write: Write, stored: Mapping[str, Any] | None, targets: Mapping[str, str]) -> list[Change]:
    """`stored` is the Kubernetes object that the write is aimed at, as far as the service caches it.
    `targets` are those of the plan's writes, by id."""
    body = resolve(payload(write), lambda ref: f"<{ref.path[-1]} of {targets.get(ref.write, ref.write)}>")
    if isinstance(write.call, KubeCall):
        if write.call.verb == "delete":
            return [Change("object", old=write.target)]
        found = _patched("", resolve(stored or {}, str), body, keeps=write.call.verb == "strategic-merge")
        real = [change for change in found if change.path not in _NOISE]
        return [change for change in real if not change.path.endswith("].observedGeneration")] or real
    operation = write.call.operation
    # These say which thing is changed, as the write's target does, and not how.
    addressing = () if operation.startswith("Create") else ("Identifier", "resourceArn")
    body = {k: v for k, v in body.items() if v != write.target and not k.endswith(addressing)}
    if operation.startswith(_REMOVING):
        added = _patched("", {}, body, keeps=False)
        return [Change(change.path, old=change.new) for change in added] or [Change("resource", write.target)]
    before = resolve(write.before or {}, str)
    return [change for name, value in body.items() for change in _replaced(name, before.get(name), value)]


def _patched(path: str, old: Any, patch: Any, *, keeps: bool) -> Iterator[Change]:
    """What `patch` leaves out stays. With `keeps`, that goes for a list of conditions too."""
    if isinstance(patch, dict):
        old = old if isinstance(old, dict) else {}
        for name, value in patch.items():
            if name != _CLOCK:
                yield from _patched(_join(path, name), old.get(name), value, keeps=keeps)
    elif keeps and (conditions := _by_type(patch)):
        stored = _by_type(old)
        for name, condition in conditions.items():
            yield from _patched(f"{path}[{name}]", stored.get(name), condition, keeps=keeps)
    else:
        yield from _replaced(path, old, patch)


def _replaced(path: str, old: Any, new: Any) -> Iterator[Change]:
    old, new = (None if value in _EMPTY else value for value in (old, new))
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            if name != _CLOCK:
                yield from _replaced(_join(path, name), old.get(name), new.get(name))
    elif isinstance(old, list | None) and isinstance(new, list | None):
        yield from _list_replaced(path, old or [], new or [])
    elif isinstance(old or new, dict) and None in (old, new) and _holds_records(old or new):
        for name in old or new:
            yield from _replaced(_join(path, name), (old or {}).get(name), (new or {}).get(name))
    else:
        yield Change(path, _timeless(old), _timeless(new))


def _list_replaced(path: str, old: Sequence[Any], new: Sequence[Any]) -> Iterator[Change]:
    before, after = _by_type(old), _by_type(new)
    if (len(before), len(after)) == (len(old), len(new)):
        for name in {**before, **after}:
            yield from _replaced(f"{path}[{name}]", before.get(name), after.get(name))
    elif any(isinstance(item, dict) and "conditions" in item for item in (*old, *new)):
        for position, pair in enumerate(itertools.zip_longest(old, new)):
            yield from _replaced(f"{path}[{position}]", *pair)
    else:
        gone = [Change(f"{path}[]", old=item) for item in old if item not in new]
        come = [Change(f"{path}[]", new=item) for item in new if item not in old]
        yield from gone + come or [Change(path, old, new)]  # only the order differs


def _by_type(items: Any) -> dict[str, dict[str, Any]]:
    """A list of conditions, each without its type. Empty for anything else."""
    if not isinstance(items, list):
        return {}
    conditions = (item for item in items if isinstance(item, dict) and {"type", "status"} <= item.keys())
    return {str(item["type"]): {k: v for k, v in item.items() if k != "type"} for item in conditions}


def _holds_records(record: Mapping[str, Any]) -> bool:
    """Whether it is too deep to read on one line."""
    return any(isinstance(value, dict | list) for value in record.values())


def _timeless(value: Any) -> Any:
    return {k: v for k, v in value.items() if k != _CLOCK} if isinstance(value, dict) else value


def _join(path: str, name: str) -> str:
    if "." in name or "/" in name:
        return f"{path}[{name}]"
    return f"{path}.{name}" if path else name
