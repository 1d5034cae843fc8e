"""A binding's desired targets: from the cache, plus direct reads of what the cache lacks."""

import asyncio
import contextlib

import msgspec

from netsteady.feed.store import Change
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError
from netsteady.model.resources import CONFIG_MAPS, PODS
from netsteady_readiness.aws.elbv2 import Elbv2
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Ledger, Pod, PodWithEnv
from netsteady_readiness.plan.binding.ledger import ledger_key
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.selection import ServerIds, server_ids

_PARALLEL_READS = 8


class Backends:
    def __init__(self, cache: Cache, kube: Kube, quic_variable: str, elbv2: Elbv2) -> None:
        self._cache, self._kube, self._quic_variable, self._elbv2 = cache, kube, quic_variable, elbv2
        self._server_ids: dict[str, ServerIds] = {}  # by pod UID; a pod's variables never change
        self._reads = asyncio.Semaphore(_PARALLEL_READS)
        cache.pods.on_change(self._pod_changed)

    def known(self, binding: Binding) -> Desired:
        """The desired targets from cached data only."""
        facts = self._elbv2.known_facts(binding.spec)
        return self._cache.desired(binding, self._server_ids, facts.protocol if facts else "")

    async def confirmed(self, binding: Binding) -> Desired:
        desired = self.known(binding)
        if desired.missing_backend and not desired.absences:
            # Watches of different kinds keep no order, so the Service may have the port by now.
            await self._cache.services.read(binding.service_key)
            desired = self.known(binding)
        if desired.needs_protocol and await self._elbv2.facts(binding.spec):
            desired = self.known(binding)
        if desired.unread_pods:
            await asyncio.gather(*map(self._read_server_ids, desired.unread_pods))
            desired = self.known(binding)
        return desired

    async def ledger(self, binding: Binding) -> Ledger | None:
        whole = await self._kube.read(CONFIG_MAPS, ledger_key(binding))
        return msgspec.json.decode(whole, type=Ledger) if whole else None

    async def _read_server_ids(self, pod: Pod) -> None:
        # A pod that cannot be read stays undecided, and is asked for again by the next reconcile.
        with contextlib.suppress(KubeError, msgspec.ValidationError):
            async with self._reads:
                whole = await self._kube.read(PODS, pod.key)
            found = msgspec.json.decode(whole, type=PodWithEnv) if whole else None
            current = self._cache.pods.get(pod.key)
            if found and current and found.metadata.uid == current.metadata.uid:
                self._server_ids[found.metadata.uid] = server_ids(found, self._quic_variable)

    def _pod_changed(self, change: Change[Pod]) -> None:
        if change.old and (change.new is None or change.new.metadata.uid != change.old.metadata.uid):
            self._server_ids.pop(change.old.metadata.uid, None)
