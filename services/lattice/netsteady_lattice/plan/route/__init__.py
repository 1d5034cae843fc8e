"""One route's plan. The modules read in one direction:

Kubernetes objects   backends, rules   ->  `desired`: what Lattice should hold
+ what is observed   claim, binding    ->  which service and groups that means
the difference       service, listeners, ordering, publishing  ->  writes
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime

from netsteady.plan import Difference, Plan, Problem
from netsteady.plan.serving import not_serving
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.parents import Attachment
from netsteady_lattice.plan.route import service
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.claim import best_certificate
from netsteady_lattice.plan.route.differences import differences
from netsteady_lattice.plan.route.explanation import explain
from netsteady_lattice.plan.route.kept import REMEDY, kept
from netsteady_lattice.plan.route.publishing import SERVICE_ARN, dns_warnings, publish
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.status import Findings, report
from netsteady_lattice.plan.tags import MANAGED_BY

STATES = ("serving", "degraded", "rejected", "deleting")
_CERTIFICATE_POLL = 60
_GRACE = 60  # seconds for which a passing trouble is no problem
_LIST_LAG = 20  # seconds that a deletion allows for a new service to show in lists


@dataclass(frozen=True, slots=True)
class RouteNote:
    state: str  # one of STATES
    idle: Set[str] | None = None  # the groups that its rules name only at weight 0, if the rules were read
    awaits_lists: bool = False  # for an export or a certificate to appear
    awaits_dns: bool = False  # for DNSEndpoints to become readable
    read_at: float = -math.inf  # when the reconcile began, unless AWS refused its reads


def plan_route(snapshot: RouteSnapshot) -> Plan:
    """For a route that has a Gateway of ours as a parent, or our finalizer."""
    route, desired = snapshot.route, snapshot.desired
    builder = PlanBuilder(route.key, snapshot.refusals)
    if route.metadata.deletion_timestamp:
        since = datetime.fromisoformat(route.metadata.deletion_timestamp).timestamp()
        return replace(_plan_deletion(builder, snapshot, snapshot.now - since), note=RouteNote("deleting"))

    binding, builder.removal = Binding.of(snapshot), desired.removal
    certificate = desired.certificate
    if certificate is None:
        certificate = best_certificate(snapshot.domain, snapshot.certificates)
    obstacle = (
        snapshot.claim.problem
        or _hostname_taken(snapshot)
        or _risky_adoption(snapshot, binding)
        or _no_certificate(snapshot, certificate)
    )
    created = None
    if proceed := not obstacle and not route.unreadable:
        if desired.accepted or snapshot.claim.service or snapshot.groups.groups:
            builder.add_finalizer(route)
        created = service.converge(builder, snapshot, binding, certificate)
    # Another owner's service, a certificate and another cluster's export all change without any event.
    unimported = bool(binding.imports.problems)
    builder.waiting |= bool(obstacle or unimported or binding.imports.standby)

    old_ways = list(kept(desired, snapshot.moved))
    findings = Findings(
        rejection=desired.rejection or obstacle,
        invalid_backend=next(iter(binding.problems(desired.rules.backends)), None),
        dropped=desired.rules.dropped,
        record=desired.rules.skipped,
        warnings=(
            *(old.sentence for old in old_ways),
            *desired.warnings,
            *_unchangeable(snapshot),
            *dns_warnings(snapshot),
        ),
        failures=(*builder.failures(), *snapshot.target_failures),
    )
    report(builder, route, desired.parents, findings, snapshot.now)
    if proceed:
        publish(builder, snapshot, created, binding)
    builder.announce(route, "VPC Lattice has been updated for this route")
    explain(builder, snapshot, binding, findings)
    _list_problems(builder, snapshot, binding, findings)
    builder.differences += differences(snapshot, binding)
    for old in old_ways:
        builder.differences.append(Difference(old.sentence, REMEDY, "kept"))
        if old.too_open:
            builder.problem("MoreOpenThanWritten", old.sentence, REMEDY)
    no_certificate = obstacle is not None and obstacle.reason == "CertificateNotFound"
    faulty = findings.invalid_backend or findings.dropped or findings.failures or snapshot.bars
    state = "degraded" if faulty or not all(snapshot.networks.values()) else "serving"
    note = RouteNote(
        "rejected" if findings.rejection or not desired.accepted else state,
        idle=set(map(str, snapshot.parts.groups() - snapshot.parts.receiving())),
        awaits_lists=unimported or no_certificate,
        awaits_dns=bool(desired.hostname and (snapshot.dns_unread or not snapshot.dns_served)),
    )
    return replace(builder.plan(_CERTIFICATE_POLL if no_certificate else snapshot.poll), note=note)


def plan_foreign_route(route: Route, orphans: Plan) -> Plan:
    """Clear our status entries from a route that left our Gateways without ever being accepted."""
    builder = PlanBuilder(route.key, {})
    if not route.metadata.deletion_timestamp:
        report(builder, route, (), Findings(), 0)
    why = "None of its parents is a Gateway whose class names this controller."
    return replace(
        orphans, writes=(*builder.writes, *orphans.writes), explanation=(*orphans.explanation, why)
    )


def plan_refused_read(
    route: Route, parents: Sequence[Attachment], cause: str, now: float, poll: float
) -> Plan:
    """Without the observed model nothing can be judged or written, but the route can still say why."""
    builder = PlanBuilder(route.key, {})
    failure = builder.denied(cause)
    if route.metadata.deletion_timestamp:
        builder.warn(route, "FailedDeployModel", failure)
        return replace(builder.plan(poll), note=RouteNote("deleting"))
    report(builder, route, parents, Findings(judged=False, failures=[failure]), now)
    return replace(builder.plan(poll), note=RouteNote("degraded"))


def _list_problems(
    builder: PlanBuilder, snapshot: RouteSnapshot, binding: Binding, findings: Findings
) -> None:
    desired = snapshot.desired
    for rejection in filter(None, (findings.rejection, *(parent.problem for parent in desired.parents))):
        builder.problem("RouteNotAccepted", f"{rejection.reason}: {rejection}", rejection.remedy)
    for key in () if desired.parents else desired.removal.absent:
        builder.problem("RouteNotAccepted", f"{key} does not exist", "Create it, or correct the parentRef.")
    if snapshot.certificates_unread:
        sentence = f"Its certificate cannot be looked for in ACM: {snapshot.certificates_unread}"
        builder.waiting = True
        builder.problem("CertificatesUnreadable", sentence, "Name one in the listener's tls.options.", _GRACE)
    if snapshot.dns_unread and desired.hostname:
        sentence = f"Its DNS record is left as it is: {snapshot.dns_unread}"
        builder.problem("DnsEndpointsUnreadable", sentence, "Check the DNSEndpoint CRD, and RBAC.", _GRACE)
    if findings.rejection or not desired.accepted:
        return
    for invalid in binding.problems(desired.rules.backends):
        builder.problem("InvalidBackend", f"{invalid.reason}: {invalid}", invalid.remedy)
    for rule in desired.rules.ordered:
        if rule.backends and all(causes := list(map(binding.problem, rule.backends))) and causes[0]:
            builder.problems.append(not_serving(str(causes[0]), causes[0].remedy))
    for sentence in findings.dropped:
        builder.problem("RuleDropped", sentence, "Rewrite the rule with what VPC Lattice has.")
    if plain := ", ".join(map(str, desired.rules.plain)):
        sentence = f"The rule quota leaves no room to end these prefixes at a path segment: {plain}."
        remedy = "Raise the quota of rules per listener and then --rule-quota, or use fewer matches."
        builder.problem("PlainPrefix", sentence, remedy)


def _plan_deletion(builder: PlanBuilder, snapshot: RouteSnapshot, age: float) -> Plan:
    route = snapshot.route
    builder.explanation.append(
        "The route is being deleted. Its finalizer goes once it has nothing left in AWS."
    )
    service.tear_down(builder, snapshot)
    if trouble := " ".join(builder.failures() or builder.advice):
        builder.warn(route, "FailedDeployModel", trouble)
    for remedy in builder.advice:
        builder.problem(
            "DeletionBlocked", "Another service forwards to one of its target groups.", remedy, _GRACE
        )
    # Only a later read can show that a service has gone. A group whose deletion fails is collected later.
    deletions = [write.id for write in builder.aws_writes() if write.action == "DeleteTargetGroup"]
    groups = [group for group in snapshot.groups.groups if group.status != "DELETE_IN_PROGRESS"]
    done = not snapshot.claim.service and len(groups) == len({*deletions} & {*builder.unhindered()})
    waits_for = "" if done else "its service and target groups to go"
    if not waits_for and SERVICE_ARN not in route.metadata.annotations and age < _LIST_LAG:
        waits_for = "lists to catch up, in case its service was created just now"
    builder.waiting |= bool(waits_for)
    builder.remove_finalizer(route, "it has nothing left in AWS", waits_for=waits_for, after=tuple(deletions))
    return builder.plan(snapshot.poll)


def _hostname_taken(snapshot: RouteSnapshot) -> Problem | None:
    """A custom domain is immutable, so no service is created with one that it could not use."""
    bar = None if snapshot.claim.service else next(iter(snapshot.bars.values()), None)
    return bar and replace(bar, reason="Conflicted")


def _risky_adoption(snapshot: RouteSnapshot, binding: Binding) -> Problem | None:
    """A route that names a hand-made service is meant to take it over with its traffic intact."""
    observed, named = snapshot.claim.service, snapshot.route.metadata.note("service-name-override")
    if not observed or not named or (observed.tags or {}).get(MANAGED_BY):
        return None
    for backend in snapshot.desired.rules.backends:
        if backend.name.startswith("ServiceImport/") and (problem := binding.problem(backend)):
            return Problem(
                "Conflicted", f"the service {observed.name} is not adopted while {problem}", problem.remedy
            )
    return None


def _no_certificate(snapshot: RouteSnapshot, certificate: str) -> Problem | None:
    if certificate or snapshot.desired.certificate is not None or snapshot.certificates_unread:
        return None
    message = f"no issued RSA-2048 certificate that may be listed in ACM covers {snapshot.domain}"
    remedy = "Issue one and allow acm:ListCertificates, or name one in the listener's tls.options."
    return Problem("CertificateNotFound", message, remedy)


def _unchangeable(snapshot: RouteSnapshot) -> list[str]:
    observed, desired = snapshot.claim.service, snapshot.desired
    warnings = []
    if observed and observed.name not in (desired.name, desired.spare_name):
        warnings.append(
            f"The service keeps its name {observed.name}: AWS cannot rename it to {desired.name}."
        )
    if observed and observed.custom_domain.lower() != desired.hostname.lower():
        was, now = (name or "none" for name in (observed.custom_domain, desired.hostname))
        warnings.append(f"The service's custom domain stays {was}: AWS cannot change it to {now}.")
    return warnings
