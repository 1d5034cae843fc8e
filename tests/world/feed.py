"""In place of the gateway and its stream: the API server's changes go straight to a service's stores."""

import asyncio

from netsteady.feed.follower import Follower
from netsteady.feed.interest import State

_LISTING = 0.001  # seconds


class Feed(Follower):
    following = True

    def connect(self, api):
        self._api, self._by_kind = api, {}
        self.states = {}  # by kind: the state of a watch that is not simply synced
        self.answers = True  # if not, a refresh waits for a call of `relist`
        for store in self._stores:
            api.kinds[store.resource.plural] = store.resource.kind
            self._by_kind.setdefault(store.resource.kind, []).append(store)

    async def run(self):
        await asyncio.sleep(_LISTING)
        self._api.on_change.append(self._changed)
        try:
            self.relist()
            await asyncio.Event().wait()
        finally:
            self._api.on_change.remove(self._changed)

    def refresh(self):
        super().refresh()
        if self.answers and self._changed in self._api.on_change:
            asyncio.get_running_loop().call_later(_LISTING, self.relist)

    def relist(self):
        """Replay the objects, and report each watch's state."""
        for store in self._stores:
            resource = store.resource
            served = State.NOT_SERVED if str(resource) in self._api.unserved else State.SYNCED
            state = self.states.get(resource.kind, served)
            if state is State.SYNCED and resource.kind not in self._api.late:
                listed = (key for key in self._api.objects if key.kind == resource.kind)
                for key in dict.fromkeys([*listed, *sorted(store.fed_keys())]):
                    self._feed(store, key)
            self.report(store, state)

    def report(self, store, state):
        """Any state but SYNCING also answers a refresh."""
        store.state = state
        store.ever_settled |= state is not State.SYNCING
        store.refresh_asked() if state is State.SYNCING else store.refresh_answered()
        self._on_change()

    def deliver(self, key):
        """The object as it is now, even if its kind is late."""
        for store in self._by_kind.get(key.kind, ()):
            self._feed(store, key)

    def _changed(self, key):
        if key.kind not in self._api.late:
            self.deliver(key)

    def _feed(self, store, key):
        if store.scope.may_hold(key.namespace, key.name):
            store.feed(key, store._project(self._api.encoded(key, store.resource.group)))
