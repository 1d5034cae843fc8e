"""The difference between one owner's desired and observed target groups."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from netsteady.model.keys import Key
from netsteady.plan import Ref
from netsteady.plan.removals import Departure, pods_to_confirm
from netsteady_lattice.model import AnnotatedMeta
from netsteady_lattice.plan import tags
from netsteady_lattice.plan.builder import Edit, PlanBuilder
from netsteady_lattice.plan.matches import GroupId
from netsteady_lattice.plan.names import group_name
from netsteady_lattice.plan.observed import ObservedGroup, Target, TargetStates
from netsteady_lattice.plan.specs import HEALTH_DEFAULTS, GroupSpec, assign
from netsteady_lattice.plan.targets import Departures, TargetWrites, surplus


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupState:
    """One owner's observed groups, and the targets of the groups that this plan manages.

    Once a desired group is in use, a separate plan manages its targets, so they wait for nothing else.
    """

    groups: tuple[ObservedGroup, ...] = ()
    registered: Mapping[str, TargetStates] = field(default_factory=dict)  # by group id
    endpoints: Mapping[GroupSpec, Set[Target]] = field(default_factory=dict)
    foreign_names: Set[str] = frozenset()  # of the account's other groups, if one must be created
    departures: Mapping[Key, Departures] = field(default_factory=dict)  # by Service
    recently_used: Set[str] = frozenset()  # ids of groups that requests may still reach, though no rule does


@dataclass(slots=True)
class Made:
    """The desired groups, as rules can refer to them."""

    ids: dict[GroupSpec, GroupId] = field(default_factory=dict)
    names: dict[GroupId, str] = field(default_factory=dict)
    filling: dict[GroupId, list[str]] = field(default_factory=dict)  # writes that traffic should wait for
    starting: set[GroupId] = field(default_factory=set)  # still being created
    refused: set[GroupId] = field(default_factory=set)  # AWS will not create them


def make_groups(
    builder: PlanBuilder,
    specs: Sequence[GroupSpec],
    state: GroupState,
    identity: tags.Identity,
    owner: AnnotatedMeta,
) -> Made:
    """The owner's uid keeps group names apart from those of an earlier owner of the same name."""
    made, assigned, user_tags = Made(), assign(specs, state.groups), tags.UserTags.of(owner)
    for spec in specs:
        if group := assigned.get(spec):
            id_: GroupId = group.id
            name, observed = group.name, state.registered.get(group.id)
        elif spec.address_type:
            settings = f"{spec.port} {spec.protocol} {spec.version} {spec.address_type}"
            seed = f"{identity.managed_by} {owner.uid} {spec} {settings}"
            # A failed group is deleted before its replacement is created, which spaces out the attempts.
            failed = [g for g in state.groups if _has_failed(builder, g) and spec.holds_same_targets(g)]
            taken = {group.name for group in state.groups if group not in failed} | state.foreign_names
            name, observed = group_name(spec.named_after, seed, taken), {}
            with builder.behind(waits_for=f"the failed group {failed[0].name} to go" if failed else ""):
                id_ = _create(builder, spec, name, identity, user_tags)
            if failed or builder.refused("CreateTargetGroup", name):
                made.refused.add(id_)
        else:
            continue
        made.ids[spec], made.names[id_] = id_, name
        if starting := group is not None and group.status == "CREATE_IN_PROGRESS":
            made.starting.add(id_)
            builder.creating = True
            builder.wait(f"The target group {name} is still being created.")
        with builder.behind(waits_for=f"{name} to become active" if starting else ""):
            if observed is not None:
                writes = TargetWrites(builder, id_, name, state.departures.get(spec.service, {}))
                filling = writes.register(state.endpoints[spec], observed)
                # Targets that AWS will not take must not hold up the rule for good.
                made.filling[id_] = [] if builder.refused("RegisterTargets", name) else filling
                gone = surplus(state.endpoints[spec], observed)  # no handover: the group gets no requests
                writes.deregister(gone, "the endpoints have gone or are terminating")
            if group:
                _update_health(builder, spec, group)
                builder.retag(group.arn, group.tags, user_tags, {})
    return made


