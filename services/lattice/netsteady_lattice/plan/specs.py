"""A desired target group, and which observed group stands for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from netsteady.model.keys import Key
from netsteady.model.selectors import int64
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.observed import ObservedGroup

HEALTH_DEFAULTS: Mapping[str, Any] = {
    "protocol": "HTTP",
    "protocolVersion": "HTTP1",
    "path": "/",
    "matcher": {"httpCode": "200"},
    "healthCheckIntervalSeconds": 30,
    "healthCheckTimeoutSeconds": 5,
    "healthyThresholdCount": 5,
    "unhealthyThresholdCount": 2,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupSpec:
    owner: Key  # a route or an export
    service: Key
    service_ports: tuple[int, ...]  # whose endpoints are its targets; none means all
    port: int = 80  # the group's own, which no request uses since each target names its port
    protocol: str = "HTTP"
    version: str = "HTTP1"
    address_type: str = "IPV4"  # empty if the Service cannot tell: any group fits, and none is created
    health_overrides: Mapping[str, Any] = field(default_factory=dict, compare=False)
    retained: bool = False  # no longer desired, but a rule still forwards to its group
    inherited: bool = field(default=False, compare=False)  # its backend is valid only as an inherited one

    def __str__(self) -> str:
        ports = ",".join(map(str, self.service_ports))
        return f"{self.service.namespace}/{self.service.name}{ports and ':'}{ports}"

    @property
    def exported(self) -> bool:
        return self.owner.kind == "ServiceExport"

    @property
    def named_after(self) -> Key:
        """Importers know an export's group by the export's name."""
        return self.owner._replace(kind="Service") if self.exported else self.service

    @property
    def port_tag(self) -> str | None:
        return None if self.exported else "".join(map(str, self.service_ports))

    def tags(self, identity: tags.Identity) -> dict[str, str]:
        found = identity.tags | {
            tags.CLUSTER_NAME: identity.cluster,
            tags.SOURCE_TYPE: self.owner.kind,
            tags.SERVICE_NAME: self.named_after.name,
            tags.SERVICE_NAMESPACE: self.named_after.namespace,
            tags.PROTOCOL_VERSION: self.version,
        }
        if self.port_tag is not None:
            found |= {tags.ROUTE_NAME: self.owner.name, tags.ROUTE_NAMESPACE: self.owner.namespace}
            found[tags.SERVICE_PORT] = self.port_tag
        return found | ({tags.INHERITED_BACKEND: "true"} if self.inherited else {})

    def health(self) -> dict[str, Any]:
        given = {name: value for name, value in self.health_overrides.items() if value or name == "enabled"}
        if self.protocol == "TCP" and not given.get("enabled"):
            return {"enabled": False}
        version = "HTTP2" if self.version == "HTTP2" else "HTTP1"
        return {**HEALTH_DEFAULTS, "enabled": self.version == "HTTP1", "protocolVersion": version, **given}

    @property
    def checked(self) -> bool:
        return bool(self.health()["enabled"])

    def holds_same_targets(self, group: ObservedGroup) -> bool:
        same_backend = tags.backend_of(group) == self.named_after and group.port == self.port
        return same_backend and group.tags.get(tags.SERVICE_PORT) in (None, self.port_tag)

    def fits(self, group: ObservedGroup) -> bool:
        """Whether the group's immutable fields match this spec."""
        return (
            group.usable
            and self.holds_same_targets(group)
            and (group.type, group.protocol) == ("IP", self.protocol)
            and (self.protocol == "TCP" or group.tags.get(tags.PROTOCOL_VERSION) == self.version)
            and self.address_type in ("", group.address_type)
        )


def is_inherited(group: ObservedGroup) -> bool:
    """Whether the upstream controller made the group. It made one for all of a Service's ports."""
    return tags.SERVICE_PORT not in group.tags


def assign(specs: Sequence[GroupSpec], groups: Iterable[ObservedGroup]) -> dict[GroupSpec, ObservedGroup]:
    """Pair an owner's desired groups with observed ones. Of duplicates, the one in use or oldest wins."""
    ranked = sorted(groups, key=lambda group: (not group.users, group.created, group.id))
    assigned: dict[GroupSpec, ObservedGroup] = {}
    inherited_for: set[Key] = set()
    for spec in specs:
        fitting = [group for group in ranked if spec.fits(group) and group not in assigned.values()]
        if exact := [group for group in fitting if spec.exported or not is_inherited(group)]:
            assigned[spec] = exact[0]
        elif fitting and spec.service not in inherited_for:
            assigned[spec] = fitting[0]
            inherited_for.add(spec.service)
    return assigned


def upkeep(
    owner: Key, service: Key, specs: Sequence[GroupSpec], groups: Sequence[ObservedGroup]
) -> list[tuple[GroupSpec, ObservedGroup]]:
    """The groups whose targets follow a Service's endpoints: the desired ones, and any still in use."""
    assigned = assign(specs, groups)
    standing_in, retained = [], []
    for group in groups:
        if group.users and group.usable and group not in assigned.values():
            if spec := next((spec for spec in specs if spec.holds_same_targets(group)), None):
                standing_in.append((spec, group))
            elif tags.may_hold(group, service):
                retained.append((_retained_spec(owner, service, group), group))
    return [pair for pair in (*assigned.items(), *standing_in, *retained) if pair[0].service == service]


def _retained_spec(owner: Key, service: Key, group: ObservedGroup) -> GroupSpec:
    """A spec rebuilt from tags, for a group that still gets requests while its removal is held."""
    port = int64(group.tags.get(tags.SERVICE_PORT, ""))
    return GroupSpec(
        owner=owner,
        service=service,
        service_ports=(port,) if port else (),
        protocol=group.protocol,
        version=group.tags.get(tags.PROTOCOL_VERSION, ""),
        address_type=group.address_type,
        health_overrides=group.health,
        retained=True,
    )
