"""Which policies compete for a target, and which of their changes concern it."""

from collections.abc import Iterable
from typing import Generic

from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change
from netsteady.model.keys import Key
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.model.policies import ServiceNetwork
from netsteady_lattice.plan.observed import Network
from netsteady_lattice.plan.policy.auth import RESOURCE_ID
from netsteady_lattice.plan.policy.precedence import P
from netsteady_lattice.plan.policy.targets import ResolvedTarget


def network_slot(name: str) -> Key:
    return ServiceNetwork.resource.key(name)


def network_slots(network: Network | ResolvedTarget) -> list[Key]:
    """A Gateway may be named after either its name or its id."""
    return [network_slot(network.name), network_slot(network.id)]


class PolicyIndex(Generic[P]):
    """The policies of one kind, by the slot that they compete for.

    A slot is the target's key, except that a Gateway's is its network's: Gateways in several namespaces
    can stand for one network, and a winner for each would undo the others' writes for ever.
    """

    def __init__(self, runtime: Runtime, model: type[P], inventory: Inventory) -> None:
        self.model, self.store = model, runtime.watch(model.resource, model)
        self._inventory = inventory
        self._by_slot = self.store.index(self.slots_of)

    def slot(self, target: Key) -> Key:
        return network_slot(self._inventory.network_name(target.name)) if target.kind == "Gateway" else target

    def slots_of(self, policy: P) -> list[Key]:
        return [self.slot(policy.target)] if policy.target else []

    def keys(self, slots: Iterable[Key]) -> set[Key]:
        return {key for slot in slots for key in self._by_slot.keys(slot)}

    def candidates(self, slots: Iterable[Key]) -> list[P]:
        return [self.store[key] for key in sorted(self.keys(slots))]


def affected_targets(change: Change[P]) -> set[Key]:
    """The targets whose plans this change of a policy may alter."""
    # A route's service may be waiting for its auth policy to get its finalizer, or to come into force.
    marks = {(one.finalized, one.metadata.note(RESOURCE_ID)) for one in change.versions}
    return {one.target for one in change.versions if one.target and (is_edit(change) or len(marks) > 1)}


def is_edit(change: Change[P]) -> bool:
    """Whether this is a user's edit, not a change of status, annotations or finalizers."""
    old, new = (one and (one.metadata.uid, one.spec, one.deleting) for one in (change.old, change.new))
    return old != new
