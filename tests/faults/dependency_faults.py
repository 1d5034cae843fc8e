"""One AWS API hangs, crawls or denies, and the work that does not need it must keep its pace."""

import contextlib
import itertools
import statistics
import time

from netsteady_sandbox.aws import VPC
from netsteady_sandbox.polling import eventually
from tests.faults.scenes.base import PATIENCE

# The APIs that only some work needs, and the service that calls each.
SIDE_APIS = {"ec2": "readiness", "acm": "lattice", "tagging": "lattice"}
ROUNDS = 3
# A round may take this many times as long as one just before the fault, and always this many seconds: the
# machine's load varies. What is looked for is a wait for the dependency, which takes a minute or more.
SLOWER, LEEWAY = 4, 12
_STRANGERS = itertools.count()


def _round(stage, limit):
    """The seconds that it takes to replace a pod, and to edit a route that needs no certificate."""
    world, began, routed = stage.world, time.monotonic(), "lattice" in stage.services
    world.change(lambda world: world.apps.provoke())
    if routed:
        world.change(lambda world: world.routes.provoke())

    def done():
        app = world.apps.quiet
        return world.apps.is_registered(app) and (not routed or world.routes.has_latest_marker(app))

    stage.await_that(lambda: done() or time.monotonic() - began > limit, "a round of unrelated work")
    return time.monotonic() - began


@contextlib.contextmanager
def _strangers_group(stage):
    """netsteady knows the tags of what it has made. Someone else's group makes it ask the tagging API."""
    api, config = stage.aws.client("vpc-lattice"), {"vpcIdentifier": VPC, "protocol": "HTTP"}
    id = api.create_target_group(name=f"stranger-{next(_STRANGERS)}", type="IP", config=config)["id"]
    yield
    eventually(lambda: stage.aws.lattice.one("targetgroup", id=id)["status"] == "ACTIVE")
    api.delete_target_group(targetGroupIdentifier=id)


def _await_a_call(stage, api, fault):
    """The churn seldom needs ACM or the tagging API. The latter is also left alone for a minute after it has
    failed, and a group that is met in that minute never makes a call, so there is a new one each time."""

    def nudge():
        if api == "acm":
            stage.world.change(lambda world: world.mesh.provoke())
        elif api == "tagging":
            strangers.enter_context(_strangers_group(stage))
        time.sleep(1)

    with contextlib.ExitStack() as strangers:
        eventually(lambda: fault.struck or nudge(), PATIENCE, f"a call to {api}")


def _keeps_pace(stage, name, begin, problem="", apis=tuple(SIDE_APIS)):
    """`begin(api)` starts the fault. The churn goes on, and piles up work that needs it."""
    for api in (api for api in apis if SIDE_APIS[api] in stage.services):
        usual = _round(stage, PATIENCE)
        limit = max(SLOWER * usual, LEEWAY)
        with begin(api) as fault:
            _await_a_call(stage, api, fault)
            times = [_round(stage, limit) for _ in range(ROUNDS)]
            if problem and api == "ec2":
                stage.await_problem(SIDE_APIS[api], problem)
        stage.paces.append((f"{api} {name}", usual, statistics.median(times)))
        if max(times) > limit:
            stage.traffic.violations.append(
                f"lost its pace: with {api} {name}, a round of {usual:.1f} s took over {limit:.0f} s"
            )
        stage.check()


def dependencies_hang(stage):
    _keeps_pace(stage, "hung", stage.aws.faults.hang)


def ec2_hangs(stage):
    """The quickest of those: the other two APIs are seldom called."""
    _keeps_pace(stage, "hung", stage.aws.faults.hang, apis=["ec2"])


def dependencies_crawl(stage):
    _keeps_pace(stage, "slow", lambda api: stage.aws.faults.slow(api, seconds=2 * LEEWAY))


def dependencies_deny(stage):
    _keeps_pace(stage, "denied", stage.aws.faults.deny, "AwsAccessDenied")


def registrations_denied(stage):
    """Swaps go on meanwhile, and their old pods must stay."""
    services = {"readiness": "elasticloadbalancing", "lattice": "vpc-lattice"}
    for service in services.keys() & set(stage.services):
        with stage.aws.faults.deny(services[service], "RegisterTargets"):
            stage.await_problem(service, "AwsAccessDenied")
            time.sleep(2)
