"""One route's plan. The modules read in one direction:

Kubernetes objects   backends, rules   ->  `desired`: what Lattice should hold
+ what is observed   claim, binding    ->  which service and groups that means
the difference       service, listeners, ordering, publishing  ->  writes
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from netsteady.plan import Plan, Problem
from netsteady.plan.patches import remove_finalizer
from netsteady_lattice.model import FINALIZERS, Route
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.parents import Attachment
from netsteady_lattice.plan.route import service
from netsteady_lattice.plan.route.binding import Binding, importable
from netsteady_lattice.plan.route.claim import best_certificate
from netsteady_lattice.plan.route.differences import differences
from netsteady_lattice.plan.route.explanation import explain
from netsteady_lattice.plan.route.imports import spread_imports
from netsteady_lattice.plan.route.publishing import SERVICE_ARN, dns_warnings, publish
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.specs import assign
from netsteady_lattice.plan.status import Findings, report
from netsteady_lattice.plan.tags import MANAGED_BY

STATES = ("serving", "degraded", "rejected", "deleting")
_CERTIFICATE_POLL = 60
_GRACE = 60  # seconds for which a passing trouble is no problem
_LIST_LAG = 20  # seconds that a deletion allows for a new service to show in lists


def plan_route(snapshot: RouteSnapshot) -> Plan:
    """For a route that has a Gateway of ours as a parent, or our finalizer. The note is one of STATES."""
    route, wanted = snapshot.route, snapshot.wanted
    script, finalizer = PlanBuilder(route.key, snapshot.refusals), FINALIZERS[route.kind]
    if route.metadata.deletion_timestamp:
        since = datetime.fromisoformat(route.metadata.deletion_timestamp).timestamp()
        return replace(_plan_deletion(script, snapshot, snapshot.now - since), note="deleting")

    binding, script.grounds = bind(snapshot), wanted.grounds
    certificate = wanted.certificate
    if certificate is None:
        certificate = best_certificate(wanted.hostname, snapshot.certificates)
    obstacle = (
        snapshot.claim.problem or _risky_adoption(snapshot, binding) or _no_certificate(snapshot, certificate)
    )
    created = None
    if proceed := not obstacle and not route.unreadable:
        if wanted.accepted or snapshot.claim.service or snapshot.groups.groups:
            script.hold(route.resource, route.metadata, finalizer)
        created = service.converge(script, snapshot, binding, certificate)
    # Another owner's service, a certificate and another cluster's export all come and go unannounced.
    script.waiting |= obstacle is not None or any(isinstance(i, Problem) for i in binding.imported.values())
    script.waiting |= bool(binding.standby)

    findings = Findings(
        rejection=wanted.rejection or obstacle,
        invalid_backend=next(filter(None, map(binding.problem, wanted.rules.backends)), None),
        dropped=wanted.rules.dropped,
        warnings=(*wanted.warnings, *_unchangeable(snapshot), *dns_warnings(snapshot)),
        complaints=(*script.complaints(), *snapshot.target_complaints),
    )
    report(script, route, wanted.parents, findings, snapshot.now)
    if proceed:
        publish(script, snapshot, created, binding)
    script.announce(route.resource, route.metadata, "VPC Lattice has been updated for this route")
    explain(script, snapshot, binding, findings)
    _list_problems(script, snapshot, binding, findings)
    script.differences += differences(snapshot, binding)
    no_certificate = obstacle is not None and obstacle.reason == "CertificateNotFound"
    plan = script.plan(_CERTIFICATE_POLL if no_certificate else snapshot.poll)
    if findings.rejection or not wanted.accepted:
        return replace(plan, note="rejected")
    faulty = findings.invalid_backend or findings.dropped or findings.complaints
    return replace(plan, note="degraded" if faulty or not all(snapshot.networks.values()) else "serving")


def plan_foreign_route(route: Route, orphans: Plan) -> Plan:
    """A route that has left our Gateways without ever being accepted still has our word in its status."""
    script = PlanBuilder(route.key, {})
    if not route.metadata.deletion_timestamp:
        report(script, route, (), Findings(), 0)
    why = "None of its parents is a Gateway whose class names this controller."
    return replace(orphans, writes=(*script.writes, *orphans.writes), explanation=(*orphans.explanation, why))


def plan_refused_read(
    route: Route, parents: Sequence[Attachment], cause: str, now: float, poll: float
) -> Plan:
    """Without the observed model nothing can be judged or written, but the route can still say why."""
    script = PlanBuilder(route.key, {})
    complaint = script.denied(cause)
    if route.metadata.deletion_timestamp:
        script.warn(route.resource, route.metadata, "FailedDeployModel", complaint)
        return replace(script.plan(poll), note="deleting")
    report(script, route, parents, Findings(judged=False, complaints=[complaint]), now)
    return replace(script.plan(poll), note="degraded")


def bind(snapshot: RouteSnapshot) -> Binding:
    """With the groups that exist already."""
    live = snapshot.claim.service
    binding = Binding(
        kind=snapshot.route.kind,
        own={
            spec: group.id for spec, group in assign(snapshot.wanted.groups, snapshot.groups.groups).items()
        },
        imported={
            spec: importable(spec, found, live.arn if live else "")
            for spec, found in snapshot.imported.items()
        },
        invalid_status=snapshot.invalid_status,
    )
    return spread_imports(binding, snapshot)


def _list_problems(
    script: PlanBuilder, snapshot: RouteSnapshot, binding: Binding, findings: Findings
) -> None:
    wanted = snapshot.wanted
    for each in filter(None, (findings.rejection, *(parent.problem for parent in wanted.parents))):
        script.problem("RouteNotAccepted", f"{each.reason}: {each}", each.remedy)
    for key in () if wanted.parents else wanted.grounds.absent:
        script.problem("RouteNotAccepted", f"{key} does not exist", "Create it, or correct the parentRef.")
    if snapshot.certificates_unread:
        sentence = f"Its certificate cannot be looked for in ACM: {snapshot.certificates_unread}"
        script.wait(sentence)
        script.problem("CertificatesUnreadable", sentence, "Name one in the listener's tls.options.", _GRACE)
    if snapshot.dns_unread and wanted.hostname:
        script.explanation.append(sentence := f"Its DNS record is left as it is: {snapshot.dns_unread}")
        script.problem("DnsEndpointsUnreadable", sentence, "Check the DNSEndpoint CRD, and RBAC.", _GRACE)
    if findings.rejection or not wanted.accepted:
        return
    for each in filter(None, map(binding.problem, wanted.rules.backends)):
        script.problem("InvalidBackend", f"{each.reason}: {each}", each.remedy)
    for sentence in findings.dropped:
        script.problem("RuleDropped", sentence, "Rewrite the rule with matches that VPC Lattice has.")


def _plan_deletion(script: PlanBuilder, snapshot: RouteSnapshot, age: float) -> Plan:
    route = snapshot.route
    script.explanation.append(
        "The route is being deleted. Its finalizer goes once it has nothing left in AWS."
    )
    service.tear_down(script, snapshot)
    if complaints := " ".join(script.complaints()):
        script.warn(route.resource, route.metadata, "FailedDeployModel", complaints)
    elif script.remedies:
        script.warn(route.resource, route.metadata, "FailedDeployModel", " ".join(script.remedies))
    for remedy in script.remedies:
        script.problem(
            "DeletionBlocked", "Another service forwards to one of its target groups.", remedy, _GRACE
        )
    # Only a later read can show that a service has gone. A group whose deletion fails is collected later.
    deletions = [write.id for write in script.aws_writes() if write.action == "DeleteTargetGroup"]
    groups = [group for group in snapshot.groups.groups if group.status != "DELETE_IN_PROGRESS"]
    done = not snapshot.claim.service and len(groups) == len({*deletions} & {*script.unhindered()})
    waits_for = "" if done else "its service and target groups to go"
    if not waits_for and SERVICE_ARN not in route.metadata.annotations and age < _LIST_LAG:
        waits_for = "lists to catch up, in case its service was created just now"
    script.waiting |= bool(waits_for)
    write = remove_finalizer(
        route.resource, route.metadata, FINALIZERS[route.kind], "it has nothing left in AWS"
    )
    script.add(write, waits_for=waits_for, after=tuple(deletions))
    return script.plan(snapshot.poll)


def _risky_adoption(snapshot: RouteSnapshot, binding: Binding) -> Problem | None:
    """A route that names a hand-made service is meant to take it over with its traffic intact."""
    live = snapshot.claim.service
    if (
        not live
        or (live.tags or {}).get(MANAGED_BY)
        or not snapshot.route.metadata.note("service-name-override")
    ):
        return None
    for backend in snapshot.wanted.rules.backends:
        if backend.name.startswith("ServiceImport/") and (problem := binding.problem(backend)):
            return Problem(
                "Conflicted", f"the service {live.name} is not adopted while {problem}", problem.remedy
            )
    return None


def _no_certificate(snapshot: RouteSnapshot, certificate: str) -> Problem | None:
    if certificate or snapshot.wanted.certificate is not None or snapshot.certificates_unread:
        return None
    message = f"no issued RSA-2048 certificate that may be listed in ACM covers {snapshot.wanted.hostname}"
    remedy = "Issue one and allow acm:ListCertificates, or name one in the listener's tls.options."
    return Problem("CertificateNotFound", message, remedy)


def _unchangeable(snapshot: RouteSnapshot) -> list[str]:
    live, wanted = snapshot.claim.service, snapshot.wanted
    warnings = []
    if live and live.name != wanted.name:
        warnings.append(f"The service keeps its name {live.name}: AWS cannot rename it to {wanted.name}.")
    if live and live.custom_domain.lower() != wanted.hostname.lower():
        was, now = (name or "none" for name in (live.custom_domain, wanted.hostname))
        warnings.append(f"The service's custom domain stays {was}: AWS cannot change it to {now}.")
    return warnings
