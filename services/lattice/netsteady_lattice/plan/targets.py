"""Which targets a group should have, and the calls that get it there."""

from collections.abc import Iterable, Sequence, Set

from netsteady.model.endpoints import EndpointSlice
from netsteady_lattice.model import Service
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.observed import Target, TargetStates
from netsteady_lattice.plan.specs import GroupSpec

_PER_CALL = 100


def desired_targets(
    spec: GroupSpec, address_type: str, service: Service | None, slices: Sequence[EndpointSlice]
) -> frozenset[Target]:
    """Readiness is not consulted: a gated pod becomes ready only after Lattice has found it healthy."""
    if service is None or service.metadata.deletion_timestamp:
        return frozenset()
    names = [
        port.name for port in service.spec.ports if port.port in spec.service_ports or not spec.service_ports
    ]
    return frozenset(
        Target(address, port)
        for each in slices
        if each.address_type.upper() == address_type
        for name in names
        for port in each.ports_for(name)
        for endpoint in each.endpoints or ()
        if not endpoint.conditions.terminating
        for address in endpoint.addresses
    )


def register(
    script: PlanBuilder, group: GroupId, name: str, wanted: Set[Target], live: TargetStates
) -> list[str]:
    missing = [target for target in wanted if live.get(target, "DRAINING") == "DRAINING"]
    return _calls(script, "RegisterTargets", group, name, missing, "the Service has new endpoints")


def deregister(
    script: PlanBuilder,
    group: GroupId,
    name: str,
    wanted: Set[Target],
    live: TargetStates,
    why: str = "the endpoints have gone or are terminating",
) -> list[str]:
    stale = [target for target, state in live.items() if target not in wanted and state != "DRAINING"]
    return _calls(script, "DeregisterTargets", group, name, stale, why)


def _calls(
    script: PlanBuilder, operation: str, group: GroupId, name: str, targets: Iterable[Target], why: str
) -> list[str]:
    ids, ordered = [], sorted(targets)
    for start in range(0, len(ordered), _PER_CALL):
        batch = ordered[start : start + _PER_CALL]
        entries = [{"id": target.address, "port": target.port} for target in batch]
        shown = ", ".join(map(str, batch[:3])) + (f" and {len(batch) - 3} more" if batch[3:] else "")
        params = {"targetGroupIdentifier": group, "targets": entries}
        ids.append(script.aws(operation, params, name, f"{why}: {shown}", traffic=True))
    return ids
