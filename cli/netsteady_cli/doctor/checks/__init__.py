"""Runs the checks on a snapshot. Pure."""

from collections.abc import Callable, Iterator, Sequence

from netsteady.model.descriptor import SERVICES
from netsteady_cli.components import descriptor
from netsteady_cli.doctor.checks import controllers, leftovers, permissions, rollouts, switch
from netsteady_cli.doctor.report import Diagnosis, Finding, Skipped, as_finding
from netsteady_cli.doctor.snapshot import Fault, Snapshot, Unreadable

CHECKS: dict[str, Callable[[Snapshot, str], Iterator[Fault]]] = {
    "old-controller": controllers.old_controller,
    "upstream": leftovers.upstream_writes,
    "switch": switch.upstream_features,
    "webhooks": leftovers.dead_webhooks,
    "crds": controllers.missing_crds,
    "permissions": permissions.permissions,
    "finalizers": leftovers.finalizers,
    "gates": leftovers.gates,
    "checkpoints": leftovers.checkpoints,
    "rollouts": rollouts.rollouts,
}


def diagnose(snapshot: Snapshot, named: Sequence[str]) -> Diagnosis:
    """With no service named: those that the cluster uses, or has leftovers of, or may for all we can read."""
    services, results = [], list[Finding | Skipped]()
    for service in named or SERVICES:
        found: list[Finding] = []
        missed = []
        for name, check in CHECKS.items():
            try:
                found += (as_finding(name, service, fault) for fault in check(snapshot, service))
            except Unreadable as error:
                missed.append(Skipped(name, service, str(error)))
        expected = bool(named) or controllers.in_use(snapshot, service)
        # A cluster that does not use a service is right to lack its CRDs, and to let others do its work.
        found = [finding for finding in found if expected or finding.check not in ("crds", "old-controller")]
        if expected or found or descriptor(service).kinds[0].resource in snapshot.unreadable:
            services.append(service)
            results += [*found, *missed]
    return Diagnosis(services, [], []).plus(results)
