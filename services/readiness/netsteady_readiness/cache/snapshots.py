"""Builds the snapshot of one binding, for a reconcile or an API request."""

import time
from collections.abc import Callable
from typing import NamedTuple

from netsteady.controller.runtime import Runtime
from netsteady.model.errors import AwsError, KubeError
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp_at
from netsteady.plan.listing import Listing
from netsteady.plan.removals import Departure, Reason
from netsteady_readiness.aws.account import Account
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.model import Binding, Ledger, Version
from netsteady_readiness.plan.binding import timing
from netsteady_readiness.plan.binding.failures import Failures
from netsteady_readiness.plan.binding.memory import Memory
from netsteady_readiness.plan.binding.planner import rival_of
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.targets import surplus
from netsteady_readiness.plan.desired import Desired, pod_targets
from netsteady_readiness.plan.group import Listed, Observed
from netsteady_readiness.plan.pacing import Pacing

# Seconds that a reconcile waits for EC2. Short, since no pod can be deregistered meanwhile.
_EC2_TIMEOUT = 0.05

_Found = tuple[Listing[str, Listed], Observed | AwsError | None]


class _Read(NamedTuple):
    """A binding's latest read of its group. Bindings share the targets, but not their roles or pods."""

    version: Version
    at: float
    covers: frozenset[tuple[str, str]] = frozenset()  # see `Observed.covers`
    error: AwsError | None = None
    failing_since: float | None = None  # when reads began to fail with transient errors


