"""A controller for which a test sets each key's plan, and the answer to each write. Time is simulated."""

import asyncio
import contextlib
import json
from collections import defaultdict
from unittest import mock

from netsteady.base.settings import ServiceSettings
from netsteady.controller.manager import Manager
from netsteady.controller.service import Reconciler, Service
from netsteady.feed.interest import State
from netsteady.kube.lease import Term
from netsteady.model.errors import KubeError
from netsteady.model.objects import Object
from netsteady.model.resources import CONFIG_MAPS, SERVICES
from netsteady.plan import AwsCall, Plan, Result, Write
from tests.coroutines import running
from tests.world import START, ApiServer, simulated

__all__ = ["key", "rig", "simulated", "stored", "write"]


def key(name):
    return SERVICES.key(name, "default")


def stored(name, **fields):
    meta = {"name": name, "namespace": "default", "uid": name, "resourceVersion": "1"}
    return json.dumps({"metadata": meta | fields.pop("metadata", {}), **fields}).encode()


def write(action, subject="group", params=None, **fields):
    call = AwsCall("elbv2", action, params or {})
    return Write(call=call, action=action, reason="a test", subject=subject, **fields)


class Servers:
    """Gives the answers that a test has set, as both the Kubernetes client and the AWS client."""

    def __init__(self):
        self.sent = []  # seconds since the start, and an AWS operation or a Kubernetes path
        self.events = []
        self.errors = {}  # by operation, or by the last part of a path
        self.objects = {}  # what direct reads find
        self.reads = []
        self.requests = []  # an AWS call's own priority, or a method, a path and a content type
        self.retried = []  # the errors of the attempts before each AWS call's last
        self.failing = []  # what access_failures gives
        self.latency = self.checks = 0

    async def _answer(self, what, check):
        await asyncio.sleep(self.latency)
        check()
        self.sent.append((round(asyncio.get_running_loop().time() - START), what))
        if error := self.errors.get(what):
            raise error

    async def call(self, service, operation, params, *, check, priority, on_retry, **_):
        self.requests.append(priority.priority if priority else "the reconcile's")
        for error in self.retried:
            on_retry(error)
        await self._answer(operation, check)
        return {}

    async def request(self, method, path, *, body, check, content_type):
        if "/events" in path:
            check()
            self.events.append((body.get("type"), body.get("reason")))
            return b"{}"
        self.requests.append((method, path, content_type))
        await self._answer(path.rpartition("/")[2], check)
        return json.dumps({"kind": "Status"} if method == "DELETE" else body).encode()

    async def read(self, resource, key, version="", confirm=False):
        self.reads.append(key)
        if isinstance(found := self.objects.get(key), KubeError):
            raise found
        return found

    async def read_all(self, resource, decode, namespace="", selectors=None):
        found = map(decode, self.objects.values())
        return [obj for obj in found if namespace in ("", obj.metadata.namespace)]

    async def check_credentials(self):
        self.checks += 1

    def access_failures(self):
        return self.failing


class Scripted(Reconciler):
    """Plans what it was told to, less the writes that have been applied since."""

    def __init__(self, store, workers):
        super().__init__("scripted", needs=[store], kinds=["Service"], workers=workers, max_backoff=64)
        self.plans, self.planned, self.hooks = {}, defaultdict(list), []
        self.undone = self.copes = False

    def keys(self):
        return list(self.plans)

    async def plan(self, key):
        self.planned[key.name].append(round(asyncio.get_running_loop().time() - START))
        plan = self.plans.get(key, Plan())
        return await plan() if callable(plan) else plan

    def begin(self, key, plan):
        self.hooks.append(("begin", *(write.action for write in plan.writes)))

    def written(self, key, plan, write, outcome):
        self.hooks.append((write.action, outcome.result))
        if outcome.result is Result.APPLIED and not self.undone and not callable(self.plans[key]):
            self.plans[key] = Plan(tuple(other for other in self.plans[key].writes if other != write))
        return self.copes

    def finished(self, key, plan):
        self.hooks.append(("finished",))


class Rigged(Service):
    name, settings_type, event_source = "rig", ServiceSettings, "rig"

    def __init__(self, runtime, settings):
        super().__init__(runtime, settings)
        self.store = runtime.watch(SERVICES, Object, required=True)
        self.reconcilers = [Scripted(self.store, workers=2)]

    def add_api(self, server):
        return ""


class Rig:
    def __init__(self, manager, servers):
        self.manager, self.runtime, self.servers = manager, manager.runtime, servers
        self.store, (self.reconciler,) = manager.service.store, manager.service.reconcilers
        self.sent = servers.sent

    def want(self, name, *writes, **fields):
        self.script(name, Plan(writes, **fields))

    def script(self, name, plan):
        self.store.feed(key(name), stored(name))
        self.reconciler.plans[key(name)] = plan
        self.reconciler.enqueue(key(name))

    def control(self, **data):
        name = "netsteady-rig-control"
        self.runtime.stores[-1].feed(CONFIG_MAPS.key(name, "default"), stored(name, data=data))

    def synced(self):
        for store in self.runtime.stores:
            store.state, store.fresh = State.SYNCED, True
        self.runtime.notify()

    def lead(self, term):
        """Begin a term, or with None, stand by."""
        self.runtime.elector = mock.Mock(term=term and Term(term, clean=True), stored_holds="")
        self.runtime.term_changed()
        self.synced()

    def problems(self):
        return [(problem.key.name, problem.problem.reason) for problem in self.manager.problems()]


@contextlib.asynccontextmanager
async def rig(resync=0, **options):
    servers = Servers()
    settings = ServiceSettings(**{"leader_elect": False, "control_namespace": "default"} | options)
    manager = Manager(Rigged, settings, servers)
    manager.runtime.aws = servers
    manager.service.reconcilers[0].resync = resync
    manager.runtime.feed.connect(ApiServer())  # which stays empty: the test feeds the stores
    manager.runtime.feed.answers = False
    async with running(manager.run(asyncio.Event())):
        await asyncio.sleep(0.002)
        yield Rig(manager, servers)
