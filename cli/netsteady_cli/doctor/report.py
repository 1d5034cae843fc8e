"""Runs the checks, and sets out what they found. Pure."""

from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from netsteady_cli.doctor import controllers, leftovers, permissions, rollouts
from netsteady_cli.doctor.survey import REQUIRED_CRDS, Finding, Survey, Unreadable
from netsteady_cli.options import CLEAN, FOUND, Report
from netsteady_cli.terminal import count, line, section

CHECKS: dict[str, Callable[[Survey, str], Iterator[Finding]]] = {
    "old-controller": controllers.old_controller,
    "webhooks": leftovers.dead_webhooks,
    "crds": controllers.missing_crds,
    "permissions": permissions.permissions,
    "finalizers": leftovers.finalizers,
    "gates": leftovers.gates,
    "checkpoints": leftovers.checkpoints,
    "rollouts": rollouts.rollouts,
}


class Skipped(Report, frozen=True):
    check: str
    service: str
    cause: str


class Diagnosis(Report, frozen=True):
    services: list[str]
    findings: list[Finding]
    skipped: list[Skipped]

    def exit_code(self, fail_on: str) -> int:
        return FOUND if any(fail_on in ("any", each.severity) for each in self.findings) else CLEAN


def diagnose(survey: Survey, named: Sequence[str]) -> Diagnosis:
    """With no service named: those that the cluster uses, or has leftovers of, or may for all we can read."""
    services, findings, skipped = [], [], []
    for service in named or REQUIRED_CRDS:
        found: list[Finding] = []
        missed = []
        for name, check in CHECKS.items():
            try:
                found += check(survey, service)
            except Unreadable as error:
                missed.append(Skipped(name, service, str(error)))
        expected = bool(named) or controllers.in_use(survey, service)
        # A cluster that does not use a service is right to lack its CRDs, and to let others do its work.
        found = [each for each in found if expected or each.check not in ("crds", "old-controller")]
        if expected or found or REQUIRED_CRDS[service][0] in survey.unreadable:
            services.append(service)
            findings += found
            skipped += missed
    return Diagnosis(services, sorted(findings, key=lambda each: each.severity), skipped)


def render(diagnosis: Diagnosis) -> list[Text]:
    if not diagnosis.services:
        return [line("This cluster uses none of the four services. Name one to check it all the same.")]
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
