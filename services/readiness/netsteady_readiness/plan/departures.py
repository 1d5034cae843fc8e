"""Why a pod or node that is still there is no longer a desired target."""

from netsteady.plan.removals import Reason
from netsteady_readiness.model import Node, Pod
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.selection import is_marked


def pod_reason(pod: Pod, node: Node | None, desired: Desired) -> Reason:
    if node is None:
        return Reason.UNKNOWN
    if not pod.has("ContainersReady"):
        return Reason.UNREADY
    if pod.key not in desired.left_out:
        return Reason.DESELECTED
    return Reason.UNREACHABLE if node.ready == "Unknown" else Reason.UNREADY


def node_reason(node: Node, desired: Desired) -> Reason:
    if is_marked(node) or node.metadata.name in desired.emptying:
        return Reason.MARKED
    return {"True": Reason.DESELECTED, "Unknown": Reason.UNREACHABLE}.get(node.ready, Reason.UNREADY)
