"""The merge, compared with what the real kubectl and API server make of the same manifests."""

import json

import pytest

from netsteady.base.settings import ProcessSettings
from netsteady.kube.connect import connect
from netsteady.model.errors import StartupError
from netsteady.model.resources import ENDPOINT_SLICES, NAMESPACES, NODES, SERVICES
from netsteady_cli.manifests.merge import LAST_APPLIED, Rules, applied
from netsteady_cli.manifests.schema import Schema
from netsteady_cli.manifests.server import Server
from netsteady_lattice.model import GATEWAYS, HTTP_ROUTES
from netsteady_sandbox.api import manifest
from tests.cli import scenes

NOW = "2030-01-01T00:00:00Z"
HTTP, ADMIN, DEBUG = (
    {"name": name, "port": port} for name, port in (("http", 80), ("admin", 81), ("debug", 82))
)
OTHERS = {"metadata": {"labels": {"by": "other"}, "annotations": {"by": "other"}, "finalizers": ["a.test/b"]}}


def labelled(obj, **labels):
    return obj | {"metadata": obj["metadata"] | {"labels": labels}}


# A first manifest, somebody else's patch, and a second manifest.
STORIES = {
    SERVICES: (
        labelled(scenes.service("web", ports=[HTTP, ADMIN]), dropped="yes", kept="yes"),
        OTHERS | {"spec": {"ports": [DEBUG]}},
        labelled(
            scenes.service("web", ports=[HTTP | {"targetPort": "web"}], selector={"v": "2"}), kept="yes"
        ),
    ),
    HTTP_ROUTES: (
        scenes.route(cart="cart", menu="menu") | {"status": {"parents": []}},
        OTHERS | {"spec": {"hostnames": ["shop.test"]}},
        manifest(scenes.GATEWAY_API, "HTTPRoute", "shop", spec={"parentRefs": [{"name": "town"}]}),
    ),
    GATEWAYS: (scenes.gateway()[1], OTHERS, labelled(scenes.gateway()[1], only="metadata")),
    NODES: (scenes.node("a", "gpu"), OTHERS | {"spec": {"podCIDR": "10.0.0.0/24"}}, scenes.node("a", "cpu")),
    NAMESPACES: (
        manifest("v1", "Namespace", "shop"),
        OTHERS,
        labelled(manifest("v1", "Namespace", "shop"), a="b"),
    ),
    ENDPOINT_SLICES: (
        scenes.endpoints("web", {"addresses": ["10.0.0.1"]}) | {"ports": [{"port": 80}]},
        OTHERS,
        scenes.endpoints("web", {"addresses": ["10.0.0.2"]}),
    ),
}


def comparable(obj, *, new):
    """Without what the server allocates, or sets only for its own use."""
    obj = json.loads(json.dumps(obj))
    metadata = obj["metadata"]
    metadata["annotations"] = {k: v for k, v in metadata.get("annotations", {}).items() if k != LAST_APPLIED}
    for name in ("managedFields", "resourceVersion", *(("uid", "creationTimestamp") if new else ())):
        metadata.pop(name, None)
    for endpoint in obj.get("endpoints", ()):
        endpoint.setdefault("conditions", {})
    if new and obj["apiVersion"] == "v1":
        spec = obj.setdefault("spec", {})
        for name in ("clusterIP", "clusterIPs", "internalTrafficPolicy", "finalizers", "taints"):
            spec.pop(name, None)
        obj.pop("status", None)
        metadata.pop("generation", None)
    return obj


async def test_the_result_is_what_kubectl_apply_leaves_on_the_server(cluster):
    async with connect("test", ProcessSettings(kubeconfig=str(cluster.kubeconfig()))) as kube:
        server = Server(kube)
        rules = {resource: await server.rules(resource, "v1", "here") for resource in STORIES}
        with pytest.raises(StartupError, match=r"here: the cluster serves no HTTPRoute in .*/v9"):
            await server.rules(HTTP_ROUTES, "v9", "here")

    def stored(obj):
        return cluster.get(obj["kind"], obj["metadata"]["name"])

    def apply_all(step):
        given = {resource: json.loads(json.dumps(story[step])) for resource, story in STORIES.items()}
        for resource, obj in given.items():
            obj["metadata"] |= {"namespace": "default"} if resource.namespaced else {}
        foreseen = [applied(obj, stored(obj), rules[resource], NOW) for resource, obj in given.items()]
        done = cluster.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, given.values())))
        assert done.returncode == 0, done.stderr
        for obj in foreseen:
            assert comparable(obj, new=step == 0) == comparable(stored(obj), new=step == 0)

    apply_all(0)
    for resource, (first, patch, _) in STORIES.items():
        style = "strategic-merge" if rules[resource].built_in else "merge"
        cluster.patch(resource.kind, first["metadata"]["name"], patch, style=style)
    apply_all(2)


SPEC = {
    "type": "object",
    "required": ["port"],
    "properties": {
        "port": {"type": "integer"},
        "mode": {"type": "string", "enum": ["a", "b"], "default": "a"},
    },
}
ANY = {"x-kubernetes-preserve-unknown-fields": True}
RULES = Rules(Schema(ANY | {"properties": {"spec": SPEC}}, {}), built_in=False, has_status=True)
MISTAKES = {
    "a wrong type": ({"port": "80"}, "spec.port must be of type integer, and is '80'"),
    "a misspelt field": ({"port": 80, "mdoe": "a"}, "there is no field spec.mdoe"),
    "a value outside the enum": ({"port": 80, "mode": "c"}, "spec.mode cannot be 'c'; use a, b"),
    "a missing field": ({}, "spec.port is required"),
}


@pytest.mark.parametrize(("spec", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_what_the_server_would_refuse_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        applied(manifest("a.test/v1", "Thing", "a", spec=spec), None, RULES, NOW)


def test_an_exported_object_cannot_set_identity_or_status():
    identity = {"uid": "real", "resourceVersion": "7", "generation": 3, "annotations": {}}
    live = manifest(
        "a.test/v1", "Thing", "a", metadata=identity, spec={"port": 1, "mode": "a"}, status={"ok": 1}
    )
    stale = {"uid": "other", "resourceVersion": "2", "generation": 1, "deletionTimestamp": NOW}
    exported = manifest("a.test/v1", "Thing", "a", metadata=stale, spec={"port": 1}, status={"ok": 0})

    assert applied(exported, live, RULES, NOW) == live
