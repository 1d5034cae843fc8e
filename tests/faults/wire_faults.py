"""Faults of the network, the API server and AWS. Each lasts until it has bitten, and then heals."""

import contextlib
import math
import threading
import time
from collections import Counter
from random import Random

from netsteady_sandbox.aws import Hangup, server_error, throttled
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.proxy import refusal
from tests.faults.scenes.base import PATIENCE
from tests.faults.scenes.nodes import MALFORMED_POOL

# For one path from one process: back-off from 5 ms makes a burst, and each change starts another.
BURST, PER_SECOND = 20, 15


def strike(stage, matches, harm, seconds=1.5, times=3, first=lambda: None):
    """Have `harm(call, proceed)` answer the calls that match, for so long and at least so many times."""
    hits = []

    def layer(call, proceed):
        if not matches(call):
            return proceed()
        hits.append(call)
        return harm(call, proceed)

    with stage.traffic.disturbed(layer):
        first()
        time.sleep(seconds)
        eventually(lambda: len(hits) >= times, PATIENCE, f"{times} calls to strike")
    return hits


def _chance(stage, probability):
    random = Random(stage.random.random())
    return lambda: random.random() < probability


def lost_replies(stage):
    def lose(call, proceed):
        proceed()
        raise Hangup

    unlucky = _chance(stage, 0.5)
    strike(stage, lambda call: (call.is_write or call.is_lease) and unlucky(), lose, times=10)


@contextlib.contextmanager
def held_patches(stage):
    """One patch from each service times out, as behind a slow webhook, and lands when the block ends.

    Until then every later write to that object times out too.
    """
    held, choosing = {}, threading.Lock()

    def layer(call, proceed):
        if call.to_aws or call.raw.method != "PATCH" or call.about_broken_object:
            return proceed()
        with choosing:
            path, _ = held.setdefault(call.service, (call.raw.path, proceed))
        return refusal(504) if call.raw.path == path else proceed()

    with stage.holding_patches, stage.traffic.disturbed(layer):
        eventually(lambda: len(held) == len(stage.services), PATIENCE, "a patch from each service")
        yield
        for _, land in held.values():
            with contextlib.suppress(Hangup):
                land()


def late_writes(stage):
    with held_patches(stage):
        # Long enough for other objects to be served, and short enough for these to be there still.
        time.sleep(0.5 * len(stage.services))


@contextlib.contextmanager
def lagging(stage, lag):
    """`lag(request)` comes on top of any other."""
    stage.lags.append(lag)
    try:
        yield
    finally:
        stage.lags.remove(lag)


def lagging_watches(stage):
    """Each kind is late by a different amount, so that changes arrive in an order that never was."""
    salt = stage.random.random()
    with lagging(stage, lambda request: Random(f"{salt} {request.resource}").choice([0, 0, 1, 2])):
        time.sleep(3)


def _some_watches(stage):
    return eventually(lambda: stage.proxy.watches(stage.busiest_gateway()), PATIENCE, "an open watch")


def _cut(watches):
    for watch in watches:
        watch.cut()


def cut_watches(stage):
    _cut(_some_watches(stage))


def half_open_watches(stage):
    silenced = set(_some_watches(stage)[:: stage.random.randint(1, 3)])
    for watch in silenced:
        watch.silence()
    longest = max(int(watch.request.query["timeoutSeconds"]) for watch in silenced)
    # The slack covers the gateway's own, a pause by another fault, and a loaded machine.
    eventually(lambda: silenced.isdisjoint(stage.proxy.watches()), longest + 30, "the gateway hanging up")


def gone_in_the_stream(stage):
    """The events of the last second are never seen."""
    with lagging(stage, lambda request: math.inf):
        time.sleep(1)
        for watch in stage.proxy.watches():
            watch.expire()
        time.sleep(0.1)


def _refusing_once(stage, matches, first):
    """Each client gets one 410 for each path that matches."""
    refused = set()

    def matches_anew(call):
        return not call.to_aws and matches(call.raw) and (call.process, call.raw.path) not in refused

    def refuse(call, proceed):
        refused.add((call.process, call.raw.path))
        return refusal(410)

    strike(stage, matches_anew, refuse, seconds=0.5, times=1, first=first)


def gone_on_resuming(stage):
    _refusing_once(stage, lambda request: request.is_watch, first=lambda: cut_watches(stage))


