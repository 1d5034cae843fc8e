"""Gathers the snapshot of one binding, for a reconcile or for somebody's question."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec

from netsteady.kube.client import Kube
from netsteady.model.errors import AwsError, KubeError, RemoteError
from netsteady.model.objects import timestamp
from netsteady.model.resources import CONFIG_MAPS
from netsteady_readiness.aws.account import Account
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Ledger, Version
from netsteady_readiness.plan.binding.failures import Failures
from netsteady_readiness.plan.binding.ledger import ledger_key
from netsteady_readiness.plan.binding.planner import rival_of
from netsteady_readiness.plan.binding.snapshot import RuleProgress, Snapshot
from netsteady_readiness.plan.binding.targets import surplus
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Observed
from netsteady_readiness.reconcilers.backends import Backends

_SUBNETS_PATIENCE = 0.05  # how long a deregistration waits for what only registrations need


@dataclass(slots=True)
class Memory:
    """What one reconcile leaves for the next. Losing it costs calls, and changes no outcome."""

    version: Version
    reading: Observed | RemoteError | None = None
    read_at: float = 0  # on the monotonic clock
    setbacks: Failures = field(default_factory=Failures)
    settled_on: int | None = None  # the hash of the wanted targets, if the last reconcile found nothing to do
    failing_since: float | None = None  # since when every read has failed for a transient cause
    due_at: float = 0  # the next reconcile, if nothing changes first

    @property
    def age(self) -> float:
        return time.monotonic() - self.read_at

    @property
    def read_time(self) -> datetime:
        return datetime.fromtimestamp(time.time() - self.age, UTC)


class Snapshots:
    def __init__(
        self,
        mirror: Cache,
        backends: Backends,
        account: Account,
        kube: Kube,
        rule_progress: Callable[[Binding], RuleProgress],
        max_targets: int,
    ) -> None:
        self._cache, self._backends, self._account, self._kube = mirror, backends, account, kube
        self._rule_progress, self._max_targets = rule_progress, max_targets

    async def snapshot(self, binding: Binding, memory: Memory, freshness: float) -> Snapshot:
        """Reads the group into `memory`, unless that holds a reading younger than `freshness`."""
        spec, wanted = binding.spec, await self._wanted(binding)
        rival = rival_of(binding, self._cache.by_group.objects(spec.arn))
        readable = spec.arn and not (wanted.invalid or rival or binding.abandoned)
        reading, ledger = memory.reading, None
        if readable and (reading is None or memory.age >= freshness):
            reading = memory.reading = await self._read_group(binding, wanted)
            memory.read_at = time.monotonic()
            # The wait for a token may have been long, and a pod that has left meanwhile must go now.
            wanted = await self._wanted(binding)
        if not readable or wanted.invalid:
            reading = None
        if reading is not None and spec.shared:
            try:
                ledger = await self._read_ledger(binding)
            except KubeError as error:
                reading = error
        snapshot = Snapshot(
            binding=binding, wanted=wanted, reading=reading, now="", ledger=ledger, setbacks=memory.setbacks
        )
        if isinstance(reading, Observed):
            snapshot = await self._prepared_for_changes(snapshot, reading)
        return replace(
            snapshot,
            now=timestamp(datetime.now(UTC)),
            clock=time.monotonic(),
            gated=self._cache.gated.objects(binding.key) if snapshot.cleaning_up else (),
            rules=self._rule_progress(binding),
            rival=rival,
            max_targets=self._max_targets,
        )

    async def _wanted(self, binding: Binding) -> Desired:
        return Desired() if binding.deleting else await self._backends.confirmed(binding)

    async def _read_group(self, binding: Binding, wanted: Desired) -> Observed | AwsError:
        try:
            return Observed(await self._account.elbv2.targets(binding.spec), wanted.pod_targets)
        except AwsError as error:
            return error

    async def _read_ledger(self, binding: Binding) -> Ledger | None:
        whole = await self._kube.read(CONFIG_MAPS, ledger_key(binding))
        return msgspec.json.decode(whole, type=Ledger) if whole else None

    async def _prepared_for_changes(self, snapshot: Snapshot, reading: Observed) -> Snapshot:
        binding, wanted = snapshot.binding, snapshot.wanted
        leaving = surplus(binding, wanted, reading, snapshot.ledger)
        if leaving and binding.spec.target_type == "instance":
            instances = {each.instance for each in self._cache.nodes.values()}
            snapshot = replace(snapshot, departed=self._cache.departed, nodes=instances)
        if binding.spec.target_type != "ip" or wanted.names <= reading.present:
            return snapshot
        subnets = await self._account.ec2.subnets(binding.spec, _SUBNETS_PATIENCE if leaving else None)
        zonal = time.monotonic() < snapshot.setbacks.zonal_until
        nodes = filter(None, map(self._cache.node, {each.node for each in wanted.members} if zonal else ()))
        zones = {
            node.metadata.name: node.metadata.labels.get("topology.kubernetes.io/zone", "") for node in nodes
        }
        return replace(snapshot, subnets=subnets, zones=zones)
