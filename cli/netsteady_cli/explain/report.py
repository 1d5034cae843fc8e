"""The outcome of `explain`, as data and as text. Pure."""

from collections.abc import Iterator

import msgspec
from rich.text import Text

from netsteady.v1.controller_pb2 import PlanResponse
from netsteady_cli.explain import timeline
from netsteady_cli.explain.timeline import PodTimeline
from netsteady_cli.options import Report
from netsteady_cli.terminal import first, line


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
    writes = [msgspec.convert(write, NextWrite, from_attributes=True) for write in plan.writes]
    differences = [
        f"{'' if difference.when == 'kept' else 'at a '}{difference.when}: "
        f"{difference.what} {difference.remedy}".strip()
        for difference in plan.differences
    ]
    said, remedies = list(plan.explanation), list(plan.remedies)
    return Answer(key, service, source, said, remedies, writes, assumptions, differences=differences)


def render(explanation: Explanation) -> list[Text]:
    lines: list[Text] = []
    for key in dict.fromkeys(answer.key for answer in explanation.answers):
        answers = [answer for answer in explanation.answers if answer.key == key]
        lines += [line((key, "bold")), *(Text("  ") + text for text in _about(answers)), Text()]
    planned = (answer for answer in explanation.answers if answer.service and not answer.error)
    sources = [line((source, "dim")) for source in dict.fromkeys(map(_source, planned))]
    lines = lines + sources if sources else lines[:-1]
    return lines + timeline.render(explanation.timeline, explanation.timeline_gaps)


def _about(answers: list[Answer]) -> Iterator[Text]:
    yield from (line(sentence) for answer in answers for sentence in answer.explanation)
    for failed in (answer for answer in answers if answer.error):
        yield line((f"{failed.service} cannot say: {failed.error}", "red"))
    yield from (line(("differs ", "yellow"), text) for answer in answers for text in answer.differences)
    yield from first((_write(write) for answer in answers for write in answer.writes), "more writes")
    yield from (line(("fix: ", "cyan"), remedy) for answer in answers for remedy in answer.remedies)


def _write(write: NextWrite) -> Text:
    held = f" (held: {write.held})" if write.held else ""
    return line(("next: ", "cyan"), f"{write.action} {write.target}: {write.reason}", (held, "yellow"))


def _source(answer: Answer) -> str:
    here = answer.source == "local"
    where = f"Planned here with {answer.service}" if here else f"Answered by {answer.source}"
    assumed = "; ".join(f"{name}: {value}" for name, value in answer.assumptions.items())
    return f"{where} ({assumed})." if assumed else f"{where}."
