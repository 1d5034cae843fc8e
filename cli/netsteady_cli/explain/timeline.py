"""Where a rollout's time went: each pod's way into service and out of it. Pure."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from rich.text import Text

from netsteady.model.durations import spell_duration
from netsteady.model.keys import Key
from netsteady_cli.deployed.history import Record, concerns
from netsteady_cli.kinds import gate_service
from netsteady_cli.objects import Pod
from netsteady_cli.options import Report
from netsteady_cli.terminal import Part, count, line, section, table

WAY_IN = ("created", "containers ready", "registered", "healthy", "gate open")
WAY_OUT = ("deleted", "deregistered", "drained")
_STEPS = {
    "RegisterTargets": "registered",
    "OpenGate": "gate open",
    "DeregisterTargets": "deregistered",
    "healthy": "healthy",
    "drained": "drained",
}
_SHOWN = 30


class PodTimeline(Report, frozen=True):
    pod: str
    steps: dict[str, datetime]  # those that are known, in order
    gone: bool = False
    margin: float | None = None  # seconds from its deregistration to its end; below 0 if it ended first


def timelines(subject: Key, pods: Sequence[Pod], records: Sequence[Record]) -> list[PodTimeline]:
    """For the pods that exist, and those of the subject that only the records still name. Oldest first."""
    live = {str(pod.key): _own_steps(pod) for pod in pods}
    # By pod and whether it has gone, then by step and target group. A StatefulSet reuses its pods' names.
    seen: dict[tuple[str, bool], dict[tuple[str, str], datetime]] = defaultdict(dict)
    margins: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for record in records:
        step = _STEPS.get(record.state or (record.action if record.result == "applied" else ""))
        named = (record.pods or [record.target]) if step or record.margin is not None else ()
        for name in (name for name in named if name in live or concerns(subject, name)):
            own = live.get(name, {})
            if record.margin is not None:
                margins[name, "deleted" not in own or record.ts < own["deleted"]].append(record.margin)
            if step:
                gone = not own or record.ts < own["created"]
                gone = gone or not _is_own(step, {*own, *(at for at, _ in seen[name, False])})
                seen[name, gone].setdefault((step, record.target), record.ts)
    found = []
    for name, gone in {*seen, *((name, False) for name in live)}:
        # A pod behind several groups has made a step once it has made it in all of them.
        logged = {step: at for (step, _), at in sorted(seen[name, gone].items(), key=lambda item: item[1])}
        known = logged if gone else live[name] | logged
        steps = {step: known[step] for step in WAY_IN + WAY_OUT if step in known}
        found.append(PodTimeline(name, steps, gone, min(margins[name, gone], default=None)))
    return sorted(found, key=lambda timeline: (not timeline.gone, min(timeline.steps.values()), timeline.pod))


def _is_own(step: str, made: set[str]) -> bool:
    """A target that leaves under a pod's name may be that of the pod which it replaced."""
    if step == "deregistered":
        return not made.isdisjoint(("registered", "gate open", "deleted"))
    return step != "drained" or "deregistered" in made


def _own_steps(pod: Pod) -> dict[str, datetime]:
    meta = pod.metadata
    steps = {"created": datetime.fromisoformat(meta.creation_timestamp)}
    gates = [gate for gate in pod.gates if gate_service(gate)]
    true_since = {c.type: c.last_transition_time for c in pod.status.conditions if c.status == "True"}
    for step, types in (("containers ready", ["ContainersReady"]), ("gate open", gates)):
        times = [true_since.get(condition_type) or "" for condition_type in types]
        if times and all(times):
            steps[step] = datetime.fromisoformat(max(times))
    if meta.deletion_timestamp:  # which is when its grace period ends
        grace = timedelta(seconds=meta.deletion_grace_period_seconds or 0)
        steps["deleted"] = datetime.fromisoformat(meta.deletion_timestamp) - grace
    return steps


def render(found: Sequence[PodTimeline], notes: Sequence[str]) -> list[Text]:
    if not found:
        return []
    shown = sorted(found, key=lambda timeline: max(timeline.steps.values()))[-_SHOWN:]
    shown = [timeline for timeline in found if timeline in shown]
    more = [f"And {count(len(found) - _SHOWN, 'earlier pod')}, which -o json lists."] * (len(found) > _SHOWN)
    lines = [*_table(shown, WAY_IN), *_table(shown, WAY_OUT), *map(line, _slowest(found))]
    lines += [line((note, "dim")) for note in (*more, *notes)]
    return section("Timeline (UTC; + is the time since the step before)", lines)


def _table(found: Sequence[PodTimeline], way: Sequence[str]) -> list[Text]:
    """One for each way, since both together would not fit 100 columns."""
    out = way == WAY_OUT
    rows = []
    for timeline in (timeline for timeline in found if timeline.steps.keys() & way):
        name = timeline.pod.rpartition("/")[2] + " (gone)" * timeline.gone
        rows.append([name, *_cells(timeline, way), *[_margin(timeline.margin)] * out])
    header = ["POD", *(step.upper().replace(" ", "-") for step in way), *["MARGIN"] * out]
    return table(header, rows) if rows else []


def _margin(seconds: float | None) -> Part:
    if seconds is None:
        return "-"
    return spell_duration(seconds) if seconds >= 0 else (f"ended {spell_duration(-seconds)} early", "red")


def _legs(timeline: PodTimeline, way: Sequence[str]) -> dict[tuple[str, str], float]:
    """Seconds between steps. A target can be registered before its containers are ready, so time decides."""
    known = sorted((timeline.steps[step], way.index(step), step) for step in way if step in timeline.steps)
    return {(old[2], new[2]): (new[0] - old[0]).total_seconds() for old, new in itertools.pairwise(known)}


def _cells(timeline: PodTimeline, way: Sequence[str]) -> list[str]:
    cells = {step: f"{at:%H:%M:%S}" for step, at in timeline.steps.items()}
    cells |= {step: f"+{spell_duration(seconds)}" for (_, step), seconds in _legs(timeline, way).items()}
    return [cells.get(step, "-") for step in way]


def _slowest(found: Sequence[PodTimeline]) -> Iterator[str]:
    legs = defaultdict(list)
    for leg, seconds in (item for timeline in found for item in _legs(timeline, WAY_IN).items()):
        legs[leg].append(seconds)
    if legs:
        (start, end), times = max(legs.items(), key=lambda item: statistics.median(item[1]))
        median = f"{spell_duration(statistics.median(times))}, the median of {count(len(times), 'pod')}"
        yield f"The slowest step into service is from {start} to {end}: {median}."
