"""ServiceNetwork: the one kind that creates and deletes a network."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netsteady.model.keys import Key
from netsteady.plan import Ref
from netsteady.plan.patches import condition
from netsteady_lattice.model.policies import ServiceNetwork
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.observed import Network, Tags
from netsteady_lattice.plan.policy.report import hold, let_go, set_status, user_tags
from netsteady_lattice.plan.tags import MANAGED_BY, Identity


@dataclass(frozen=True, slots=True, kw_only=True)
class NetworkSnapshot:
    obj: ServiceNetwork
    now: str
    identity: Identity
    found: Sequence[Network] = ()  # those of its name
    tags: Tags | None = None  # of the only one found; None if we may not read them
    gateways: Sequence[Key] = ()  # the live Gateways of ours that point at it


def plan_network(script: PlanBuilder, case: NetworkSnapshot) -> None:
    obj, name = case.obj, case.obj.metadata.name
    if obj.deleting:
        _delete(script, case)
        return
    if problem := _obstacle(case):
        script.wait(
            problem, "Rename the ServiceNetwork, or delete it: a Gateway can use a network without one."
        )
        script.problem("NetworkNotProgrammed", problem, script.remedies[-1])
        _report(script, case, "ReconcileError", problem)
        return

    hold(script, obj)
    tags = user_tags(script, obj)
    fields: dict[str, str | Ref] = {}
    if case.found:
        network = case.found[0]
        script.retag(network.arn, case.tags or {}, tags, case.identity.tags, "it has no owner")
        script.explanation.append(f"The service network {name} exists, as {network.arn}.")
        if (obj.status.arn, obj.status.id) != (network.arn, network.id):
            fields = {"serviceNetworkARN": network.arn, "serviceNetworkID": network.id}
    else:
        params = {"name": name, "tags": tags.plus(case.identity.tags)}
        made = script.aws("CreateServiceNetwork", params, name, f"{obj.key} asks for it")
        script.explanation.append(f"The service network {name} does not exist yet.")
        fields = {"serviceNetworkARN": Ref(made, ("arn",)), "serviceNetworkID": Ref(made, ("id",))}
    if complaints := script.complaints():
        _report(script, case, "ReconcileError", " ".join(complaints))
    else:
        _report(script, case, "Programmed", "The service network exists.", fields)
    script.announce(obj.resource, obj.metadata, f"The service network {name} was brought up to date.")


def _obstacle(case: NetworkSnapshot) -> str:
    name = case.obj.metadata.name
    if not case.found:
        legal = 3 <= len(name) <= 63 and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)
        return "" if legal else "A network's name has 3 to 63 of a-z, 0-9 and single hyphens."
    if len(case.found) > 1:
        return f"Several service networks are named {name}: {', '.join(each.arn for each in case.found)}."
    if case.tags is None:
        return f"The tags of {case.found[0].arn} cannot be read, so it is taken to have another owner."
    owner = case.tags.get(MANAGED_BY, "")
    return "" if owner in ("", case.identity.managed_by) else f"{case.found[0].arn} is managed by {owner}."


def _delete(script: PlanBuilder, case: NetworkSnapshot) -> None:
    obj, name = case.obj, case.obj.metadata.name
    if case.gateways:
        message = f"The service network is in use by {', '.join(map(str, case.gateways))}."
        script.explanation.append(message)
        script.remedies.append("Delete those Gateways, or remove the finalizer to keep the network.")
        script.problem("DeletionBlocked", message, script.remedies[-1], grace=60)
        _report(script, case, "DeleteBlocked", message)
        return
    if len(case.found) == 1 and case.identity.manages(case.tags):
        params = {"serviceNetworkIdentifier": case.found[0].id}
        script.aws(
            "DeleteServiceNetwork",
            params,
            name,
            f"{obj.key} is being deleted",
            rests_on=(Key("Gateway", "", ""),),
        )
        if refusal := script.refusals.get(("DeleteServiceNetwork", name)):
            script.remedies.append("Remove the network's associations with services and VPCs.")
            _report(script, case, "DeleteError", f"{refusal.code}: {refusal.message}")
    elif case.found:
        script.explanation.append(f"The service network {name} is not ours, so it stays.")
    let_go(script, obj)


def _report(
    script: PlanBuilder,
    case: NetworkSnapshot,
    reason: str,
    message: str,
    fields: Mapping[str, str | Ref] | None = None,
) -> None:
    generation = case.obj.metadata.generation
    accepted = condition("Accepted", True, "Accepted", "The ServiceNetwork is accepted.", generation)
    programmed = condition("Programmed", reason == "Programmed", reason, message, generation)
    set_status(script, case.obj, [accepted, programmed], case.now, fields)
