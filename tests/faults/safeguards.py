"""The suite can fail: with one safeguard taken out, the fault that it guards against trips an oracle."""

import re
import time
from typing import NamedTuple

from tests.faults import dependency_faults as dependency
from tests.faults import mistakes, runs
from tests.faults import process_faults as process
from tests.faults import wire_faults as wire
from tests.faults.stage import Stage, Violation

# Whether one round trips the oracle depends on timing. The run ends at the first that does.
MOST_ROUNDS = 40


class Case(NamedTuple):
    patch: str  # in launcher.py; commas join several
    service: str
    fault: object
    complaint: str
    replicas: int = 1

    def __str__(self):
        return f"{self.patch}-{self.service}"


def churn_alone(stage):
    time.sleep(2)


CASES = (
    Case("trust_error_replies", "ipam", wire.late_writes, "nodes overlap"),
    Case("trust_absence", "coordinator", wire.lagging_watches, "wrongly NotReady"),
    Case("break_before_make", "readiness", churn_alone, "no healthy target left"),
    Case("no_brake", "lattice", mistakes.listener_renamed, "route went dark"),
    Case("trust_any_gateway", "readiness", process.rewound_cache, "serving target deregistered", replicas=2),
    Case("trust_the_lease", "coordinator", wire.leaders_cut_off, "deposed leader wrote", replicas=2),
    Case(
        "ignore_order", "lattice", wire.aws_server_errors, "misrouted|serving target deregistered|went dark"
    ),
    Case("break_before_make", "lattice", churn_alone, "no healthy target|route went dark"),
    # The brake is a second line of defence, and would hide this loss.
    Case("trust_missing_kinds,no_brake", "lattice", wire.parents_not_served, "went dark|left open|misrouted"),
    # A deleted binding may also miss a target that was just registered, and give up its rule.
    Case(
        "trust_stale_reads",
        "readiness",
        mistakes.hasty_rollback,
        "no healthy target left|gate opened early|rule revoked early",
    ),
    Case("drop_marked_nodes", "readiness", churn_alone, "no healthy target left|fleet lost its rule"),
    Case("revoke_while_draining", "readiness", churn_alone, "rule revoked early"),
    Case("trust_the_cluster_name", "readiness", churn_alone, "another cluster's rule was revoked"),
    Case("share_threads", "readiness", dependency.dependencies_hang, "lost its pace"),
    Case("ignore_freeze", "ipam", mistakes.freeze, "wrote while frozen"),
    Case("fight_back", "coordinator", mistakes.second_writer, "traded writes"),
)


def caught(cluster, case):
    """What the oracle said."""
    try:
        with Stage(cluster, 1, [case.service], case.replicas, ["short_waits", case.patch]) as stage:
            stage.await_calm()  # a fault can only take away what already serves
            runs.storm(stage, [case.fault] * MOST_ROUNDS)
    except Violation as violation:
        if found := re.search(f".*({case.complaint}).*", str(violation)):
            return found[0]
        raise
    raise AssertionError(f"nothing was caught with {case}")
