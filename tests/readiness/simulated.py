"""For tests of the whole service on a simulated clock. `asyncio.sleep` costs nothing in them."""

import asyncio
import time

from bench.readiness_simulation import simulate
from netsteady.model.errors import AwsError

READ, REGISTER, DEREGISTER = "DescribeTargetHealth", "RegisterTargets", "DeregisterTargets"
DENIED = AwsError(403, "AccessDenied", "not authorized")


def simulated(test):
    def run(*args, **kwargs):
        simulate(test(*args, **kwargs))

    run.__wrapped__, run.__name__ = test, test.__name__
    return run


async def seconds_until(condition, limit=1000):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < limit, "it never happened"
        await asyncio.sleep(0.05)
    return time.monotonic() - began


def calls(world, operation):
    return [call for call in world.elb.calls if call.operation == operation]


def problems(world):
    return sorted((problem.key.name, problem.problem.reason) for problem in world.manager.problems())


def ready(world, app):
    (condition,) = world.api.objects[app.key]["status"]["conditions"]
    return condition["status"], condition["reason"]


def delete(world, app):
    world.api.put(app.key, metadata={"deletionTimestamp": "2027-01-01T00:00:00Z", "generation": 2})
