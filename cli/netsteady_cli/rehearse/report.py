"""The outcome of a rehearsal, as data and as text. Pure."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich.text import Text

from netsteady_cli.options import Report
from netsteady_cli.rehearse.analysis import Loss, Replacement, WayIn, WayOut, losses
from netsteady_cli.terminal import Part, count, fix_line, line, section, table

_COLUMNS = 48


class Step(Report, frozen=True):
    at: float  # seconds from the start of the replacement, here and below
    pod: str  # "old" or "new"
    step: str


class Failure(Report, frozen=True):
    at: float
    error: str


class Replaced(Report, frozen=True):
    old_pod: str
    new_pod: str
    began: datetime
    seconds: float
    sleep_seconds: int | None
    sent: int
    steps: list[Step]
    failures: list[Failure]
    losses: list[Loss]


class Rehearsal(Report, frozen=True):
    workload: str
    url: str
    method: str  # "evict" or "restart"
    sent: int  # the baseline's requests too
    failed: int
    replacements: list[Replaced]
    stopped: str  # why it did not run to its end; empty if it did
    notes: list[str]


def replaced(replacement: Replacement) -> Replaced:
    began, old, new = replacement.began, replacement.old, replacement.new
    steps = [
        Step(round(pod.steps[step] - began, 1), which, step.value)
        for which, pod, names in (("old", old, WayOut), ("new", new, WayIn))
        for step in names
        if pod and step in pod.steps
    ]
    requests = sorted(replacement.requests)
    return Replaced(
        old_pod=old.name,
        new_pod=new.name if new else "",
        began=datetime.fromtimestamp(began, UTC),
        seconds=round(max(0, requests[-1].sent - began), 1) if requests else 0,
        sleep_seconds=old.sleep,
        sent=len(requests),
        steps=sorted(steps, key=lambda step: step.at),
        failures=[Failure(round(sent - began, 1), error) for sent, _, error in requests if error],
        losses=losses(replacement),
    )


def render(rehearsal: Rehearsal) -> list[Text]:
    lines = [line((rehearsal.workload, "bold"), f" under GET {rehearsal.url}")]
    for replacement in rehearsal.replacements:
        title = f"{replacement.old_pod} (old), replaced by {replacement.new_pod or 'no pod yet'} (new)"
        lines += section(title, [*_timeline(replacement), *_losses(replacement)])
    return [*lines, Text(), *(line((note, "dim")) for note in rehearsal.notes), *_verdict(rehearsal)]


def _timeline(replacement: Replaced) -> list[Text]:
    """A mark for each step, over a strip of the requests on the same scale."""
    span = max(replacement.seconds, *(step.at for step in replacement.steps), 1)

    def column(at: float) -> int:
        return min(_COLUMNS - 1, max(0, int(at / span * _COLUMNS)))

    rows: list[list[Part]] = [
        [f"{step.at:+.1f}s", step.pod, step.step, f"{' ' * column(step.at)}|"] for step in replacement.steps
    ]
    failing = {column(failure.at) for failure in replacement.failures}
    strip = "".join("x" if position in failing else "." for position in range(_COLUMNS))
    rows.append(["", "", "requests", (strip, "red" if failing else "green")])
    return table(("TIME", "POD", "STEP", f"0s{f'{span:.0f}s':>{_COLUMNS - 2}}"), rows)


def _losses(replacement: Replaced) -> Iterator[Text]:
    for loss in replacement.losses:
        errors = ", ".join(f"{error} ({number:,})" for error, number in loss.errors.items())
        when = f"from {loss.first:+.1f}s to {loss.last:+.1f}s"
        yield line((f"{count(loss.failed, 'request')} failed {when}", "red"), f": {errors}")
        yield line(f"  {loss.message}")
        yield fix_line(loss.fix)


def _verdict(rehearsal: Rehearsal) -> Iterator[Text]:
    tally = f"{rehearsal.failed:,} of {count(rehearsal.sent, 'request')} failed."
    yield line((tally, "bold red" if rehearsal.failed else "bold" if rehearsal.stopped else "bold green"))
    if rehearsal.stopped:
        yield line((f"The rehearsal did not finish: {rehearsal.stopped}.", "yellow"))
