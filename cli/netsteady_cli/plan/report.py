"""The outcome of `plan`, as data and as text. Pure."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.text import Text

from netsteady.controller.preview import Work
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_cli.options import CLEAN, FAILED, FOUND, Report
from netsteady_cli.plan.diff import Change
from netsteady_cli.terminal import count, fix_line, line, section, some

_CHANGES_SHOWN, _VALUE_SHOWN = 40, 400


class PlannedWrite(Report, frozen=True):
    key: str  # whose plan it is part of
    system: str
    id: str  # by which the bodies of the same key's later writes refer to its reply
    target: str
    action: str
    reason: str
    traffic: bool
    held: str  # what it waits for, if anything
    paused: bool
    from_manifests: bool  # the live objects alone would not cause it
    changes: list[Change]
    body: Any  # the patch or the parameters, whole
    harm: str = ""  # what would stop being served


class Remark(Report, frozen=True):
    key: str
    explanation: list[str]
    remedies: list[str]


class Effect(Report, frozen=True):
    """How the manifests change what the service says of one key."""

    key: str
    before: list[str]
    after: list[str]
    remedies: list[str]


class Failure(Report, frozen=True):
    key: str
    error: str


class Finding(Report, frozen=True):
    """Harm to one object, or a difference from the replaced controller."""

    key: str
    what: str
    remedy: str = ""


class PlanReport(Report, frozen=True):
    service: str
    assumptions: dict[str, str]
    notes: list[str]
    manifests: list[str]  # what was assumed of each
    effects: list[Effect]
    writes: list[PlannedWrite]
    problems: list[Remark]
    errors: list[Failure]
    harm: list[Finding] = []
    doubts: list[str] = []  # why there may be harm that was not found
    differences: dict[str, list[Finding]] = {}  # by "switch", "rollback" and "kept"

    @property
    def verdict(self) -> str:
        return "unknown" if self.errors else "harm" if self.harm else "unknown" if self.doubts else "safe"

    @property
    def traffic(self) -> list[PlannedWrite]:
        return [write for write in self.writes if write.traffic and not write.paused]

    @property
    def bookkeeping(self) -> list[PlannedWrite]:
        return [write for write in self.writes if not write.traffic and not write.paused]

    @property
    def paused(self) -> list[PlannedWrite]:
        return [write for write in self.writes if write.paused]

    def exit_code(self, fail_on: str) -> int:
        if fail_on == "harm":
            return {"safe": CLEAN, "harm": FOUND, "unknown": FAILED}[self.verdict]
        if self.errors:
            return FAILED
        return FOUND if self.traffic or (fail_on == "any" and self.bookkeeping) else CLEAN


def compared(before: Mapping[Work, Plan], after: Mapping[Work, Plan]) -> Iterator[tuple[Key, Plan, Plan]]:
    """In the order of their keys, each later plan after the one that it replaced."""
    for work in sorted(after, key=lambda work: work[1]):
        yield work[1], before.get(work, Plan()), after[work]


def effects(before: Mapping[Work, Plan], after: Mapping[Work, Plan]) -> list[Effect]:
    found = []
    for key, old, new in compared(before, after):
        gone = [sentence for sentence in old.sentences if sentence not in new.sentences]
        come = [sentence for sentence in new.sentences if sentence not in old.sentences]
        if gone or come:
            found.append(Effect(str(key), gone, come, [r for r in new.remedies if r not in old.remedies]))
    return found


def problems(plans: Mapping[Work, Plan]) -> list[Remark]:
    """What no write will mend. A problem with a grace does not count while writes may yet end it."""
    found = []
    for (_, key), plan in sorted(plans.items(), key=lambda item: item[0][1]):
        mending = any(not write.waits_for for write in plan.writes)
        if plan.advice or any(not (problem.grace and mending) for problem in plan.problems):
            found.append(Remark(str(key), list(plan.sentences), list(plan.remedies)))
    return found


def differences(plans: Mapping[Work, Plan]) -> dict[str, list[Finding]]:
    found: dict[str, dict[Finding, None]] = {}
    for (_, key), plan in sorted(plans.items(), key=lambda item: item[0][1]):
        for difference in plan.differences:
            finding = Finding(str(key), difference.what, difference.remedy)
            found.setdefault(difference.when, {})[finding] = None
    return {when: list(findings) for when, findings in found.items()}


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """One for each thing that is said, naming the first few objects that it is said of."""
    keys: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        keys.setdefault((finding.what, finding.remedy), []).append(finding.key)
    return [Finding(some(named), *said) for said, named in keys.items()]


def verdict_line(report: PlanReport) -> str:
    if report.verdict == "safe":
        return "Safe: nothing would stop being served."
    if report.verdict == "harm":
        first, more = report.harm[0], len(report.harm) - 1
        return f"Harm: {first.key}: {first.what.removesuffix('.')}{f' (and {more:,} more)' if more else ''}."
    causes = [f"{error.key}: {error.error}" for error in report.errors] + report.doubts
    return f"Cannot tell: {causes[0]}"


def render(report: PlanReport) -> list[Text]:
    told = {effect.key for effect in report.effects if effect.remedies}
    untold = [remark for remark in report.problems if remark.key not in told]
    errors = (line((f"{error.key}: ", "bold"), error.error) for error in report.errors)
    switch, rollback, kept = (report.differences.get(when, ()) for when in ("switch", "rollback", "kept"))
    return [
        line((f"Plan for {report.service}", "bold")),
        *(line((f"  {name}: ", "dim"), value) for name, value in report.assumptions.items()),
        *(line((f"  {note}", "dim")) for note in report.notes),
        *section("Assumed from the manifests", map(line, report.manifests)),
        *section("What the manifests change", _effects(report.effects)),
        *section("Writes that can move traffic", _writes(report.traffic), "bold yellow"),
        *section("Bookkeeping", _writes(report.bookkeeping)),
        *section("Paused: planned, but not to be written", _writes(report.paused)),
        *section("Problems that no write will mend", _remarks(untold)),
        *section("Different after a switch from the old controller", _findings(switch)),
        *section("Different after a rollback to it", _findings(rollback)),
        *section("Kept in an old form", _findings(kept)),
        *section("Harm", _findings(report.harm), "bold red"),
        *section("Might do harm", map(line, report.doubts), "bold yellow"),
        *section("Could not be planned", errors, "bold red"),
        Text(),
        line((_summary(report), "bold")),
    ]


def _summary(report: PlanReport) -> str:
    traffic, bookkeeping = len(report.traffic), len(report.bookkeeping)
    sentences = []
    if traffic or bookkeeping:
        split = f"{traffic:,} can move traffic, {bookkeeping:,} bookkeeping"
        sentences.append(f"{count(traffic + bookkeeping, 'write')}: {split}.")
    elif not report.errors:
        sentences.append("Nothing to write.")
    if report.paused:
        sentences.append(f"{count(len(report.paused), 'write')} paused.")
    if report.problems:
        sentences.append(f"{count(len(report.problems), 'problem')} that no write will mend.")
    if report.errors:
        sentences.append(f"The plan is incomplete: {count(len(report.errors), 'error')}.")
    return " ".join(sentences)


def _writes(writes: list[PlannedWrite]) -> Iterator[Text]:
    for write in writes:
        origin = "" if write.key == write.target else f"  for {write.key}"
        origin += "  (from the manifests)" if write.from_manifests else ""
        yield line((write.action, "bold"), f" {write.target}", (origin, "dim"))
        yield line(f"  why: {write.reason}")
        if write.held:
            yield line((f"  held: {write.held}", "yellow"))
        for change in write.changes[:_CHANGES_SHOWN]:
            if change.old is not None:
                yield line((f"  - {change.path}: {_value(change.old)}", "red"))
            if change.new is not None:
                yield line((f"  + {change.path}: {_value(change.new)}", "green"))
        if (more := len(write.changes) - _CHANGES_SHOWN) > 0:
            yield line((f"  and {more:,} more, which -o json lists", "dim"))


def _value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _VALUE_SHOWN else f"{text[:_VALUE_SHOWN]}..."


def _effects(effects: Iterable[Effect]) -> Iterator[Text]:
    for effect in effects:
        yield line((effect.key, "bold"))
        yield from (line((f"  - {sentence}", "red")) for sentence in effect.before)
        yield from (line((f"  + {sentence}", "green")) for sentence in effect.after)
        yield from map(fix_line, effect.remedies)


def _remarks(remarks: Iterable[Remark]) -> Iterator[Text]:
    for remark in remarks:
        yield line((remark.key, "bold"))
        yield from (line(f"  {sentence}") for sentence in remark.explanation)
        yield from map(fix_line, remark.remedies)


def _findings(findings: Iterable[Finding]) -> Iterator[Text]:
    for finding in grouped(findings):
        yield line((f"{finding.key}: ", "bold"), finding.what)
        if finding.remedy:
            yield fix_line(finding.remedy)
