"""The real readiness service on a simulated clock, with the API server and AWS as objects in memory.

Its reconcilers, queues, token buckets and safeguards are the product's own. Whenever nothing is ready to
run, the clock jumps to the next timer, so minutes take a moment and the machine's load changes no result.
"""

import asyncio
import contextlib
import itertools
import json
import selectors
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar, cast
from unittest import mock

from structlog.testing import capture_logs

from netsteady.aws.budget import Bucket, Limit
from netsteady.base.flags import parse_settings
from netsteady.base.priority import current_priority
from netsteady.controller.manager import Manager
from netsteady.feed.follower import Follower
from netsteady.feed.interest import State
from netsteady.feed.projection import Projection
from netsteady.model.errors import AwsError, KubeError
from netsteady.model.keys import Key
from netsteady.model.objects import Json, timestamp
from netsteady.model.resources import CONFIG_MAPS, PODS, Resource
from netsteady_readiness.aws.account import limits
from netsteady_readiness.controller import Readiness
from netsteady_readiness.model import BINDINGS, GATE_PREFIX
from netsteady_readiness.settings import Settings
from netsteady_sandbox.aws import Refusal
from netsteady_sandbox.aws.elb import Group

T = TypeVar("T")
NAMESPACE = "shop"
_START = 1_800_000_000
_LATENCY = 0.03
_SLICE_SIZE = 100
_KINDS = {resource.plural: resource.kind for resource in (BINDINGS, PODS, CONFIG_MAPS)}


def simulate(main: Coroutine[Any, Any, T]) -> T:
    class Jumping(selectors.DefaultSelector):
        now: float = _START

        def select(self, timeout: float | None = None) -> list[Any]:
            assert timeout is not None and self.now < _START + 86_400, "the simulation waits for ever"
            self.now += timeout + 1e-6  # always a little, or a timer due just now would never fire
            return []

    clock = Jumping()
    with (
        mock.patch.multiple("time", monotonic=lambda: clock.now, time=lambda: clock.now),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
    ):
        return runner.run(main)


class Call(NamedTuple):
    at: float
    operation: str
    params: Json


class Elb:
    """In place of the runtime's AWS session, in front of the stand-in's target groups."""

    def __init__(self, budget: Iterable[Limit]) -> None:
        self.groups: dict[str, Group] = {}
        self.calls: list[Call] = []
        self.read_lag = 0.0
        self.errors: dict[str, AwsError] = {}  # by operation
        self.lost_replies: set[str] = set()  # operations that take effect and then fail
        self.hung: set[str] = set()  # services
        self.on_register: Callable[[Group, list[str]], None] = lambda group, names: None
        self._buckets = [Bucket(limit) for limit in budget if limit.service_id != "EC2"]

    def create_group(self, name: str, target_type: str = "ip", **options: Any) -> Group:
        arn = f"arn:aws:elasticloadbalancing:us-west-2:123456789012:targetgroup/{name}/0"
        fields: Json = {"protocol": "HTTP", "port": 80, "ip_address_type": "ipv4", "drained_after": 300}
        fields |= options
        group = Group(name, arn, "", "vpc-0", target_type, zone_of=lambda *_: "us-west-2a", **fields)
        self.groups[arn] = group
        return group

    async def call(self, service: str, operation: str, params: Json | None = None, **options: Any) -> Json:
        for bucket in self._buckets if service == "elbv2" else ():
            if bucket.covers(bucket.limit.service_id, operation):
                await bucket.take(options.get("priority") or current_priority())
        if check := options.get("check"):
            check()
        await asyncio.sleep(_LATENCY / 2)
        self.calls.append(Call(time.monotonic(), operation, params or {}))
        while service in self.hung:
            await asyncio.sleep(1)
        if error := self.errors.get(operation):
            raise error
        try:
            reply = self._answer(operation, params or {})
        except Refusal as refusal:
            raise AwsError(400, refusal.code, str(refusal)) from None
        await asyncio.sleep(_LATENCY / 2)
        if operation in self.lost_replies:
            raise AwsError(0, "ConnectionClosed", "no reply came")
        return cast(Json, _without_nulls(reply))

    async def list_all(self, service: str, operation: str, params: Json, **options: Any) -> list[Json]:
        await self.call(service, operation, params, **options)
        return [{"CidrBlock": "10.0.0.0/8"}] if operation == "DescribeSubnets" else []

    async def check_credentials(self) -> None:
        pass

    def access_failures(self) -> list[Any]:
        return []

    def _answer(self, operation: str, params: Json) -> Json:
        arn = params.get("TargetGroupArn") or next(iter(params.get("TargetGroupArns", ())), None)
        if arn is None:
            return {"Account": "123456789012", "Vpcs": [{"CidrBlock": "10.0.0.0/8"}]}
        if (group := self.groups.get(arn)) is None:
            raise Refusal("TargetGroupNotFound", "One or more target groups not found")
        if operation == "DescribeTargetGroups":
            return {"TargetGroups": [group.described()]}
        if operation == "DescribeTargetHealth":
            return {
                "TargetHealthDescriptions": group.health(params.get("Targets", []), group.history.stale())
            }
        group.history.record(self.read_lag, lambda: group.targets)
        if operation == "DeregisterTargets":
            group.deregister(params["Targets"])
        else:
            group.register(params["Targets"])
            self.on_register(group, [f"{target['Id']}:{target['Port']}" for target in params["Targets"]])
        return {}


