"""Where aws-application-networking-k8s would treat this route differently, so that a plan can warn of it."""

import itertools
from collections import Counter
from collections.abc import Iterator

from netsteady.plan import Difference, Problem
from netsteady_lattice.model import PREFIX
from netsteady_lattice.plan.route.backends import REFUSED
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import has_old_form

_THEIRS = "aws-application-networking-k8s"
_THEIR_TOP_PRIORITY = 100


def differences(snapshot: RouteSnapshot, binding: Binding) -> Iterator[Difference]:
    desired = snapshot.desired
    if not desired.accepted:
        if snapshot.parts.listeners:
            yield Difference(
                f"The route is not accepted, so it stops being served. {_THEIRS} goes on serving it.",
                "Make a listener accept it.",
            )
        return
    yield from _rules(snapshot)
    yield from _backends(snapshot, binding)
    yield from _stored(snapshot)
    matches = (rule.match for rule in desired.rules.ordered)
    if not desired.old_form and any(one.headers or one.path.value[1:].endswith("/") for one in matches):
        what = (
            f"Its prefixes match whole segments, and header values keep their case. {_THEIRS} does neither."
        )
        yield Difference(what, "Check that no other path or spelling must be kept out.", "rollback")
        if has_old_form(snapshot.claim.service):
            yield Difference(what, "Leave --gateway-api-conformance off, and the route unannotated.")
    for backend in (backend for rule in desired.rules.ordered for backend in rule.backends):
        if isinstance(backend.source, Problem) and backend.source.reason == REFUSED:
            what = f"A rule with the filter {backend.name} answers 500. {_THEIRS} forwards without it."
            yield from _both(what, "Remove the filter, and do its work in the backend.")


def _both(what: str, remedy: str) -> Iterator[Difference]:
    yield Difference(what, remedy)
    yield Difference(what, remedy, "rollback")


def _rules(snapshot: RouteSnapshot) -> Iterator[Difference]:
    rules, spec = snapshot.desired.rules, snapshot.route.spec
    pairs = itertools.combinations(() if any(rule.number for rule in rules.ordered) else rules.ordered, 2)
    swapped = (
        (a, b)
        for a, b in pairs
        if a.index > b.index and a.backends != b.backends and a.match.overlaps(b.match)
    )
    for ours, theirs in itertools.islice(swapped, 1):
        yield from _both(
            f"Rule {ours.index} is more specific than rule {theirs.index}, so it is tried first. "
            f"{_THEIRS} keeps list order.",
            "List the more specific rule first, or keep list order with the annotation "
            f"{PREFIX}rule-0-priority=1.",
        )
    winners = {rule.match: rule for rule in rules.ordered}
    for rule in rules.repeated:
        if rule.index > (first := winners[rule.match].index):
            yield from _both(
                f"Rules {first} and {rule.index} both match {rule.match}. The first gets the "
                f"requests; with {_THEIRS} the last does.",
                "Remove one of them.",
            )
    if rules.dropped or any(len(rule.matches) > 1 for rule in spec.rules):
        yield from _both(
            f"A rule has several matches, or one that VPC Lattice lacks. {_THEIRS} then stops "
            "updating the route, targets included.",
            "Give each rule one match, of a kind that VPC Lattice has.",
        )


def _backends(snapshot: RouteSnapshot, binding: Binding) -> Iterator[Difference]:
    desired = snapshot.desired
    for backend in desired.rules.backends:
        problem = binding.problem(backend)
        if problem and (backend.removal.cause or backend.name.startswith("ServiceImport/")):
            yield Difference(
                f"{backend.name} gets no requests: {problem}. {_THEIRS} may forward to it.", problem.remedy
            )
    invalid = (rule.backends for rule in desired.rules.ordered if all(map(binding.problem, rule.backends)))
    if 404 in map(binding.status, invalid):
        yield from _both(
            f"A rule with no valid backend answers 404. {_THEIRS} answers 500 since version 2.0.2.",
            "Set --invalid-backend-status=500.",
        )
    for service, ports in Counter(spec.service for spec in desired.groups).items():
        if ports > 1:
            yield from _both(
                f"Each port of {service} has a target group of its own. {_THEIRS} sends them all to "
                "one port's targets.",
                "Use one Service for each port.",
            )
    for spec in binding.imports.spread:
        yield Difference(
            f"{spec.key} reaches every cluster that exports it. {_THEIRS} picks one.",
            f"Name a cluster with the import's annotation {PREFIX}aws-eks-cluster-name.",
            "rollback",
        )
    for group in desired.groups:
        if not group.checked:
            yield Difference(
                f"The target group of {group} has no health check, so it gets only ready pods. "
                f"{_THEIRS} registers all.",
                "If pods must get requests before they are ready, set publishNotReadyAddresses.",
            )


def _stored(snapshot: RouteSnapshot) -> Iterator[Difference]:
    spelt = {rule.match: rule.match.to_api() for rule in snapshot.desired.rules.ordered if rule.match.headers}
    for rule in (rule for listener in snapshot.parts.listeners for rule in listener.rules):
        if rule.match.headers and spelt.get(rule.match) not in (None, rule.match.to_api()):
            yield Difference(
                f"The rule for {rule.match} spells or orders its headers unlike the route, so "
                f"{_THEIRS} would not recognise it.",
                "Change a weight in that rule, which rewrites it, and change it back.",
                "rollback",
            )
        if rule.priority > _THEIR_TOP_PRIORITY:
            yield Difference(
                f"A rule has a priority above {_THEIR_TOP_PRIORITY}, beside which {_THEIRS} cannot add one.",
                f"Renumber the rules with the annotation {PREFIX}rule-0-priority=1, having listed "
                "them in order.",
                "rollback",
            )
