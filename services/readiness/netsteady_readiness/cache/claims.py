"""Traces each binding's backends to their security groups. A change costs only the backends that are new."""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from netsteady.model.errors import AwsError, KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady_readiness.aws.account import Account
from netsteady_readiness.aws.ec2 import AGE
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
    claim: Claim = field(init=False)  # set once the look-ups are done
    until: float = 0  # when it is to be traced again


class Claims:
    def __init__(self, cache: Cache, backends: Backends, account: Account) -> None:
        self._cache, self._backends = cache, backends
        self._settings, self._ec2 = account.settings, account.ec2
        self.draining = Draining(cache, backends, account.elbv2)
        self._claiming = cache.bindings.index(lambda binding: [bool(binding.spec.ingress)])
        self._known: dict[Key, _Trace] = {}
        self._traced: set[Key] = set()  # the keys in `_known`, and those being traced now
        self.outdated: set[Key] = set()  # changed since they were last traced
        self._tracing = asyncio.Lock()

    async def current(self, *, patient: bool) -> list[Claim]:
        """Every binding's claim. If `patient`, a transient EC2 error is raised, not put in the claims."""
        async with self._tracing:
            keys, now = sorted(self._claiming.keys(True)), time.monotonic()
            outdated, self.outdated, self._traced = self.outdated, set(), set(keys)
            for key in self._known.keys() - self._traced:
                self._replace(key, None)
            for key in outdated & self._known.keys():
                self._known[key].until = 0
            stale = [key for key in keys if key not in self._known or self._known[key].until <= now]
            for start in range(0, len(stale), _BINDINGS_PER_ROUND):
                await self._trace(stale[start : start + _BINDINGS_PER_ROUND], patient)
            return [known.claim for known in map(self._known.get, keys) if known]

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
            trace.claim = _claim(trace, lost, failure)
            settled = trace.claim.needs.complete and not trace.claim.needs.problems
            retry_at = time.monotonic() + 0.9 * self._settings.retry_interval
            trace.until = trace.traced_at + AGE if settled else retry_at
            self._replace(trace.binding.key, trace)

    async def _begin(self, binding: Binding) -> _Trace:
        await asyncio.sleep(0)  # a thousand bindings in a row would stall the feed and the Lease
        trace, last = _Trace(binding, time.monotonic()), self._known.get(binding.key)
        try:
            desired = await self._backends.confirmed(binding)
        except (AwsError, KubeError, Unavailable):
            return _Trace(binding, trace.traced_at, complete=False)
        unsure = desired.removals_blocked or desired.invalid or desired.undecided or desired.unknown_pods
        trace.complete = not unsure and not desired.absent_nodes
        members = desired.by_identity
        if last and last.binding.version == binding.version and trace.traced_at < last.traced_at + AGE:
            trace.traced_at, trace.backends = last.traced_at, dict(last.backends)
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

    def _replace(self, key: Key, new: _Trace | None) -> None:
        """Store the binding's new claim. Rules that it drops are kept while its old targets drain."""
        old = self._known.pop(key, None)
        if new:
            self._known[key] = new
        if old and (lost := old.claim.needs.rules - (new.claim.needs.rules if new else set())):
            staying = new.backends.keys() if new and not new.claim.leaving else set()
            left = {identity.target for identity in old.backends.keys() - staying}
            self.draining.add(old.binding, lost, left)
        elif new and not old:
            self.draining.inherit(new.binding, rules_anywhere(new.binding))

    async def _groups_of(self, places: set[Place]) -> tuple[dict[Place, str], dict[Place, str]]:
        """Each place's security group, or else why it has none."""
        settings, interfaces = self._settings, await self._ec2.interfaces(places)
        contested = {group for eni in interfaces.values() if len(eni.groups) > 1 for group in eni.groups}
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
                needs = needs_of(trace.binding, group, pod)
                alike[kind] = _Backend(group, target.port, frozenset(needs.rules), frozenset(needs.problems))
            trace.backends[identity] = alike[kind]
    trace.new = {}


def _claim(trace: _Trace, lost: set[str], failure: str) -> Claim:
    binding, backends = trace.binding, set(trace.backends.values())
    if binding.deleting:
        # Only its backends lead to the groups that hold its rules, so a failed read blocks the deletion.
        needs = Needs(problems={failure} & lost)
    else:
        needs = Needs(problems=needs_of(binding, "", None).problems)  # reported even if it has no backend
        needs.rules.update(*(backend.rules for backend in backends))
        needs.problems.update(lost, *(backend.problems for backend in backends))
        needs.complete = trace.complete and not lost
    ports = frozenset((backend.group, backend.port) for backend in backends if backend.group)
    peers = peers_of(binding)
    return Claim(binding.key, peers, needs, binding.finalized, binding.deleting, ports, binding.version)
