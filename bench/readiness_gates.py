"""How soon gates open, and at what cost in reads, on a simulated clock.

The baselines are a model of aws-load-balancer-controller's loop, not its binary: on a change it registers
and deregisters from its cache, and while a gate waits it reads the group at a fixed period.
"""

import asyncio
import contextlib
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from bench.measure import print_table
from netsteady.aws.budget import Bucket
from netsteady.base.priority import current_priority
from netsteady.model.admission import AdmissionRequest
from netsteady.model.keys import Key
from netsteady_readiness.aws.account import limits
from netsteady_readiness.controller import Readiness
from netsteady_sandbox.aws.elb import Group, HealthCheck
from tests.readiness.simulated import App, World, simulate

POLLS = {"netsteady": None, "1 s poll": 1.0, "15 s poll": 15.0}
# Seconds from registration to health, given the check's interval and a lag that is fixed for each group.
Delay = Callable[[random.Random, float, float], float]
DELAYS: dict[str, Delay] = {
    "one interval, within 0.2 s": lambda chance, interval, lag: interval + lag + chance.uniform(0, 0.2),
    "any time in the first interval": lambda chance, interval, lag: lag + chance.uniform(0, interval),
}
LAGS = (0, 0.2, 0.4, 0.6, 0.8)  # or a fixed poll's result would be the luck of its phase
WRITES_A_SECOND = 4


@dataclass
class Outcome:
    waits: list[float] = field(default_factory=list)  # from healthy to an open gate
    totals: list[float] = field(default_factory=list)  # from ready containers to an open gate
    reads: int = 0
    removals: list[float] = field(default_factory=list)  # from a pod's end to its deregistration


class Rollouts:
    """Replaces pods as a Deployment with a surge of one does, under netsteady or under a fixed poll."""

    def __init__(self, poll: float | None, delay: Callable[[], float]) -> None:
        self.world, self.outcome = World(), Outcome()
        self._poll, self._delay = poll, delay
        self._buckets = [Bucket(limit) for limit in limits(self.world.settings(Readiness))]  # for a poll
        self._healthy_at: dict[tuple[str, str], float] = {}
        self._removed_at: dict[tuple[str, str], float] = {}
        self._changed: dict[Key, asyncio.Event] = defaultdict(asyncio.Event)
        self.world.elb.on_register = self._start_checks
        self.world.api.on_change.append(lambda key: self._changed[key].set() if key.kind == "Pod" else None)

    @contextlib.asynccontextmanager
    async def measuring(self, settle: float) -> AsyncIterator[None]:
        async with contextlib.nullcontext() if self._poll else self.world.running():
            await asyncio.sleep(settle)
            self.world.elb.calls.clear()
            yield
            self.outcome.reads = sum(call.operation.startswith("Describe") for call in self.world.elb.calls)
            for at, operation, params in self.world.elb.calls:
                for target in params["Targets"] if operation == "DeregisterTargets" else ():
                    removed = self._removed_at[params["TargetGroupArn"], f"{target['Id']}:{target['Port']}"]
                    self.outcome.removals.append(at - removed)

    async def replace(self, app: App, old: int, new: int) -> None:
        began = time.monotonic()
        app.add(new)
        if self._poll:
            await self._poll_until_healthy(app, new, self._poll)
        while not self._poll and not app.is_open(new):
            self._changed[app.pod(new)].clear()
            await self._changed[app.pod(new)].wait()
        (target,) = app.targets(new)
        self.outcome.waits.append(time.monotonic() - self._healthy_at[app.name, target])
        self.outcome.totals.append(time.monotonic() - began)
        app.remove(old)
        self._removed_at[app.group.arn, min(app.targets(old))] = time.monotonic()
        if self._poll:
            await self._call(app, "DeregisterTargets", old)

    async def _poll_until_healthy(self, app: App, number: int, period: float) -> None:
        await self._call(app, "RegisterTargets", number)
        state = ""
        while state != "healthy":
            await asyncio.sleep(period)
            state = await self._call(app, "DescribeTargetHealth", number)

    async def _call(self, app: App, operation: str, number: int) -> str:
        address, _, port = min(app.targets(number)).partition(":")
        params = {"TargetGroupArn": app.group.arn, "Targets": [{"Id": address, "Port": int(port)}]}
        for bucket in self._buckets:
            if bucket.covers("Elastic Load Balancing v2", operation):
                await bucket.take(current_priority())
        reply = await self.world.elb.send("elbv2", operation, params)
        return "".join(
            description["TargetHealth"]["State"] for description in reply.get("TargetHealthDescriptions", ())
        )

    def _start_checks(self, group: Group, names: list[str]) -> None:
        for name in names:
            delay = self._delay()
            self._healthy_at[group.name, name] = time.monotonic() + delay
            asyncio.get_running_loop().call_later(delay, group.set_health, "healthy", name)


def rollouts(poll: float | None, interval: float, delay: Delay, pods: int = 20) -> Outcome:
    found = [simulate(_rollout(poll, interval, delay, lag, pods)) for lag in LAGS]
    return Outcome([wait for run in found for wait in run.waits], reads=sum(run.reads for run in found))


