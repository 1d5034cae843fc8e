"""What keeps a binding from being Ready, and what else a person should know of it."""

from collections.abc import Iterator, Sequence
from functools import partial

from netsteady.model.errors import AwsError, RemoteError
from netsteady.plan import Problem, Write
from netsteady.plan.drain import elb_delay
from netsteady.plan.formatting import sentence, some_of
from netsteady.plan.removals import State
from netsteady.plan.serving import GRACE, Standing, not_serving
from netsteady_readiness.plan.advice import remedy
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.status import NotReady
from netsteady_readiness.plan.binding.targets import Changes
from netsteady_readiness.plan.group import Observed, group_is_gone


def causes(
    snapshot: Snapshot, calls: Sequence[Write], removed: Changes, added: Changes
) -> Iterator[NotReady]:
    binding, desired = snapshot.binding, snapshot.desired
    failed = "FailedCleanup" if binding.deleting else "FailedReconcile"
    stalled = partial(NotReady, failed, stalls=True)
    if desired.missing_backend:
        yield NotReady("BackendNotFound", desired.missing_backend, "Create it, or correct spec.serviceRef.")
    if desired.invalid:
        yield stalled(desired.invalid, "Correct the binding or its Service.")
    if snapshot.rival and not binding.deleting:
        fix = "Delete one of the two bindings, or set multiClusterTargetGroup on both."
        yield stalled(f"the target group is already bound to {snapshot.rival}", fix)
    if snapshot.group is None and isinstance(error := snapshot.observed, RemoteError):
        yield stalled(str(error), remedy(error.code), error=error)
    # Deleting a namespace may delete the Role that lets us read the ledger, for good.
    if (unread := snapshot.ledger_error) and not (binding.deleting and unread.status == 403):
        yield stalled(f"the ledger cannot be read: {unread}", remedy(unread.code))
    if isinstance(denied := snapshot.subnets, AwsError) and not denied.transient:
        yield stalled(f"the VPC's subnets cannot be read: {denied}", remedy(denied.code))
    for action in dict.fromkeys(write.action for write in calls):
        if failure := snapshot.failures.of_call(action):
            yield stalled(f"{action}: {failure}", remedy(failure.code), error=failure.error)
    for verb, changes in (("deregistered", removed), ("registered", added)):
        for code in sorted({error.code for error in changes.blocked.values()}):
            names = sorted(name for name, error in changes.blocked.items() if error.code == code)
            # Naming the targets that wait for room would rewrite the status for every new pod.
            which = "more targets" if code == "TooManyTargets" else some_of(names)
            yield NotReady(failed, f"{which} cannot be {verb}: {changes.blocked[names[0]]}", remedy(code))
    for text in snapshot.rules.problems:
        reason = failed if binding.deleting else "FailedNetworkReconcile"
        yield NotReady(reason, text, "Check spec.networking, and the security groups that it concerns.")


def standing(snapshot: Snapshot) -> Standing | None:
    """Whether the binding's Service is served. None if that is unknown, or the binding is being deleted."""
    binding, desired, observed = snapshot.binding, snapshot.desired, snapshot.observed
    if binding.deleting or not (snapshot.group or group_is_gone(observed)):
        return None
    listed = snapshot.group or Observed({})
    cause, states = None, {entry.state for entry in listed.troubled.values()}
    # If every pod is on an unreachable node, the load balancer's failing open does not help.
    fails_open = State.UNHEALTHY in states and not desired.failing_open
    served = listed.healthy or states & {State.UNCHECKED, State.UNKNOWN} or fails_open or snapshot.standby
    if isinstance(observed, RemoteError):
        cause = not_serving(str(observed), remedy(observed.code))
    elif desired.missing_backend:
        cause = not_serving(desired.missing_backend, "Create it, or correct spec.serviceRef.")
    elif desired.failing_open:
        nodes = some_of({member.node for member in desired.members})
        said = f"the Ready condition of node {nodes} is Unknown"
        cause = not_serving(said, "Mend or delete the node.", silent_node=True)
    elif not served and desired.names:
        health = entry.health if (entry := listed.listed.get(name := min(desired.names))) else None
        said = f"{health.state} ({health.reason})" if health else "not registered"
        cause = not_serving(f"target {name} is {said}", remedy(health.reason if health else ""))
    elif binding.spec.target_type == "instance":
        cause = not_serving("no Ready node fits spec.nodeSelector", "Correct the selector, or add a node.")
    return Standing(
        service=binding.service_key,
        desired=len(desired.names),
        healthy=len(desired.names & listed.healthy),
        served=bool(served),
        cause=cause,
        gate=binding.gate if binding.spec.target_type == "ip" else "",
        delay=elb_delay(binding.spec.target_group_protocol),
    )


def listed_problems(snapshot: Snapshot, found: Sequence[NotReady]) -> Iterator[Problem]:
    for failure in found:
        reason = failure.reason
        if isinstance(error := failure.error, AwsError) and (error.denied or error.unauthenticated):
            reason = "AwsAccessDenied" if error.denied else "AwsCredentials"
        yield Problem(reason, sentence(failure.brief), failure.remedy)
    for text in snapshot.notices:
        yield Problem(
            "SkippedBackend", sentence(f"it has {text}"), "Correct that, or exclude it from the binding."
        )
    observed = snapshot.group or Observed({})
    troubled = {name: entry for name, entry in observed.troubled.items() if name in snapshot.desired.names}
    failing = [entry.health for entry in troubled.values() if entry.state is State.UNHEALTHY]
    if failing and not observed.healthy:
        message = (
            f"AWS calls no target of {snapshot.binding.spec.group_name} healthy ({failing[0].reason}), "
            "so the load balancer fails open and sends requests to all of them."
        )
        yield Problem("NoHealthyTarget", message, remedy(failing[0].reason), grace=GRACE)
    if unknown := [name for name, entry in troubled.items() if entry.state is State.UNKNOWN]:
        message = f"AWS does not know the health of {some_of(unknown)}, so their gates stay as they are."
        yield Problem("HealthUnknown", message, "If this lasts, ask AWS Support.", grace=GRACE)
