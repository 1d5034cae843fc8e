"""The whole service in this process, on a simulated clock: minutes of a cluster's life take milliseconds.

AWS is the usual stand-in, called without HTTP. The API server is a dictionary, so whatever depends on its
real behaviour belongs in the live tests.
"""

import asyncio
import contextlib
import copy
import functools
import itertools
import json
import selectors
import time
from datetime import UTC, datetime
from unittest import mock

from structlog.testing import capture_logs

from netsteady.aws.expectations import Expectations
from netsteady.controller.manager import Manager
from netsteady.feed.follower import Follower
from netsteady.feed.interest import State
from netsteady.model.admission import AdmissionRequest
from netsteady.model.errors import AwsError, KubeError
from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady_lattice.controller import Lattice
from netsteady_lattice.model.pods import GATE
from netsteady_lattice.settings import Settings
from netsteady_sandbox.aws import ACCOUNT, REGION, Refusal
from netsteady_sandbox.aws.calls import OWN_KEY, PRODUCT_KEY, Call
from netsteady_sandbox.aws.dataplane.table import snapshot
from netsteady_sandbox.aws.lattice.traffic import matches
from netsteady_sandbox.aws.services import SERVICES
from netsteady_sandbox.product import CLUSTER_NAME

from .scene import Scene

_CLUSTER_SCOPED = ("GatewayClass", "Namespace", "ServiceNetwork")
_STATUSES = {"AccessDenied": 403, "ResourceNotFound": 404, "Conflict": 409, "InternalServer": 500}
_ITEMS = {"GetResources": "ResourceTagMappingList", "ListCertificates": "CertificateSummaryList"}


class Clock(selectors.DefaultSelector):
    """Jumps to the next timer whenever nothing is ready to run."""

    def __init__(self):
        super().__init__()
        self._turns = 0
        self.now = time.time() // 1 - 86_400  # so that a real data plane finds everything in the past

    def select(self, timeout=None):
        self._turns = 0 if timeout else self._turns + 1
        assert self._turns < 20_000, "something spins without waiting"
        self.now += timeout + 1e-6  # or rounding could leave a timer for ever just ahead
        return []


def merged(old, patch):
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    whole = {**(old if isinstance(old, dict) else {})}
    for name, value in patch.items():
        whole[name] = merged(whole.get(name), value)
    return {name: value for name, value in whole.items() if value is not None}


class Objects:
    """Answers both a test, as the sandbox's cluster would, and the service, as its client would."""

    def __init__(self):
        self.stored, self.stores, self.events = {}, [], []
        self.late = set()  # kinds whose changes do not reach the caches
        self._versions = itertools.count(1)

    def apply(self, obj):
        meta = obj["metadata"]
        key = self._key(obj["kind"], meta["name"], meta.get("namespace", "default"))
        born = {"uid": f"uid-{next(self._versions)}", "creationTimestamp": _now()}
        defaults = {"spec": {"ipFamilies": ["IPv4"]}} if key.kind == "Service" else {}
        whole = merged(self.stored.get(key, {"metadata": born, **defaults}), json.loads(json.dumps(obj)))
        whole["metadata"]["namespace"] = key.namespace
        return self._put(key, whole)

    def get(self, kind, name, namespace="default"):
        return self.stored.get(self._key(kind, name, namespace))

    def patch(self, kind, name, body, namespace="default"):
        return self._put(self._key(kind, name, namespace), merged(self.get(kind, name, namespace), body))

    def delete(self, kind, name, namespace="default"):
        self.patch(kind, name, {"metadata": {"deletionTimestamp": _now()}}, namespace)

    def feed(self, key):
        for store in self.stores:
            if store.resource.kind == key.kind:
                store.feed(key, store._project(self._bytes(key)))

    def _put(self, key, whole):
        meta, before = whole["metadata"], self.stored.get(key, {})
        meta["resourceVersion"] = str(next(self._versions))
        meta["generation"] = meta.get("generation", 0) + (whole.get("spec") != before.get("spec"))
        self.stored[key] = whole
        if meta.get("deletionTimestamp") and not meta.get("finalizers"):
            del self.stored[key]
        if key.kind not in self.late:
            self.feed(key)
        return whole

    def _key(self, kind, name, namespace):
        return Key(kind, "" if kind in _CLUSTER_SCOPED else namespace, name)

    def _bytes(self, key):
        return json.dumps(self.stored[key]).encode() if key in self.stored else None

    async def read(self, resource, key, version="", **_):
        return self._bytes(key)

    async def read_all(self, resource, decode, namespace="", selectors=None):
        keys = (key for key in self.stored if key.kind == resource.kind and namespace in ("", key.namespace))
        return [decode(self._bytes(key)) for key in keys]

    async def request(self, method, path, *, body=None, check=lambda: None, **_):
        check()
        if path == "/version":
            return b'{"minor": "34"}'
        if "/events" in path:
            self.events.append((body.get("type"), body["message"]))
            return b"{}"
        if method == "POST":
            return json.dumps(self.apply(body)).encode()
        *_, plural, name = parts = path.removesuffix("/status").split("/")
        kind = next(store.resource.kind for store in self.stores if store.resource.plural == plural)
        stored = self.get(kind, name, namespace := parts[-3])
        if stored is None:
            raise KubeError(404, "NotFound", path)
        if method == "DELETE":
            self.delete(kind, name, namespace)
            return b'{"kind": "Status"}'
        if body["metadata"].get("resourceVersion") not in (None, stored["metadata"]["resourceVersion"]):
            raise KubeError(409, "Conflict", path)
        if kind == "Pod":
            by_type = {condition["type"]: condition for condition in stored["status"]["conditions"]}
            (gate,) = body["status"]["conditions"]
            body = {"status": {"conditions": [*(by_type | {GATE: merged(by_type.get(GATE), gate)}).values()]}}
        return json.dumps(self.patch(kind, name, body, namespace)).encode()


