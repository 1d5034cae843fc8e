"""What keeps a binding from being Ready, and what else a person should know of it."""

from collections.abc import Iterable, Iterator, Sequence

from netsteady.model.errors import AwsError, RemoteError
from netsteady.plan import Problem
from netsteady.plan.formatting import sentence, some_of
from netsteady_readiness.model import STANDBY
from netsteady_readiness.plan.advice import remedy
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.status import NotReady
from netsteady_readiness.plan.binding.targets import Changes
from netsteady_readiness.plan.group import Observed

_UNHEALTHY_GRACE = 60


def causes(
    snapshot: Snapshot, observed: Observed | None, actions: Iterable[str], removed: Changes, added: Changes
) -> Iterator[NotReady]:
    binding, desired = snapshot.binding, snapshot.desired
    failed = "FailedCleanup" if binding.deleting else "FailedReconcile"
    if desired.missing_backend:
        yield NotReady("BackendNotFound", desired.missing_backend, "Create it, or correct spec.serviceRef.")
    if desired.invalid:
        yield NotReady(failed, desired.invalid, "Correct the binding or its Service.", stalls=True)
    if snapshot.rival and not binding.deleting:
        fix = "Delete one of the two bindings, or set multiClusterTargetGroup on both."
        yield NotReady(failed, f"the target group is already bound to {snapshot.rival}", fix, stalls=True)
    if observed is None and isinstance(error := snapshot.observed, RemoteError):
        yield NotReady(failed, str(error), remedy(error.code), stalls=True, error=error)
    # Deleting a namespace may take the Role that grants the ledger, and nothing will bring it back.
    if (unread := snapshot.ledger_error) and not (binding.deleting and unread.status == 403):
        yield NotReady(failed, f"the ledger cannot be read: {unread}", remedy(unread.code), stalls=True)
    if isinstance(denied := snapshot.subnets, AwsError) and not denied.transient:
        yield NotReady(
            failed, f"the VPC's subnets cannot be read: {denied}", remedy(denied.code), stalls=True
        )
    for action in dict.fromkeys(actions):
        if failure := snapshot.failures.failures.get(action):
            yield NotReady(failed, f"{action}: {failure}", remedy(failure.code), stalls=True, error=failure)
    for verb, changes in (("deregistered", removed), ("registered", added)):
        for code in sorted({error.code for error in changes.blocked.values()}):
            names = sorted(name for name, error in changes.blocked.items() if error.code == code)
            # Naming the targets that wait for room would rewrite the status for every new pod.
            which = "more targets" if code == "TooManyTargets" else some_of(names)
            yield NotReady(failed, f"{which} cannot be {verb}: {changes.blocked[names[0]]}", remedy(code))
    for text in snapshot.rules.problems:
        reason = failed if binding.deleting else "FailedNetworkReconcile"
        yield NotReady(reason, text, "Check spec.networking, and the security groups that it concerns.")


def notices(snapshot: Snapshot) -> list[str]:
    """What is passed over, though the binding is Ready."""
    mark = snapshot.standby_mark
    malformed = [] if mark in ("", "true", "false") else [f'ignored {STANDBY}: {mark[:40]!r}; use "true"']
    return [*snapshot.desired.notices, *malformed]


def all_unhealthy(snapshot: Snapshot, observed: Observed | None) -> bool:
    if observed is None or observed.healthy or not snapshot.desired.names:
        return False
    listed = map(observed.listed.get, snapshot.desired.names)
    return all(entry and entry.health.state == "unhealthy" for entry in listed)


def listed_problems(
    snapshot: Snapshot, observed: Observed | None, found: Sequence[NotReady]
) -> Iterator[Problem]:
    for failure in found:
        reason = failure.reason
        if isinstance(error := failure.error, AwsError) and (error.denied or error.unauthenticated):
            reason = "AwsAccessDenied" if error.denied else "AwsCredentials"
        yield Problem(reason, sentence(failure.brief), failure.remedy)
    for text in notices(snapshot):
        yield Problem(
            "SkippedBackend", sentence(f"it has {text}"), "Correct that, or exclude it from the binding."
        )
    if observed and all_unhealthy(snapshot, observed):
        health = observed.listed[min(snapshot.desired.names)].health
        message = f"AWS calls every target of {snapshot.binding.spec.group_name} unhealthy ({health.reason})."
        yield Problem("NoHealthyTarget", message, remedy(health.reason), grace=_UNHEALTHY_GRACE)
