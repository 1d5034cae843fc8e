"""The plan for a ServiceExport, and for the groups of an owner that is no longer there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from netsteady.model.keys import Key
from netsteady.model.selectors import int64
from netsteady.plan import Plan
from netsteady_lattice.model import PREFIX
from netsteady_lattice.model.backends import Service, ServiceExport
from netsteady_lattice.model.policies import TargetGroupSpec
from netsteady_lattice.plan.builder import PlanBuilder, Refusals
from netsteady_lattice.plan.groups import GroupState, make_groups, remove_group
from netsteady_lattice.plan.specs import GroupSpec
from netsteady_lattice.plan.tags import Identity, UserTags

_PROTOCOLS = {"HTTP": ("HTTP", "HTTP1"), "GRPC": ("HTTP", "GRPC"), "TLS": ("TCP", "")}


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportSnapshot:
    export: ServiceExport
    service: Service | None
    specs: Sequence[GroupSpec]
    groups: GroupState = field(default_factory=GroupState)
    identity: Identity
    refusals: Refusals = field(default_factory=dict)
    target_failures: Sequence[str] = ()
    poll: float = 10


def export_groups(
    export: ServiceExport, service: Service | None, policies: Mapping[Key, TargetGroupSpec]
) -> tuple[GroupSpec, ...]:
    """`policies` may have one for the export, and one for the Service of the same name."""
    if not export.federated or export.metadata.deletion_timestamp:
        return ()
    policy = policies.get(export.key, TargetGroupSpec())
    namesake = policies.get(export.key._replace(kind="Service"), policy)
    health = namesake.health_check.to_api() or policy.health_check.to_api()

    def spec(port: int, service_ports: tuple[int, ...], route_type: str) -> GroupSpec:
        protocol, version = _PROTOCOLS.get(route_type, _PROTOCOLS["HTTP"])
        protocol = policy.protocol or protocol
        return GroupSpec(
            owner=export.key,
            service=export.service_key,
            service_ports=service_ports,
            port=port,
            protocol=protocol,
            version="" if protocol == "TCP" else policy.protocol_version or version or "HTTP1",
            address_type=service.address_type if service else "",
            health_overrides=health,
        )

    listed = (spec(port.port, (port.port,), port.route_type) for port in export.spec.exported_ports)
    # An entry that is no port selects none, so that a typing mistake does not export every port.
    annotated = tuple(int64(entry) or 0 for entry in _port_entries(export))
    return tuple(dict.fromkeys(listed)) or (spec(80, annotated, "HTTP"),)


def plan_export(snapshot: ExportSnapshot) -> Plan:
    export, meta, state = snapshot.export, snapshot.export.metadata, snapshot.groups
    builder, user_tags = PlanBuilder(export.key, snapshot.refusals), UserTags.of(meta)
    if snapshot.specs:
        builder.add_finalizer(export)
        for warning in (*_warnings(snapshot), *user_tags.skipped):
            builder.explanation.append(warning)
            builder.warn(export, "FailedBuildModel", warning)
        for warning in _warnings(snapshot):
            builder.problem("InvalidExport", warning, "Correct the export or its Service.")
    elif not meta.deletion_timestamp:
        sentence = "Nothing is exported without the federation annotation."
        remedy = f"Annotate the export with {PREFIX}federation=amazon-vpc-lattice."
        builder.problem("InvalidExport", sentence, remedy)
    made = make_groups(builder, snapshot.specs, state, snapshot.identity, meta)
    builder.explanation += [
        f"The target group {made.names[id_]} exports {spec}." for spec, id_ in made.ids.items()
    ]
    for group in state.groups:
        if group.id not in made.names:
            remove_group(builder, group, state, f"{export.key} no longer wants it")
            if group.users:
                message = f"The target group {group.name} cannot be deleted while a service forwards to it."
                builder.warn(export, "FailedDeployModel", message)
                builder.problem("DeletionBlocked", message, "Remove the routes that import it.", grace=60)
    for failure in (*builder.failures(), *snapshot.target_failures):
        builder.warn(export, "FailedDeployModel", failure)
    builder.announce(export, "VPC Lattice has been updated for this export")
    if not snapshot.specs and export.finalized:
        waits_for = "its target groups to go" if state.groups else ""
        builder.remove_finalizer(export, "it has nothing left in AWS", waits_for=waits_for)
    return builder.plan(snapshot.poll)


def plan_orphans(builder: PlanBuilder, state: GroupState, absent: tuple[Key, ...] = ()) -> None:
    """The owner is gone, or not ours. Groups in use stay, like the service that uses them."""
    for group in state.groups:
        if not group.users:
            why = f"nothing uses it, and {builder.owner} no longer wants it"
            remove_group(builder, group, state, why, rests_on=absent)


def _port_entries(export: ServiceExport) -> list[str]:
    return list(filter(None, map(str.strip, (export.metadata.note("port") or "").split(","))))


def _warnings(snapshot: ExportSnapshot) -> list[str]:
    export, service = snapshot.export, snapshot.service
    warnings = [
        f"{e[:20]!r} in the port annotation is not a number." for e in _port_entries(export) if not int64(e)
    ]
    if service is None:
        warnings.append(f"{export.service_key} does not exist, so the export has no targets.")
    elif not service.address_type:
        warnings.append(f"{export.service_key} must have exactly one IP family to get a target group.")
    return warnings
