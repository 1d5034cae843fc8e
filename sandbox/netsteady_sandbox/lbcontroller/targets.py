"""A group's targets, through the cache that lets the real controller go on for a while after a Deny."""

import time
from collections.abc import Collection

from ..api import Object
from .context import Context

Key = tuple[str, int]  # a target's id and port

_CACHE_SECONDS = 300


class Targets:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._cached: dict[str, tuple[float, dict[Key, Object]]] = {}  # by ARN: when it expires, and health

    def health(self, spec: Object) -> dict[Key, Object]:
        """Within five minutes of a whole read, only targets that were not healthy are read again."""
        expires, known = self._cached.get(spec["targetGroupARN"], (0, {}))
        if expires < time.monotonic():
            known = self._read(spec, ())
            self._cached[spec["targetGroupARN"]] = time.monotonic() + _CACHE_SECONDS, known
        elif doubtful := [key for key, health in known.items() if health.get("State") != "healthy"]:
            known |= self._read(spec, doubtful)
            for key in doubtful:
                if known[key].get("Reason") == "Target.NotRegistered":
                    del known[key]
        return dict(known)

    def change(self, spec: Object, operation: str, keys: Collection[Key]) -> None:
        if keys:
            getattr(self._context.elb(spec), operation)(**_naming(spec, keys))
            self._cached[spec["targetGroupARN"]][1].update({key: {} for key in keys})

    def _read(self, spec: Object, keys: Collection[Key]) -> dict[Key, Object]:
        described = self._context.elb(spec).describe_target_health(**_naming(spec, keys))
        return {
            (description["Target"]["Id"], description["Target"]["Port"]): description["TargetHealth"]
            for description in described["TargetHealthDescriptions"]
        }


def _naming(spec: Object, keys: Collection[Key]) -> Object:
    targets = {"Targets": [{"Id": id, "Port": port} for id, port in sorted(keys)]} if keys else {}
    return {"TargetGroupArn": spec["targetGroupARN"], **targets}
