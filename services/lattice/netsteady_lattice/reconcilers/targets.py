"""Keeps groups' targets in step with endpoints. The work key is one owner's use of one Service, so an
endpoint change reads and writes the groups concerned and nothing else."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from netsteady.base.priority import current_priority
from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change, Store
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady.plan.removals import Departure, Reason, Timing
from netsteady.plan.serving import Standing
from netsteady.targets.margins import Margins
from netsteady.targets.serving import Serving
from netsteady_lattice.cache import Cache
from netsteady_lattice.model.backends import Service
from netsteady_lattice.model.pods import waits_only_for_us
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import ObservedGroup, Target, TargetStates
from netsteady_lattice.plan.specs import GroupSpec, upkeep
from netsteady_lattice.plan.tags import backend_of
from netsteady_lattice.plan.targets import (
    GroupTargets,
    TargetsSnapshot,
    missing,
    plan_targets,
    standing,
    surplus,
)
from netsteady_lattice.reconcilers.base import AwsReconciler

# Seconds for which a cached read, plus our own writes, replaces a new read. So under churn, a change costs
# the same whatever the group's size.
_TRUST = 30.0
_REROUTING = 30  # seconds; the VPC CNI gives a freed address to no other pod for as long
_VERDICT = 300  # seconds within which usual health checks fail, if they are going to
_FIRST_LOOK = 10.0  # seconds until a group that does not serve yet is read again


@dataclass(frozen=True, slots=True)
class _Note:
    failures: Sequence[str] = ()
    standing: Standing | None = None
    departures: Sequence[Departure] = ()  # of the surplus
    counts_from: Mapping[str, Mapping[Target, float]] = field(default_factory=dict)  # by group
    lost_a_group: bool = False  # AWS no longer has it

    @property
    def has_deselected(self) -> bool:
        return any(departure.reason is Reason.DESELECTED for departure in self.departures)


def work_key(owner: Key, service: Key) -> Key:
    return Key("Targets", owner.namespace, f"{owner.kind}:{owner.name}:{service.namespace}:{service.name}")


def _parts(key: Key) -> tuple[Key, Key]:
    kind, name, service = key.name.split(":", 2)
    return Key(kind, key.namespace, name), Key("Service", *service.split(":", 1))


class TargetsReconciler(AwsReconciler):
    """It needs no Gateway, grant or policy: where they are missing, a group's tags say what it holds."""

    def __init__(
        self, runtime: Runtime, cache: Cache, serving: Serving, plan_owner: Callable[[Key], None]
    ) -> None:
        inventory, settings = cache.inventory, cache.settings
        options = {"workers": settings.route_workers, "resync": settings.resync}
        super().__init__("targets", inventory, needs=[cache.services, cache.slices, cache.pods], **options)
        self._cache, self._plan_owner, self._settings = cache, plan_owner, settings
        self._owners: list[Store[Any]] = [*cache.routes.values(), cache.exports]
        self._runtime, self._serving, self._margins = runtime, serving, Margins(runtime, cache.pods)
        # By owner and Service: the latest plans that left a target to remove, or that AWS refused.
        self._unfinished: dict[Key, dict[Key, _Note]] = {}
        self._idle: dict[Key, Set[str]] = {}  # by owner: groups that its rules name only at weight 0
        self._reselected: dict[Key, float] = {}  # when each Service last stopped selecting pods that run
        self._edited: dict[Key, float] = {}  # when each owner's spec last changed
        self._checks_changed: dict[Key, float] = {}  # when a health check of each owner's last did
        cache.services.on_change(self._service_changed)
        cache.slices.on_change(self._slice_changed)
        cache.pods.on_change(self._pod_changed)
        for store in self._owners:
            store.on_change(self._owner_changed)
        inventory.groups.on_change(self._group_changed)

    def _service_changed(self, change: Change[Service]) -> None:
        if change.new is None:
            self._reselected.pop(change.key, None)
        elif change.old and change.old.spec.selector != change.new.spec.selector:
            self._reselected[change.key] = time.monotonic()
        self.endpoints_changed(change.key)

    def _slice_changed(self, change: Change[EndpointSlice]) -> None:
        for namespace, name in {version.service for version in change.versions}:
            self.endpoints_changed(Key("Service", namespace, name))

    def _pod_changed(self, change: Change[Pod]) -> None:
        """No EndpointSlice shows either of these."""
        for key in self._cache.backends.departures.keepers(change.key):
            self.enqueue(key, Priority.URGENT)
        old, new = (pod is not None and waits_only_for_us(pod) for pod in (change.old, change.new))
        for endpoint in self._cache.backends.unready_of(change.key) if old != new else ():
            self.endpoints_changed(endpoint.service)

    def _owner_changed(self, change: Change[Any]) -> None:
        if change.new is None:
            for memory in (self._idle, self._edited, self._checks_changed):
                memory.pop(change.key, None)
            self._serving.report(change.key, None)
        elif change.old and change.old.metadata.generation != change.new.metadata.generation:
            self._edited[change.key] = time.monotonic()
        for key in self.keys_of(change.key) if change.old is None and self.queue.accepting else ():
            self.enqueue(key, Priority.BACKGROUND)

    def _group_changed(self, old: ObservedGroup | None, new: ObservedGroup | None) -> None:
        """Once a group is in use, this reconciler takes its targets over from the route's."""
        if old and old.users and not (new and new.users) and (owner := self.inventory.identity.owner_of(old)):
            self.enqueue(work_key(owner, backend_of(old)), Priority.BACKGROUND)
        if new and new.users and not (old and old.users) and (owner := self.inventory.identity.owner_of(new)):
            for key in self.keys_of(owner):
                self.enqueue(key, Priority.CHANGE if old else Priority.BACKGROUND)

    def keys(self) -> Iterable[Key]:
        return [key for store in self._owners for owner in store.keys() for key in self.keys_of(owner)]  # noqa: SIM118

    def keys_of(self, owner: Key) -> list[Key]:
        if export := self._cache.exports.get(owner):
            return [work_key(owner, export.service_key)]
        route = self._cache.route(owner)
        if not route or not self._cache.is_our_duty(route) or route.metadata.deletion_timestamp:
            return []
        in_use = (backend_of(group) for group in self.inventory.groups.find(owner) if group.users)
        backends = dict.fromkeys((*route.backend_keys(), *in_use))
        return [work_key(owner, backend) for backend in backends if backend.kind == "Service"]

    def owners_of(self, service: Key) -> list[Key]:
        owners = *self._cache.owners_of(service), *self.inventory.owners_backed_by(service)
        return list(dict.fromkeys(owners))

    def failures(self, owner: Key) -> list[str]:
        """What AWS has refused for the targets of this route or export."""
        notes = self._unfinished.get(owner, {})
        return [failure for service in sorted(notes) for failure in notes[service].failures]

    def _last_note(self, owner: Key, service: Key) -> _Note:
        return self._unfinished.get(owner, {}).get(service) or _Note()

    def forget_all(self) -> None:
        super().forget_all()
        self.inventory.targets.new_term(self._runtime.unsure_until)
        self._unfinished.clear()
        self._serving.clear()

    def endpoints_changed(self, service: Key) -> None:
        for owner in self.owners_of(service):
            self.enqueue_change(work_key(owner, service), Priority.URGENT)
            unused = any(not g.users and backend_of(g) == service for g in self.inventory.groups.find(owner))
            if unused and owner.kind != "ServiceExport":
                self._plan_owner(owner)

    def invalidate(self, owner: Key) -> None:
        """Enqueue all of an owner's keys, since which groups it wants or uses may have changed."""
        for key in self.keys_of(owner):
            self.enqueue(key)

    def note_new_checks(self, owner: Key) -> None:
        """Health is read again until they have had time to fail, since AWS would not tell."""
        self._checks_changed[owner] = time.monotonic()
        self.invalidate(owner)

    def _is_rerouting(self, owner: Key) -> bool:
        recent = time.monotonic() < self._edited.get(owner, -math.inf) + _REROUTING
        if not (route := self._cache.route(owner) if recent else None):
            return False
        seen = (condition.get("observedGeneration", 0) for condition in route.conditions)
        return max(seen, default=math.inf) < route.metadata.generation

    def note_idle(self, owner: Key, groups: Set[str]) -> None:
        """Record the groups at weight 0. The route's reconcile calls this, since only it reads rules."""
        if self._idle.get(owner, set()) != groups:
            self._idle[owner] = groups
            self.invalidate(owner)

    def is_changing_pods(self, owner: Key, service: Key) -> bool:
        """Whether its groups may still send requests to running pods that the Service no longer selects."""
        recent = time.monotonic() < self._reselected.get(service, -math.inf) + self._settings.rule_settle_time
        return recent or self._last_note(owner, service).has_deselected

    async def plan(self, key: Key) -> Plan:
        trust = _FIRST_LOOK / 2 if current_priority().priority > Priority.CHANGE else _TRUST
        plan = await self._plan(key, 0 if key in self.refusal_memory else trust)
        # Whether a running pod may go depends on health, which only a new read shows.
        lives = any(departure.lives for departure in plan.note.departures)
        return await self._plan(key, 0) if lives else plan

    async def explain(self, key: Key) -> Plan:
        plan = await self._plan(key, 0)
        unserved = await self._serving.problems(filter(None, [plan.note.standing]))
        return replace(plan, problems=(*unserved, *plan.problems))

    async def _plan(self, key: Key, max_age: float) -> Plan:
        owner, service = _parts(key)
        # Accept lists of any age: an endpoint change must not wait for the whole account to be read.
        await self.inventory.refresh(float("inf"))
        # Until a route's rules use a group, filling it is a step of the route's own plan.
        pairs = [(spec, group) for spec, group in self.groups(owner, service) if spec.exported or group.users]
        builder, read, lost = PlanBuilder(owner, self.refusal_memory.of(key)), [], False
        for spec, group in pairs:
            try:
                if (states := await self.inventory.read_targets(group, max_age)) is None:
                    lost = True
                else:
                    read.append((spec, group, states))
            except AwsError as error:
                if len(pairs) == 1:  # with several, the others go ahead
                    raise
                builder.wait(sentence := f"The targets of {group.name} cannot be read: {error}")
                builder.problem("TargetsUnreadable", sentence, grace=_TRUST)
            if listing := self.inventory.targets.peek(group.id):
                builder.waiting |= listing.unsettled
        slices, now, settings = self._cache.backends.of(service), time.monotonic(), self._settings
        snapshot = TargetsSnapshot(
            service=service,
            groups=[self._targets(*found, slices) for found in read],
            timing=Timing(
                now, settings.handover_timeout, settings.handover_overlap, settings.rule_settle_time
            ),
            absent=() if service in self._cache.services else (service,),
            undecodable=any(unknown.namespace == service.namespace for unknown in self._cache.slices.unknown),
        )
        kept = plan_targets(builder, snapshot)
        departures = [g.departures[t.address] for g in snapshot.groups for t in surplus(g.desired, g.states)]
        counts_from = {group: removals.counts_from for group, removals in kept.items()}
        note = _Note(builder.failures(), standing(snapshot), departures, counts_from, lost)
        plan = builder.plan(self.poll(key))
        pauses = [plan.recheck_after or math.inf, *(found.next_change(now) - now for found in kept.values())]
        if note.standing and note.standing.healthy < note.standing.desired:
            pauses.append(max(self.poll(key), _TRUST if note.standing.served else _FIRST_LOOK))
        if now < self._checks_changed.get(owner, -math.inf) + _VERDICT:
            pauses.append(_FIRST_LOOK)
        pause = min(pauses)
        return replace(plan, note=note, recheck_after=pause if pause < math.inf else None)

    def _targets(
        self, spec: GroupSpec, group: ObservedGroup, states: TargetStates, slices: list[EndpointSlice]
    ) -> GroupTargets:
        backends, before = self._cache.backends, self._last_note(spec.owner, spec.service)
        desired = self._cache.endpoints(spec, group.address_type, states, slices)
        changing = (*missing(desired, states), *surplus(desired, states))
        return GroupTargets(
            spec=spec,
            group=group,
            states=states,
            desired=desired,
            departures=backends.reasons(spec.service, (target.address for target in changing), slices),
            awaited=not desired and bool(backends.unready_addresses(spec.service, slices)),
            receives=bool(group.users) and group.id not in self._idle.get(spec.owner, ()),
            rerouting=self._is_rerouting(spec.owner),
            counts_from=before.counts_from.get(group.id, {}),
        )

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        if outcome.result is Result.APPLIED:
            self._margins.deregistered(_parts(key)[0], write)
        return super().written(key, plan, write, outcome)

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        (owner, service), note = _parts(key), plan.note or _Note()
        self._serving.report(owner, note.standing, service)
        if self._cache.backends.departures.keep(key, note.departures):
            self.enqueue(key)  # a pod that is now watched may have changed since the snapshot
        before, notes = self.failures(owner), self._unfinished.pop(owner, {})
        if notes.pop(service, _Note()).has_deselected:
            self._reselected[service] = time.monotonic()
        if note.departures or note.failures:
            notes[service] = note
        if notes:
            self._unfinished[owner] = notes
        if note.lost_a_group or self.failures(owner) != before:
            self._plan_owner(owner)

    def groups(self, owner: Key, service: Key) -> list[tuple[GroupSpec, ObservedGroup]]:
        if work_key(owner, service) not in self.keys_of(owner):
            return []
        groups = self.inventory.groups.find(owner)
        return upkeep(owner, service, self._cache.group_specs(owner, groups), groups)