class Account:
    """Calls the stand-in directly, both as the service's client and as a test's own."""

    region = REGION

    def __init__(self, aws):
        self._aws, self.hung = aws, set()  # boto3's names of the APIs that never answer

    def _call(self, service, operation, params, key):
        name = "tagging" if service.startswith("resource") else service
        call = Call(name, operation, json.loads(json.dumps(params)), key)
        try:
            reply = self._aws._dispatch(call, SERVICES[name].model.operation_model(operation), "")
        except Refusal as refusal:
            code = call.error = refusal.code.removesuffix("Exception")
            raise AwsError(_STATUSES.get(code, 400), f"{code}Exception", str(refusal)) from None
        return json.loads(json.dumps(reply), object_hook=_with_times)

    async def call(self, service, operation, params=None, *, check=None, **_):
        await asyncio.sleep(0.01)
        while service in self.hung:
            await asyncio.sleep(1)
        if check:
            check()
        return self._call(service, operation, params or {}, PRODUCT_KEY)

    async def list_all(self, service, operation, params, **_):
        reply = await self.call(service, operation, params)
        assert not reply.get("nextToken")
        return reply[_ITEMS.get(operation, "items")]

    async def check_credentials(self):
        pass

    def access_failures(self):
        return []

    def __getattr__(self, name):
        return lambda **params: self._call("vpc-lattice", name.title().replace("_", ""), params, OWN_KEY)


