"""Where aws-load-balancer-controller would treat this binding differently."""

from collections.abc import Iterator

from netsteady.plan import Difference
from netsteady.plan.formatting import some_of
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.pod_gate import Conditions

_OLD = "aws-load-balancer-controller"


def differences(snapshot: Snapshot, conditions: Conditions) -> Iterator[Difference]:
    desired, service = snapshot.desired, snapshot.binding.service_name
    if port := desired.passed_over:
        what = (
            f"Service {service} has port {port.port} twice. readiness takes the one of the group's protocol, "
            f"and {_OLD} the first, {port.name!r}."
        )
        remedy = "Give spec.serviceRef.port the port's name, and both take the same."
        yield from (Difference(what, remedy), Difference(what, remedy, "rollback"))
    if desired.publishes_unready:
        yield Difference(
            f"Service {service} sets publishNotReadyAddresses. readiness deregisters a pod when it begins to "
            f"terminate, and {_OLD} only once it has gone."
        )
    if closing := [pod.name for pod, gate in conditions.items() if gate.waiting and gate.was_open]:
        yield Difference(
            f"The gates of {some_of(closing)} are open though AWS does not call their targets healthy. "
            "readiness closes them while other targets are healthy, which takes the pods "
            "out of every Service.",
            "Mend the health check first.",
        )
    if desired.keeps_tainted:
        what = f"Its Ready nodes are all tainted for removal. readiness keeps them, and {_OLD} does not."
        yield Difference(what, "Wait for a new node.", "rollback")
    if desired.notices and snapshot.binding.spec.target_type == "instance":
        what = f"readiness {desired.notices[0]}. {_OLD} stops updating the group instead."
        yield Difference(what, "Exclude those nodes with spec.nodeSelector.", "rollback")
    if snapshot.standby:
        what = (
            f"It is marked as a standby. {_OLD} closes its gates for as long as no listener uses the group."
        )
        yield Difference(what, "Point a listener rule at the group first.", "rollback")
    if snapshot.rival:
        what = f"{snapshot.rival} has the same group. Under {_OLD}, each removes the other's targets."
        yield Difference(what, "Delete one of the two.", "rollback")
