"""The reconciler of bindings: targets, ledger, finalizer and status."""

import random
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from netsteady.base.logs import log
from netsteady.base.priority import current_priority
from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Reconciler
from netsteady.feed.store import Change
from netsteady.model.errors import NotFound, RemoteError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write, payload
from netsteady.plan.refusals import Refusal
from netsteady.targets.margins import Margins
from netsteady.targets.serving import Serving
from netsteady_readiness import metrics
from netsteady_readiness.aws.account import Account, health_reads_per_second
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.cache.inputs import Inputs, is_status_change, visible_priority
from netsteady_readiness.cache.snapshots import Snapshots
from netsteady_readiness.model import BINDINGS, Binding, Ledger, Pod
from netsteady_readiness.plan.binding import ledger, timing
from netsteady_readiness.plan.binding.failures import DEREGISTER, REGISTER, ROOM, ZONES, Failures, Item
from netsteady_readiness.plan.binding.memory import Memory
from netsteady_readiness.plan.binding.planner import Decision, Next, decide
from netsteady_readiness.plan.binding.problems import standing
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.status import UPDATE_STATUS, shows_progress
from netsteady_readiness.plan.group import DRAINING, REGISTERING, Listed, Observed, listed_as
from netsteady_readiness.plan.pacing import Pacing
from netsteady_readiness.plan.pod_gate import gate_writes
from netsteady_readiness.plan.turns import Turns

_ACTIVE = 300  # seconds after a change for which the next one is expected
_FACTS_TIMEOUT = 0.01
_ZONE_MEMORY = 3600
_STAGES = {"AddFinalizer": "add_finalizers", UPDATE_STATUS: "update_status"}


@dataclass(slots=True)
class Finding:
    """One plan of a binding, for the reconcile's later steps, the API and `explain`."""

    snapshot: Snapshot
    decision: Decision
    memory: Memory  # a copy, until a reconcile stores it
    began: float
    jitter: float  # for the next drift check
    last_step: float | None = None  # when the previous write ended; None until writes begin

    @property
    def read_time(self) -> float:
        """When the group was last read, in seconds since the epoch."""
        return time.time() - (time.monotonic() - self.snapshot.listing.read_at)


