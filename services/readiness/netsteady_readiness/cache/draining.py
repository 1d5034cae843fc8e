"""Remembers the rules that a binding has stopped needing, until its old targets have drained."""

import asyncio
import contextlib
import math
import time
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field

import msgspec

from netsteady.model.errors import AwsError, KubeError
from netsteady.model.keys import Key
from netsteady.plan.listing import Listing
from netsteady_readiness.aws.elbv2 import READ_LAG, Elbv2
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.model import Binding, BindingMeta
from netsteady_readiness.plan.group import Listed, group_is_gone
from netsteady_readiness.plan.security_groups.needs import Rule, rules_anywhere, still_draining

_LONGEST = 4500  # seconds after the last read that showed old targets: over AWS's longest drain
_NOTED = 100  # deleted bindings stored in the Lease, which has little room
_READS_PER_RECONCILE = 20
_TIMEOUT = 2  # seconds; new rules must not wait for ELB


@dataclass(slots=True)
class _Wait:
    binding: Binding  # as last seen; it may be gone
    until: float = 0
    rules: frozenset[tuple[str, Rule]] = frozenset()
    left: set[str] = field(default_factory=set)  # of a shared group: targets known to be ours
    # The previous leader may have struck targets off the ledger that reads do not yet show as draining.
    unsure_until: float = 0
    # Set by the first read. Otherwise, in a busy group, newly draining targets would extend the wait for
    # ever.
    targets: set[str] | None = None
    read_at: float = -math.inf


class Draining:
    def __init__(self, cache: Cache, backends: Backends, elbv2: Elbv2) -> None:
        self._cache, self._backends, self._elbv2 = cache, backends, elbv2
        self._waits: dict[tuple[Key, str], _Wait] = {}  # by binding and group
        self._noted: set[str] = set()

    def add(self, binding: Binding, rules: Set[tuple[str, Rule]], left: Iterable[str] = ()) -> None:
        if rules:
            wait = self._waits.setdefault((binding.key, binding.spec.arn), _Wait(binding))
            wait.binding, wait.until, wait.rules = binding, time.monotonic() + _LONGEST, wait.rules | rules
            wait.left.update(left)
            wait.targets, wait.read_at = None, -math.inf

    def inherit(self, binding: Binding, rules: Set[tuple[str, Rule]]) -> None:
        """Start a wait for a binding seen for the first time: its earlier targets may still be draining."""
        self.add(binding, rules)
        if binding.spec.shared and (wait := self._waits.get((binding.key, binding.spec.arn))):
            wait.unsure_until = time.monotonic() + READ_LAG

    def load(self, notes: Mapping[str, str]) -> None:
        """Take over the deleted bindings that the previous leader stored.

        A new leader has no other way to learn that their targets are still draining.
        """
        for name in notes.keys() - self._noted:
            self._noted.add(name)
            with contextlib.suppress(msgspec.DecodeError):
                binding = msgspec.json.decode(notes[name], type=Binding)
                self.inherit(binding, rules_anywhere(binding))

    def dump(self) -> dict[str, str]:
        """The deleted bindings that we wait for, for the next leader."""
        last = (wait.binding for wait in self._waits.values())
        gone = [old for old in last if not (now := self._cache.bindings.get(old.key)) or now.deleting]
        ours = {
            str(old.key): msgspec.json.encode(
                Binding(BindingMeta(old.metadata.name, old.metadata.namespace), old.spec)
            ).decode()
            for old in gone[-_NOTED:]
        }
        self._noted = set(ours)
        return ours

    def rules(self) -> dict[Key, frozenset[tuple[str, Rule]]]:
        now, found = time.monotonic(), dict[Key, frozenset[tuple[str, Rule]]]()
        self._waits = {group: wait for group, wait in self._waits.items() if wait.until > now}
        for (key, _), wait in self._waits.items():
            found[key] = found[key] | wait.rules if key in found else wait.rules
        return found

    async def check(self, keys: Collection[Key], max_age: float) -> bool:
        """Read these bindings' groups, and return whether any has finished draining."""
        oldest = time.monotonic() - max_age
        due = [wait for (key, _), wait in self._waits.items() if key in keys and wait.read_at <= oldest]
        due = sorted(due, key=lambda wait: wait.read_at)[:_READS_PER_RECONCILE]
        await asyncio.gather(*map(self._read, due))
        drained = [wait.binding for wait in due if wait.targets == set()]
        for binding in drained:
            self._waits.pop((binding.key, binding.spec.arn), None)
        return bool(drained)

    async def _read(self, wait: _Wait) -> None:
        spec, wait.read_at = wait.binding.spec, time.monotonic()
        listing: Listing[str, Listed] = Listing()
        try:
            async with asyncio.timeout(_TIMEOUT):
                if spec.shared:
                    await self._note_ledger(wait)
                listing = await self._elbv2.targets(spec) if spec.arn else listing
        except (TimeoutError, KubeError):
            return
        except AwsError as error:
            if not group_is_gone(error):
                return
        bound = (binding for binding in self._cache.by_group.objects(spec.arn) if not binding.deleting)
        desired = {name for binding in bound for name in self._backends.known(binding).names}
        found = still_draining(listing.targets, desired, wait.left if spec.shared else None)
        found |= {*listing.pending, *listing.may_appear} - desired
        if wait.read_at >= wait.unsure_until:
            wait.targets = found if wait.targets is None else wait.targets & found
            wait.until = wait.read_at + _LONGEST

    async def _note_ledger(self, wait: _Wait) -> None:
        try:
            ledger = await self._backends.ledger(wait.binding)
        except KubeError as error:
            if error.transient:  # a 403 is permanent, as when a deleted namespace's Role is gone
                raise
        else:
            wait.left.update(ledger.names if ledger else ())
