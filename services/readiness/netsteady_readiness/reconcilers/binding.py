"""The reconciler of bindings: targets, ledger, finalizer and status."""

import random
import time
from collections.abc import Awaitable, Callable, Iterable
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
from netsteady.model.priority import Priority
from netsteady.plan import AwsCall, Outcome, Plan, Result, Write, payload
from netsteady.targets.margins import Margins
from netsteady.targets.serving import Serving
from netsteady_readiness import metrics
from netsteady_readiness.aws.account import Account, health_reads_per_second
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import BINDINGS, Binding, Ledger
from netsteady_readiness.plan.binding import ledger, timing
from netsteady_readiness.plan.binding.planner import Decision, Next, decide
from netsteady_readiness.plan.binding.problems import standing
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.status import UPDATE_STATUS
from netsteady_readiness.plan.binding.targets import DEREGISTER, REGISTER
from netsteady_readiness.plan.group import Observed, Target
from netsteady_readiness.plan.pacing import Pacing, expected_health
from netsteady_readiness.reconcilers.binding_snapshot import Snapshots
from netsteady_readiness.reconcilers.handlers import visible_priority
from netsteady_readiness.reconcilers.memory import READ_LAG, Memory
from netsteady_readiness.reconcilers.pod_gate import DesiredConditions
from netsteady_readiness.reconcilers.turns import Turns
from netsteady_readiness.settings import Settings

_ACTIVE = 300  # seconds after a change for which the next one is expected
_FACTS_TIMEOUT = 0.01
_STAGES = {"AddFinalizer": "add_finalizers", UPDATE_STATUS: "update_status"}


@dataclass(slots=True)
class _Reconcile:
    snapshot: Snapshot
    decision: Decision
    memory: Memory
    began: float
    jitter: float  # for the next drift check
    last_step: float = 0  # when the previous write ended


@dataclass(frozen=True, slots=True)
class Finding:
    """A binding's snapshot and decision, for the API and `explain`."""

    snapshot: Snapshot
    decision: Decision
    memory: Memory


