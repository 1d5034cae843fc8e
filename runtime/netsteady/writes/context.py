"""The part of `Runtime` that sending a write needs."""

from typing import TYPE_CHECKING, Any, Protocol

from netsteady.base.settings import ServiceSettings
from netsteady.feed.store import Store
from netsteady.kube.client import Kube
from netsteady.kube.lease import Term
from netsteady.model.keys import Key
from netsteady.model.resources import Resource
from netsteady.writes.journal import Journal
from netsteady.writes.safeguards import Safeguards

if TYPE_CHECKING:  # ipam and coordinator never load botocore
    from netsteady.aws.session import Aws


class WriteContext(Protocol):
    settings: ServiceSettings
    kube: Kube
    aws: "Aws | None"
    journal: Journal
    safeguards: Safeguards

    @property
    def hold(self) -> str: ...

    @property
    def term(self) -> Term | None: ...

    @property
    def writing(self) -> bool: ...

    @property
    def departures_only(self) -> bool: ...

    def is_paused(self, key: Key) -> bool: ...

    def stores_for(self, resource: Resource, key: Key) -> list[Store[Any]]: ...