def gone_on_a_page_token(stage):
    def small_pages(call, proceed):
        if not call.to_aws and "limit" in call.raw.query:
            call.raw.query["limit"] = "2"
        return proceed()

    def relist_until_paged():
        def paged():
            for watch in stage.proxy.watches():
                watch.expire()
            return seen.wait(3)

        eventually(paged, PATIENCE, "a second page")

    def has_token(request):
        if "continue" in request.query:
            seen.set()
        return "continue" in request.query

    seen = threading.Event()
    with stage.traffic.disturbed(small_pages):
        _refusing_once(stage, has_token, first=relist_until_paged)


def _refusals(stage, status):
    """One gateway and every service get this for all but their Leases, and must not hammer."""
    spared = set(stage.gateways) - {stage.busiest_gateway()}
    began = time.monotonic()
    hits = strike(
        stage,
        lambda call: not call.to_aws and not call.is_lease and call.process not in spared,
        lambda call, proceed: refusal(status),
        first=lambda: _cut(stage.proxy.watches()),
    )
    asked = Counter((call.process, call.raw.path, str(call.raw.query.get("fieldSelector"))) for call in hits)
    (who, count), seconds = asked.most_common(1)[0], time.monotonic() - began
    if count > BURST + PER_SECOND * seconds:
        stage.traffic.violations.append(f"hammering: {who} came {count} times in {seconds:.1f} s of {status}")


def too_many_requests(stage):
    _refusals(stage, 429)


def server_errors(stage):
    _refusals(stage, stage.random.choice([500, 502, 503, 504]))


def unauthorized(stage):
    _refusals(stage, 401)


def forbidden(stage):
    _refusals(stage, 403)


def kinds_not_served(stage):
    _not_served(stage, "targetgroupbindings", "httproutes", "serviceexports")


def parents_not_served(stage):
    """Routes are still served, and so are planned without what they refer to."""
    _not_served(stage, "gateways", "gatewayclasses")
    _not_served(stage, "referencegrants", "serviceimports", "iamauthpolicies")


def _not_served(stage, *kinds):
    """They answer 404 and then come back unchanged. Traffic must be left alone."""
    strike(
        stage,
        lambda call: not call.to_aws and call.raw.resource.startswith(kinds),
        lambda call, proceed: refusal(404),
        seconds=2,
        times=2,
        first=lambda: _cut(watch for watch in stage.proxy.watches() if watch.request.resource in kinds),
    )


def crds_removed(stage):
    objects = stage.world.objects
    with stage.world.lock:
        objects.remove_crds("ClusterCIDR", "SpiderCoordinator")
    time.sleep(1)
    with stage.world.lock:
        objects.restore_crds()
        objects.put_malformed(MALFORMED_POOL)


def api_server_restart(stage):
    with stage.world.lock:
        stage.cluster.apiserver.stop()
        stage.cluster.start_apiserver()


def leaders_cut_off(stage):
    """They are still fed, and could still write, but their Leases do not answer."""

    def swallow(call, proceed):
        if call.is_lease and call.process in leaders:
            time.sleep(1)
            raise Hangup
        return proceed()

    leaders = stage.leaders()
    with stage.traffic.disturbed(swallow):
        stage.await_successors(*leaders)
        time.sleep(3)


def aws_throttling(stage):
    def throttle(call, proceed):
        raise throttled(call.raw)

    unlucky = _chance(stage, 0.7)
    strike(stage, lambda call: call.to_aws and unlucky(), throttle, times=10)


def aws_server_errors(stage):
    def fail(call, proceed):
        if after_acting():
            proceed()
        raise server_error(call.raw)

    unlucky, after_acting = _chance(stage, 0.5), _chance(stage, 0.5)
    strike(stage, lambda call: call.to_aws and unlucky(), fail, times=10)


def aws_lists_lag(stage):
    stage.aws.lattice.lag = 2
    time.sleep(2)
    stage.aws.lattice.lag = 0


@contextlib.contextmanager
def reads_lagging(stage, seconds):
    """This comes on top of any other lag."""
    apis = stage.aws.elb, stage.aws.ec2, stage.aws.lattice
    for api in apis:
        api.read_lag += seconds
    try:
        yield
    finally:
        for api in apis:
            api.read_lag -= seconds


def aws_reads_lag(stage):
    with reads_lagging(stage, 2):
        time.sleep(2)


def creations_fail(stage):
    """Groups and associations end in CREATE_FAILED, and must be made again."""
    lattice, failed = stage.aws.lattice, []

    def fails(resource):
        failed.append(resource["id"])
        return resource["kind"] != "service"

    lattice.create_fails = fails
    eventually(lambda: len(failed) >= 3, PATIENCE, "three creations")
    lattice.create_fails = lambda resource: False
