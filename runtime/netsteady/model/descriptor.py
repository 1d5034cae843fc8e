"""What a service says of itself, for commands that must know it without running it.

Each service has a `descriptor.py` with one `DESCRIPTOR`, which imports no more than its model.
"""

from dataclasses import dataclass
from typing import NamedTuple

from netsteady.model.resources import Resource

# Each is the package netsteady_NAME.
SERVICES = ("readiness", "lattice", "coordinator", "ipam")


@dataclass(frozen=True, slots=True)
class Watched:
    """A kind that the service must be able to watch to be ready, and what it writes to that kind."""

    resource: Resource
    short_names: tuple[str, ...] = ()  # as kubectl takes them
    required: bool = False  # a CRD without which the service has nothing to do
    explained: bool = False  # `explain` asks this service about it
    finalizer: str = ""
    own_finalizer: str = ""  # a second one, which the predecessor would never remove
    patched: bool = False  # for more than the finalizer
    status: bool = False  # written through /status


@dataclass(frozen=True, slots=True)
class Gate:
    """The pod readiness gate that the service adds with a webhook, and sets."""

    type: str  # one that ends in "/" is a prefix
    inject_label: str  # on the namespaces whose pods get it

    def matches(self, condition_type: str) -> bool:
        return (
            condition_type.startswith(self.type) if self.type.endswith("/") else condition_type == self.type
        )


class Predecessor(NamedTuple):
    """The controller that the service replaces."""

    name: str
    images: tuple[str, ...]
    lease: str
    clash: str  # what happens if both write
    stop: str = "{kubectl}"  # how to stop it; {kubectl} is the command that removes its pods
    webhooks: str = ""  # the end of its hooks' names, which ours share


@dataclass(frozen=True, slots=True)
class Descriptor:
    name: str
    summary: str  # for `netsteady --help`
    lease: str
    kinds: tuple[Watched, ...]  # the first is the one whose objects show that a cluster uses the service
    while_frozen: str  # what a freeze costs, in sentences
    gate: Gate | None = None
    predecessor: Predecessor | None = None
    uses_aws: bool = False  # if so, its `iam.py` lists the actions

    @property
    def required_crds(self) -> list[Resource]:
        return [kind.resource for kind in self.kinds if kind.required]

    @property
    def finalized(self) -> list[Watched]:
        return [kind for kind in self.kinds if kind.finalizer]