def remove_group(
    builder: PlanBuilder,
    group: ObservedGroup,
    state: GroupState,
    why: str,
    service_arn: str = "",
    after: Iterable[str] = (),
    rests_on: tuple[Key, ...] = (),
) -> None:
    """`after` are the writes that take the rules of the service `service_arn` off the group."""
    after = tuple(after)
    if users := group.users - ({service_arn} if after else set()):
        remedy = "" if users == {service_arn} else f"Stop forwarding to the target group {group.name}."
        builder.wait(f"The target group {group.name} stays while {min(users)} forwards to it.", remedy)
        return
    if group.status == "DELETE_IN_PROGRESS":
        builder.wait(f"The target group {group.name} is being deleted.")
        return
    targets, pods = state.registered.get(group.id, {}), state.departures.get(tags.backend_of(group), {})
    writes, registered = TargetWrites(builder, group.id, group.name, pods), set(surplus(set(), targets))
    running = {target for target in registered if pods.get(target.address, Departure()).lives}
    starting = f"{group.name} to become active" if group.status == "CREATE_IN_PROGRESS" else ""
    # A changed rule takes a moment to reach every client, so the old targets must outlive the change.
    quiet = "requests to stop reaching the group" if group.users or group.id in state.recently_used else ""
    unwanted = "the group is no longer wanted"
    with builder.behind(after, starting):
        if quiet:
            absent = *rests_on, *pods_to_confirm(pods.values())
            writes.deregister(registered - running, unwanted, rests_on=absent)
        with builder.behind(waits_for=quiet):
            writes.deregister(running if quiet else registered, unwanted, rests_on=rests_on)
        subject = builder.deleting("target group", group.name, group.status, group.failure)
        draining = "its targets to drain" if targets else ""
        builder.delete("DeleteTargetGroup", group.id, subject, why, waits_for=draining, rests_on=rests_on)


def _has_failed(builder: PlanBuilder, group: ObservedGroup) -> bool:
    retried = ("DeleteTargetGroup", f"{group.name} (CREATE_FAILED)") in builder.refusals
    return group.status == "CREATE_FAILED" or (group.status == "DELETE_IN_PROGRESS" and retried)


def _create(
    builder: PlanBuilder, spec: GroupSpec, name: str, identity: tags.Identity, user_tags: tags.UserTags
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
    return Ref(builder.aws("CreateTargetGroup", params, name, reason), ("id",))


def _update_health(builder: PlanBuilder, spec: GroupSpec, group: ObservedGroup) -> None:
    desired, observed = _meaning(spec.health()), _meaning(group.health)
    if desired != observed:
        changed = ", ".join(name for name in desired if desired[name] != observed.get(name))
        # AWS does not document port 0, so it is sent only to undo a port that is set.
        if not desired.get("port") and not group.health.get("port"):
            desired.pop("port", None)
        edit, reason = Edit("healthCheck", observed, desired), f"the health check differs in {changed}"
        absent = () if spec.health_overrides else (no_group_policy(spec.service),)
        builder.update("UpdateTargetGroup", group.id, edit, group.name, reason, rests_on=absent)


def no_group_policy(service: Key) -> Key:
    """The policy that must be confirmed absent before a group returns to the defaults."""
    return Key("TargetGroupPolicy", service.namespace, "")


def _meaning(check: Mapping[str, Any]) -> dict[str, Any]:
    """A check that is off has no other settings. Port 0 is how an update asks for the target's port."""
    if not check.get("enabled"):
        return {"enabled": False}
    usual = {**HEALTH_DEFAULTS, "enabled": True, "port": 0}
    return {name: check.get(name) or default for name, default in usual.items()}
