"""botocore's JSON models, decoded only as far as they are used.

EC2's model describes thousands of shapes, and the list of endpoints hundreds of services. Decoded whole,
they would take more memory than all that an idle service holds of its cluster.
"""

import gzip
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from botocore.loaders import JSONFileLoader, Loader

_Members = dict[str, msgspec.Raw]


class _Lazy(Mapping[str, Any]):
    """A JSON object whose members are decoded at each use.

    botocore keeps the shapes that it needs. At a service's first error it also looks through all the others.
    """

    def __init__(self, raw: msgspec.Raw) -> None:
        self._members = msgspec.json.decode(raw, type=_Members)

    def __getitem__(self, name: str) -> Any:
        return msgspec.json.decode(self._members[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _decode(raw: bytes | msgspec.Raw, lazy: str) -> dict[str, Any]:
    members = msgspec.json.decode(raw, type=_Members)
    return {
        name: _Lazy(member) if name == lazy else msgspec.json.decode(member)
        for name, member in members.items()
    }


class _Files(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        name = Path(file_path).name
        # botocore merges a model's extras into it, which takes real dicts.
        if name == "service-2" and not self.exists(f"{file_path}.sdk-extras") and (text := _read(file_path)):
            return _decode(text, "shapes")
        if name == "endpoints" and (text := _read(file_path)):
            members = msgspec.json.decode(text, type=_Members)
            partitions = msgspec.json.decode(members["partitions"], type=list[msgspec.Raw])
            return {
                "version": msgspec.json.decode(members["version"]),
                "partitions": [_decode(partition, "services") for partition in partitions],
            }
        return super().load_file(file_path)


def _read(stem: str) -> bytes | None:
    if (plain := Path(f"{stem}.json")).is_file():
        return plain.read_bytes()
    packed = Path(f"{stem}.json.gz")
    return gzip.decompress(packed.read_bytes()) if packed.is_file() else None


def lazy_loader() -> Any:
    return Loader(file_loader=_Files())
