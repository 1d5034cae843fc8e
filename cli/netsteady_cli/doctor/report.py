"""What the checks found, as data and as text. Pure."""

from collections.abc import Sequence
from typing import Literal

from rich.text import Text

from netsteady_cli.doctor.snapshot import Fault
from netsteady_cli.options import CLEAN, FOUND, Report
from netsteady_cli.terminal import count, first, fix_line, line, section, some


class Finding(Report, frozen=True):
    check: str
    service: str
    severity: Literal["error", "warning"]  # an error is doing harm now; a warning will
    subject: str
    problem: str
    fix: str


def as_finding(check: str, service: str, fault: Fault) -> Finding:
    severity: Literal["error", "warning"] = "error" if fault.harms_now else "warning"
    return Finding(check, service, severity, str(fault.subject), fault.problem, fault.fix)


class Skipped(Report, frozen=True):
    check: str
    service: str
    cause: str


class Diagnosis(Report, frozen=True):
    services: list[str]
    findings: list[Finding]
    skipped: list[Skipped]

    def plus(self, results: Sequence[Finding | Skipped]) -> "Diagnosis":
        findings = [*self.findings, *(result for result in results if isinstance(result, Finding))]
        skipped = [*self.skipped, *(result for result in results if isinstance(result, Skipped))]
        return Diagnosis(self.services, sorted(findings, key=lambda finding: finding.severity), skipped)

    def exit_code(self, fail_on: str) -> int:
        return FOUND if any(fail_on in ("any", finding.severity) for finding in self.findings) else CLEAN


def render(diagnosis: Diagnosis) -> list[Text]:
    if not diagnosis.services:
        return [line("This cluster uses none of the services. Name one to check it all the same.")]
    lines = [line((f"Checked for {', '.join(diagnosis.services)}", "bold"))]
    checks: dict[tuple[str, str, str], dict[tuple[str, str], list[str]]] = {}
    for finding in diagnosis.findings:
        alike = checks.setdefault((finding.severity, finding.service, finding.check), {})
        alike.setdefault((finding.problem, finding.fix), []).append(finding.subject)
    # By check, so that a thousand findings of one hide none of another.
    for (severity, service, check), alike in checks.items():
        label = severity, "bold red" if severity == "error" else "bold yellow"
        origin = f"  ({service}, {check})", "dim"
        lines += first(
            [Text(), line(label, (f" {some(subjects)}", "bold"), origin), line(f"  {problem}"), fix_line(fix)]
            for (problem, fix), subjects in alike.items()
        )
    skipped = (line(f"{skip.service}, {skip.check}: {skip.cause}") for skip in diagnosis.skipped)
    errors = sum(finding.severity == "error" for finding in diagnosis.findings)
    found = f"{count(errors, 'error')}, {count(len(diagnosis.findings) - errors, 'warning')}."
    summary = found if diagnosis.findings else "Found nothing wrong."
    if diagnosis.skipped:
        summary += f" {count(len(diagnosis.skipped), 'check')} could not be made."
    return [*lines, *section("Not checked", skipped), Text(), line((summary, "bold"))]
