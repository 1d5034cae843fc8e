"""What the checks found, as data and as text. Pure."""

from collections.abc import Sequence

from rich.text import Text

from netsteady_cli.doctor.snapshot import Finding
from netsteady_cli.options import CLEAN, FOUND, Report
from netsteady_cli.terminal import count, line, section


class Skipped(Report, frozen=True):
    check: str
    service: str
    cause: str


class Diagnosis(Report, frozen=True):
    services: list[str]
    findings: list[Finding]
    skipped: list[Skipped]

    def plus(self, results: Sequence[Finding | Skipped]) -> "Diagnosis":
        findings = [*self.findings, *(each for each in results if isinstance(each, Finding))]
        skipped = [*self.skipped, *(each for each in results if isinstance(each, Skipped))]
        return Diagnosis(self.services, sorted(findings, key=lambda each: each.severity), skipped)

    def exit_code(self, fail_on: str) -> int:
        return FOUND if any(fail_on in ("any", each.severity) for each in self.findings) else CLEAN


def render(diagnosis: Diagnosis) -> list[Text]:
    if not diagnosis.services:
        return [line("This cluster uses none of the services. Name one to check it all the same.")]
    lines = [line((f"Checked for {', '.join(diagnosis.services)}", "bold"))]
    for each in diagnosis.findings:
        severity = each.severity, "bold red" if each.severity == "error" else "bold yellow"
        lines += [
            Text(),
            line(severity, (f" {each.subject}", "bold"), (f"  ({each.service}, {each.check})", "dim")),
            line(f"  {each.problem}"),
            line(("  fix: ", "cyan"), each.fix),
        ]
    skipped = (line(f"{each.service}, {each.check}: {each.cause}") for each in diagnosis.skipped)
    errors = sum(each.severity == "error" for each in diagnosis.findings)
    found = f"{count(errors, 'error')}, {count(len(diagnosis.findings) - errors, 'warning')}."
    summary = found if diagnosis.findings else "Found nothing wrong."
    if diagnosis.skipped:
        summary += f" {count(len(diagnosis.skipped), 'check')} could not be made."
    return [*lines, *section("Not checked", skipped), Text(), line((summary, "bold"))]
