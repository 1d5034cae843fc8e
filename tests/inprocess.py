"""A whole service in the test's process, on a simulated clock, with a dictionary for an API server.

It is for what a reconciler itself does: what it enqueues, reads and remembers. Tests against the real
API server stay the proof of everything else.
"""

import asyncio
import contextlib
import itertools
import json
from unittest import mock

from netsteady.base.flags import parse_settings
from netsteady.controller.manager import Manager
from netsteady.controller.runtime import Runtime
from netsteady.feed.follower import Follower
from netsteady.feed.interest import State
from netsteady.kube.lease import Term
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from tests.coroutines import running

MOMENT = 0.5  # longer than the first few retries


def key_of(obj):
    return Key(obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


def merged(obj, patch):
    parts = {name: obj.get(name, {}) | fields for name, fields in patch.items()}
    return obj | {name: {k: v for k, v in part.items() if v is not None} for name, part in parts.items()}


class World:
    def __init__(self):
        self.objects, self.patches, self.events, self.reads = {}, [], [], []
        self.errors = {}  # for patches, by the object's UID, which is its key as text unless it was given one
        self.latency = {}  # likewise
        self.unserved = set()  # resources, as direct lists find them
        self.term = Term(1, clean=True)
        self._versions = itertools.count(1)

    def store(self, obj):
        """At the API server, with no word to the service."""
        meta = {"uid": str(key_of(obj))} | obj["metadata"]
        obj = obj | {"metadata": meta | {"resourceVersion": str(next(self._versions))}}
        self.objects[key_of(obj)] = obj
        return obj

    async def put(self, *objects):
        for obj in map(self.store, objects):
            self._feed(obj, json.dumps(obj).encode())
        await asyncio.sleep(MOMENT)

    async def remove(self, obj):
        self._feed(self.objects.pop(key_of(obj)), None)
        await asyncio.sleep(MOMENT)

    async def set_state(self, state, *resources):
        """Of these kinds' watches, or of all. Any but SYNCING also answers a refresh."""
        for store in self.runtime.stores:
            if not resources or store.resource in resources:
                store.state, store.ever_settled = state, True
                store.refresh_asked() if state is State.SYNCING else store.refresh_answered()
        self.runtime.notify()
        await asyncio.sleep(MOMENT)

    async def lead(self, term):
        """None stands by. A leader's refresh is left for `set_state` to answer."""
        self.term = term
        self.runtime.term_changed()
        await asyncio.sleep(MOMENT)

    def problems(self):
        return sorted((problem.key.name, problem.problem.reason) for problem in self.manager.problems())

    def metric(self, name, **labels):
        samples = (sample for family in self.manager.service.collect() for sample in family.samples)
        return sum(
            sample.value
            for sample in samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    async def request(self, method, path, *, body, check, **_):
        await asyncio.sleep(self.latency.get(body.get("metadata", {}).get("uid"), 0.001))
        check()
        if "/events" in path:
            self.events.append(body.get("reason"))
            return b"{}"
        name = path.removesuffix("/status").rpartition("/")[2]
        self.patches.append((name, body))
        if error := self.errors.get(body["metadata"]["uid"]):
            raise error
        (obj,) = (obj for obj in self.objects.values() if obj["metadata"]["uid"] == body["metadata"]["uid"])
        if obj["metadata"]["resourceVersion"] != body["metadata"]["resourceVersion"]:
            raise KubeError(409, "Conflict", "the object has been modified")
        obj = self.store(merged(obj, body))
        reply = json.dumps(obj).encode()
        asyncio.get_running_loop().call_soon(self._feed, obj, reply)
        return reply

    async def read(self, resource, key, version="", confirm=False):
        self.reads.append(key.name)
        return json.dumps(self.objects[key]).encode() if key in self.objects else None

    async def read_all(self, resource, decode, namespace="", selectors=None):
        self.reads.append(resource.plural)
        found = (obj for obj in self.objects.values() if _is(obj, resource))
        return None if resource in self.unserved else [decode(json.dumps(obj)) for obj in found]

    def _feed(self, obj, whole):
        key = key_of(obj)
        for store in self.runtime.stores:
            if _is(obj, store.resource) and store.scope.may_hold(key.namespace, key.name):
                store.feed(key, store._project(whole))


def _is(obj, resource):
    return (obj["kind"], obj["apiVersion"]) == (resource.kind, resource.api_version())


@contextlib.asynccontextmanager
async def service(service_type, *flags):
    world = World()
    settings = parse_settings(service_type.settings_type, ("--leader-elect=false", *flags), {})
    with (
        mock.patch.multiple(Follower, following=True, run=mock.AsyncMock()),
        mock.patch.object(Runtime, "term", property(lambda _: world.term)),
    ):
        world.manager = Manager(service_type, settings, world)
        world.runtime = world.manager.runtime
        async with running(world.manager.run(asyncio.Event())):
            await asyncio.sleep(MOMENT)
            await world.set_state(State.SYNCED)
            yield world
