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
    snapshot: Snapshot, reading: Observed | None, actions: Iterable[str], removed: Changes, added: Changes
) -> Iterator[NotReady]:
    binding, wanted = snapshot.binding, snapshot.wanted
    failed = "FailedCleanup" if binding.deleting else "FailedReconcile"
    if wanted.missing_backend:
        yield NotReady("BackendNotFound", wanted.missing_backend, "Create it, or correct spec.serviceRef.")
    if wanted.invalid:
        yield NotReady(failed, wanted.invalid, "Correct the binding or its Service.", stalls=True)
    if snapshot.rival and not binding.deleting:
        fix = "Delete one of the two bindings, or set multiClusterTargetGroup on both."
        yield NotReady(failed, f"the target group is already bound to {snapshot.rival}", fix, stalls=True)
    if reading is None and isinstance(error := snapshot.reading, RemoteError):
        yield NotReady(failed, str(error), remedy(error.code), stalls=True, error=error)
    # Deleting a namespace may take the Role that grants the ledger, and nothing will bring it back.
    if (unread := snapshot.ledger_error) and not (binding.deleting and unread.status == 403):
        yield NotReady(failed, f"the ledger cannot be read: {unread}", remedy(unread.code), stalls=True)
    if isinstance(denied := snapshot.subnets, AwsError) and not denied.transient:
        yield NotReady(
            failed, f"the VPC's subnets cannot be read: {denied}", remedy(denied.code), stalls=True
        )
    for action in dict.fromkeys(actions):
        if failure := snapshot.setbacks.failures.get(action):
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
    return [*snapshot.wanted.notices, *malformed]


def all_unhealthy(snapshot: Snapshot, reading: Observed | None) -> bool:
    if reading is None or reading.healthy or not snapshot.wanted.names:
        return False
    listed = map(reading.listed.get, snapshot.wanted.names)
    return all(each and each.health.state == "unhealthy" for each in listed)


def listed_problems(
    snapshot: Snapshot, reading: Observed | None, found: Sequence[NotReady]
) -> Iterator[Problem]:
    for each in found:
        reason = each.reason
        if isinstance(error := each.error, AwsError) and (error.denied or error.unauthenticated):
            reason = "AwsAccessDenied" if error.denied else "AwsCredentials"
        yield Problem(reason, sentence(each.brief), each.remedy)
    for text in notices(snapshot):
        yield Problem(
            "SkippedBackend", sentence(f"it has {text}"), "Correct that, or exclude it from the binding."
        )
    if reading and all_unhealthy(snapshot, reading):
        health = reading.listed[min(snapshot.wanted.names)].health
        message = f"AWS calls every target of {snapshot.binding.spec.group_name} unhealthy ({health.reason})."
        yield Problem("NoHealthyTarget", message, remedy(health.reason), grace=_UNHEALTHY_GRACE)