class BindingReconciler(Reconciler):
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        cache: Cache,
        account: Account,
        snapshots: Snapshots,
        conditions: DesiredConditions,
        serving: Serving,
        explain: Callable[[Key], Awaitable[Plan]],
    ) -> None:
        super().__init__(
            metrics.CONTROLLER,
            needs=cache.stores,
            kinds=(BINDINGS.kind,),
            workers=settings.workers,
            parallel_writes=1,  # so that deregistrations free their slots before registrations need them
            resync=settings.sync_period,
            max_backoff=settings.max_backoff,
        )
        self._runtime, self._interval, self._explain = runtime, settings.retry_interval, explain
        self._cache, self._account, self._snapshots, self._conditions = cache, account, snapshots, conditions
        self._pacing = Pacing(
            health_reads_per_second(settings), settings.retry_interval, settings.drift_period
        )
        self._memories: dict[Key, Memory] = {}
        self._turns = Turns(max(1, settings.workers // 2), self.enqueue)
        self._serving, self._margins = serving, Margins(runtime, cache.pods)
        cache.on_input.append(self.enqueue)
        cache.bindings.on_change(self._binding_changed)

    def keys(self) -> Iterable[Key]:
        return {*self._cache.bindings.keys(), *self._cache.bindings.unknown}

    def priority(self, key: Key) -> Priority:
        return visible_priority(self._cache, self._cache.bindings[key])

    def forget_all(self) -> None:
        self._turns.clear()
        for key in list(self._memories):
            self._forget(key)

    def is_failing(self, key: Key) -> bool:
        pending = self._runtime.journal.pending[self.name].get(key)
        return bool(pending and (pending.error or self._runtime.hold))

    def drop_old_reads(self) -> None:
        """Free idle bindings' cached reads, which would otherwise be a second copy of every target."""
        now = time.monotonic()
        for key, memory in self._memories.items():
            if memory.age > 2 * self._interval and now - memory.active_at > _ACTIVE:
                memory.observed = None
                self._cache.parts.release(key)

    async def plan(self, key: Key) -> Plan:
        try:
            return await self._plan(key)
        except BaseException:
            self._turns.end(key)
            raise

    async def _plan(self, key: Key) -> Plan:
        began, binding = time.monotonic(), self._cache.bindings.get(key)
        metrics.time_stage("fetch_targetGroupBinding", time.monotonic() - began)
        if cause := self._cache.bindings.unknown.get(key):
            return Plan(explanation=(f"It cannot be decoded, so its group is left as it is: {cause}",))
        if binding is None:
            return Plan()
        if (role := binding.spec.role) and not self._runtime.settings.dry_run:
            await self._account.aws.require_role("elbv2", role, partial(self.enqueue, key))
        memory = self._memories[key] = self._memory(binding)
        if (
            memory.registered
            and not memory.took
            and self._cache.waiting.keys(key)
            and not self._pacing.crowded
        ):
            await self._account.elbv2.facts(binding.spec, _FACTS_TIMEOUT)  # to time the polls
        before, requeue = (
            memory.observed,
            None if self._runtime.settings.dry_run else partial(self.enqueue, key),
        )
        try:
            snapshot = await self._snapshots.snapshot(binding, memory, self._pacing.freshness, requeue)
        except (RemoteError, Unavailable):
            metrics.count_error(metrics.RESOLVE, binding)
            self.enqueue(key, current_priority().priority, self._interval)
            raise
        current = self._cache.bindings.get(key)
        if current is None or current.version != binding.version:
            return Plan()  # deleted or edited meanwhile, so it is queued again
        self._raise_if_transient(snapshot, memory)
        self._log_changes(snapshot, before)
        snapshot = replace(snapshot, may_register=self._turns.is_turn_of(key))
        this = _Reconcile(snapshot, decide(snapshot), memory, began, random.uniform(0.9, 1.1))
        self._cache.departures.keep(key, snapshot.departures.values())
        due, priority = self._next_read(this)
        delay = timing.recheck_after(snapshot, this.decision, due, self._interval)
        return replace(this.decision.plan, recheck_after=delay, recheck_priority=priority, note=this)

    async def explain(self, key: Key) -> Plan:
        return await self._explain(key)

    async def examine(self, key: Key) -> Finding:
        """Plan on a copy of the binding's memory, so that a running reconcile is not disturbed."""
        if cause := self._cache.bindings.unknown.get(key):
            raise Unavailable(f"{key} cannot be decoded: {cause}")
        binding = self._cache.bindings.get(key)
        if binding is None:
            raise NotFound(f"{key} does not exist")
        memory = self._memory(binding).copy()
        snapshot = await self._snapshots.snapshot(binding, memory, self._pacing.freshness)
        return Finding(snapshot, decide(snapshot), memory)

    def begin(self, key: Key, plan: Plan) -> None:
        this: _Reconcile = plan.note
        this.last_step = time.monotonic()
        for write in plan.writes:
            if write.action == REGISTER:
                self._turns.begin(key)
                self._expect_listing(this, write)  # before the call: the binding may be deleted meanwhile
        self._publish(this)  # now, so that no gate waits for this reconcile's AWS tokens

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        this: _Reconcile = plan.note
        now, failures, error = time.monotonic(), this.memory.failures.failures, outcome.error
        if outcome.result is not Result.SKIPPED and write.action in _STAGES:
            metrics.time_stage(_STAGES[write.action], now - this.last_step)
        this.last_step = now
        if write.action == REGISTER and outcome.result in (Result.APPLIED, Result.UNKNOWN):
            self._expect_listing(this, write)
        dealt_with = write.action in (REGISTER, DEREGISTER) and self._learn(this, write, outcome)
        if outcome.result is Result.APPLIED and write.action in (ledger.ENTER, ledger.STRIKE):
            this.memory.ledger = msgspec.convert({"data": payload(write)["data"]}, Ledger).names
        if outcome.result is Result.APPLIED or dealt_with:
            failures.pop(write.action, None)
        if error and outcome.result is not Result.OUTDATED:
            metrics.count_error(write.action, this.snapshot.binding)
            if not dealt_with and (this.snapshot.binding.deleting or not error.transient):
                failures[write.action] = error
        return dealt_with

    def finished(self, key: Key, plan: Plan) -> None:
        this: _Reconcile | None = plan.note
        self._turns.end(key, waits=bool(this and this.decision.absent and not this.snapshot.may_register))
        if this is None or self._memories.get(key) is not this.memory:
            return
        snapshot, decision, memory = this.snapshot, this.decision, this.memory
        self._publish(this)
        metrics.time_stage("reconcile_targetgroupbinding", time.monotonic() - this.began)
        polling = self._runtime.writing and timing.awaited_targets(snapshot, decision)
        self._pacing.polling(key, _waited(snapshot, decision) if polling else None)
        memory.due_at, memory.counts_from = self._next_read(this)[0], decision.holds.counts_from
        self._serving.report(key, standing(snapshot))
        memory.settled_on = hash(frozenset(snapshot.desired.names)) if decision.next is Next.DRIFT else None
        if polling or decision.absent or decision.surplus:
            memory.active_at = time.monotonic()
            self._cache.parts.keep(key)
        if isinstance(observed := snapshot.observed, Observed):
            shown = observed.present
            memory.failures.keep_only(decision.absent, decision.surplus, shown, snapshot.clock)
            actions = {write.action for write in plan.writes}
            memory.failures.failures = {a: e for a, e in memory.failures.failures.items() if a in actions}

    def _memory(self, binding: Binding) -> Memory:
        known = self._memories.get(binding.key)
        if known is None or known.version.uid != binding.version.uid:
            return Memory(binding.version)
        return known if known.version == binding.version else known.edited(binding.version)

    def _log_changes(self, snapshot: Snapshot, before: Observed | RemoteError | None) -> None:
        """Log targets that turned healthy or drained, for the timeline of `netsteady explain deploy/NAME`."""
        binding, after, pod_at = snapshot.binding, snapshot.observed, self._cache.departures.pod_at
        if before is after or not isinstance(before, Observed) or not isinstance(after, Observed):
            return
        turned = after.healthy.intersection(before.troubled)
        left = (
            entry.target
            for name, entry in before.troubled.items()
            if not entry.present and name not in after.listed
        )
        changes = {
            "healthy": [backend.pod.key for backend in snapshot.desired.named(turned) if backend.pod],
            "drained": [pod for target in left if (pod := pod_at(binding.service_key, target.id))],
        }
        for state, pods in changes.items():
            if pods:
                log.info("target changed", state=state, target=binding.spec.arn, pods=list(map(str, pods)))

    def _publish(self, this: _Reconcile) -> None:
        binding = this.snapshot.binding
        if self._memories.get(binding.key) is this.memory:
            self._conditions.publish(
                binding.key, this.decision.conditions, releasing=this.snapshot.cleaning_up
            )

    def _raise_if_transient(self, snapshot: Snapshot, memory: Memory) -> None:
        """A transient failure of the read fails the reconcile. Any other outcome goes into a plan."""
        error, key = snapshot.observed, snapshot.binding.key
        if isinstance(error, RemoteError) and not snapshot.cleaning_up:
            metrics.count_error(metrics.LIST, snapshot.binding)
        if not isinstance(error, RemoteError) or not error.transient:
            memory.failing_since = None
            return
        memory.observed, memory.failing_since = None, memory.failing_since or snapshot.clock
        if not timing.waits_out(snapshot, snapshot.clock - memory.failing_since):
            return
        self._conditions.publish(key, {}, releasing=snapshot.cleaning_up)
        if memory.settled_on != hash(frozenset(snapshot.desired.names)) or self._cache.waiting.keys(key):
            self.enqueue(key, current_priority().priority, self._interval)  # caps the back-off
        raise error

    def _next_read(self, this: _Reconcile) -> tuple[float, Priority]:
        snapshot, memory = this.snapshot, this.memory
        facts = self._account.elbv2.known_facts(snapshot.binding.spec)
        times = timing.Times(
            read_at=memory.read_at,
            whole_at=memory.whole_at,
            wrote_at=memory.wrote_at,
            registered=memory.registered,
            expected=expected_health(memory.took, facts.checks_take if facts else None),
            waited=_waited(snapshot, this.decision),
            drift=self._pacing.drift(len(self._cache.bindings)) * this.jitter,
            inherited_until=self._runtime.unsure_until,
        )
        writing, gates_wait = self._runtime.writing, bool(self._cache.waiting.keys(snapshot.binding.key))
        return timing.next_read(
            snapshot, this.decision, times, self._pacing, writing=writing, gates_wait=gates_wait
        )

    def _expect_listing(self, this: _Reconcile, write: Write) -> None:
        self._account.elbv2.unlisted.expect(this.snapshot.binding.spec.arn, _target_names(write), READ_LAG)

    def _learn(self, this: _Reconcile, write: Write, outcome: Outcome) -> bool:
        """Record a target write's outcome. Returns True for a refusal that the next plan works around."""
        assert isinstance(write.call, AwsCall)
        memory, spec, error = this.memory, this.snapshot.binding.spec, outcome.error
        described, failures, now = write.call.params["Targets"], memory.failures, time.monotonic()
        names, adding = _target_names(write), write.action == REGISTER
        if outcome.result is Result.APPLIED:
            memory.wrote(described, adding=adding)
            if adding:
                failures.registered(names, now)
            else:
                failures.deregistered(names)
                self._margins.deregistered(this.snapshot.binding.key, write)
        elif outcome.result is Result.UNKNOWN:
            memory.observed, memory.unsure_until = None, now + READ_LAG
            if adding:
                failures.may_have_registered(names, now)
        elif error and error.code == "TargetGroupNotFound":
            memory.observed = error
            return True
        elif error and adding:
            if error.code == "ValidationError":
                self._account.ec2.expire_subnets(spec, self._interval)
            return failures.registration_refused(
                names, error, now, self._interval, may_use_zones=not spec.role
            )
        elif error:
            return failures.removals.refuse(names, error, now + self._interval)
        return False

    def _binding_changed(self, change: Change[Binding]) -> None:
        old, new = change.old, change.new
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            self._forget(change.key)
            self._account.elbv2.forget(old.spec)
            metrics.GATE_WAIT.remove(change.key.namespace, change.key.name)

    def _forget(self, key: Key) -> None:
        self._memories.pop(key, None)
        self._pacing.polling(key, None)
        self._cache.parts.release(key)
        self._cache.departures.keep(key, ())
        self._serving.report(key, None)
        self._turns.end(key)
        self._conditions.publish(key, {}, releasing=False)


def _target_names(write: Write) -> list[str]:
    assert isinstance(write.call, AwsCall)
    return [Target.from_description(target).name for target in write.call.params["Targets"]]


def _waited(snapshot: Snapshot, decision: Decision) -> float:
    """How long the newest closed gate has waited."""
    if isinstance(snapshot.observed, Observed) and snapshot.observed.amended:
        return 0
    now = time.time()
    return min(
        (now - (condition.since or now) for condition in decision.conditions.values() if condition.waiting),
        default=0,
    )
