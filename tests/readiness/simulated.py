"""The readiness service in the simulated world, with bindings and pods to set a scene from."""

import asyncio
import contextlib
import time
from typing import Any

from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import PODS
from netsteady_readiness.controller import Readiness
from netsteady_readiness.model import BINDINGS, GATE_PREFIX
from netsteady_sandbox.aws import SUBNET, VPC
from netsteady_sandbox.aws.elb import Group
from tests import world as simulation
from tests.world import ApiServer, simulate, simulated
from tests.world.account import Account

__all__ = ["simulate", "simulated"]

NAMESPACE = "shop"
READ, REGISTER, DEREGISTER = "DescribeTargetHealth", "RegisterTargets", "DeregisterTargets"
DENIED = AwsError(403, "AccessDenied", "not authorized")
_SLICE_SIZE = 100


class Elb(Account):
    """The account, with shorthands for its target groups."""

    def __init__(self, aws):
        super().__init__(aws)
        self.groups = aws.elb.groups
        self.on_register = lambda group, names: None
        self.on_write.append(self._note_registration)

    @property
    def read_lag(self):
        return self.aws.elb.read_lag

    @read_lag.setter
    def read_lag(self, seconds):
        self.aws.elb.read_lag = seconds

    def create_group(self, name, target_type="ip", **options):
        group = self.aws.elb.create_group(name, target_type, drained_after=300)
        vars(group).update(options)
        return group

    def _note_registration(self, call):
        if call.operation == REGISTER:
            names = [f"{target['Id']}:{target['Port']}" for target in call.params["Targets"]]
            self.on_register(self.groups[call.params["TargetGroupArn"]], names)


class App:
    """A binding, its Service and its pods. It plays the kubelet and the EndpointSlice controller."""

    def __init__(self, api: ApiServer, group: Group, **spec: Any) -> None:
        self._api, self.group, self.name = api, group, group.name
        self.key, self.service = BINDINGS.key(self.name, NAMESPACE), Key("Service", NAMESPACE, self.name)
        self.port, self._endpoints, self._slices = 8080, dict[int, Json](), set[int]()
        self.listed_ready = False  # if not, only its pod can say that an endpoint is wanted
        api.put(self.service, spec={"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]})
        reference = {"serviceRef": {"name": self.name, "port": 80}, "targetType": group.target_type}
        api.put(self.key, spec=reference | {"targetGroupARN": group.arn} | spec)
        self.publish()

    def pod(self, number: int) -> Key:
        return PODS.key(f"{self.name}-{number}", NAMESPACE)

    def targets(self, *numbers: int) -> set[str]:
        return {f"{_address(number)}:{self.port}" for number in numbers}

    def add(self, *numbers: int, gated: bool = True, serving: bool = False) -> None:
        """`serving` pods are healthy targets already, with their gates open."""
        gates, now = [GATE_PREFIX + self.name] * gated, simulation.now()
        true = ["ContainersReady", *(gates if serving else ())]
        conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in true]
        for number in numbers:
            spec = {"nodeName": "node", "readinessGates": [{"conditionType": gate} for gate in gates]}
            status = {"podIPs": [{"ip": _address(number)}], "conditions": conditions}
            self._api.put(self.pod(number), spec=spec, status=status)
        self.select(*self._endpoints, *numbers)
        if serving:
            self.group.register([{"Id": _address(number), "Port": self.port} for number in numbers])
            self.group.set_health("healthy", *self.targets(*numbers))

    def select(self, *numbers: int) -> None:
        """The Service now has just these pods."""
        self._endpoints = {number: self._endpoint(number) for number in numbers}
        self.publish()

    def remove(self, *numbers: int) -> None:
        for number in numbers:
            self._api.delete(self.pod(number))
        if self._endpoints.keys() & set(numbers):
            self.select(*(self._endpoints.keys() - set(numbers)))

    def publish(self) -> None:
        self._slices |= {number // _SLICE_SIZE for number in self._endpoints} or {0}
        for index in self._slices:
            listed = [
                endpoint
                for number, endpoint in sorted(self._endpoints.items())
                if number // _SLICE_SIZE == index
            ]
            self._api.put(
                Key("EndpointSlice", NAMESPACE, f"{self.name}-{index}"),
                metadata={"labels": {"kubernetes.io/service-name": self.name}},
                addressType="IPv4",
                ports=[{"port": self.port}],
                endpoints=listed,
            )

    def gate(self, number: int) -> Json:
        conditions = self._api.objects[self.pod(number)]["status"]["conditions"]
        return next(
            (condition for condition in conditions if condition["type"] == GATE_PREFIX + self.name), {}
        )

    def is_open(self, number: int) -> bool:
        return self.gate(number).get("status") == "True"

    def _endpoint(self, number: int) -> Json:
        meta, conditions = self._api.objects[self.pod(number)]["metadata"], {"ready": self.listed_ready}
        reference = {"kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
        return {"addresses": [_address(number)], "targetRef": reference, "conditions": conditions}


class World(simulation.World):
    """There is one Ready node. `running` starts a replica, and can be used again for a restart."""

    def __init__(self, *flags):
        super().__init__()
        self.aws.ec2.add_vpc("10.0.0.0/8", id=VPC)
        self.aws.ec2.add_subnet("10.0.0.0/8", id=SUBNET)
        self.elb = self.account = Elb(self.aws)
        self.api.latency, self._flags = 0.005, flags
        self.node("node", "i-0000000f")

    def node(self, name: str, instance: str, ready: str = "True", **labels: str | None) -> None:
        self.api.put(
            Key("Node", "", name),
            metadata={"labels": labels},
            spec={"providerID": f"aws:///us-west-2a/{instance}"},
            status={"conditions": [{"type": "Ready", "status": ready}]},
        )

    def app(self, name: str = "web", spec: Json | None = None, **group: Any) -> App:
        return App(self.api, self.elb.create_group(name, **group), **spec or {})

    @contextlib.asynccontextmanager
    async def running(self):
        self.logs = asyncio.get_running_loop().logs
        self.logs.clear()
        async with super().running(Readiness, self.settings(Readiness, *self._flags)) as self.process:
            self.manager = self.process.manager
            yield
        raised = [log for log in self.logs if log["log_level"] == "error"]
        assert not raised, raised[0]


def _address(number: int) -> str:
    return f"10.0.{number // 256}.{number % 256}"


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