class BindingReconciler(Reconciler):
    def __init__(
        self,
        runtime: Runtime,
        cache: Cache,
        inputs: Inputs,
        backends: Backends,
        account: Account,
        serving: Serving,
    ) -> None:
        settings = account.settings
        super().__init__(
            metrics.CONTROLLER,
            needs=cache.stores,
            kinds=(BINDINGS.kind,),
            workers=settings.workers,
            parallel_writes=1,  # so that deregistrations free their slots before registrations need them
            resync=settings.sync_period,
            max_backoff=settings.max_backoff,
        )
        self._runtime, self._cache, self._backends, self._account = runtime, cache, backends, account
        self._conditions, self._rules, self._serving = cache.conditions, cache.rules, serving
        self._interval, self._groups = settings.retry_interval, account.elbv2.groups
        self._pacing = Pacing(health_reads_per_second(settings), self._interval, settings.drift_period)
        self._snapshots = Snapshots(runtime, cache, backends, account, self._pacing)
        self._memories: dict[Key, Memory] = {}
        self._turns, self._margins = Turns(max(1, settings.workers // 2)), Margins(runtime, cache.pods)
        inputs.on_change(self.enqueue)
        cache.rules.on_change = self._rules_changed
        cache.bindings.on_change(self._binding_changed)
        cache.pods.on_change(self._pod_changed)

    def keys(self) -> Iterable[Key]:
        return {*self._cache.bindings.keys(), *self._cache.bindings.unknown}

    def priority(self, key: Key) -> Priority:
        return visible_priority(self._cache, self._cache.bindings[key])

    def forget_all(self) -> None:
        self._turns.clear()
        self._snapshots.forget_all()  # a standby reads too, for `explain`
        self._groups.new_term(self._runtime.unsure_until)
        for key in list(self._memories):
            self._forget(key)

    def drop_old_reads(self) -> None:
        """Free what is cached for idle bindings."""
        now, active = time.monotonic(), set()
        for key, memory in self._memories.items():
            if now - memory.active_at <= _ACTIVE:
                active.add(self._cache.bindings[key].spec.arn)
            elif now - memory.health.read_at > 2 * self._interval:
                memory.troubled = {}
                self._cache.parts.release(key)
        self._groups.prune(2 * self._interval, keep=active)

    async def plan(self, key: Key) -> Plan:
        began, binding = time.monotonic(), self._cache.bindings.get(key)
        metrics.time_stage("fetch_targetGroupBinding", time.monotonic() - began)
        if cause := self._cache.bindings.unknown.get(key):
            return Plan(explanation=(f"It cannot be decoded, so its group is left as it is: {cause}",))
        if binding is None:
            return Plan()
        requeue = None if self._runtime.settings.dry_run else partial(self.enqueue, key)
        if requeue and (role := binding.spec.role):
            await self._account.aws.require_role("elbv2", role, requeue)
        memory, failures = self._remembered(binding)
        untimed = memory.health.registered and not memory.health.took
        if untimed and self._cache.waiting.keys(key) and not self._pacing.crowded:
            await self._account.elbv2.facts(binding.spec, _FACTS_TIMEOUT)  # to time the polls
        try:
            snapshot = await self._snapshots.snapshot(binding, memory, failures, requeue)
        except (RemoteError, Unavailable):
            metrics.count_error(metrics.RESOLVE, binding)
            raise
        current = self._cache.bindings.get(key)
        if current is None or current.version != binding.version:
            return Plan()  # deleted or edited meanwhile, so it is queued again
        if isinstance(error := snapshot.observed, RemoteError):
            if not snapshot.cleaning_up:
                metrics.count_error(metrics.LIST, binding)
            if error.transient and timing.waits_out(snapshot, self._snapshots.failing_since(key)):
                raise error.detached()
        if not self._turns.is_turn_of(key):
            snapshot = replace(snapshot, may_register=False)
        this = Finding(snapshot, decide(snapshot), memory.after(snapshot), began, random.uniform(0.9, 1.1))
        due, priority = self._next_read(this, snapshot.listing.wrote_at)
        delay = timing.recheck_after(snapshot, this.decision, due, self._interval)
        return replace(this.decision.plan, recheck_after=delay, recheck_priority=priority, note=this)

    async def examine(self, key: Key) -> Finding:
        """Plan for a request, which may run beside a reconcile, and on a standby."""
        if cause := self._cache.bindings.unknown.get(key):
            raise Unavailable(f"{key} cannot be decoded: {cause}")
        if (binding := self._cache.bindings.get(key)) is None:
            raise NotFound(f"{key} does not exist")
        memory, failures = self._remembered(binding)
        snapshot = await self._snapshots.snapshot(binding, memory, failures)
        return Finding(snapshot, decide(snapshot), memory, snapshot.clock, 1)

    async def explain(self, key: Key) -> Plan:
        """The binding's plan, plus the gate and rule writes that other reconcilers make for it."""
        finding = await self.examine(key)
        snapshot, plan = finding.snapshot, finding.decision.plan
        patches = [
            write
            for pod_key, condition in finding.decision.conditions.items()
            if not condition.settled and (pod := self._cache.pods.get(pod_key))
            for write in gate_writes(pod, {snapshot.binding.gate: condition}, snapshot.now)
        ]
        read = [f"AWS was last asked at {timestamp_at(finding.read_time)}."] if snapshot.observed else []
        return replace(
            plan,
            writes=(*plan.writes, *self._rules.writes_for(key), *patches),
            explanation=(*plan.explanation, *read),
            problems=(*await self._serving.problems(filter(None, [standing(snapshot)])), *plan.problems),
        )

    def begin(self, key: Key, plan: Plan) -> None:
        this: Finding = plan.note
        self._store(key, this)  # now, so that no gate waits for this reconcile's AWS tokens
        this.last_step = time.monotonic()
        for write in plan.writes:
            if write.action == REGISTER:
                self._turns.begin(key)
                # Before the call, since the binding may be deleted meanwhile, and its rules must stay.
                self._groups.registering(write.subject, listed_as(payload(write)["Targets"], REGISTERING))

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        this: Finding = plan.note
        now, binding, error = time.monotonic(), this.snapshot.binding, outcome.error
        if outcome.result is not Result.SKIPPED and write.action in _STAGES:
            metrics.time_stage(_STAGES[write.action], now - (this.last_step or now))
        this.last_step = now
        dealt_with = write.action in (REGISTER, DEREGISTER) and self._learn(this, write, outcome)
        if outcome.result is Result.APPLIED and write.action in (ledger.ENTER, ledger.STRIKE):
            this.memory.ledger = msgspec.convert({"data": payload(write)["data"]}, Ledger).names
        if outcome.result is Result.APPLIED or dealt_with:
            self.refusal_memory.accepted(key, Item(write.action))
        if error and outcome.result is not Result.OUTDATED:
            metrics.count_error(write.action, binding)
            if not dealt_with and (binding.deleting or not error.transient):
                self._refused(key, Item(write.action), error)
        return dealt_with

    def took_effect(self, key: Key) -> bool:
        return True  # ELB accepts all of a call's targets, or none

    def failed(self, key: Key, error: Exception) -> None:
        self._end_turn(key)
        binding = self._cache.bindings.get(key)
        if binding is None or not isinstance(error, RemoteError | Unavailable):
            return
        if self._snapshots.failing_since(key):
            desired, (memory, _) = self._backends.known(binding), self._remembered(binding)
            self._conditions.publish(key, {}, releasing=bool(desired.missing_backend))
            settled = memory.version == binding.version and memory.settled_on == hash(
                frozenset(desired.names)
            )
            if settled and not self._cache.waiting.keys(key):
                return  # only a drift check is late, so the back-off may grow
        self.enqueue(key, current_priority().priority, self._interval)

    def finished(self, key: Key, plan: Plan) -> None:
        this: Finding | None = plan.note
        self._end_turn(key, waits=bool(this and this.decision.added.names and not this.snapshot.may_register))
        if this and this.last_step is None:
            self._store(key, this)
        if this is None or self._memories.get(key) is not this.memory:
            if key not in self._memories:
                self.refusal_memory.forget(key)
            return
        snapshot, decision, memory = this.snapshot, this.decision, this.memory
        absent, surplus = decision.added.names, decision.removed.names
        metrics.time_stage("reconcile_targetgroupbinding", time.monotonic() - this.began)
        polling = self._runtime.writing and timing.awaited_targets(snapshot, decision)
        self._pacing.polling(key, timing.waited(snapshot, decision, time.time()) if polling else None)
        latest = self._groups.peek(snapshot.binding.spec.arn) or snapshot.listing
        memory.due_at, _ = self._next_read(this, (latest if plan.writes else snapshot.listing).wrote_at)
        memory.counts_from = decision.removed.holds.counts_from
        memory.settled_on = hash(frozenset(snapshot.desired.names)) if decision.next is Next.DRIFT else None
        self._serving.report(key, standing(snapshot))
        if polling or absent or surplus:
            memory.active_at = time.monotonic()
            self._cache.parts.keep(key)
        if key in self.refusal_memory and isinstance(snapshot.observed, Observed):
            items = {ZONES, *(Item(write.action) for write in plan.writes), *([ROOM] * bool(absent))}
            items |= {Item(REGISTER, name) for name in absent}
            self.refusal_memory.keep_only(key, items | {Item(DEREGISTER, name) for name in surplus})

    def _remembered(self, binding: Binding) -> tuple[Memory, Failures]:
        """An edit may have mended what was refused, so only the same version has failures."""
        memory = self._memories.get(binding.key)
        if memory is None or memory.version.uid != binding.version.uid:
            return Memory(binding.version), Failures()
        edited = memory.version != binding.version
        return memory, Failures({} if edited else self.refusal_memory.of(binding.key))

    def _store(self, key: Key, this: Finding) -> None:
        snapshot, current, before = this.snapshot, self._cache.bindings.get(key), self._memories.get(key)
        if current is None or current.version.uid != this.memory.version.uid:
            return
        if before is None or before.version != this.memory.version:
            self.refusal_memory.forget(key)
        else:
            self._log_changes(snapshot, before)
        self._memories[key] = this.memory
        self._conditions.publish(key, this.decision.conditions, releasing=snapshot.cleaning_up)
        if self._cache.departures.keep(key, snapshot.departures.values()):
            self.enqueue(key)  # a pod that is now watched may have changed since the snapshot

    def _log_changes(self, snapshot: Snapshot, before: Memory) -> None:
        """Log targets that turned healthy or drained, for the timeline of `netsteady explain deploy/NAME`."""
        binding, after, pod_at = snapshot.binding, snapshot.observed, self._cache.departures.pod_at
        if not before.troubled or not isinstance(after, Observed):
            return
        turned = after.healthy.intersection(before.troubled)
        left = (
            old.target for name, old in before.troubled.items() if not (old.present or name in after.listed)
        )
        changes = {
            "healthy": [backend.pod.key for backend in snapshot.desired.named(turned) if backend.pod],
            "drained": [pod for target in left if (pod := pod_at(binding.service_key, target.id))],
        }
        for state, pods in changes.items():
            if pods:
                log.info("target changed", state=state, target=binding.spec.arn, pods=list(map(str, pods)))

    def _next_read(self, this: Finding, wrote_at: float | None) -> tuple[float, Priority]:
        binding = this.snapshot.binding
        facts = self._account.elbv2.known_facts(binding.spec)
        times = timing.Times(
            wrote_at=wrote_at,
            registered=this.memory.health.registered,
            expected=this.memory.health.expected(facts.checks_take if facts else None),
            waited=timing.waited(this.snapshot, this.decision, time.time()),
            drift=self._pacing.drift(len(self._cache.bindings)) * this.jitter,
            writing=self._runtime.writing,
            gates_wait=bool(self._cache.waiting.keys(binding.key)),
        )
        return timing.next_read(this.snapshot, this.decision, times, self._pacing)

    def _learn(self, this: Finding, write: Write, outcome: Outcome) -> bool:
        """Record a target write's outcome. Returns True for a refusal that the next plan works around."""
        binding, adding, error = this.snapshot.binding, write.action == REGISTER, outcome.error
        entries = listed_as(payload(write)["Targets"], REGISTERING if adding else DRAINING)
        self._groups.written(write.subject, entries, outcome.result)
        if outcome.result is Result.APPLIED:
            self._accepted(this, write, entries)
        if error is None or outcome.result is not Result.REFUSED:
            return False
        if error.code == "TargetGroupNotFound":
            self._groups.invalidate(write.subject)
        if adding and error.code == "ValidationError":
            self._account.ec2.expire_subnets(binding.spec, self._interval)
        failures = Failures(self.refusal_memory.of(binding.key))
        blamed = failures.blame(write.action, list(entries), error, role=bool(binding.spec.role))
        for item, batch in blamed.items():
            self._refused(binding.key, item, error, batch)
        return bool(blamed)

    def _accepted(self, this: Finding, write: Write, entries: dict[str, Listed]) -> None:
        key, memory, refusals = this.snapshot.binding.key, this.memory, self.refusal_memory
        # A target that was draining is left untimed, and so polled soon, to spot stale reads.
        new = entries.keys() - this.snapshot.listing.targets.keys()
        memory.health = memory.health.after_write(entries, new, time.monotonic())
        memory.troubled = {**memory.troubled, **entries}
        self._margins.deregistered(key, write)
        if key in refusals:
            failures = Failures(refusals.of(key))
            if write.action == REGISTER and failures.full:
                refusals.accepted(key, ROOM)
            for name in entries:
                refusals.accepted(key, Item(write.action, name))
            if not failures.alone(write.action).keys().isdisjoint(entries):  # the others may succeed too
                refusals.retry_now(key, lambda item, _: item.action == write.action)

    def _refused(self, key: Key, item: Item, error: RemoteError, batch: int = 0) -> None:
        pause = _ZONE_MEMORY if item == ZONES else self._interval
        refusal = Refusal(error.code, error.message, batch=batch, error=error)
        self.refusal_memory.refused(key, item, refusal, pause)

    def _end_turn(self, key: Key, *, waits: bool = False) -> None:
        for successor in self._turns.end(key, waits=waits):
            self.enqueue(successor)

    def _binding_changed(self, change: Change[Binding]) -> None:
        key, old, new = change.key, change.old, change.new
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            self._forget(key)
            self._account.elbv2.forget(old.spec)
            metrics.GATE_WAIT.remove(key.namespace, key.name)
        elif new and is_status_change(change):
            # Another writer of the status must not bypass the back-off of a failing binding.
            held = self._runtime.hold and key in self._runtime.journal.pending[self.name]
            if not (held or self.queue.is_failing(key)):
                self.enqueue(key, Priority.URGENT if new.deleting else Priority.CHANGE)

    def _pod_changed(self, change: Change[Pod]) -> None:
        for key in self._conditions.outdated_by(change.old, change.new) if self.queue.accepting else ():
            if (binding := self._cache.bindings.get(key)) and not binding.abandoned:
                self.enqueue(key)

    def _rules_changed(self, key: Key) -> None:
        binding = self._cache.bindings.get(key)
        if binding and not shows_progress(binding, self._rules.of(binding)):
            self.enqueue(key)

    def _forget(self, key: Key) -> None:
        self._memories.pop(key, None)
        self._snapshots.forget(key)
        self.refusal_memory.forget(key)
        self._pacing.polling(key, None)
        self._cache.parts.release(key)
        self._cache.departures.keep(key, ())
        self._serving.report(key, None)
        self._end_turn(key)
        self._conditions.publish(key, {}, releasing=False)
