"""The base of every service's model.

A service is sent exactly the fields that its structs name, so naming one is what subscribes to it.
A field whose type holds no struct (`dict[str, Any]`, `Any`) arrives whole, which is what a list
needs if it is to be merge-patched. Give `| None` to what Go may write as null, and `field(name=...)`
to what is not plain camelCase, such as `podCIDRs`.
"""

from datetime import UTC, datetime
from typing import Any

import msgspec

Json = dict[str, Any]

PAUSED = "netsteady.io/paused"


class Model(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Meta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class LifecycleMeta(Meta, frozen=True):
    """For an object that we finalize or report on."""

    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    finalizers: tuple[str, ...] = ()


class Object(Model, frozen=True):
    metadata: Meta = Meta()


def timestamp(moment: datetime) -> str:
    """As Kubernetes spells a time: UTC, in whole seconds."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def timestamp_at(seconds: float) -> str:
    """The same, from seconds since the epoch."""
    return timestamp(datetime.fromtimestamp(seconds, UTC))
