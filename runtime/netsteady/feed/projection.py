"""Cutting objects down to a set of field paths, without ever building the whole object.

A projected object is JSON whose first member is `metadata.resourceVersion`, so that two of them
can be compared without it and without being decoded.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from netsteady.model.objects import PAUSED

Path = tuple[str, ...]  # crosses lists without naming them
Name = tuple[str, str]  # namespace and name

MAX_PATHS, MAX_DEPTH = 500, 16
_IDENTITY = ("resourceVersion", "uid", "namespace", "name")
_Tree = dict[str, "_Tree | None"]  # None keeps the value whole


class Projected(NamedTuple):
    name: Name
    resource_version: str
    value: bytes | str  # a string says why the object could not be cut down


class _Identity(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    namespace: str = ""
    name: str = ""


class _Header(msgspec.Struct):
    metadata: _Identity


def paths_of(model: type[msgspec.Struct]) -> frozenset[Path]:
    """The fields that a model reads, and the annotation that pauses its objects."""
    return frozenset({*_leaves(inspect.type_info(model), ()), ("metadata", "annotations", PAUSED)})


def same_fields(one: bytes | str | None, other: bytes | str | None) -> bool:
    if isinstance(one, bytes) and isinstance(other, bytes):
        return one[one.index(b",") :] == other[other.index(b",") :]
    return one == other


class Projection:
    def __init__(self, paths: Iterable[Path]) -> None:
        """Raises ValueError for paths that make no sense."""
        tree = _tree(set(paths))
        desired = tree.pop("metadata", {})
        if desired is None:
            raise ValueError("metadata cannot be asked for whole: name its fields")
        identity = [(name, str, "") for name in ("resource_version", "uid", "namespace", "name")]
        others = {key: value for key, value in desired.items() if key not in _IDENTITY}
        metadata = _struct(others, identity)
        self.type = _struct(tree, [("metadata", metadata)])
        self._decoder = msgspec.json.Decoder(self.type)
        self._encoder, self._buffer = msgspec.json.Encoder(), bytearray()

    def pack(self, decoded: Any) -> Projected:
        """From an instance of `type`. The result pins none of the bytes that it was decoded from."""
        meta = decoded.metadata
        # `encode` over-allocates by half, which a cache would keep for good.
        self._encoder.encode_into(decoded, self._buffer)
        return Projected((sys.intern(meta.namespace), meta.name), meta.resource_version, bytes(self._buffer))

    def project(self, whole: bytes | msgspec.Raw) -> Projected:
        """Raises msgspec.DecodeError only if this is no Kubernetes object at all."""
        try:
            return self.pack(self._decoder.decode(whole))
        except msgspec.ValidationError as error:
            meta = msgspec.json.decode(whole, type=_Header).metadata
            return Projected((meta.namespace, meta.name), meta.resource_version, str(error))


def _leaves(kind: inspect.Type, prefix: Path) -> Iterator[Path]:
    match kind:
        case inspect.StructType(fields=fields) if fields:
            for field in fields:
                yield from _leaves(field.type, (*prefix, field.encode_name))
        case inspect.CollectionType(item_type=inner) | inspect.Metadata(type=inner):
            yield from _leaves(inner, prefix)
        case inspect.UnionType(types=types):
            for member in types:
                if not isinstance(member, inspect.NoneType):
                    yield from _leaves(member, prefix)
        case _:
            yield prefix


def _tree(paths: set[Path]) -> _Tree:
    if len(paths) > MAX_PATHS or not all(0 < len(path) <= MAX_DEPTH for path in paths):
        raise ValueError(f"an interest may have {MAX_PATHS} field paths, of 1 to {MAX_DEPTH} keys each")
    tree: _Tree = {}
    for head in sorted({path[0] for path in paths}):
        tails = {path[1:] for path in paths if path[0] == head}
        tree[head] = None if () in tails else _tree(tails)
    return tree


def _struct(tree: _Tree, first: list[Any]) -> type[Any]:
    fields, names = list(first), {"resource_version": "resourceVersion"}
    for number, (key, inner) in enumerate(tree.items()):
        kind: Any = msgspec.Raw
        if inner is not None:
            nested: Any = _struct(inner, [])
            kind = nested | list[nested | None] | None
        fields.append((f"f{number}", kind, msgspec.UNSET))
        names[f"f{number}"] = key
    return msgspec.defstruct("Projected", fields, rename=names, gc=False)
