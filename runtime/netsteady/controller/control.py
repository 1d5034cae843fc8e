"""Follows the service's control ConfigMap: a freeze holds writes, and an approval releases holds."""

from collections.abc import Iterator

from netsteady.base.logs import log
from netsteady.controller.runtime import FREEZE, Runtime
from netsteady.model.control import Control, ControlData, control_name
from netsteady.model.resources import CONFIG_MAPS
from netsteady.plan import Problem
from netsteady.writes.safeguards import Approval

_LONGEST_NOTE = 300
_GRACE = 30


class ControlWatch:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._key = CONFIG_MAPS.key(control_name(runtime.name), runtime.settings.control_namespace)
        # Optional, so that an earlier release's Role does not stop the service. It is reported as a problem.
        self.store = runtime.watch(
            CONFIG_MAPS, Control, namespace=self._key.namespace, name=self._key.name, optional=True
        )
        self.store.on_change(lambda change: self._obey(change.new.data if change.new else ControlData()))

    def problems(self) -> Iterator[Problem]:
        if reason := self._runtime.holds.get(FREEZE):
            but = " but the deregistration of pods that go" if self._runtime.departures_only else ""
            yield Problem(
                "Frozen",
                f"Nothing is written{but}, since {reason}",
                f"When it is safe, run `netsteady unfreeze {self._runtime.name} -n {self._key.namespace}`.",
                about=self._key,
            )
        if self.store.settled and not self.store.known:
            yield Problem(
                "ControlUnreadable",
                f"A freeze or an approval would go unnoticed: {self.store.detail or self.store.state}",
                "Let the gateway get, list and watch this ConfigMap.",
                about=self._key,
                grace=_GRACE,
            )

    def _obey(self, data: ControlData) -> None:
        note = data.frozen.strip()[:_LONGEST_NOTE]
        self._runtime.freeze_allows_departures = bool(note) and data.deregisters_while == data.frozen
        if self._runtime.hold_writes(note and f"{self._runtime.name} is frozen: {note}", FREEZE):
            log.warning("frozen" if note else "unfrozen", note=note)
        token, _, only = data.approved_object.partition(" ")
        # This also enqueues the held departures, which a change of the kind of freeze may release.
        self._runtime.approve(Approval(data.approved, only if token == data.approved else ""))
