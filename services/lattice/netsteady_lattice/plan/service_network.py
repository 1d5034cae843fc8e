"""ServiceNetwork: the one kind that creates and deletes a network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netsteady.model.keys import Key
from netsteady.plan import Ref
from netsteady.plan.patches import condition
from netsteady_lattice.model.policies import ServiceNetwork
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network, Tags
from netsteady_lattice.plan.policy.report import remove_finalizer, set_status, user_tags
from netsteady_lattice.plan.tags import MANAGED_BY, Identity


@dataclass(frozen=True, slots=True, kw_only=True)
class NetworkSnapshot:
    obj: ServiceNetwork
    now: str
    identity: Identity
    found: Sequence[Network] = ()  # those of its name
    tags: Tags | None = None  # of the only one found; None if we may not read them
    gateways: Sequence[Key] = ()  # the live Gateways of ours that point at it


def plan_network(builder: PlanBuilder, snapshot: NetworkSnapshot) -> None:
    obj, name = snapshot.obj, snapshot.obj.metadata.name
    if obj.deleting:
        _delete(builder, snapshot)
        return
    if problem := _obstacle(snapshot):
        builder.waiting = True
        remedy = "Rename the ServiceNetwork, or delete it: a Gateway can use a network without one."
        builder.problem("NetworkNotProgrammed", problem, remedy)
        _report(builder, snapshot, "ReconcileError", problem)
        return

    builder.add_finalizer(obj)
    tags = user_tags(builder, obj)
    fields: dict[str, str | Ref] = {}
    if snapshot.found:
        network = snapshot.found[0]
        if obj.metadata.adopts or snapshot.identity.manages(snapshot.tags):
            builder.retag(network.arn, snapshot.tags or {}, tags, snapshot.identity.tags, "it has no owner")
        builder.explanation.append(f"The service network {name} exists, as {network.arn}.")
        if (obj.status.arn, obj.status.id) != (network.arn, network.id):
            fields = {"serviceNetworkARN": network.arn, "serviceNetworkID": network.id}
    else:
        params = {"name": name, "tags": tags.plus(snapshot.identity.tags)}
        made = builder.aws("CreateServiceNetwork", params, name, f"{obj.key} asks for it")
        builder.explanation.append(f"The service network {name} does not exist yet.")
        fields = {"serviceNetworkARN": Ref(made, ("arn",)), "serviceNetworkID": Ref(made, ("id",))}
    if failures := builder.failures():
        _report(builder, snapshot, "ReconcileError", " ".join(failures))
    else:
        _report(builder, snapshot, "Programmed", "The service network exists.", **fields)
    builder.announce(obj, f"The service network {name} was brought up to date.")


def _obstacle(snapshot: NetworkSnapshot) -> str:
    name = snapshot.obj.metadata.name
    if not snapshot.found:
        legal = 3 <= len(name) <= 63 and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)
        return "" if legal else "A network's name has 3 to 63 of a-z, 0-9 and single hyphens."
    if len(snapshot.found) > 1:
        arns = ", ".join(network.arn for network in snapshot.found)
        return f"Several service networks are named {name}: {arns}."
    if snapshot.tags is None:
        return f"The tags of {snapshot.found[0].arn} cannot be read, so it is taken to have another owner."
    if (owner := snapshot.tags.get(MANAGED_BY)) and owner != snapshot.identity.managed_by:
        return f"{snapshot.found[0].arn} is managed by {owner}."
    return ""


def _delete(builder: PlanBuilder, snapshot: NetworkSnapshot) -> None:
    obj, name = snapshot.obj, snapshot.obj.metadata.name
    if snapshot.gateways:
        message = f"The service network is in use by {', '.join(map(str, snapshot.gateways))}."
        remedy = "Delete those Gateways, or remove the finalizer to keep the network."
        builder.problem("DeletionBlocked", message, remedy, grace=60)
        _report(builder, snapshot, "DeleteBlocked", message)
        return
    if len(snapshot.found) == 1 and snapshot.identity.manages(snapshot.tags):
        why, gateways = f"{obj.key} is being deleted", Key("Gateway", "", "")
        builder.delete("DeleteServiceNetwork", snapshot.found[0].id, name, why, rests_on=(gateways,))
        if refusal := builder.refusals.get(("DeleteServiceNetwork", name)):
            builder.advice.append("Remove the network's associations with services and VPCs.")
            _report(builder, snapshot, "DeleteError", f"{refusal.code}: {refusal.message}")
    elif snapshot.found:
        builder.explanation.append(f"The service network {name} is not ours, so it stays.")
    remove_finalizer(builder, obj)


def _report(
    builder: PlanBuilder, snapshot: NetworkSnapshot, reason: str, message: str, **fields: Any
) -> None:
    generation = snapshot.obj.metadata.generation
    accepted = condition("Accepted", True, "Accepted", "The ServiceNetwork is accepted.", generation)
    programmed = condition("Programmed", reason == "Programmed", reason, message, generation)
    set_status(builder, snapshot.obj, [accepted, programmed], snapshot.now, **fields)
