"""Which change wakes a binding, and how urgently. The test plays the gateway."""

import msgspec
import pytest

from netsteady.base.flags import parse_settings
from netsteady.controller.runtime import Runtime
from netsteady.model.endpoints import SliceLabels, SliceMeta
from netsteady.model.priority import Priority
from netsteady.model.resources import ENDPOINT_SLICES, NODES, PODS, SERVICES
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.inputs import Inputs, visible_priority
from netsteady_readiness.model import BINDINGS
from netsteady_readiness.settings import Settings

from .builders import binding, deleting, endpoint, names, node, pod, service, slice_of

URGENT, CHANGE = Priority.URGENT, Priority.CHANGE
WEB, SERVICE, NODE = BINDINGS.key("web", "shop"), SERVICES.key("web", "shop"), NODES.key("node")
SLICE, OTHER_SLICE = (ENDPOINT_SLICES.key(name, "shop") for name in ("web-a", "other-a"))
READY, UNREADY = endpoint(1, ready=True), endpoint(2, ready=False)
TERMINATING = endpoint(1, ready=False, terminating=True)
UNDECODABLE = "a field is of the wrong type"  # what the gateway sends in place of such an object


def listed(*endpoints, of="web"):
    metadata = SliceMeta(namespace="shop", labels=SliceLabels(of))
    return msgspec.structs.replace(slice_of(*endpoints), metadata=metadata)


def pod_key(number):
    return PODS.key(f"web-{number}", "shop")


class Fed:
    """An `ip` binding `web` with a ready and an unready pod, and an `instance` binding `nodes`."""

    def __init__(self):
        settings = parse_settings(Settings, ["--cluster-name=shop", "--leader-elect=false"], {})
        self.cache = Cache(Runtime("readiness", settings, kube=None), settings)
        self._woken = {}
        Inputs(self.cache).on_change(lambda key, priority: self._woken.setdefault(key.name, priority))
        self.stores = {store.resource.kind: store for store in self.cache.stores}
        nodes = binding(
            "nodes", targetType="instance", targetGroupARN="other", serviceRef={"name": "other", "port": 80}
        )
        self.feed({WEB: binding(), nodes.key: nodes, SERVICE: service(), NODE: node()})
        self.feed({SLICE: listed(READY, UNREADY), pod_key(1): pod(1), pod_key(2): pod(2, gates=())})
        for store in self.cache.stores:
            store.ever_settled = True

    def feed(self, objects):
        """Returns the bindings that were woken, by name."""
        self._woken = {}
        for key, value in objects.items():
            sent = msgspec.json.encode(value) if isinstance(value, msgspec.Struct) else value
            self.stores[key.kind].feed(key, sent)
        return self._woken

    def desired(self):
        return self.cache.desired(self.cache.bindings[WEB], {})


CHANGES = {
    "an edited binding": ({WEB: binding(meta={"generation": 2})}, {"web": CHANGE}),
    "a deleted binding": ({WEB: deleting()}, {"web": URGENT}),
    "its own status": ({WEB: binding(status={})}, {}),
    "its Service going": ({SERVICE: None}, {"web": CHANGE}),
    "another Service": ({SERVICES.key("unbound", "shop"): service()}, {}),
    "a new endpoint": ({SLICE: listed(READY, UNREADY, endpoint(3))}, {"web": CHANGE}),
    "a terminating endpoint": ({SLICE: listed(TERMINATING, UNREADY)}, {"web": URGENT}),
    "a deleted slice": ({SLICE: None}, {"web": URGENT}),
    "another Service's slice": ({OTHER_SLICE: listed(READY, of="unbound")}, {}),
    "the containers of an unready endpoint": ({pod_key(2): pod(2, containers="False")}, {"web": CHANGE}),
    "those of a ready one, which the slice will tell of": ({pod_key(1): pod(1, containers="False")}, {}),
    "a pod that no slice lists": ({pod_key(9): pod(9)}, {}),
    "a node losing touch": ({NODE: node(ready="Unknown")}, {"web": CHANGE, "nodes": URGENT}),
    "a node joining": ({NODES.key("new"): node("new", provider="aws:///z/i-2")}, {"nodes": CHANGE}),
    "a node being scaled away": (
        {NODE: node(taints=[{"key": "ToBeDeletedByClusterAutoscaler"}])},
        {"nodes": URGENT},
    ),
    "a label that nothing selects by": ({NODE: node(labels={"team": "shop"})}, {}),
}


@pytest.mark.parametrize(("change", "woken"), CHANGES.values(), ids=list(CHANGES))
def test_a_change_wakes_the_bindings_that_it_concerns(change, woken):
    assert Fed().feed(change) == woken


def test_a_pod_that_arrives_after_its_endpoint_wakes_the_binding():
    fed = Fed()
    fed.feed({SLICE: listed(endpoint(3, ready=True))})
    assert fed.desired().unknown_pods
    assert fed.feed({pod_key(3): pod(3)}) == {"web": CHANGE}


def test_a_binding_that_goes_wakes_the_other_one_for_its_group():
    fed, rival = Fed(), binding("rival")
    fed.feed({rival.key: rival})
    assert fed.feed({WEB: None}).keys() == {"web", "rival"}


SETTLED = {SLICE: listed(READY), pod_key(1): pod(1, gate=("True",))}
AT_THE_START = {
    "a terminating endpoint": ({SLICE: listed(TERMINATING)}, URGENT),
    "a deleted binding": ({WEB: deleting()}, URGENT),
    "a closed gate": ({pod_key(1): pod(1)}, CHANGE),
    "a generation that nobody has seen": ({WEB: binding(meta={"generation": 2})}, CHANGE),
    "an unready endpoint": ({SLICE: listed(READY, UNREADY)}, Priority.POLL),
    "nothing to be seen": ({}, Priority.BACKGROUND),
}


@pytest.mark.parametrize(("state", "priority"), AT_THE_START.values(), ids=list(AT_THE_START))
def test_after_a_restart_what_is_visibly_wrong_goes_first(state, priority):
    fed = Fed()
    fed.feed(SETTLED | state)
    assert visible_priority(fed.cache, fed.cache.bindings[WEB]) == priority


@pytest.mark.parametrize("key", [SERVICE, SLICE, OTHER_SLICE], ids=str)
def test_an_input_that_does_not_decode_holds_every_removal(key):
    fed = Fed()
    assert not fed.desired().removals_blocked
    assert "web" in fed.feed({key: UNDECODABLE})
    assert (fed.desired().removals_blocked, fed.desired().names) == (f"{key} cannot be decoded", names(1, 2))


def test_containers_variables_stay_off_the_feed():
    paths = Fed().cache.pods.paths
    assert {path[2] for path in paths if path[:2] == ("spec", "containers")} == {"lifecycle", "ports"}
