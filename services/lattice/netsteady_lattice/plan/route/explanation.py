"""The sentences that open a route's plan: what serves it, and where each rule's requests go."""

from netsteady_lattice.model import EXPORTS, UNUSED_EXPORTS
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.rules import MAX_GROUPS, DesiredRule
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.specs import GroupSpec
from netsteady_lattice.plan.status import Findings


def explain(builder: PlanBuilder, snapshot: RouteSnapshot, binding: Binding, findings: Findings) -> None:
    desired = snapshot.desired
    said = []
    if not desired.parents:
        said.append("No Gateway of ours is a parent of this route, so nothing serves it.")
    elif findings.rejection or not desired.accepted:
        said.append("The route is not accepted.")
    else:
        said.append(_service(snapshot))
        for rule in desired.rules.ordered:
            said += _rule(rule, snapshot, binding)
    said += [
        f"The export's target group {id_} gets no requests until it has a healthy target."
        for id_ in sorted(binding.imports.standby)
    ]
    if unused := sorted(binding.imports.unused):
        said.append(
            f"Its imports leave out {', '.join(unused)}. To use them, annotate the import {EXPORTS}: all, "
            f"or empty the route's annotation {UNUSED_EXPORTS}."
        )
    if (count := len(desired.groups) + len(snapshot.imported)) > MAX_GROUPS:
        said.append(
            f"It needs {count} target groups, and a service may have {MAX_GROUPS} unless that quota "
            "is raised."
        )
    builder.explanation[:0] = [*said, *findings.warnings]


def _service(snapshot: RouteSnapshot) -> str:
    desired, observed = snapshot.desired, snapshot.claim.service
    ports = ", ".join(f"{port} ({protocol})" for port, protocol in desired.listeners.items())
    networks = f"in {', '.join(snapshot.networks)}" if snapshot.networks else "in no service network"
    if observed:
        return (
            f"The service {observed.name} at {observed.domain} serves this route on port {ports}, {networks}."
        )
    return f"A new service {desired.name} will serve this route on port {ports}, {networks}."


def _rule(rule: DesiredRule, snapshot: RouteSnapshot, binding: Binding) -> list[str]:
    tls = snapshot.route.kind == "TLSRoute"
    subject = "Connections" if tls else f"Requests for {rule.match}"
    valid = [backend for backend in rule.backends if not binding.problem(backend)]
    causes = "; ".join(map(str, binding.problems(rule.backends)))
    if any(backend.weight for backend in valid):
        shares = ", ".join(f"{backend.name} (weight {backend.weight})" for backend in valid)
        fate = f"go to {shares}." + (causes and f" Left out: {causes}.")
    else:
        answer = "are refused" if tls else f"get a {binding.status(rule.backends)}"
        fate = f"{answer}: {causes or f'rule {rule.index} has no backend with any weight'}."
    specs = (backend.source for backend in valid if isinstance(backend.source, GroupSpec))
    empty = (spec for spec in specs if not snapshot.groups.endpoints.get(spec))
    return [f"{subject} {fate}", *(f"The Service {spec} has no endpoints." for spec in empty)]
