"""Traces each binding's backends to their security groups. A change costs only the backends that are new."""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from netsteady.model.errors import AwsError, KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady_readiness.aws.ec2 import AGE, Ec2
from netsteady_readiness.aws.elbv2 import Elbv2
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.cache.draining import Draining
from netsteady_readiness.model import Binding
from netsteady_readiness.plan.desired import Identity, Member
from netsteady_readiness.plan.security_groups.needs import (
    Needs,
    Place,
    Rule,
    choose_group,
    needs_of,
    peers_of,
    place_of,
    rules_anywhere,
)
from netsteady_readiness.plan.security_groups.planner import Claim
from netsteady_readiness.settings import Settings

_BINDINGS_PER_ROUND = 100  # traced together, so that they share calls without all being in memory at once


class _Backend(NamedTuple):
    """What one backend needs. Most of a binding's are equal."""

    group: str = ""  # empty for one outside EC2
    port: int = 0
    rules: frozenset[tuple[str, Rule]] = frozenset()
    problems: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Trace:
    binding: Binding
    traced_at: float  # when its oldest backend was looked up
    backends: dict[Identity, _Backend] = field(default_factory=dict)
    new: dict[Identity, tuple[Place, Member]] = field(default_factory=dict)  # those still to be looked up
    complete: bool = True


@dataclass(frozen=True, slots=True)
class _Known:
    trace: _Trace
    claim: Claim
    until: float