class Snapshots:
    def __init__(
        self, runtime: Runtime, cache: Cache, backends: Backends, account: Account, pacing: Pacing
    ) -> None:
        self._runtime, self._cache, self._backends, self._pacing = runtime, cache, backends, pacing
        self._settings, self._elbv2, self._ec2 = account.settings, account.elbv2, account.ec2
        self._reads: dict[Key, _Read] = {}

    def failing_since(self, key: Key) -> float | None:
        return read.failing_since if (read := self._reads.get(key)) else None

    def forget(self, key: Key) -> None:
        self._reads.pop(key, None)

    def forget_all(self) -> None:
        self._reads.clear()

    async def snapshot(
        self, binding: Binding, memory: Memory, failures: Failures, requeue: Callable[[], None] | None = None
    ) -> Snapshot:
        """Reads the group, unless the cache holds a read younger than `Pacing.freshness`.

        Reconciles pass `requeue`, and do not wait for EC2. While writes are allowed, they also reuse an older
        read where that is safe, and read only the targets in question.
        """
        spec, settings, desired = binding.spec, self._settings, await self._desired(binding)
        rival = rival_of(binding, self._cache.by_group.objects(spec.arn))
        found: _Found = Listing(), None
        if spec.arn and not (desired.invalid or rival or binding.abandoned):
            found, allow_cached = self._cached(binding), bool(requeue) and self._runtime.writing
            if self._must_read(binding, desired, memory, found, allow_cached):
                partial = allow_cached and not (settings.max_targets or failures.full)
                found = await self._read(binding, desired, memory, found if partial else (Listing(), None))
                # The wait for a token may have been long, and a pod that has left meanwhile must go now.
                desired = await self._desired(binding)
        listing, observed = (Listing(), None) if desired.invalid else found
        ledger, recalled, ledger_error, subnets, departures = None, frozenset[str](), None, None, {}
        if isinstance(observed, Observed):
            if spec.shared:
                ledger, recalled, ledger_error = await self._ledger(binding, observed, memory)
            if spec.target_type == "ip" and not desired.names <= observed.present:
                subnets = await self._ec2.subnets(spec, _EC2_TIMEOUT if requeue else None, requeue)
            departures = self._departures(binding, desired, observed, ledger.names if ledger else recalled)
        cleaning_up = binding.deleting or desired.missing_backend
        return Snapshot(
            binding=binding,
            desired=desired,
            observed=observed,
            listing=listing,
            polled_at=read.at if (read := self._reads.get(binding.key)) else listing.read_at,
            now=timestamp_at(time.time()),
            clock=time.monotonic(),
            ledger=ledger,
            recalled=recalled,
            ledger_error=ledger_error,
            gated=self._cache.gated.objects(binding.key) if cleaning_up else (),
            subnets=subnets,
            zones=self._zones(desired) if failures.zonal else {},
            failures=failures,
            rules=self._cache.rules.of(binding),
            rival=rival,
            departures=departures,
            counts_from=memory.counts_from,
            max_targets=settings.max_targets,
            handover_timeout=settings.handover_timeout,
            handover_overlap=settings.handover_overlap,
            beside_upstream=settings.beside_upstream,
            dry_run=settings.dry_run,
            every_gate=not requeue,
        )

    async def _desired(self, binding: Binding) -> Desired:
        return Desired() if binding.deleting else await self._backends.confirmed(binding)

    def _cached(self, binding: Binding) -> _Found:
        """Nothing for a new or edited binding, which must read with its own role."""
        read = self._reads.get(binding.key)
        if read is None or read.version != binding.version:
            return Listing(), None
        return self._found(read, self._elbv2.groups.peek(binding.spec.arn))

    def _found(self, read: _Read, listing: Listing[str, Listed] | None) -> _Found:
        if read.error or listing is None:
            unsure = self._runtime.unsure_until if read.at < self._runtime.unsure_until else 0
            return Listing(read_at=read.at, whole_at=read.at, inherited_until=unsure), read.error
        return listing, Observed(listing.targets, read.covers, bool(listing.pending) or listing.unsettled)

    def _must_read(
        self, binding: Binding, desired: Desired, memory: Memory, cached: _Found, allow_cached: bool
    ) -> bool:
        _, observed = cached
        if observed is None or (isinstance(observed, AwsError) and observed.transient):
            return True
        read_at, now = self._reads[binding.key].at, time.monotonic()
        if allow_cached and read_at < memory.due_at <= now:
            return True
        if not allow_cached or self._settings.max_targets or isinstance(observed, AwsError):
            return now - read_at >= self._pacing.freshness
        departures = self._departures(binding, desired, observed, memory.ledger)
        return timing.is_too_old(now - read_at, departures.values())

    async def _read(self, binding: Binding, desired: Desired, memory: Memory, earlier: _Found) -> _Found:
        """Reads the whole group, unless `earlier` leaves only a few targets in question."""
        (before, observed), asked, began = earlier, None, time.monotonic()
        if isinstance(observed, Observed):
            ours = surplus(binding, desired, observed, memory.ledger) | before.pending
            periods = (began - before.whole_at) / self._settings.drift_period
            asked = timing.in_question(binding, desired, observed, ours, periods)
        covers, listing = pod_targets(desired.gated), None
        if began < self._runtime.unsure_until:  # the previous leader may have deregistered what looks healthy
            covers = frozenset(pair for pair in covers if pair[1] in memory.health.registered)
        try:
            listing = await self._elbv2.targets(binding.spec, only=asked)
            read = _Read(binding.version, listing.read_at, covers)
        except AwsError as error:
            since = (self.failing_since(binding.key) or time.monotonic()) if error.transient else None
            read = _Read(binding.version, time.monotonic(), error=error.detached(), failing_since=since)
        found = self._found(read, listing)
        if asked and timing.is_surprising(observed, found[1], asked):
            return await self._read(binding, desired, memory, (Listing(), None))
        if binding.key in self._cache.bindings:
            self._reads[binding.key] = read
        return found

    def _departures(
        self, binding: Binding, desired: Desired, observed: Observed, ledger: frozenset[str]
    ) -> dict[str, Departure]:
        if not (names := surplus(binding, desired, observed, ledger)):
            return {}
        targets = [observed.listed[name].target for name in names]
        replaced = bool(desired.names) and desired.names <= observed.healthy
        return self._cache.departures_of(binding, desired, targets, search=not (replaced or binding.deleting))

    async def _ledger(
        self, binding: Binding, observed: Observed, memory: Memory
    ) -> tuple[Ledger | None, frozenset[str], KubeError | None]:
        """The ledger. Or else our targets as known without it, and why it cannot be read."""
        error = None
        try:
            if ledger := await self._backends.ledger(binding):
                return ledger, frozenset(), None
        except KubeError as failure:
            error = failure
        # Deleting a namespace deletes its ledgers, Roles and bindings in any order.
        recalled = memory.ledger
        if binding.deleting and len(self._cache.by_group.keys(binding.spec.arn)) == 1:
            targets = [observed.listed[name].target for name in observed.present]
            traced = self._cache.departures_of(binding, Desired(), targets, search=False)
            recalled |= {name for name, why in traced.items() if why.key or why.reason is not Reason.UNKNOWN}
        return None, recalled, error

    def _zones(self, desired: Desired) -> dict[str, str]:
        names = {member.node for member in desired.members}
        nodes = (node.metadata for node in map(self._cache.node, names) if node)
        return {node.name: node.labels.get("topology.kubernetes.io/zone", "") for node in nodes}
