"""The key that identifies an object or a work item."""

import re
from typing import NamedTuple

from netsteady.model.errors import InvalidRequest

_KEY = re.compile(
    r"(?P<kind>[A-Z][A-Za-z0-9]{0,62})(?:/(?P<namespace>[a-z0-9-]{1,63}))?/(?P<name>[\w:-][\w.:-]{0,252})",
    re.ASCII,
)


class Key(NamedTuple):
    kind: str
    namespace: str  # empty for a cluster-scoped object
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))

    @classmethod
    def parse(cls, text: str) -> "Key":
        found = _KEY.fullmatch(text)
        if not found:
            raise InvalidRequest(f"{text[:400]!r} is not a key: use Kind/name or Kind/namespace/name")
        return cls(found["kind"], found["namespace"] or "", found["name"])