async def _rollout(poll: float | None, interval: float, delay: Delay, lag: float, pods: int) -> Outcome:
    chance = random.Random(lag)
    run = Rollouts(poll, lambda: delay(chance, interval, lag))
    app = run.world.app(health_check=HealthCheck(interval=interval))
    app.add(*range(1, pods + 1), serving=True)
    async with run.measuring(settle=5):
        for number in range(1, pods + 1):
            await run.replace(app, number, pods + number)
    return run.outcome


async def crowd(poll: float | None, bindings: int, rolling: int, interval: float) -> Outcome:
    chance = random.Random(1)
    run = Rollouts(poll, lambda: interval + chance.uniform(0, 0.2))
    apps = [run.world.app(f"app-{n}", health_check=HealthCheck(interval=interval)) for n in range(bindings)]
    for app in apps:
        app.add(1, serving=True)

    async def roll(app: App) -> None:
        for number in (1, 2):
            await run.replace(app, number, number + 1)

    async with run.measuring(settle=bindings / 5):
        await asyncio.gather(*map(roll, apps[:rolling]))
    return run.outcome


async def fill(bindings: int, *, webhooks: bool, pods: int = 20) -> Counter[str]:
    """The calls that new bindings cost, until their targets are known to be healthy."""
    world = World()
    async with world.running():
        await asyncio.sleep(30)
        world.elb.calls.clear()
        for number in range(bindings):
            group = world.elb.create_group(f"app-{number}", healthy_after=5)
            spec = {"targetGroupARN": group.arn, "targetType": "ip"}
            submitted = {"metadata": {"name": group.name}, "spec": spec}
            for path, hook in world.manager.service.webhooks().items():
                if webhooks and path.endswith("targetgroupbinding"):
                    assert not (await hook(AdmissionRequest("uid", "CREATE", "shop", submitted))).denial
            App(world.api, group).add(*range(1, pods + 1), gated=False)
        await asyncio.sleep(120)
    assert all(len(group.live()) == pods for group in world.elb.groups.values())
    return Counter(call.operation for call in world.elb.calls if "Subnets" not in call.operation)


async def roll(pods: int, surge: int) -> Counter[str]:
    """The calls of a rollout whose pods take two seconds to start, and five more to turn healthy."""
    run = Rollouts(None, lambda: 5)
    app = run.world.app(health_check=HealthCheck(interval=5))
    app.add(*range(1, pods + 1), serving=True)

    async def replace_every(first: int) -> None:
        await asyncio.sleep(first / 20)
        for number in range(first, pods + 1, surge):
            await asyncio.sleep(2)
            await run.replace(app, number, pods + number)

    async with run.measuring(settle=5):
        await asyncio.gather(*map(replace_every, range(1, surge + 1)))
        await asyncio.sleep(30)
    return Counter(call.operation for call in run.world.elb.calls if "Subnets" not in call.operation)


def calls() -> None:
    cases = {
        "Filling 50 new bindings": lambda: fill(50, webhooks=False),
        "The same, with their admission": lambda: fill(50, webhooks=True),
        "Rolling 100 pods, 25 at a time": lambda: roll(100, 25),
        "Rolling 100 pods, 5 at a time": lambda: roll(100, 5),
    }
    rows = []
    for name, case in cases.items():
        began, made = time.process_time(), simulate(case())
        reads = sum(count for operation, count in made.items() if operation.startswith("Describe"))
        rows.append((name, str(made.total()), str(reads), f"{time.process_time() - began:.2f} s"))
    print_table("readiness: calls to ELB", ("", "Calls", "Reads", "CPU, with the simulation's"), rows)


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def one_rollout() -> None:
    rows = []
    for name, delay in DELAYS.items():
        for interval in (5, 10, 30):
            found = [rollouts(poll, interval, delay) for poll in POLLS.values()]
            cells = (f"{statistics.mean(o.waits):.2f} s, {o.reads / len(o.waits):.1f} reads" for o in found)
            rows.append((name, f"{interval} s", *cells))
    title = "readiness: healthy to gate open, mean of 100 pods (goal: 0.6x the 1 s poll, on half its reads)"
    print_table(title, ("A target turns healthy after", "Interval", *POLLS), rows)


def many_rollouts(bindings: int, rolling: int) -> None:
    interval = 10
    found = [simulate(crowd(poll, bindings, rolling, interval)) for poll in POLLS.values()]
    measures: dict[str, Callable[[Outcome], str]] = {
        "Containers ready to gate open, p99": lambda o: f"{p99(o.totals):.0f} s",
        "Healthy to gate open, p99": lambda o: f"{p99(o.waits):.1f} s",
        "Pod gone to deregistered, p99": lambda o: f"{p99(o.removals):.1f} s",
        "Reads for each pod": lambda o: f"{o.reads / len(o.waits):.1f}",
    }
    title = f"readiness: {rolling} of {bindings} bindings each replace two pods, within 10 calls a second"
    print_table(title, ("", *POLLS), [(name, *map(cell, found)) for name, cell in measures.items()])
    # Each replacement is two writes, and every rolling binding needs its turn.
    allowed = max(interval, 2 * rolling / WRITES_A_SECOND)
    print(f"\nELB's limit on writes allows each binding one pod in {allowed:.0f} s (goal: 1.5x that).")
