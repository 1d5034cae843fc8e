"""The plan for one Node."""

from collections.abc import Collection
from dataclasses import replace
from enum import StrEnum

from netsteady.model.errors import Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import PAUSED, Meta, timestamp_at
from netsteady.model.resources import NODES
from netsteady.plan import Difference, Event, KubeCall, Plan, Problem, Write
from netsteady.plan.patches import guarded_patch
from netsteady_ipam.model import FENCE_ANNOTATION
from netsteady_ipam.plan.addresses import spell
from netsteady_ipam.plan.fence import Fence
from netsteady_ipam.plan.forecast import Offer
from netsteady_ipam.plan.ledger import FAILURES_REPORTED, Ledger
from netsteady_ipam.plan.node_info import NodeInfo
from netsteady_ipam.plan.pools import Pool
from netsteady_ipam.plan.upstream import node_difference

ASSIGN, FENCE = "AssignPodCIDRs", "FenceNode"
# Seconds before a node without CIDRs is a problem. A cloud's labels can come just after the node.
_UNSERVED_GRACE, _WAITING_GRACE = 5, 60
_READ_SERVICES = "Let the gateway list and watch servicecidrs.networking.k8s.io."
_REPLACE_NODE = "A node's CIDRs cannot be changed: drain and delete {}, and let it register again."


class Wait(StrEnum):
    """Why a node has no CIDRs yet."""

    PAUSED = "paused"
    NO_MATCH = "no_match"
    FULL = "full"
    FAILING = "failing"
    TAKEOVER = "takeover"
    FINALIZER = "finalizer"
    ASSIGNING = "assigning"
    DELETING = "deleting"
    SECOND_ALLOCATOR = "second_allocator"
    SERVICE_CIDRS = "service_cidrs"


def why_waiting(ledger: Ledger, fence: Fence, node: NodeInfo) -> Wait:
    offer = ledger.offer(node)
    if node.deleting:
        return Wait.DELETING
    if node.paused:
        return Wait.PAUSED
    if offer.pool is None:
        return Wait.FULL if offer.passed_over else Wait.NO_MATCH
    if ledger.failures[node.name] >= FAILURES_REPORTED:
        return Wait.FAILING
    if not fence.complete:
        return Wait.TAKEOVER
    if ledger.services_unreadable():
        return Wait.SERVICE_CIDRS
    if not offer.pool.finalized:
        return Wait.FINALIZER
    return Wait.SECOND_ALLOCATOR if ledger.second_allocator.witness else Wait.ASSIGNING


def require_decoded(undecodable: Collection[Key]) -> None:
    if undecodable:
        raise Unavailable(f"{min(undecodable)} cannot be decoded, and may hold any address")


def unreadable_services(cause: str) -> Problem:
    return Problem(
        "ServiceCIDRsUnreadable",
        f"No node gets a pod CIDR while ServiceCIDRs cannot be read, "
        f"since any block may be a Service range: {cause}",
        _READ_SERVICES,
        grace=_UNSERVED_GRACE,
    )


def plan_node(ledger: Ledger, fence: Fence, meta: Meta, now: float, hold: str) -> Plan:
    """`meta` is the node's as the ledger has it, with the newest resourceVersion known. `hold` is why all
    writes are held, if they are."""
    node = ledger.nodes[meta.name]
    if not node.waiting:
        return _holding(ledger, node, meta, now)
    if fence.exposed.get(node.name) == node.uid:
        plan = _invalid(meta, "an earlier leader did not exit cleanly, and may have sent this node a patch")
    elif (reservation := ledger.reservation_of(node)) and ledger.contested(reservation):
        plan = _invalid(
            meta, f"addresses in {spell(reservation.offer.blocks)} have been taken since it was sent them"
        )
    elif node.deleting:
        plan = Plan(explanation=(f"Node {node.name} is being deleted, so it gets no pod CIDR.",))
    else:
        offer = ledger.offer(node)
        plan = _assign(ledger, fence, meta, offer, offer.pool, now) if offer.pool else _unserved(meta, offer)
    if node.paused:
        return replace(
            plan,
            explanation=(*plan.explanation, "It is paused, so nothing is written or set aside for it."),
            advice=(*plan.remedies, f"Remove its annotation {PAUSED}."),
            problems=(),
        )
    if hold and plan.writes and not node.deleting:
        problem = _without_cidr(f"ipam's writes are held ({hold})", "Let ipam write again.", _UNSERVED_GRACE)
        return replace(plan, problems=(problem,))
    return plan


