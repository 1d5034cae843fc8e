"""Runs a netsteady command with changes made to it first: `launcher.py PATCH,... COMMAND FLAGS...`.

This is how the suite takes a safeguard out, so that the product needs no switch for it.
"""

import sys
from dataclasses import replace
from unittest import mock

from netsteady.base.backoff import Backoff
from netsteady.feed.follower import Follower
from netsteady.plan import prerequisites
from netsteady.writes.applier import Applier
from netsteady_cli.main import main


def short_waits():
    """No safeguard is lost: deadlines, polls and the longest back-offs are brought within a short run."""
    for module in ("netsteady_gateway.watch", "netsteady.feed.follower"):
        _replace(f"{module}.Backoff", lambda first, cap: Backoff(first, first))
    _replace("netsteady_lattice.plan.pod_gate.POLL", 1)
    _replace("netsteady_gateway.watch.WATCH_SECONDS", (5, 7))
    _replace("netsteady_gateway.watch.DEADLINE_SLACK", 2)


def trust_error_replies():
    """Take a write that timed out for one that was refused."""
    _replace("netsteady.model.errors.RemoteError.outcome_unknown", False)


def trust_absence():
    """Believe the mirror when it says that a source of the coordinator's is missing."""
    _replace("netsteady_coordinator.mirror.Mirror.direct", mock.AsyncMock(return_value={}))


def trust_any_gateway():
    """Write from a new gateway's replay, without a fresh list."""
    _replace("netsteady.feed.follower.Follower.refresh", Follower._distrust)


def trust_the_lease():
    """Lead until told otherwise, however long ago the last renewal was."""
    _replace("netsteady.kube.lease.Elector.term", property(lambda elector: elector._term))


def ignore_order():
    """Send each write as soon as it has the ids that it needs."""
    _replace("netsteady.writes.applier.prerequisites", lambda write: prerequisites(replace(write, after=())))
    _replace(
        "netsteady.controller.controller.Applier", lambda send, report, _: Applier(send, report, parallel=16)
    )


def _replace(target, value):
    if target.partition(".")[0] in ("netsteady", f"netsteady_{sys.argv[1]}"):
        mock.patch(target, value).start()  # fails if the target has been renamed


if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        globals()[name]()
    sys.exit(main())
