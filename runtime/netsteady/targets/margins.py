"""Measures each departure: from the accepted deregistration of a terminating pod to the pod's end."""

import time
from collections import OrderedDict
from typing import Any

from prometheus_client import Histogram

from netsteady.base.logs import log
from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change, Store
from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.plan import Event, Write
from netsteady.plan.formatting import some_of

_MARGINS = Histogram(
    "netsteady_departure_margin_seconds",
    "From a pod's accepted deregistration to its end; 0 if it ended first",
    buckets=(0, 1, 5, 10, 15, 25, 30, 45, 60, 90, 120, 150, 300),
)
_KEPT = 10_000


class Margins:
    def __init__(self, runtime: Runtime, pods: Store[Any]) -> None:
        self._runtime, self._pods = runtime, pods
        self._deregistered: dict[Key, float] = {}  # when, for pods that are still terminating
        self._ended: OrderedDict[Key, float] = OrderedDict()  # when, for pods not yet deregistered
        pods.on_change(self._pod_changed)

    def deregistered(self, owner: Key, write: Write) -> None:
        """Record a deregistration that AWS accepted. `owner` is its binding, route or export."""
        now, late = time.monotonic(), []
        for key in write.pods if write.departed else ():
            pod: Pod | None = self._pods.get(key)
            if (ended := self._ended.pop(key, None)) is not None:
                _record(key, ended - now)
                late.append(key.name)
            elif pod and pod.metadata.deletion_timestamp and not pod.ended:
                self._deregistered[key] = now
        if late and (about := self._runtime.find(owner)):
            message = f"{some_of(late)} ended while still a target, so requests may have failed"
            self._runtime.emit(owner, Event(*about, "Warning", "PodEndedFirst", message))

    def _pod_changed(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if new and new.running and new.addresses:
            self._ended.pop(change.key, None)  # a StatefulSet reuses names
        lives_on = old and new and new.metadata.uid == old.metadata.uid and not new.ended
        if old is None or old.ended or old.metadata.deletion_timestamp is None or lives_on:
            return
        if (since := self._deregistered.pop(change.key, None)) is not None:
            _record(change.key, time.monotonic() - since)
        else:
            self._ended[change.key] = time.monotonic()
            if len(self._ended) > _KEPT:
                self._ended.popitem(last=False)


def _record(pod: Key, margin: float) -> None:
    _MARGINS.observe(max(0, margin))
    log.info("departure", pods=[str(pod)], margin=round(margin, 3))
