"""Health checks: which targets get them, and what a run of outcomes makes of a target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ..calls import Json
from ..ec2 import Ec2
from ..elb import Group, Target
from ..health import HealthCheck
from ..lattice import Lattice
from .table import Address, address_of


@dataclass(frozen=True)
class Subject:
    """One registration of a target. A target that is registered again is another subject."""

    key: tuple[str, str, float]  # its group, its name, and when its checks began
    address: Address
    check: HealthCheck
    report: Callable[[bool], None]  # takes whether it is healthy


@dataclass
class Record:
    due: float
    healthy: bool | None = None  # None while it is initial
    contrary: int = 0  # checks in a row whose outcome was not `healthy`

    def note(self, passed: bool, check: HealthCheck) -> bool:
        """Takes one outcome, and says whether it changed the target's health."""
        self.contrary = 0 if passed == self.healthy else self.contrary + 1
        rise = 1 if self.healthy is None else check.healthy_threshold
        if self.contrary < (rise if passed else check.unhealthy_threshold):
            return False
        self.healthy, self.contrary = passed, 0
        return True


def of_elb(group: Group, ec2: Ec2) -> Iterator[Subject]:
    def report(checked: Target, healthy: bool) -> None:
        with group.lock:
            now = group.targets.get(checked.name)
            if now and now.since == checked.since and not now.draining and group.in_use:
                group.set_health("healthy" if healthy else "unhealthy", now.name)

    for target in group.targets.values():
        if group.health_check and group.in_use and not target.draining:
            key = group.arn, target.name, target.since
            yield Subject(key, address_of(target, ec2), group.health_check, partial(report, target))


def of_lattice(lattice: Lattice) -> list[Subject]:
    def report(target: Json, since: float, healthy: bool) -> None:
        with lattice.lock:
            if target["since"] == since:
                target["checked"] = "HEALTHY" if healthy else "UNHEALTHY"

    with lattice.lock:
        return [
            Subject(
                (group["id"], f"{host}:{port}", target["since"]),
                Address(host, port),
                _lattice_check(group["config"]["healthCheck"]),
                partial(report, target, target["since"]),
            )
            for group in lattice.all("targetgroup", used=True)
            for (host, port), target in group["targets"].items()
            if group["config"]["healthCheck"]["enabled"] and "until" not in target
        ]


def _lattice_check(config: Json) -> HealthCheck:
    return HealthCheck(
        interval=config["healthCheckIntervalSeconds"],
        timeout=config["healthCheckTimeoutSeconds"],
        healthy_threshold=config["healthyThresholdCount"],
        unhealthy_threshold=config["unhealthyThresholdCount"],
        protocol=config["protocol"],
        port=config.get("port", 0),
        path=config["path"],
        codes=config["matcher"]["httpCode"],
    )
