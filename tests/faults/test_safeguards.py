"""The suite can fail: with one safeguard taken out, the fault that it guards against trips an oracle."""

import pytest

from tests.faults import process_faults as process
from tests.faults import runs
from tests.faults import wire_faults as wire
from tests.faults.stage import Stage, Violation

# Whether one round trips the oracle depends on timing. The run ends at the first that does.
MOST_ROUNDS = 40

CASES = {
    "trust_error_replies": ("ipam", 1, wire.late_writes, "nodes overlap"),
    "trust_absence": ("coordinator", 1, wire.lagging_watches, "wrongly NotReady"),
    "trust_any_gateway": ("readiness", 2, process.rewound_cache, "serving target deregistered"),
    "trust_the_lease": ("coordinator", 2, wire.leaders_cut_off, "deposed leader wrote"),
    "ignore_order": ("lattice", 1, wire.aws_server_errors, "misrouted|serving target deregistered"),
}


@pytest.mark.parametrize("patch", CASES)
def test_the_loss_of_a_safeguard_is_caught(cluster, patch):
    service, replicas, fault, complaint = CASES[patch]
    stage = Stage(cluster, 1, [service], replicas, ["short_waits", patch])
    with pytest.raises(Violation, match=complaint), stage:
        runs.storm(stage, [fault] * MOST_ROUNDS)
