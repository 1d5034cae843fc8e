"""Runs a netsteady command with changes made to it first: `launcher.py PATCH,... COMMAND FLAGS...`.

This is how the suite takes a safeguard out, so that the product needs no switch for it.
"""

import math
import pkgutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

from netsteady.base.backoff import Backoff
from netsteady.feed.follower import Follower
from netsteady.feed.interest import State
from netsteady.plan import prerequisites
from netsteady.writes.applier import Applier
from netsteady_cli.main import main


def short_waits():
    """No safeguard is lost: deadlines, polls and the longest back-offs are brought within a short run."""
    for module in ("netsteady_gateway.watch", "netsteady.feed.follower"):
        _replace(f"{module}.Backoff", lambda first, cap: Backoff(first, first))
    for name in (
        "plan.pod_gate.POLL",
        "reconcilers.base._USUAL_POLL",
        "aws.tagging._REST",
    ):
        _replace(f"netsteady_lattice.{name}", 1)
    _replace("netsteady_lattice.aws.inventory.USUAL_AGE", 5)
    _replace("netsteady_lattice.reconcilers.gc._PERIOD", 5)
    _replace("netsteady_gateway.watch.WATCH_SECONDS", (5, 7))
    _replace("netsteady_gateway.watch.DEADLINE_SLACK", 2)


def trust_error_replies():
    """Take a write that timed out for one that was refused."""
    _replace("netsteady.model.errors.RemoteError.outcome_unknown", False)


def trust_absence():
    """Believe the cache when it says that a source of the coordinator's is missing."""
    _replace("netsteady_coordinator.cache.Cache.direct", mock.AsyncMock(return_value={}))


def trust_any_gateway():
    """Write from a new gateway's replay, without a fresh list."""
    _replace("netsteady.feed.follower.Follower.refresh", Follower._invalidate)


def trust_the_lease():
    """Lead until told otherwise, however long ago the last renewal was."""
    _replace("netsteady.kube.lease.Elector.term", property(lambda elector: elector._term))


def ignore_order():
    """Send each write as soon as it has the ids that it needs."""
    _replace("netsteady.writes.applier.prerequisites", lambda write: prerequisites(replace(write, after=())))
    _replace(
        "netsteady.controller.reconcile.Applier", lambda send, report, _: Applier(send, report, parallel=16)
    )
    _pass("--rule-settle-time=0")  # that wait orders some writes too, and can hide this loss


def break_before_make():
    _pass("--handover-timeout=0")


def trust_stale_reads():
    """Believe a read of AWS that does not show our own write yet."""
    _replace("netsteady.aws.expectations.Expectations.expect", lambda *given, **more: None)


def trust_missing_kinds():
    """Take a kind that answers 404 for one that has no objects."""

    def take_status(usual, follower, link, number, status):
        usual(follower, link, number, status)
        store = follower._stores[number]
        for key in store.fed_keys() if store.state is State.NOT_SERVED else ():
            store.feed(key, None)

    _wrap("netsteady.feed.follower.Follower._take_status", take_status)
    _replace("netsteady.controller.absences._awaited", mock.AsyncMock(return_value=""))


def drop_marked_nodes():
    """Even when they are all that a group has."""
    module = "netsteady_readiness.plan.selection"
    _wrap(
        f"{module}.is_eligible",
        lambda usual, node, binding: usual(node, binding) and not sys.modules[module].is_marked(node),
    )
    _replace("netsteady_readiness.plan.departures.is_marked", lambda node: False)
    _pass("--brake-hold=0")


def revoke_while_draining():
    _replace("netsteady_readiness.plan.security_groups.planner._draining_behind", lambda *given: set())


def trust_the_cluster_name():
    """Take any security group that is tagged with it for ours."""
    _replace("netsteady_readiness.plan.security_groups.planner._foreign", lambda *given: "")


def share_threads():
    """Let every AWS API draw on one pool, which a hung call uses up."""
    pool = ThreadPoolExecutor(1)
    _replace("netsteady.aws.bulkhead.ThreadPoolExecutor", lambda *given: pool)


def no_brake():
    _pass("--brake-hold=0")


def ignore_freeze():
    """Report a freeze, and go on writing."""

    def only_report(runtime, reason, source=""):
        runtime.holds[source] = reason

    _replace("netsteady.controller.runtime.Runtime.hold_writes", only_report)


def fight_back():
    """Make the same write again at once, however often it has been undone."""
    _replace("netsteady.writes.repeats.THRESHOLD", math.inf)


def _replace(target, value):
    if _is_here(target):
        mock.patch(target, value).start()  # fails if the target has been renamed


def _wrap(target, wrapper):
    """`wrapper` gets the function that it replaces, and then that one's arguments."""
    if _is_here(target):
        usual = pkgutil.resolve_name(target)
        _replace(target, lambda *given, **more: wrapper(usual, *given, **more))


def _is_here(target):
    return target.partition(".")[0] in ("netsteady", f"netsteady_{sys.argv[1]}")


def _pass(flag):
    if sys.argv[1] != "gateway":
        sys.argv.append(flag)


if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        globals()[name]()
    sys.exit(main())
