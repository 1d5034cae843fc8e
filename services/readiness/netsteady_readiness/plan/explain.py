"""The sentences that say why a pod is not Ready."""

from netsteady.model.errors import RemoteError
from netsteady_readiness.model import Pod
from netsteady_readiness.plan.binding.planner import Decision
from netsteady_readiness.plan.binding.snapshot import Snapshot

NO_GATE = "It has no load-balancer readiness gate, so its readiness does not wait for any target group."
GET_A_GATE = (
    "Gates are added only when a pod is created, and unasked only while the group has a healthy target. "
    "Once the binding's group has one, replace the pod. To ask for the gate in any case, label the namespace "
    "elbv2.k8s.aws/pod-readiness-gate-inject=enabled, or name the binding in the pod's label "
    "netsteady.io/target-group-bindings."
)


def summary(pod: Pod) -> str:
    if pod.metadata.deletion_timestamp:
        return "The pod is terminating."
    if pod.has("Ready"):
        return "The pod is Ready."
    causes = [] if pod.has("ContainersReady") else ["its containers are not ready"]
    causes += [f"its gate {gate} is not True" for gate in pod.all_gates if not pod.has(gate)]
    if not causes:
        return "The pod is not Ready yet, but its containers are and no gate is closed: the kubelet is next."
    return f"The pod is not Ready: {', and '.join(causes)}."


def why_no_target(pod: Pod, snapshot: Snapshot, decision: Decision) -> str:
    binding = snapshot.binding
    if isinstance(snapshot.observed, RemoteError):
        return f"the group of {binding.key} cannot be read: {snapshot.observed}"
    if snapshot.observed is None and decision.problems:
        return f"{binding.key} cannot be served: {decision.problems[0].text}"
    if binding.spec.target_type == "instance":
        return f"{binding.key} registers nodes and not pods, so it never sets this gate"
    unlisted = (
        f"Service {binding.service_name} has no endpoint for it on port {binding.spec.service_ref.port}"
    )
    return f"the pod is no target, because {snapshot.desired.left_out.get(pod.key, unlisted)}"
