"""A CRD that stops being served, and one that is deleted, at the real API server."""

import asyncio
import types

import pytest

from netsteady.feed.follower import Follower
from netsteady.feed.interest import Scope, State
from netsteady.feed.store import Store
from netsteady.kube.client import Kube
from netsteady.kube.connect import load_credentials
from netsteady.model.errors import Unavailable
from netsteady.model.objects import Object
from netsteady.model.resources import Resource
from netsteady_gateway.local import feed_locally
from netsteady_sandbox.api import manifest
from tests.coroutines import running, until

THINGS = Resource("Thing", "example.com", ("v1",), "things")
A, B = THINGS.key("a", "default"), THINGS.key("b", "default")


def versions(served):
    schema = {"openAPIV3Schema": {"type": "object"}}
    return [{"name": "v1", "served": served, "storage": True, "schema": schema}]


async def test_objects_outlive_their_api_and_a_gateway_but_not_their_crd(cluster):
    names = {"kind": THINGS.kind, "plural": THINGS.plural}
    spec = {"group": THINGS.group, "scope": "Namespaced", "names": names, "versions": versions(True)}
    cluster.apply(manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", str(THINGS), spec=spec))

    def serve(served):
        cluster.patch("CustomResourceDefinition", str(THINGS), {"spec": {"versions": versions(served)}})

    async with Kube(lambda: load_credentials(str(cluster.kubeconfig()), "", ""), "test") as kube:
        store = Store(Scope(THINGS), Object, kube, optional=False)
        follower = Follower("toy", [store], lambda: None)
        service = types.SimpleNamespace(name="toy", kube=kube, feed=follower)
        async with running(feed_locally(service)):
            await until(lambda: store.state is State.SYNCED)
            await kube.request("POST", THINGS.path("default"), body=manifest("example.com/v1", "Thing", "a"))
            await until(lambda: A in store)
            assert await store.read(B) is None
            serve(False)
            while not store.lost:  # the API server keeps a watch open for some seconds, so ask for lists
                follower.refresh()
                await until(lambda: store.fresh)
            for key in (A, B):
                with pytest.raises(Unavailable, match=r"things\.example\.com is not served"):
                    await store.read(key)
        epoch = follower.epoch
        async with running(feed_locally(service)):
            await until(lambda: follower.epoch > epoch and store.fresh)
            assert (store.lost, store.keys()) == (True, [A])
            serve(True)
            await until(lambda: store.state is State.SYNCED)
            await kube.request("POST", THINGS.path("default"), body=manifest("example.com/v1", "Thing", "b"))
            await until(lambda: store.keys() == [A, B])  # so the watch works, and will see the deletions
            await asyncio.to_thread(cluster.delete, "CustomResourceDefinition", str(THINGS))
            await until(lambda: store.state is State.NOT_SERVED)
            assert (store.lost, store.known, store.keys()) == (False, True, [])
