"""What the services have written and seen, read back from their pods' logs."""

import asyncio
import contextlib
import math
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady.model.resources import PODS
from netsteady_cli.deployed.pods import component_of, pod_settings, replica_name
from netsteady_cli.deployed.replicas import REPLY_TIMEOUT
from netsteady_cli.objects import Pod

# The messages of the lines that are kept.
WRITE, TARGET_CHANGED, DEPARTURE = "write", "target changed", "departure"
_MARKS = tuple(f'"{message}"'.encode() for message in (WRITE, TARGET_CHANGED, DEPARTURE))
_TIMEOUT = 120
_FIRST_LINE = timedelta(minutes=1)  # a container whose log begins later than this has had it rotated
# What each kind of workload adds to its own name to name a pod, in the alphabet of generated names.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_POD_SUFFIXES = {
    "Pod": "",
    "Deployment": f"-{_RANDOM}{{1,10}}-{_RANDOM}{{5}}",
    "StatefulSet": "-[0-9]+",
    "DaemonSet": f"-{_RANDOM}{{5}}",
    "ReplicaSet": f"-{_RANDOM}{{5}}",
}


class Record(msgspec.Struct):
    """One line of a log."""

    ts: Annotated[datetime, msgspec.Meta(tz=True)]
    msg: str
    key: str = ""
    system: str = ""
    target: str = ""
    action: str = ""
    reason: str = ""
    traffic: bool = False
    result: str = ""
    cause: str = ""
    state: str = ""  # of a target that has changed
    pods: list[str] = []
    margin: float | None = None  # of a departure: seconds from the deregistration to the container's end
    service: str = ""  # these two say whose log it was in
    replica: str = ""


@dataclass(slots=True)
class History:
    records: list[Record] = field(default_factory=list)  # oldest first
    gaps: list[str] = field(default_factory=list)  # what the cluster no longer has
    errors: list[str] = field(default_factory=list)  # what it would not give


def concerns(subject: Key, named: str) -> bool:
    """Whether a key in a record is the subject or, by its name alone, one of the subject's pods.

    Names are all that is left of a pod that has gone. A subject with no namespace stands for any.
    """
    kind, *namespace, name = named.split("/") if "/" in named else ("", named)
    if subject.namespace and namespace != [subject.namespace]:
        return False
    if kind == "Pod" and subject.kind in _POD_SUFFIXES:
        return bool(re.fullmatch(re.escape(subject.name) + _POD_SUFFIXES[subject.kind], name))
    return (kind, name) == (subject.kind, subject.name)


async def read_history(
    kube: Kube, pods: Sequence[Pod], since: float | None, timeout: float = REPLY_TIMEOUT
) -> History:
    """`since` is in seconds before now; None is all that the logs have."""
    history = History()
    await asyncio.gather(*(_read_pod(kube, pod, since, timeout, history) for pod in pods))
    records = sorted(history.records, key=lambda record: record.ts)
    return History(records, sorted(history.gaps), sorted(history.errors))


async def _read_pod(kube: Kube, pod: Pod, since: float | None, timeout: float, history: History) -> None:
    name, service = replica_name(pod), component_of(pod)
    container = next((status for status in pod.status.container_statuses if status.name == service), None)
    restarts = container.restart_count if container else 0
    window = {"sinceSeconds": str(math.ceil(since))} if since else {}
    began: dict[bool, datetime] = {}
    for previous in (True, False) if restarts else (False,):
        params = {"previous": str(previous).lower()} | ({"container": service} if container else {})
        try:
            if start := await first_line_at(kube, pod, params, timeout):
                began[previous] = start
            async for text in log_lines(kube, pod, params | window):
                if any(mark in text for mark in _MARKS):
                    with contextlib.suppress(msgspec.DecodeError):
                        record = msgspec.json.decode(text, type=Record)
                        record.service, record.replica = service, name
                        history.records.append(record)
        except KubeError as error:
            if error.status == 400:  # a container that has not started, or has been removed
                history.gaps.append(f"{name}: {error.message}")
            else:
                history.errors.append(f"{name}: its log on node {pod.spec.node_name} cannot be read: {error}")
                return
    start = datetime.now(UTC) - timedelta(seconds=since) if since else datetime.min.replace(tzinfo=UTC)
    running = container.state.get("running", {}).get("startedAt") if container else None
    history.gaps += [f"{name}: {gap}" for gap in gaps(pod, restarts, running, began, start)]


def gaps(
    pod: Pod, restarts: int, running: str | None, began: dict[bool, datetime], start: datetime
) -> list[str]:
    """`began` has the time of the first line of the previous container's log, and of the present one's."""
    found = []
    created, previous, present = pod.metadata.creation_timestamp, began.get(True), began.get(False)
    if datetime.fromisoformat(created) > start:
        found.append(f"it was created at {created}, and any pod that it replaced took its log with it")
    if restarts > 1 and previous and previous > start:
        found.append(f"the logs of its containers before {timestamp(previous)} are no longer kept")
    if running and present and present > max(start, datetime.fromisoformat(running) + _FIRST_LINE):
        found.append(f"its log was rotated, and begins at {timestamp(present)}")
    if pod_settings(pod).log_level in ("warn", "warning", "error"):
        found.append("at its --log-level, a write that succeeds is not logged")
    return found


async def first_line_at(kube: Kube, pod: Pod, params: dict[str, str], timeout: float) -> datetime | None:
    """A live kubelet answers this at once, however long the log, so it is asked first."""
    params = params | {"timestamps": "true", "limitBytes": "40"}
    head = [text async for text in log_lines(kube, pod, params, timeout)]
    with contextlib.suppress(ValueError, IndexError):
        return datetime.fromisoformat(head[0].partition(b" ")[0].decode())
    return None


async def log_lines(
    kube: Kube, pod: Pod, params: dict[str, str], timeout: float = _TIMEOUT
) -> AsyncIterator[bytes]:
    path = PODS.path(pod.metadata.namespace, pod.metadata.name, "log")
    async with kube.stream("GET", path, params, timeout=timeout) as reply:
        async for text in reply.content:
            yield text
