"""What the objects say of each binding and route: its targets, its problems and its next rollout. Pure."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from datetime import datetime, timedelta
from typing import Any, Literal

from netsteady.model.keys import Key
from netsteady.model.objects import PAUSED, Json
from netsteady.model.resources import ENDPOINT_SLICES, EVENTS, LEASES, NAMESPACES, PODS, SERVICES, Resource
from netsteady_cli.backends import USERS, Backend, backends_of, is_lattice, users
from netsteady_cli.components import descriptor
from netsteady_cli.objects import SERVICE_LABEL, Item, Pod, is_renewed
from netsteady_cli.options import Report
from netsteady_cli.protection import Protection
from netsteady_readiness.model import BINDINGS

REASON = "ServingChanged"
_CURRENT = timedelta(minutes=15)  # a service repeats its warning more often than this
_COUNTS = re.compile(r"([0-9]{1,9}) of ([0-9]{1,9}) targets are healthy")
_HOLDS = ("HandoverWaiting", "BrakeEngaged")
_VERDICTS = ("Ready", "Accepted", "ResolvedRefs")


class Remark(Report, frozen=True):
    reason: str
    message: str


class Risk(Report, frozen=True):
    """What the pods of one workload lack."""

    workload: str
    lacks: str
    problem: str
    fix: str
    pods: list[str]


class Row(Report, frozen=True):
    kind: str
    namespace: str
    name: str
    services: list[str]
    healthy: int | None  # None if it cannot be told
    wanted: int | None
    rollout: Literal["safe", "unsafe", "unknown"]
    holds: list[Remark]
    problems: list[Remark]
    risks: list[Risk]

    @property
    def key(self) -> Key:
        return Key(self.kind, self.namespace, self.name)

    @property
    def troubled(self) -> bool:
        return bool(self.problems) or any(hold.reason in _HOLDS for hold in self.holds)


class Survey:
    """`refused` has the lists that could not be read, each with its namespace."""

    def __init__(
        self, lists: Callable[[Resource], Sequence[Any]], refused: Set[tuple[Resource, str]], now: datetime
    ) -> None:
        self._lists, self._refused, self._now = lists, refused, now
        self._pods: dict[Key, Pod] = {pod.key: pod for pod in lists(PODS) if not pod.finished}
        self._protection = Protection(lists(SERVICES), lists(NAMESPACES), self._pods.values())
        self._endpoints: dict[Key, list[Json]] = defaultdict(list)
        for obj in lists(ENDPOINT_SLICES):
            name = obj.metadata.labels.get(SERVICE_LABEL, "")
            self._endpoints[SERVICES.key(name, obj.metadata.namespace)] += obj.endpoints or ()
        current = (e for e in lists(EVENTS) if e.last_timestamp and now - e.last_timestamp < _CURRENT)
        # Times are in whole seconds. By uid, since an object that is made again starts afresh.
        ordered = sorted(current, key=lambda e: (e.last_timestamp, e.metadata.resource_version.zfill(20)))
        self._said: dict[str, str] = {event.involved_object.uid: event.message for event in ordered}

    def rows(self) -> list[Row]:
        found = (
            self._row(service, key, obj) for service in USERS for key, obj in users(service, self._lists)
        )
        return sorted(found, key=lambda row: (row.namespace, row.kind, row.name))

    def _leaderless(self, service: str) -> bool:
        """Without a Lease to go by, it is taken to be running."""
        leases = [lease for lease in self._lists(LEASES) if lease.metadata.name == descriptor(service).lease]
        return bool(leases) and not any(is_renewed(lease, self._now) for lease in leases)

    def _row(self, controller: str, key: Key, obj: Item) -> Row:
        backends = list(dict.fromkeys(backends_of(key, obj)))
        services = list(dict.fromkeys(backend.service for backend in backends))
        counts, remarks = _parse(self._said.get(obj.metadata.uid, ""))
        conditions = _conditions(obj)
        told = {remark.reason for remark in remarks}
        remarks += [
            Remark(condition.get("reason") or f"Not{condition['type']}", condition.get("message", ""))
            for condition in conditions
            if condition.get("type") in _VERDICTS and condition.get("status") == "False"
            if condition.get("reason") not in told
        ]
        if unseen := key.kind != "ServiceExport" and not (conditions or obj.status.get("observedGeneration")):
            remarks.append(Remark("NotReconciled", "No controller has reported on it yet."))
        remarks = list(dict.fromkeys(remarks))  # a route has the same conditions for each parent
        # aws-load-balancer-controller erases the annotations of its bindings, so their Services' count too.
        marked = [obj, *(map(self._protection.services.get, services) if key.kind == BINDINGS.kind else ())]
        paused = any(o and o.metadata.annotations.get(PAUSED, "").strip().lower() == "true" for o in marked)
        healthy, wanted = self._counts(backends, services)
        if counts and (remarks or counts[0] < counts[1] or wanted is None):
            healthy, wanted = counts
        elif unseen or paused or self._hidden(key.namespace, EVENTS):  # then no Event is no good news
            healthy = None
        if leaderless := self._leaderless(controller):
            healthy = None
            remarks.append(
                Remark("NoLeader", f"The Lease of {controller} has expired; see `netsteady status`.")
            )
        holds = [remark for remark in remarks if remark.reason in _HOLDS]
        if paused:
            holds.append(Remark("Paused", f"Nothing is written for it until {PAUSED} is removed."))
        risks = self._risks(backends)
        blind = any(self._hidden(service.namespace, SERVICES, PODS) for service in services)
        return Row(
            *key,
            services=list(map(str, services)),
            healthy=healthy,
            wanted=wanted,
            rollout="unsafe" if risks or holds else "unknown" if blind or leaderless else "safe",
            holds=holds,
            problems=[remark for remark in remarks if remark.reason not in _HOLDS],
            risks=risks,
        )

    def _hidden(self, namespace: str, *resources: Resource) -> bool:
        return any((resource, where) in self._refused for resource in resources for where in ("", namespace))

    def _counts(self, backends: list[Backend], services: list[Key]) -> tuple[int | None, int | None]:
        """With no warning, a ready endpoint is healthy. One that waits only for its gate is wanted too."""
        of_nodes = any(not backend.gate for backend in backends)
        if of_nodes or any(self._hidden(service.namespace, ENDPOINT_SLICES) for service in services):
            return None, None
        ready: dict[tuple[Key, str], bool] = {}
        for service in services:
            for endpoint in self._endpoints[service]:
                state, name = endpoint.get("conditions", {}), endpoint.get("targetRef", {}).get("name", "")
                pod = self._pods.get(PODS.key(name, service.namespace))
                is_ready = state.get("ready") is not False
                if not state.get("terminating") and (is_ready or (pod and pod.has("ContainersReady"))):
                    # A pod with both families is in two slices, and one target.
                    ready[service, name or endpoint["addresses"][0]] = is_ready
        return sum(ready.values()), len(ready)

    def _risks(self, backends: list[Backend]) -> list[Risk]:
        found: dict[tuple[str, str, str, str], dict[str, None]] = defaultdict(dict)
        for pod, lapse in self._protection.lapses(backends):
            found[str(pod.workload), *lapse][pod.metadata.name] = None
        return [Risk(*risk, sorted(pods)) for risk, pods in sorted(found.items())]


def _parse(message: str) -> tuple[tuple[int, int] | None, list[Remark]]:
    """The message decides, not the type: Events that were combined keep the type of the first."""
    first, *rest = message.split("\n")
    counts = _COUNTS.search(first)
    remarks = [Remark(reason, text) for reason, colon, text in (r.partition(": ") for r in rest) if colon]
    return (int(counts[1]), int(counts[2])) if counts else None, remarks


def _conditions(obj: Item) -> list[Json]:
    parents = filter(is_lattice, obj.status.get("parents") or ())
    return [condition for holder in (obj.status, *parents) for condition in holder.get("conditions") or ()]
