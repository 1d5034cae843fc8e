"""The pod readiness gate."""

from netsteady.model.pods import Pod
from netsteady_lattice.model import PREFIX

GATE = f"{PREFIX}pod-readiness-gate"
INJECT_LABEL = f"{GATE}-inject"
ROUTES_NOTE = "netsteady.io/routes"  # a label or annotation that asks for the gate before the route exists


def waits_only_for_us(pod: Pod) -> bool:
    return GATE in pod.all_gates and pod.ready_but_for(GATE)


def is_waiting(pod: Pod) -> bool:
    """An open gate is final: from then on, Lattice's own health check decides who gets requests."""
    return GATE in pod.all_gates and not pod.has(GATE) and pod.metadata.deletion_timestamp is None