class Claims:
    def __init__(self, settings: Settings, cache: Cache, backends: Backends, ec2: Ec2, elbv2: Elbv2) -> None:
        self._settings, self._cache, self._backends, self._ec2 = settings, cache, backends, ec2
        self.draining = Draining(cache, backends, elbv2)
        self._claiming = cache.bindings.index(lambda binding: [bool(binding.spec.ingress)])
        self._known: dict[Key, _Known] = {}
        self._traced: set[Key] = set()  # the keys in `_known`, and those being traced now
        self.outdated: set[Key] = set()  # changed since they were last traced
        self._tracing = asyncio.Lock()

    def security_groups(self) -> set[str]:
        """The backends' security groups at the last look-up. Includes bindings being deleted, whose rules
        are still there."""
        return {group for known in self._known.values() for group, _ in known.claim.ports}

    async def current(self, *, patient: bool) -> list[tuple[Binding, Claim]]:
        """Every binding's claim. If `patient`, a transient EC2 error is raised, not put in the claims."""
        async with self._tracing:
            keys, now = sorted(self._claiming.keys(True)), time.monotonic()
            outdated, self.outdated, self._traced = self.outdated, set(), set(keys)
            for key in self._known.keys() - self._traced:
                self._replace(key, None)
            for key in outdated & self._known.keys():
                self._known[key] = replace(self._known[key], until=0)
            stale = [key for key in keys if key not in self._known or self._known[key].until <= now]
            for start in range(0, len(stale), _BINDINGS_PER_ROUND):
                await self._trace(stale[start : start + _BINDINGS_PER_ROUND], patient)
            return [(known.trace.binding, known.claim) for known in map(self._known.get, keys) if known]

    def invalidate(self, key: Key) -> bool:
        """Note that a binding's inputs changed. Returns whether the binding has a claim, or had one."""
        # A standby traces nothing, and must not collect the keys of bindings that come and go.
        self.outdated |= self._traced & {key}
        return key in self._traced or key in self._claiming.keys(True)

    async def _trace(self, keys: list[Key], patient: bool) -> None:
        traces = []
        for key in keys:
            if (binding := self._cache.bindings.get(key)) and not binding.abandoned:
                traces.append(await self._begin(binding))
            else:
                self._replace(key, None)
        places = {place for trace in traces for place, _ in trace.new.values()}
        try:
            groups, failures = await self._groups_of(places)
            failure = ""
        except AwsError as error:
            if error.transient and patient:
                raise
            groups, failures, failure = {}, {}, f"network interfaces cannot be read: {error}"
        for trace in traces:
            lost = {failure or failures[place] for place, _ in trace.new.values() if place not in groups}
            _take_in(trace, groups)
            claim = _claim(trace, lost, failure)
            retry_at = time.monotonic() + 0.9 * self._settings.retry_interval
            until = trace.traced_at + AGE if claim.needs.complete and not claim.needs.problems else retry_at
            self._replace(trace.binding.key, _Known(trace, claim, until))

    async def _begin(self, binding: Binding) -> _Trace:
        await asyncio.sleep(0)  # a thousand bindings in a row would stall the feed and the Lease
        trace, known = _Trace(binding, time.monotonic()), self._known.get(binding.key)
        try:
            desired = await self._backends.confirmed(binding)
        except (AwsError, KubeError, Unavailable):
            return replace(trace, complete=False)
        unsure = desired.removals_blocked or desired.invalid or desired.undecided or desired.unknown_pods
        trace.complete = not unsure and not desired.absent_nodes
        members = desired.by_identity
        if (
            known
            and known.trace.binding.version == binding.version
            and trace.traced_at < known.trace.traced_at + AGE
        ):
            trace.traced_at, trace.backends = known.trace.traced_at, dict(known.trace.backends)
            for identity in trace.backends.keys() - members.keys():
                del trace.backends[identity]
        new = members.keys() - trace.backends.keys()
        nodes = {name: self._cache.node(name) for name in {members[identity].node for identity in new}}
        for identity in new:
            member = members[identity]
            if (node := nodes[member.node]) is None:
                trace.complete = False
            elif place := place_of(member, node):
                trace.new[identity] = place, member
            else:
                trace.backends[identity] = _Backend()
        return trace

    def _replace(self, key: Key, new: _Known | None) -> None:
        """Store the binding's new claim. Rules that it drops are kept while its old targets drain."""
        old = self._known.pop(key, None)
        if new:
            self._known[key] = new
        if old and (lost := old.claim.needs.rules - (new.claim.needs.rules if new else set())):
            staying = new.trace.backends.keys() if new and not new.claim.leaving else set()
            left = {identity.target for identity in old.trace.backends.keys() - staying}
            self.draining.add(old.trace.binding, lost, left)
        elif new and not old:
            self.draining.inherit(new.trace.binding, rules_anywhere(new.trace.binding))

    async def _groups_of(self, places: set[Place]) -> tuple[dict[Place, str], dict[Place, str]]:
        """Each place's security group, or else why it has none."""
        settings, interfaces = self._settings, await self._ec2.interfaces(places)
        contested = {
            group
            for interface in interfaces.values()
            if len(interface.groups) > 1
            for group in interface.groups
        }
        tags, required = await self._ec2.tags.get(contested), dict(settings.security_group_tags)
        groups, failures = {}, {}
        for place in places:
            if (interface := interfaces.get(place)) is None:
                failures[place] = f"no network interface was found for {place.address or place.sources[0][1]}"
                continue
            try:
                groups[place] = choose_group(interface, tags, settings.cluster_name, required)
            except ValueError as error:
                failures[place] = str(error)
                for name in interface.groups:  # the fix is to change tags, so do not cache them
                    self._ec2.tags.forget(name)
        return groups, failures


def _take_in(trace: _Trace, groups: dict[Place, str]) -> None:
    alike: dict[Hashable, _Backend] = {}
    for identity, (place, (target, pod, _)) in trace.new.items():
        if group := groups.get(place):
            kind = group, target.port, pod and (pod.spec.containers, pod.spec.init_containers)
            if kind not in alike:
                needs = needs_of(trace.binding, [(group, pod)])
                alike[kind] = _Backend(group, target.port, frozenset(needs.rules), frozenset(needs.problems))
            trace.backends[identity] = alike[kind]
    trace.new = {}


def _claim(trace: _Trace, lost: set[str], failure: str) -> Claim:
    binding, backends = trace.binding, set(trace.backends.values())
    if binding.deleting:
        # Only its backends lead to the groups that hold its rules, so a failed read blocks the deletion.
        needs = Needs(problems={failure} & lost)
    else:
        needs = needs_of(binding, [])
        needs.rules.update(*(backend.rules for backend in backends))
        needs.problems.update(lost, *(backend.problems for backend in backends))
        needs.complete = trace.complete and not lost
    ports = frozenset((backend.group, backend.port) for backend in backends if backend.group)
    return Claim(binding.key, peers_of(binding), needs, binding.finalized, binding.deleting, ports)
