"""One service that calls no AWS API, in the simulated world, with shorthands that wait for it to react."""

import asyncio
import contextlib

from tests import world as simulated

MOMENT = 0.5  # longer than the first few retries


class World(simulated.World):
    def __init__(self):
        super().__init__()
        self.objects, self.patches, self.reads = self.api.objects, [], []
        self.errors = {}  # for patches, by the object's UID, which is its key as text unless it was given one
        self.latency = {}  # likewise
        self.unserved = set()  # resources, as direct lists find them
        self.api.intercept = self._intercept

    @property
    def events(self):
        return self.api.events

    def store(self, obj, quietly=True):
        """At the API server, with no word to the service."""
        key = simulated.key_of(obj)
        meta = {"uid": str(key)} | obj["metadata"]
        return self.api.replace(key, obj | {"metadata": meta}, quietly=quietly)

    async def put(self, *objects):
        for obj in objects:
            self.store(obj, quietly=False)
        await asyncio.sleep(MOMENT)

    async def remove(self, obj):
        self.api.remove(simulated.key_of(obj))
        await asyncio.sleep(MOMENT)

    async def set_state(self, state, *resources):
        """Of these kinds' watches, or of all. Any but SYNCING also answers a refresh."""
        for store in self.runtime.stores:
            if not resources or store.resource in resources:
                self.process.feed.report(store, state)
        await asyncio.sleep(MOMENT)

    async def lead(self, term):
        """None stands by. A leader's refresh is left for `set_state` to answer."""
        self.process.lead(term)
        await asyncio.sleep(MOMENT)

    def problems(self):
        return self.process.problems()

    def metric(self, name, **labels):
        return self.process.metric(name, **labels)

    async def _intercept(self, request):
        if request.method == "GET":
            self.reads.append(request.key.name or request.plural)
            self.api.unserved = set(map(str, self.unserved))
            return
        uid = request.body["metadata"].get("uid")
        await asyncio.sleep(self.latency.get(uid, 0))
        self.patches.append((request.key.name, request.body))
        if error := self.errors.get(uid):
            raise error


@contextlib.asynccontextmanager
async def service(service_type, *flags):
    world = World()
    async with world.running(service_type, world.settings(service_type, *flags)) as world.process:
        world.manager, world.runtime = world.process.manager, world.process.runtime
        world.process.feed.answers = False
        await asyncio.sleep(MOMENT)
        yield world
