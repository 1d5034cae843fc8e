"""The difference between one owner's desired and observed target groups."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from netsteady.plan import Ref
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.names import group_name
from netsteady_lattice.plan.observed import ObservedGroup, Target, TargetStates
from netsteady_lattice.plan.specs import HEALTH_DEFAULTS, GroupSpec, assign
from netsteady_lattice.plan.targets import deregister, register


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupState:
    """One owner's live groups, and the targets of those whose targets are this plan's business.

    Once a wanted group is in use, its targets have a plan of their own, which waits for nothing else.
    """

    groups: tuple[ObservedGroup, ...] = ()
    registered: Mapping[str, TargetStates] = field(default_factory=dict)  # by group id
    endpoints: Mapping[GroupSpec, Set[Target]] = field(default_factory=dict)
    foreign_names: Set[str] = frozenset()  # of the account's other groups, if one must be created


@dataclass(slots=True)
class Made:
    """The desired groups, as rules can refer to them."""

    ids: dict[GroupSpec, GroupId] = field(default_factory=dict)
    names: dict[GroupId, str] = field(default_factory=dict)
    filling: dict[GroupId, list[str]] = field(default_factory=dict)  # writes that traffic should wait for
    starting: set[GroupId] = field(default_factory=set)  # still being created
    refused: set[GroupId] = field(default_factory=set)  # AWS will not create them


def make_groups(
    script: PlanBuilder,
    specs: Sequence[GroupSpec],
    state: GroupState,
    identity: tags.Identity,
    user_tags: tags.UserTags,
    uid: str,
) -> Made:
    """`uid` is the owner's, which keeps new names apart from those of an earlier namesake."""
    made, assigned = Made(), assign(specs, state.groups)
    for spec in specs:
        if group := assigned.get(spec):
            id_: GroupId = group.id
            name, live = group.name, state.registered.get(group.id)
        elif spec.address_type:
            settings = f"{spec.port} {spec.protocol} {spec.version} {spec.address_type}"
            seed = f"{identity.managed_by} {uid} {spec} {settings}"
            taken = {each.name for each in state.groups} | state.foreign_names
            name, live = group_name(spec.named_after, seed, taken), {}
            id_ = _create(script, spec, name, identity, user_tags)
            if script.refused("CreateTargetGroup", name):
                made.refused.add(id_)
        else:
            continue
        made.ids[spec], made.names[id_] = id_, name
        if starting := group is not None and group.status == "CREATE_IN_PROGRESS":
            made.starting.add(id_)
            script.wait(f"The target group {name} is still being created.")
        with script.behind(waits_for=f"{name} to become active" if starting else ""):
            if live is not None:
                filling = register(script, id_, name, state.endpoints[spec], live)
                # Targets that AWS will not take must not hold up the rule for good.
                made.filling[id_] = [] if script.refused("RegisterTargets", name) else filling
                deregister(script, id_, name, state.endpoints[spec], live)
            if group:
                _update_health(script, spec, group)
                script.retag(group.arn, group.tags, user_tags, {})
    return made


def remove_group(
    script: PlanBuilder,
    group: ObservedGroup,
    state: GroupState,
    why: str,
    service_arn: str = "",
    after: Iterable[str] = (),
) -> None:
    """`after` are the writes that take the rules of the service `service_arn` off the group."""
    after = tuple(after)
    if users := group.users - ({service_arn} if after else set()):
        remedy = "" if users == {service_arn} else f"Stop forwarding to the target group {group.name}."
        script.wait(f"The target group {group.name} stays while {min(users)} forwards to it.", remedy)
        return
    if group.status == "DELETE_IN_PROGRESS":
        script.wait(f"The target group {group.name} is being deleted.")
        return
    targets = state.registered.get(group.id, {})
    starting = f"{group.name} to become active" if group.status == "CREATE_IN_PROGRESS" else ""
    with script.behind(after, starting):
        deregister(script, group.id, group.name, frozenset(), targets, "the group is no longer wanted")
        draining = "its targets to drain" if targets else ""
        script.aws(
            "DeleteTargetGroup", {"targetGroupIdentifier": group.id}, group.name, why, waits_for=draining
        )


def _create(
    script: PlanBuilder, spec: GroupSpec, name: str, identity: tags.Identity, user_tags: tags.UserTags
) -> Ref:
    config = {
        "port": spec.port,
        "protocol": spec.protocol,
        "ipAddressType": spec.address_type,
        "vpcIdentifier": identity.vpc,
        "healthCheck": spec.health(),
    } | ({"protocolVersion": spec.version} if spec.version else {})
    params = {"name": name, "type": "IP", "config": config, "tags": user_tags.plus(spec.tags(identity))}
    reason = f"the Service {spec} has no {spec.version or spec.protocol} group for {spec.owner}"
    return Ref(script.aws("CreateTargetGroup", params, name, reason), ("id",))


def _update_health(script: PlanBuilder, spec: GroupSpec, group: ObservedGroup) -> None:
    wanted, live = _meaning(spec.health()), _meaning(group.health)
    if wanted != live:
        changed = ", ".join(name for name in wanted if wanted[name] != live.get(name))
        params = {"targetGroupIdentifier": group.id, "healthCheck": wanted}
        script.aws(
            "UpdateTargetGroup",
            params,
            group.name,
            f"the health check differs in {changed}",
            traffic=True,
            before={"healthCheck": live},
        )


def _meaning(check: Mapping[str, Any]) -> dict[str, Any]:
    """A check that is off has no other settings. Port 0 is how an update asks for the target's port."""
    if not check.get("enabled"):
        return {"enabled": False}
    usual = {**HEALTH_DEFAULTS, "enabled": True, "port": 0}
    return {name: check.get(name) or default for name, default in usual.items()}
