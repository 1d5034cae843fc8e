"""Leader election on a Lease, compatible with client-go's."""

import asyncio
import math
import random
import secrets
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from netsteady.base.logs import log
from netsteady.base.settings import ServiceSettings
from netsteady.kube.client import Kube
from netsteady.kube.holder import HOLDER_POD, holder_is_dead, own_pod
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.objects import Json
from netsteady.model.resources import LEASES

# Holds the renewTime of a clean release. Other holders keep annotations that they do not know, so
# the mere presence of a mark would not show who released the Lease last.
RELEASED_AT = "netsteady.io/released-at"
# The leader's held writes and their start times. Stored at each renewal, for the next leader.
HOLDS = "netsteady.io/holds"
_OVERDUE = 1.1  # retry periods


class Term(NamedTuple):
    number: int  # counts this process's terms
    clean: bool  # no earlier holder can still have a write on its way
    inherited: bool = False  # there has been an earlier holder


class Elector:
    def __init__(
        self, kube: Kube, settings: ServiceSettings, on_change: Callable[[], None], holds: Callable[[], str]
    ) -> None:
        if not settings.lease_namespace:
            raise StartupError(
                "leader election needs a namespace: set --leader-election-namespace or $POD_NAMESPACE"
            )
        # The suffix keeps a restarted process, or a second one on the host, from passing for the holder.
        self.identity = f"{settings.lease_identity or socket.gethostname()}_{secrets.token_hex(6)}"
        self.holder = ""
        self._kube, self._settings, self._on_change, self._holds = kube, settings, on_change, holds
        self._key = LEASES.key(settings.lease_name, settings.lease_namespace)
        self._timeout = max(1.0, settings.renew_deadline / 2)
        self._lease: Json | None = None
        self._seen_at = 0.0  # when we first saw the present record. Other clocks are never trusted.
        self._renewed_at = 0.0  # when our last successful renewal was sent
        self._term: Term | None = None
        self._terms = 0

    @property
    def term(self) -> Term | None:
        """Reads the clock, so a process that was paused knows before it has heard anything."""
        return self._term if time.monotonic() - self._renewed_at < self._settings.renew_deadline else None

    @property
    def stored_holds(self) -> str:
        return str(self._lease["metadata"].get("annotations", {}).get(HOLDS, "")) if self._lease else ""

    async def run(self) -> None:
        failure = ""
        while True:
            wait = self._settings.retry_period
            try:
                async with asyncio.timeout(self._timeout):
                    wait = await self._attempt()
                failure = ""
            except (KubeError, TimeoutError) as error:
                if isinstance(error, KubeError) and error.status == 409:
                    self._lease, wait = None, wait / 10
                elif failure != (failure := str(error) or "no answer in time"):
                    log.warning("lease cannot be read or written", lease=str(self._key), cause=failure)
                if isinstance(error, KubeError) and error.code == "Unreachable":
                    wait /= 2  # it costs the API server nothing, and no write goes out until it succeeds
            if not self.term:
                self._end_term()
            await asyncio.sleep(wait)

    async def release(self) -> None:
        """Call once `run` and all guarded work have ended."""
        if not self.term:
            return
        self._term = None
        try:
            async with asyncio.timeout(self._timeout):
                # A renewal that was cancelled may have landed, so the version that we hold may be old.
                lease = await self._read()
                if lease and self.holder == self.identity:
                    now = _now()
                    spec = {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": now}
                    await self._write(lease, spec, {RELEASED_AT: now})
                    log.info("lease released", lease=str(self._key))
        except (KubeError, TimeoutError) as error:
            log.warning("lease not released; it will expire", lease=str(self._key), cause=str(error))

    async def _attempt(self) -> float:
        """Take or renew the Lease if we may, and give the seconds until the next attempt."""
        lease = self._lease if self.term and self._lease else await self._read()
        spec = lease.get("spec", {}) if lease else {}
        ours = self.holder == self.identity
        if not ours:
            self._end_term()
            left = self._seen_at + spec.get("leaseDurationSeconds", 0) - time.monotonic()
            if lease and self.holder and left > 0:
                # A leader that renews on time costs no read of its pod.
                overdue_in = self._seen_at + self._settings.retry_period * _OVERDUE - time.monotonic()
                if overdue_in > 0 or not await holder_is_dead(self._kube, lease):
                    # Twice as often as the leader renews, so that a release is noticed quickly.
                    poll = self._settings.retry_period * random.uniform(0.4, 0.5)
                    return min(float(left), poll, overdue_in if overdue_in > 0 else poll)
                log.info("the holder's container has ended", lease=str(self._key), holder=self.holder)
        marks = lease["metadata"].get("annotations", {}) if lease else {}
        # A Lease that we saw and that has since been deleted says nothing of its holder's writes.
        never_held = lease is None and not self._seen_at
        clean = never_held or (not self.holder and marks.get(RELEASED_AT, "") == spec.get("renewTime"))
        sent, now = time.monotonic(), _now()
        ours_now = {"holderIdentity": self.identity, "renewTime": now}
        update: Json = ours_now | {"leaseDurationSeconds": math.ceil(self._settings.lease_duration)}
        if not ours:
            update |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        await self._write(lease, update, {})
        if not self.term:
            self._end_term()
        self._renewed_at = sent
        if not self._term:
            self._terms += 1
            self._term = Term(self._terms, clean, not never_held)
            log.info("leading", lease=str(self._key), identity=self.identity, clean_handover=clean)
            self._on_change()
        return self._settings.retry_period

    def _end_term(self) -> None:
        if self._term:
            self._term = None
            log.warning("no longer leading", lease=str(self._key), holder=self.holder)
            self._on_change()

    async def _read(self) -> Json | None:
        return self._observe(await self._kube.read(LEASES, self._key))

    async def _write(self, lease: Json | None, spec: Json, marks: Json) -> None:
        meta: Json = lease["metadata"] if lease else {"name": self._key.name}
        # The write that takes the Lease keeps the last leader's holds, which the new term then starts from.
        holds = self._holds() if self.holder == self.identity and self._terms else self.stored_holds
        ours = {RELEASED_AT: "", HOLDS: holds, HOLDER_POD: own_pod(self.identity)} | marks
        annotations = meta.get("annotations", {}) | ours
        kept = {name: text for name, text in annotations.items() if text or name not in ours}
        body = {
            "metadata": meta | {"annotations": kept},
            "spec": (lease or {}).get("spec", {}) | spec,
        }
        path = LEASES.path(self._key.namespace, self._key.name if lease else "")
        self._observe(await self._kube.request("PUT" if lease else "POST", path, body=body))

    def _observe(self, reply: bytes | None) -> Json | None:
        lease: Json | None = msgspec.json.decode(reply) if reply else None
        if lease and lease.get("spec") != (self._lease or {}).get("spec"):
            self._seen_at = time.monotonic()
        self._lease, self.holder = lease, (lease or {}).get("spec", {}).get("holderIdentity", "")
        return lease


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