class World(Scene):
    """A scene whose time passes only in `run`."""

    def __init__(self, aws, loop, *listeners):
        self.aws, self.cluster, self.account, self._loop = aws, Objects(), Account(aws), loop
        aws.client = lambda name: self.account
        aws.lattice.page = aws.lattice.target_page = 100
        super().__init__(self, *listeners)
        self._task, self._endpoints = None, {}

    def start(self, seconds=30, syncing=(), **options):
        """Also a restart: the new process remembers nothing. The kinds in `syncing` never sync."""
        self.stop()
        identity = {"account": ACCOUNT, "cluster_name": CLUSTER_NAME, "vpc": self.vpc}

        async def begin():
            with mock.patch("netsteady_lattice.controller.connect", lambda _: self.account):
                self.manager = Manager(
                    Lattice, Settings(leader_elect=False, **identity | options), self.cluster
                )
            self.service, runtime = self.manager.service, self.manager.runtime
            self.cluster.stores, runtime.safeguards.now = runtime.stores, time.time
            self._task = asyncio.create_task(self.manager.run(asyncio.Event()))
            await asyncio.sleep(0.001)
            for key in [obj for obj in self.cluster.stored if obj.kind not in self.cluster.late]:
                self.cluster.feed(key)
            for store in (store for store in runtime.stores if store.resource.kind not in syncing):
                store.state, store.fresh, store.ever_settled = State.SYNCED, True, True
            runtime.notify()

        self._loop.run_until_complete(begin())
        self.run(seconds)

    def stop(self):
        if self._task:
            for task in (tasks := asyncio.all_tasks(self._loop)):
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))
            self._task, self.cluster.stores = None, []

    def run(self, seconds):
        """Returns the writes that AWS took meanwhile."""
        mark = len(self.lattice.log)
        self._loop.run_until_complete(asyncio.sleep(seconds))
        assert not self._task.done(), self._task.exception()
        return self.lattice.writes(mark)

    def plan(self, name, kind="HTTPRoute"):
        return self._loop.run_until_complete(self.manager.explain(Key(kind, "default", name)))

    def problems(self):
        return {(problem.key.name, problem.problem.reason) for problem in self.manager.problems()}

    def admit(self, pod):
        request = AdmissionRequest("uid", "CREATE", "default", pod)
        return self._loop.run_until_complete(self.service.webhooks()["/mutate-pod"](request))

    def pod(self, name, address, *, gated=False, ready=True):
        """Returns its endpoint. With `ready`, its containers are."""
        conditions = [{"type": "ContainersReady", "status": str(ready), "lastTransitionTime": _now()}]
        status = {"phase": "Running", "podIPs": [{"ip": address}], "conditions": conditions}
        spec = {"readinessGates": [{"conditionType": GATE}] if gated else []}
        uid = self.apply("Pod", name, "v1", spec=spec, status=status)["metadata"]["uid"]
        reference = {"kind": "Pod", "name": name, "uid": uid}
        return {"addresses": [address], "conditions": {"ready": ready and not gated}, "targetRef": reference}

    def gate(self, pod):
        conditions = self.cluster.get("Pod", pod)["status"]["conditions"]
        return next((condition["reason"] for condition in conditions if condition["type"] == GATE), None)

    def conditions(self, name, kind="HTTPRoute", namespace="default"):
        parents = self.cluster.get(kind, name, namespace)["status"]["parents"]
        return {
            condition["type"]: condition["reason"] for parent in parents for condition in parent["conditions"]
        }

    def reached(self, route="shop", path="/", port=80, method="GET"):
        """The targets that may get this request, or the status with which some such request fails."""
        table = snapshot((), self.aws.ec2, self.lattice)
        found = (
            listener
            for (host, at), listener in table.listeners.items()
            if at == port and host.startswith(f"{route}-")
        )
        if (listener := next(found, None)) is None:
            return 404
        action = next(rule["action"] for rule in listener.rules if matches(rule, method, path, {}))
        if "fixedResponse" in action:
            return action["fixedResponse"]["statusCode"]
        groups = [
            table.groups[e["targetGroupIdentifier"]] for e in action["forward"]["targetGroups"] if e["weight"]
        ]
        return {f"{host}:{at}" for group in groups for host, at in group} if all(groups) else 503

    def watch(self, *arguments, **request):
        """A list that gets what `reached` says after each write from now on."""
        answers, earlier = [], self.lattice.after_write
        self.lattice.after_write = lambda call: (
            earlier(call),
            answers.append(self.reached(*arguments, **request)),
        )
        return answers


@contextlib.contextmanager
def simulation(aws, *listeners):
    clock = Clock()
    loop = asyncio.SelectorEventLoop(clock)
    read = lambda: clock.now  # noqa: E731
    with (
        mock.patch.multiple("time", monotonic=read, time=read),
        mock.patch.object(
            Expectations.__init__, "__defaults__", (*Expectations.__init__.__defaults__[:-1], read)
        ),
        mock.patch.multiple(Follower, following=True, run=mock.AsyncMock()),
        mock.patch.object(asyncio, "get_running_loop", lambda: loop),  # a test's edits set timers too
        capture_logs() as logs,
        contextlib.closing(loop),
    ):
        world = World(aws, loop, *listeners)
        try:
            yield world
        finally:
            world.stop()
    assert [log for log in logs if log["log_level"] == "error"] == []


def _now():
    return timestamp(datetime.fromtimestamp(time.time(), UTC))


def _with_times(members):
    """As boto3 gives them."""
    parse = {str: datetime.fromisoformat, float: functools.partial(datetime.fromtimestamp, tz=UTC)}
    return {
        name: parse[type(value)](value) if name.endswith("At") else value for name, value in members.items()
    }