def _holding(ledger: Ledger, node: NodeInfo, meta: Meta, now: float) -> Plan:
    explanation = [f"Its entry {text!r} in podCIDRs is no CIDR, and is ignored." for text in node.unreadable]
    held = spell(node.cidrs)
    if node.cidrs:
        owner = ledger.ownership.owner(node.name)
        source = f"from ClusterCIDR {owner.name}" if owner else "outside every ClusterCIDR"
        explanation.insert(0, f"Node {node.name} holds {held}, {source}.")
    problems = []
    if rivals := ledger.rivals(node):
        rival = ledger.nodes[min(rivals)]
        clash = f"Node {node.name} ({held}) overlaps Node {rival.name} ({spell(rival.cidrs)})"
        remedy = (
            "Stop whatever else sets podCIDRs, such as kube-controller-manager with --allocate-node-cidrs."
        )
        problems.append(Problem("CIDROverlap", clash, f"{_REPLACE_NODE.format('one of the two')} {remedy}"))
        explanation.append(f"{clash}, so pods on the two can get the same address.")
    if sources := ledger.services_in(*node.cidrs):
        clash = f"Node {node.name} ({held}) overlaps the Service range of {sources[0]}"
        remedy = f"{_REPLACE_NODE.format('it')} Or use another range for Services."
        problems.append(Problem("ServiceCIDROverlap", clash, remedy))
        explanation.append(f"{clash}, so a pod and a Service can get the same address.")
    warnings = list(problems)
    if (second := ledger.second_allocator.problem(now)) and second.about == NODES.key(node.name):
        warnings.append(second)  # the service lists it, so that it outlasts this node
        explanation.append(f"{second.message}.")
    differences = list(filter(None, [node_difference(node, ledger.ownership.containing(*node.cidrs))]))
    if hosts := ledger.hosts_in(*node.cidrs):
        clash = f"The pod CIDR of Node {node.name} ({held}) holds an address of Node {min(hosts)}"
        warnings.append(Problem("NodeAddressInPodCIDR", clash, _REPLACE_NODE.format(f"Node {node.name}")))
        explanation.append(f"{clash}, so a pod can get that address too.")
        differences.append(Difference(explanation[-1], warnings[-1].remedy, "kept"))
    return Plan(
        explanation=tuple(explanation),
        advice=tuple(warning.remedy for warning in warnings if warning not in problems),
        events=tuple(Event(NODES, meta, "Warning", warning.reason, warning.message) for warning in warnings),
        problems=tuple(problems),
        differences=tuple(differences),
    )


def _invalid(meta: Meta, because: str) -> Plan:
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
        events=(_status_event(meta, "CIDRNotAvailable", cause),),
        problems=(_without_cidr(cause, remedy, _UNSERVED_GRACE),),
    )


def _assign(ledger: Ledger, fence: Fence, meta: Meta, offer: Offer, pool: Pool, now: float) -> Plan:
    node, blocks = ledger.nodes[meta.name], [str(block) for block in ledger.in_family_order(offer.blocks)]
    source = f"{' and '.join(blocks)} from ClusterCIDR {pool.name}"
    explanation, events, problems = [f"Node {node.name} has no pod CIDR, and is to get {source}."], [], []
    until = ledger.second_allocator.defer_until(node, now)
    waits_for, remedy = _obstacle(ledger, fence, node, pool, until)
    if waits_for:
        explanation.append(f"That waits for {waits_for}.")
    elif (reservation := ledger.reservation_of(node)) and reservation.unsettled:
        explanation.append("An earlier patch may yet land, so no other node can have these addresses.")
    if remedy:
        problems.append(_without_cidr(f"it waits for {waits_for}", remedy, _WAITING_GRACE))
    if ledger.failures[node.name] >= FAILURES_REPORTED:
        cause = f"at least {FAILURES_REPORTED} patches in a row have failed"
        remedy = "See the error in ipam's log; check its RBAC and any admission webhook for Nodes."
        problems.append(_without_cidr(cause, remedy, _UNSERVED_GRACE))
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
    return Plan(
        writes=(write,),
        explanation=tuple(explanation),
        events=tuple(events),
        recheck_after=until and until - now,
        note=offer,
        problems=tuple(problems),
    )


def _obstacle(
    ledger: Ledger, fence: Fence, node: NodeInfo, pool: Pool, until: float | None
) -> tuple[str, str]:
    """What an assignment waits for, if anything, and a remedy if a person may have to step in."""
    if not fence.complete:
        example = f", such as {next(iter(fence.exposed))}" if fence.exposed else ""
        return (
            f"the annotation of every node that the last leader may have sent a patch{example}",
            "If this lasts, see why those patches fail, or delete the nodes that refuse them.",
        )
    if ledger.services_unreadable():
        return "the list of ServiceCIDRs, which cannot be read", _READ_SERVICES
    if node.name in ledger.reservations and not ledger.reservation_of(node):
        return "the outcome of a patch to an earlier node of this name", ""
    if not pool.finalized:
        unpause = f"Remove the annotation {PAUSED} from ClusterCIDR {pool.name}."
        return f"the finalizer on ClusterCIDR {pool.name}", unpause if pool.paused else ""
    if until:
        end = timestamp_at(until)
        return f"the other allocator to serve it, until {end}", "Stop the other allocator."
    return "", ""


def _without_cidr(cause: str, remedy: str, grace: float) -> Problem:
    return Problem("NodeWithoutCIDR", f"It has no pod CIDR: {cause}", remedy, grace=grace)


def _status_event(meta: Meta, reason: str, cause: str) -> Event:
    return Event(NODES, meta, "Normal", reason, f"Node {meta.name} status is now: {reason} ({cause})")
