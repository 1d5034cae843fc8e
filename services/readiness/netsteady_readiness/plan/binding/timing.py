"""When a binding is reconciled again, and when failing reads reach its status."""

from netsteady.model.priority import Priority
from netsteady_readiness.plan.binding.planner import Decision, Next
from netsteady_readiness.plan.binding.snapshot import Snapshot

OUTAGE = 60  # seconds of failing reads after which the status says so; a blip is not worth two writes


def waits_out(snapshot: Snapshot, failing_for: float) -> bool:
    """Whether a read that failed for a transient cause is simply retried, with no plan."""
    binding = snapshot.binding
    gates_to_release = snapshot.cleaning_up and any(not pod.has(binding.gate) for pod in snapshot.gated)
    return not binding.deleting and not gates_to_release and failing_for <= OUTAGE


def recheck_priority(snapshot: Snapshot, decision: Decision, *, gates_wait: bool) -> Priority:
    awaited = snapshot.binding.deleting or decision.absent or decision.surplus or gates_wait
    return Priority.POLL if decision.next is not Next.DRIFT and awaited else Priority.BACKGROUND
