"""Traces each binding's backends to their security groups, and keeps the result until an input changes."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from netsteady.model.errors import AwsError, KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady_readiness.aws.ec2 import AGE, Ec2
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Pod
from netsteady_readiness.plan.security_groups.needs import (
    Needs,
    Place,
    choose_group,
    needs_of,
    peers_of,
    place_of,
)
from netsteady_readiness.plan.security_groups.planner import Claim
from netsteady_readiness.reconcilers.backends import Backends
from netsteady_readiness.settings import Settings

_BINDINGS_PER_ROUND = 100  # traced together, so that they share calls without all being in memory at once


@dataclass(slots=True)
class _Trace:
    binding: Binding
    places: list[tuple[Place, Pod | None]] = field(default_factory=list)
    complete: bool = True


@dataclass(frozen=True, slots=True)
class _Known:
    binding: Binding
    claim: Claim
    groups: frozenset[str]
    until: float


class Claims:
    def __init__(self, settings: Settings, mirror: Cache, backends: Backends, ec2: Ec2) -> None:
        self._settings, self._cache, self._backends, self._ec2 = settings, mirror, backends, ec2
        self.on_outdated: list[Callable[[], None]] = []
        self._claiming = mirror.bindings.index(lambda binding: [bool(binding.spec.ingress)])
        self._known: dict[Key, _Known] = {}
        self._traced: set[Key] = set()  # the known ones, and those being traced just now
        self._outdated: set[Key] = set()
        self._tracing = asyncio.Lock()
        mirror.on_input.append(self._input_changed)

    def security_groups(self) -> set[str]:
        """Those of the backends, as last traced. A leaving binding's count, since its rules are on them."""
        return {group for known in self._known.values() for group in known.groups}

    async def current(self) -> list[tuple[Binding, Claim]]:
        async with self._tracing:
            keys, now = sorted(self._claiming.keys(True)), time.monotonic()
            outdated, self._outdated, self._traced = self._outdated, set(), set(keys)
            self._known = {k: v for k, v in self._known.items() if k not in outdated and v.until > now}
            stale = [key for key in keys if key not in self._known]
            for start in range(0, len(stale), _BINDINGS_PER_ROUND):
                await self._trace(stale[start : start + _BINDINGS_PER_ROUND])
            return [(self._known[key].binding, self._known[key].claim) for key in keys if key in self._known]

    def _input_changed(self, key: Key, _: Priority) -> None:
        if key in self._claiming.keys(True) or key in self._traced:
            # A standby traces nothing, and must not collect the keys of bindings that come and go.
            self._outdated |= self._traced & {key}
            for listener in self.on_outdated:
                listener()

    async def _trace(self, keys: list[Key]) -> None:
        bindings = filter(None, map(self._cache.bindings.get, keys))
        traces = [await self._places(binding) for binding in bindings if not binding.abandoned]
        places = {place for trace in traces for place, _ in trace.places}
        try:
            groups, failures = await self._groups_of(places)
            failure = ""
        except AwsError as error:
            groups, failures, failure = {}, {}, f"network interfaces cannot be read: {error}"
        for trace in traces:
            binding = trace.binding
            backends = [(groups[place], pod) for place, pod in trace.places if place in groups]
            lost = {failure or failures[place] for place, _ in trace.places if place not in groups}
            if binding.deleting:
                # Its rules may be on a group that only its backends lead to, so a failed read must hold it.
                needs = Needs(problems={failure} & lost)
            else:
                needs = needs_of(binding, backends)
                needs.problems |= lost
                needs.complete = trace.complete and not lost
            claim = Claim(binding.key, peers_of(binding), needs, binding.finalized, binding.deleting)
            age = AGE if needs.complete and not needs.problems else 0.9 * self._settings.retry_interval
            used = frozenset(group for group, _ in backends)
            self._known[binding.key] = _Known(binding, claim, used, time.monotonic() + age)

    async def _places(self, binding: Binding) -> _Trace:
        await asyncio.sleep(0)  # a thousand bindings in a row would stall the feed and the Lease
        try:
            wanted = await self._backends.confirmed(binding)
            doubt = wanted.doubt or wanted.absent_nodes
        except (KubeError, Unavailable):
            return _Trace(binding, complete=False)
        unsure = doubt or wanted.invalid or wanted.undecided or wanted.unknown_pods
        trace = _Trace(binding, complete=not unsure)
        nodes = {name: self._cache.node(name) for name in {each.node for each in wanted.members}}
        for member in wanted.members:
            if (node := nodes[member.node]) is None:
                trace.complete = False
            elif place := place_of(member, node):
                trace.places.append((place, member.pod))
        return trace

    async def _groups_of(self, places: set[Place]) -> tuple[dict[Place, str], dict[Place, str]]:
        """Each place's security group, or else why it has none."""
        settings, interfaces = self._settings, await self._ec2.interfaces(places)
        contested = {group for each in interfaces.values() if len(each.groups) > 1 for group in each.groups}
        tags = await self._ec2.tags.get(contested)
        required = dict(settings.security_group_tags)
        groups, failures = {}, {}
        for place in places:
            if (interface := interfaces.get(place)) is None:
                failures[place] = f"no network interface was found for {place.address or place.sources[0][1]}"
                continue
            try:
                groups[place] = choose_group(interface, tags, settings.cluster_name, required)
            except ValueError as error:
                failures[place] = str(error)
                for name in interface.groups:  # the cure is a change of tags, so read them again next time
                    self._ec2.tags.forget(name)
        return groups, failures
