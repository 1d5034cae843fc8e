"""The plan for one Node."""

from collections.abc import Collection
from dataclasses import replace
from enum import StrEnum

from netsteady.model.errors import Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import PAUSED, Meta
from netsteady.model.resources import NODES
from netsteady.plan import Event, KubeCall, Plan, Write
from netsteady.plan.patches import guarded_patch
from netsteady_ipam.model import FENCE_ANNOTATION
from netsteady_ipam.plan.addresses import spell
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.forecast import Offer
from netsteady_ipam.plan.ledger import FAILURES_REPORTED, Ledger
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pools import Pool

ASSIGN, FENCE = "AssignPodCIDRs", "FenceNode"


class Wait(StrEnum):
    """Why a node has no CIDRs yet."""

    PAUSED = "paused"
    NO_MATCH = "no_match"
    FULL = "full"
    FAILING = "failing"
    TAKEOVER = "takeover"
    FINALIZER = "finalizer"
    ASSIGNING = "assigning"


def why_waiting(ledger: Ledger, fence: Fence, node: NodeInfo) -> Wait:
    offer = ledger.offer(node)
    if node.paused:
        return Wait.PAUSED
    if offer.pool is None:
        return Wait.FULL if offer.passed_over else Wait.NO_MATCH
    if ledger.failures[node.name] >= FAILURES_REPORTED:
        return Wait.FAILING
    if not fence.complete:
        return Wait.TAKEOVER
    return Wait.ASSIGNING if offer.pool.finalized else Wait.FINALIZER


def require_decoded(undecodable: Collection[Key]) -> None:
    if undecodable:
        raise Unavailable(f"{min(undecodable)} cannot be decoded, and may hold any address")


def plan_node(ledger: Ledger, fence: Fence, meta: Meta) -> Plan:
    """`meta` is the node's as the ledger has it, with the newest resourceVersion known."""
    node = ledger.nodes[meta.name]
    if not node.waiting:
        return _holding(ledger, node, meta)
    if fence.exposed.get(node.name) == node.uid:
        return _void(meta, "an earlier leader did not exit cleanly, and may have sent this node a patch")
    reservation = ledger.reservation_of(node)
    if reservation and ledger.contested(reservation):
        return _void(meta, f"another node now holds addresses in {spell(reservation.offer.blocks)}")
    offer = ledger.offer(node)
    plan = _assign(ledger, fence, node, meta, offer, offer.pool) if offer.pool else _unserved(meta, offer)
    if node.paused:
        return replace(
            plan,
            explanation=(*plan.explanation, "It is paused, so nothing is written or set aside for it."),
            remedies=(*plan.remedies, f"Remove its annotation {PAUSED}."),
        )
    return plan


def _holding(ledger: Ledger, node: NodeInfo, meta: Meta) -> Plan:
    explanation = [f"Its entry {text!r} in podCIDRs is no CIDR, and is ignored." for text in node.unreadable]
    if node.cidrs:
        owner = ledger.ownership.owner(node.name)
        source = f"from ClusterCIDR {owner.name}" if owner else "outside every ClusterCIDR"
        explanation.insert(0, f"Node {node.name} holds {spell(node.cidrs)}, {source}.")
    rivals = ledger.rivals(node)
    if not rivals:
        return Plan(explanation=tuple(explanation))
    rival = ledger.nodes[min(rivals)]
    clash = f"Node {node.name} ({spell(node.cidrs)}) overlaps Node {rival.name} ({spell(rival.cidrs)})"
    return Plan(
        explanation=(*explanation, f"{clash}, so pods on the two can get the same address."),
        remedies=(
            "A node's CIDRs cannot be changed: drain and delete one of the two, and let it register again.",
            "Stop whatever else sets podCIDRs, such as kube-controller-manager with --allocate-node-cidrs.",
        ),
        events=(Event(NODES, meta, "Warning", "CIDROverlap", clash),),
    )


def _void(meta: Meta, because: str) -> Plan:
    # A patch that changes nothing keeps the version. No node can already carry its own current
    # version in an annotation, so this one always changes something.
    mark = {"metadata": {"annotations": {FENCE_ANNOTATION: meta.resource_version}}}
    reason = f"{because}; a new resourceVersion stops any patch that is still on its way"
    return Plan(
        writes=(Write(call=guarded_patch(NODES, meta, mark), action=FENCE, reason=reason),),
        explanation=(f"Node {meta.name} is annotated before it is served, because {because}.",),
    )


def _unserved(meta: Meta, offer: Offer) -> Plan:
    if offer.passed_over:
        cause = "every ClusterCIDR that selects it is full"
        remedy = "Create another ClusterCIDR that selects it, or delete nodes that are no longer in use."
    else:
        cause = "no ClusterCIDR in service selects it"
        remedy = "Create a ClusterCIDR that selects it, or give it the labels that an existing one asks for."
    return Plan(
        explanation=(f"Node {meta.name} has no pod CIDR: {cause}.",),
        remedies=(remedy,),
        events=(_status_event(meta, "CIDRNotAvailable", cause),),
    )


def _assign(ledger: Ledger, fence: Fence, node: NodeInfo, meta: Meta, offer: Offer, pool: Pool) -> Plan:
    blocks = [str(block) for block in offer.blocks]
    source = f"{' and '.join(blocks)} from ClusterCIDR {pool.name}"
    explanation, remedies, events = [f"Node {node.name} has no pod CIDR, and is to get {source}."], [], []
    reservation, waits_for = ledger.reservations.get(node.name), ""
    if not fence.complete:
        example = f", such as {next(iter(fence.exposed))}" if fence.exposed else ""
        waits_for = f"the annotation of every node that the last leader may have sent a patch{example}"
        remedies.append("If this lasts, see why those patches fail, or delete the nodes that refuse them.")
    elif reservation and reservation.node.uid != node.uid:
        waits_for = "the outcome of a patch to an earlier node of this name"
    elif not pool.finalized:
        waits_for = f"the finalizer on ClusterCIDR {pool.name}"
        if pool.paused:
            remedies.append(f"Remove the annotation {PAUSED} from ClusterCIDR {pool.name}.")
    elif reservation and reservation.unsettled:
        explanation.append("An earlier patch may yet land, so no other node can have these addresses.")
    if waits_for:
        explanation.append(f"That waits for {waits_for}.")
    if ledger.failures[node.name] >= FAILURES_REPORTED:
        cause = f"at least {FAILURES_REPORTED} patches in a row have failed"
        explanation.append(f"So far, {cause}.")
        remedies.append("See the error in ipam's log; check its RBAC and any admission webhook for Nodes.")
        events.append(_status_event(meta, "CIDRAssignmentFailed", cause))
    patch = guarded_patch(NODES, meta, {"spec": {"podCIDR": blocks[0], "podCIDRs": blocks}})
    write = Write(
        # The effect is the same as a merge patch's, for about a tenth less of the API server's time.
        call=KubeCall("strategic-merge", NODES, patch.key, patch.body),
        action=ASSIGN,
        reason=f"the node has no pod CIDR, and {source} is next for it",
        traffic=True,
        waits_for=waits_for,
    )
    return Plan((write,), tuple(explanation), tuple(remedies), tuple(events), note=offer)


def _status_event(meta: Meta, reason: str, cause: str) -> Event:
    return Event(NODES, meta, "Normal", reason, f"Node {meta.name} status is now: {reason} ({cause})")
