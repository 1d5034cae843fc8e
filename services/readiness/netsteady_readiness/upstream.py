"""Keeps readiness from writing while aws-load-balancer-controller is running.

That controller handles every binding it can see and cannot be told not to. Its Lease also guards its
Ingress controller, so we must not compete for it: we only look at whether it is being renewed.
"""

import asyncio
import time

import msgspec

from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Store
from netsteady.model.errors import KubeError
from netsteady.model.resources import LEASES
from netsteady_readiness import metrics
from netsteady_readiness.model import Pod
from netsteady_readiness.plan.upstream import Lease, Sighting, is_alive, sighted
from netsteady_readiness.settings import Settings

_SOURCE = "upstream"
_WAYS_OUT = "stop it, or deny it the target calls and pass --beside-upstream"


class UpstreamGuard:
    def __init__(self, runtime: Runtime, settings: Settings, pods: Store[Pod]) -> None:
        self._pods = pods
        self._runtime, self._key, self._period = runtime, settings.upstream_lease, settings.retry_period
        ours = runtime.elector and self._key == LEASES.key(settings.lease_name, settings.lease_namespace)
        self._enabled = not (settings.ignore_upstream or settings.beside_upstream or ours)
        self._sighting: Sighting | None = None
        if self._enabled and not settings.dry_run:
            runtime.hold_writes(f"{self._key} has not been read yet", _SOURCE)

    async def run(self) -> None:
        while self._enabled:
            try:
                self._hold(await self._reason())
            except (KubeError, msgspec.ValidationError) as error:
                # After one successful read, keep the last answer when the API server fails.
                if self._sighting is None:
                    self._hold(
                        f"{self._key} cannot be read, so aws-load-balancer-controller may be running: {error}"
                    )
            await asyncio.sleep(self._period)

    async def _reason(self) -> str:
        whole = await self._runtime.kube.read(LEASES, self._key)
        lease = msgspec.json.decode(whole, type=Lease) if whole else Lease()
        self._sighting = sighted(self._sighting, lease, time.monotonic(), time.time())
        if not is_alive(self._sighting, time.monotonic(), self._neighbours):
            return ""
        return f"aws-load-balancer-controller is renewing {self._key}; {_WAYS_OUT}"

    def _neighbours(self) -> list[str] | None:
        """The names of the pods in the Lease's namespace, if the cache has them."""
        pods, namespace = self._pods, self._key.namespace
        if not pods.known or not pods.scope.may_hold(namespace, ""):
            return None
        return [key.name for key in list(pods.keys()) if key.namespace == namespace]

    def _hold(self, reason: str) -> None:
        metrics.HELD_BY_UPSTREAM.set(bool(reason))
        if not self._runtime.hold_writes(reason, _SOURCE):
            return
        if reason:
            log.warning("writes are held", cause=reason)
        else:
            log.info("aws-load-balancer-controller is not running", lease=str(self._key))
