"""Builds the snapshot of one binding, for a reconcile or an API request."""

import time
from collections.abc import Callable
from dataclasses import replace

from netsteady.controller.runtime import Runtime
from netsteady.model.errors import AwsError, KubeError, RemoteError
from netsteady.model.objects import timestamp_at
from netsteady.plan.removals import Departure, Reason
from netsteady_readiness.aws.account import Account
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding
from netsteady_readiness.plan.binding import timing
from netsteady_readiness.plan.binding.planner import rival_of
from netsteady_readiness.plan.binding.snapshot import RuleProgress, Snapshot
from netsteady_readiness.plan.binding.targets import surplus
from netsteady_readiness.plan.desired import Desired, pod_targets
from netsteady_readiness.plan.group import Observed
from netsteady_readiness.reconcilers.backends import Backends
from netsteady_readiness.reconcilers.memory import Memory

# Seconds that a reconcile waits for EC2. Short, since no pod can be deregistered meanwhile.
_EC2_TIMEOUT = 0.05


class Snapshots:
    def __init__(
        self,
        cache: Cache,
        backends: Backends,
        account: Account,
        runtime: Runtime,
        rule_progress: Callable[[Binding], RuleProgress],
    ) -> None:
        self._cache, self._backends, self._account = cache, backends, account
        self._runtime, self._rule_progress = runtime, rule_progress
        self._max_targets = account.settings.max_targets

    async def snapshot(
        self, binding: Binding, memory: Memory, freshness: float, requeue: Callable[[], None] | None = None
    ) -> Snapshot:
        """Reads the group into `memory`, unless that holds a read younger than `freshness`.

        Reconciles pass `requeue`, and do not wait for EC2. While writes are allowed, they also reuse an older
        read where that is safe, and read only the targets in question.
        """
        spec, desired = binding.spec, await self._desired(binding)
        rival = rival_of(binding, self._cache.by_group.objects(spec.arn))
        cached = bool(requeue) and self._runtime.writing
        readable = spec.arn and not (desired.invalid or rival or binding.abandoned)
        if readable and self._must_read(binding, desired, memory, freshness, allow_cached=cached):
            await self._read_group(binding, desired, memory, allow_cached=cached)
            # The wait for a token may have been long, and a pod that has left meanwhile must go now.
            desired = await self._desired(binding)
        observed = memory.observed if readable and not desired.invalid else None
        settings = self._account.settings
        snapshot = Snapshot(
            binding=binding, desired=desired, observed=observed, now="", failures=memory.failures
        )
        if isinstance(observed, Observed):
            if spec.shared:
                snapshot = await self._with_ledger(snapshot, observed, memory)
            if spec.target_type == "ip" and not desired.names <= observed.present:
                snapshot = await self._with_zones(snapshot, requeue)
            leaving = surplus(binding, desired, observed, snapshot.ledger, snapshot.recalled)
            snapshot = replace(snapshot, departures=self._departures(binding, desired, observed, leaving))
        return replace(
            snapshot,
            now=timestamp_at(time.time()),
            clock=time.monotonic(),
            gated=self._cache.gated.objects(binding.key) if snapshot.cleaning_up else (),
            rules=self._rule_progress(binding),
            rival=rival,
            max_targets=self._max_targets,
            handover_timeout=settings.handover_timeout,
            handover_overlap=settings.handover_overlap,
            counts_from=memory.counts_from,
            inherited=memory.whole_at < self._runtime.unsure_until,
            beside_upstream=settings.beside_upstream,
            dry_run=settings.dry_run,
            every_gate=not requeue,
        )

    async def _desired(self, binding: Binding) -> Desired:
        return Desired() if binding.deleting else await self._backends.confirmed(binding)

    def _must_read(
        self, binding: Binding, desired: Desired, memory: Memory, freshness: float, *, allow_cached: bool
    ) -> bool:
        observed = memory.observed
        if observed is None or (allow_cached and time.monotonic() >= memory.due_at):
            return True
        if not allow_cached or self._max_targets or isinstance(observed, RemoteError):
            return memory.age >= freshness
        leaving = surplus(binding, desired, observed, None, memory.ledger)
        return timing.is_too_old(memory.age, self._departures(binding, desired, observed, leaving).values())

    async def _read_group(
        self, binding: Binding, desired: Desired, memory: Memory, *, allow_cached: bool
    ) -> None:
        before, asked, period = memory.observed, None, self._account.settings.drift_period
        if (
            allow_cached
            and isinstance(before, Observed)
            and not self._max_targets
            and not memory.failures.full
        ):
            ours = surplus(binding, desired, before, None, memory.ledger) | memory.expected.pending
            asked = timing.in_question(
                binding, desired, before, ours, time.monotonic() - memory.whole_at, period
            )
        covers, began = pod_targets(desired.gated), time.monotonic()
        if memory.whole_at < self._runtime.unsure_until:
            asked = None
        if began < self._runtime.unsure_until:  # the previous leader may have deregistered what looks healthy
            covers = frozenset(pair for pair in covers if pair[1] in memory.registered)

        def sent() -> None:
            nonlocal began
            began = time.monotonic()

        try:
            found = await self._account.elbv2.targets(binding.spec, list((asked or {}).values()), sent)
        except AwsError as error:
            memory.observed, memory.read_at, memory.wrote_at = error.detached(), time.monotonic(), None
            surprised = not error.transient  # one invalid target fails a read that names it
        else:
            after = memory.read(found, asked, began, covers)
            surprised = isinstance(before, Observed) and timing.is_surprising(before, after, asked or ())
        if asked and surprised:
            await self._read_group(binding, desired, memory, allow_cached=False)

    def _departures(
        self, binding: Binding, desired: Desired, observed: Observed, names: set[str]
    ) -> dict[str, Departure]:
        if not names:
            return {}
        targets = [observed.listed[name].target for name in names]
        replaced = bool(desired.names) and desired.names <= observed.healthy
        return self._cache.departures_of(binding, desired, targets, search=not (replaced or binding.deleting))

    async def _with_ledger(self, snapshot: Snapshot, observed: Observed, memory: Memory) -> Snapshot:
        binding, error = snapshot.binding, None
        try:
            if ledger := await self._backends.ledger(binding):
                memory.ledger = ledger.names
                return replace(snapshot, ledger=ledger)
        except KubeError as failure:
            error = failure
        # Deleting a namespace deletes its ledgers, Roles and bindings in any order.
        recalled = memory.ledger
        if binding.deleting and len(self._cache.by_group.keys(binding.spec.arn)) == 1:
            targets = [observed.listed[name].target for name in observed.present]
            traced = self._cache.departures_of(binding, Desired(), targets, search=False)
            recalled |= {
                name
                for name, departure in traced.items()
                if departure.key or departure.reason is not Reason.UNKNOWN
            }
        return replace(snapshot, recalled=recalled, ledger_error=error)

    async def _with_zones(self, snapshot: Snapshot, requeue: Callable[[], None] | None) -> Snapshot:
        timeout = _EC2_TIMEOUT if requeue else None
        subnets = await self._account.ec2.subnets(snapshot.binding.spec, timeout, requeue)
        zonal = time.monotonic() < snapshot.failures.zonal_until
        names = {member.node for member in snapshot.desired.members} if zonal else ()
        nodes = (node.metadata for node in map(self._cache.node, names) if node)
        zones = {node.name: node.labels.get("topology.kubernetes.io/zone", "") for node in nodes}
        return replace(snapshot, subnets=subnets, zones=zones)
