"""The outcome of `explain`, as data and as text. Pure."""

from collections.abc import Iterator

from rich.text import Text

from netsteady.v1.controller_pb2 import PlanResponse
from netsteady_cli.explain import timeline
from netsteady_cli.explain.timeline import PodTimeline
from netsteady_cli.options import Report
from netsteady_cli.terminal import line

_WRITES_SHOWN = 20


class NextWrite(Report, frozen=True):
    system: str
    target: str
    action: str
    reason: str
    traffic: bool
    held: str
    detail: str
    harm: str = ""


class Answer(Report, frozen=True):
    key: str
    service: str  # empty for what the object itself shows
    source: str  # the replica that answered, or "local" for this process
    explanation: list[str]
    remedies: list[str] = []
    writes: list[NextWrite] = []
    assumptions: dict[str, str] = {}
    error: str = ""
    differences: list[str] = []


class Explanation(Report, frozen=True):
    key: str
    answers: list[Answer]
    timeline: list[PodTimeline] = []
    timeline_gaps: list[str] = []


def answer(key: str, service: str, source: str, plan: PlanResponse, assumptions: dict[str, str]) -> Answer:
    # Planning in this process is always a dry run, which says nothing about the object.
    obvious = "dry run" if source == "local" else ""
    writes = [
        NextWrite(
            w.system,
            w.target,
            w.action,
            w.reason,
            w.traffic,
            "" if w.held == obvious else w.held,
            w.detail,
            w.harm,
        )
        for w in plan.writes
    ]
    return Answer(
        key,
        service,
        source,
        list(plan.explanation),
        list(plan.remedies),
        writes,
        assumptions,
        differences=[
            f"{'' if difference.when == 'kept' else 'at a '}{difference.when}: "
            f"{difference.what} {difference.remedy}".strip()
            for difference in plan.differences
        ],
    )


def render(explanation: Explanation) -> list[Text]:
    lines: list[Text] = []
    for key in dict.fromkeys(answer.key for answer in explanation.answers):
        answers = [answer for answer in explanation.answers if answer.key == key]
        lines += [line((key, "bold")), *(Text("  ") + text for text in _about(answers)), Text()]
    sources = dict.fromkeys(
        _source(answer) for answer in explanation.answers if answer.service and not answer.error
    )
    lines += [line((source, "dim")) for source in sources]
    return (lines if sources else lines[:-1]) + timeline.render(
        explanation.timeline, explanation.timeline_gaps
    )


def _about(answers: list[Answer]) -> Iterator[Text]:
    yield from (line(sentence) for answer in answers for sentence in answer.explanation)
    yield from (
        line((f"{answer.service} cannot say: {answer.error}", "red")) for answer in answers if answer.error
    )
    yield from (line(("differs ", "yellow"), text) for answer in answers for text in answer.differences)
    writes = [write for answer in answers for write in answer.writes]
    for write in writes[:_WRITES_SHOWN]:
        held = f" (held: {write.held})" if write.held else ""
        yield line(("next: ", "cyan"), f"{write.action} {write.target}: {write.reason}", (held, "yellow"))
    if len(writes) > _WRITES_SHOWN:
        yield line((f"and {len(writes) - _WRITES_SHOWN:,} more writes, which -o json lists", "dim"))
    yield from (line(("fix: ", "cyan"), remedy) for answer in answers for remedy in answer.remedies)


def _source(answer: Answer) -> str:
    where = (
        f"Planned here with {answer.service}" if answer.source == "local" else f"Answered by {answer.source}"
    )
    assumed = "; ".join(f"{name}: {value}" for name, value in answer.assumptions.items())
    return f"{where} ({assumed})." if assumed else f"{where}."
