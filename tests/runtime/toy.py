"""The smallest service: it copies each ConfigMap's `want` to `have`."""

import asyncio
import contextlib
import json

from netsteady.base.settings import ServiceSettings
from netsteady.controller.manager import Manager
from netsteady.controller.service import Reconciler, Service
from netsteady.kube.connect import connect
from netsteady.model.objects import Model, Object
from netsteady.model.resources import CONFIG_MAPS
from netsteady.plan import Event, Plan, Wait, Write
from netsteady.plan.patches import guarded_patch
from netsteady_gateway.local import feed_locally
from tests.coroutines import running

LATER = Wait("later", "an hour to pass", 3600)


class Data(Model, frozen=True):
    want: str = ""
    have: str = ""


class Note(Object, frozen=True):
    data: Data = Data()


def key(name):
    return CONFIG_MAPS.key(name, "default")


def note(name, version="1", annotations=None, **data):
    meta = {"name": name, "namespace": "default", "uid": name, "resourceVersion": version}
    return json.dumps({"metadata": meta | {"annotations": annotations or {}}, "data": data}).encode()


class Copier(Reconciler):
    def __init__(self, notes):
        super().__init__("toy", needs=[notes], kinds=["ConfigMap"], workers=2)
        self.notes, self.planned = notes, []
        self.may_return = asyncio.Event()
        self.may_return.set()
        notes.on_change(lambda change: self.enqueue(change.key))

    def keys(self):
        return self.notes.keys()

    async def plan(self, key):
        self.planned.append(key)
        found = self.notes.get(key)
        await self.may_return.wait()
        if not found or found.data.want == found.data.have:
            return Plan()
        if found.data.want == "crash":
            raise RuntimeError("a bug")
        if found.data.want == "nonsense":
            return Plan(events=(Event(CONFIG_MAPS, found.metadata, "Warning", "Nonsense", "no"),))
        call = guarded_patch(CONFIG_MAPS, found.metadata, {"data": {"have": found.data.want}})
        return Plan(
            (
                Write(
                    call=call,
                    action="Copy",
                    reason="they differ",
                    wait=LATER if found.data.want == "later" else None,
                ),
            )
        )


class Toy(Service):
    name, settings_type, event_source = "toy", ServiceSettings, "toy"

    def __init__(self, runtime, settings):
        super().__init__(runtime, settings)
        self.copier = Copier(runtime.watch(CONFIG_MAPS, Note, namespace="default"))
        self.reconcilers = [self.copier]

    def add_api(self, server):
        return ""


@contextlib.asynccontextmanager
async def toy(cluster, feed=feed_locally, **options):
    """Yields the manager, and on leaving stops it as a signal would."""
    options = {"leader_elect": False, "lease_name": "toy", "lease_namespace": "default"} | options
    settings = ServiceSettings(kubeconfig=str(cluster.kubeconfig("ipam")), **options)
    async with connect("toy", settings) as kube:
        manager, stop = Manager(Toy, settings, kube), asyncio.Event()
        async with running(manager.run(stop), feed(manager.runtime)) as (work, _):
            yield manager
            stop.set()
            await work