class Api:
    """In place of the API server and the gateway."""

    def __init__(self) -> None:
        self.objects: dict[Key, Json] = {}
        self.errors: dict[str, KubeError] = {}  # by kind
        self.events: list[str] = []
        self.on_change: list[Callable[[Key], None]] = []
        self.late: set[str] = set()  # kinds whose changes do not reach the cache
        self._versions = itertools.count(1)

    def put(self, key: Key, **fields: Any) -> None:
        """Merge these fields into the object, making it if need be."""
        version = str(next(self._versions))
        born = {"name": key.name, "namespace": key.namespace, "uid": f"uid-{version}", "generation": 1}
        whole = _merged(self.objects.get(key) or {"metadata": born}, fields)
        if whole == self.objects.get(key):
            return  # as at the API server, where such a write makes no new version
        whole["metadata"] = whole["metadata"] | {"resourceVersion": version}
        self.objects[key] = whole
        if whole["metadata"].get("finalizers") == [] and whole["metadata"].get("deletionTimestamp"):
            del self.objects[key]
        self._announce(key)

    def delete(self, key: Key) -> None:
        del self.objects[key]
        self._announce(key)

    def encoded(self, key: Key) -> bytes | None:
        return json.dumps(self.objects[key]).encode() if key in self.objects else None

    async def request(
        self, method: str, path: str, *, body: Json, check: Callable[[], None], **_: Any
    ) -> bytes:
        await asyncio.sleep(0.005)
        check()
        plural, name, *_rest = [*path.partition(f"/namespaces/{NAMESPACE}/")[2].split("/"), ""]
        if plural == "events":
            self.events.append(body.get("reason", ""))
            return b"{}"
        key = Key(_KINDS[plural], NAMESPACE, name or body["metadata"]["name"])
        if error := self.errors.get(key.kind):
            raise error
        if method == "DELETE":
            self.delete(key)
        elif method == "PATCH" and key not in self.objects:
            raise KubeError(404, "NotFound", f"{key} not found")
        elif key.kind == PODS.kind:
            (new,), old = body["status"]["conditions"], self.objects[key]["status"]["conditions"]
            by_type = {condition["type"]: condition for condition in old}
            by_type[new["type"]] = _merged(by_type.get(new["type"], {}), new)
            self.put(key, status={"conditions": list(by_type.values())})
        else:
            self.put(key, **body)
        return self.encoded(key) or b'{"kind": "Status"}'

    async def read(
        self, resource: Resource, key: Key, version: str = "", confirm: bool = False
    ) -> bytes | None:
        if error := self.errors.get(key.kind):
            raise error
        return self.encoded(key)

    async def read_all(self, resource: Resource, decode: Callable[[Any], T], *_: Any) -> list[T]:
        return [decode(self.encoded(key)) for key in self.objects if key.kind == resource.kind]

    def _announce(self, key: Key) -> None:
        for listener in self.on_change if key.kind not in self.late else ():
            listener(key)


class App:
    """A binding, its Service and its pods. It plays the kubelet and the EndpointSlice controller."""

    def __init__(self, api: Api, group: Group, **spec: Any) -> None:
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
        gates, now = [GATE_PREFIX + self.name] * gated, timestamp(datetime.fromtimestamp(time.time(), UTC))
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


class World:
    """There is one Ready node. `running` starts a replica, and can be used again for a restart."""

    manager: Manager
    logs: list[Any]

    def __init__(self, *flags: str) -> None:
        fixed = [
            "--cluster-name=shop",
            "--aws-region=us-west-2",
            "--aws-vpc-id=vpc-0",
            "--leader-elect=false",
        ]
        self.settings = parse_settings(Settings, [*fixed, *flags], {})
        self.api, self.elb = Api(), Elb(limits(self.settings))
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
    async def running(self) -> AsyncIterator[None]:
        with mock.patch("netsteady_readiness.aws.account.connect", lambda _: self.elb):
            self.manager = manager = Manager(Readiness, self.settings, cast(Any, self.api))
        manager.runtime.safeguards.now = time.time
        stores = {store.resource.kind: store for store in manager.runtime.stores}
        projections = {kind: Projection(store.paths) for kind, store in stores.items()}

        def feed(key: Key) -> None:
            if key.kind in stores:
                whole = self.api.encoded(key)
                stores[key.kind].feed(key, whole and projections[key.kind].project(whole).value)

        with (
            mock.patch.multiple(Follower, following=True, run=mock.AsyncMock(), catch_up=mock.AsyncMock()),
            capture_logs() as self.logs,
        ):
            task = asyncio.create_task(manager.run(asyncio.Event()))
            await asyncio.sleep(0.001)
            for key in self.api.objects:
                feed(key)
            for store in stores.values():
                store.state, store.fresh, store.ever_settled = State.SYNCED, True, True
            self.api.on_change.append(feed)
            manager.runtime.notify()
            try:
                yield
            finally:
                self.api.on_change.remove(feed)
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task
        raised = [log for log in self.logs if log["log_level"] == "error"]
        assert not raised, raised[0]


def _address(number: int) -> str:
    return f"10.0.{number // 256}.{number % 256}"


def _merged(old: Json, patch: Json) -> Json:
    merged = dict(old)
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merged(merged.get(name) or {}, value) if isinstance(value, dict) else value
    return merged


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
