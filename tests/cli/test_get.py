"""`get`: each rule as a row over objects, and the command under a Role for one namespace."""

from collections import defaultdict
from datetime import UTC, datetime

import msgspec
import pytest
import yaml

from netsteady.model.objects import timestamp
from netsteady.model.resources import ENDPOINT_SLICES, EVENTS, PODS, SERVICES
from netsteady_cli.get.serving import Survey
from netsteady_cli.objects import Event, Item, Pod
from netsteady_sandbox.api import manifest
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.process import Process
from tests.cli import scenes
from tests.cli.laptop import READ
from tests.cli.test_doctor import NOW, annotated, lease, ours, web

READY = {"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]}
LEASE = "netsteady-readiness"
DOWN = "0 of 2 targets are healthy\nNotServing: The selector app=wbe matches no pod"


def binding(status=READY, **spec):
    found = scenes.binding("web", **spec)
    return found | {"metadata": found["metadata"] | {"uid": "u"}, "status": status}


def route(*conditions, controller=scenes.LATTICE_CONTROLLER):
    said = [{"type": "Accepted", "status": "True"}, *conditions]
    return scenes.route(cart="web") | {
        "status": {"parents": [{"controllerName": controller, "conditions": said}]}
    }


def event(message, at="2030-01-01T11:59:00Z", uid="u", version="1"):
    about = {"uid": uid, "namespace": "default", "name": "web"}
    return manifest(
        "v1",
        "Event",
        "e",
        metadata={"resourceVersion": version},
        involvedObject=about,
        reason="ServingChanged",
        message=message,
        lastTimestamp=at,
    )


def endpoint(name, **conditions):
    return {"addresses": ["10.0.0.1"], "targetRef": {"name": name}, "conditions": conditions}


def rows(objects, refused=()):
    lists = defaultdict(list)
    for obj in objects:
        placed = obj | {"metadata": {"namespace": "default"} | obj["metadata"]}
        lists[obj["kind"]].append(
            msgspec.convert(placed, {"Pod": Pod, "Event": Event}.get(obj["kind"], Item))
        )
    survey = Survey(lambda resource: lists[resource.kind], {(kind, "default") for kind in refused}, NOW)
    return [
        " ".join([f"{row.healthy}/{row.wanted}", row.rollout, *(r.reason for r in row.holds + row.problems)])
        for row in survey.rows()
    ]


APP = [scenes.service("web"), scenes.endpoints("web", endpoint("web-0"))]
GATED = web() | {"status": {"conditions": [{"type": "ContainersReady", "status": "True"}]}}
CASES = {
    "with no warning, ready endpoints are healthy": ([binding(), *APP, web()], "1/1 safe"),
    "a pod that waits for its gate is wanted, and one that leaves or fails is not": (
        [
            binding(),
            GATED,
            scenes.endpoints(
                "web",
                endpoint("web-0", ready=False),
                endpoint("b", ready=False),
                endpoint("c", terminating=True),
            ),
        ],
        "0/1 safe",
    ),
    "two families are one target": ([binding(), *APP, APP[1]], "1/1 safe"),
    "a warning overrules the endpoints": ([binding(), *APP, event(DOWN)], "0/2 safe NotServing"),
    "also when it was combined": (
        [binding(), event(f"(combined from similar events): {DOWN}")],
        "0/2 safe NotServing",
    ),
    "a recovery in the same second ends it": (
        [binding(), *APP, event("2 of 2 targets are healthy", version="10"), event(DOWN, version="9")],
        "1/1 safe",
    ),
    "an old warning is over": ([binding(), *APP, event(DOWN, "2030-01-01T11:40:00Z")], "1/1 safe"),
    "a namesake's is not its own": ([binding(), *APP, event(DOWN, uid="old")], "1/1 safe"),
    "a hold makes a rollout unsafe": (
        [binding(), event("1 of 1 targets are healthy\nBrakeEngaged: until noon")],
        "1/1 unsafe BrakeEngaged",
    ),
    "so does a pause": ([annotated(binding(), "netsteady.io/paused", "true")], "None/0 unsafe Paused"),
    "and a missing gate": ([binding(), *APP, web(gates=())], "1/1 unsafe"),
    "and a short sleep": ([binding(targetGroupProtocol="TCP"), *APP, web()], "1/1 unsafe"),
    "what no controller has seen is not green": ([binding({}), *APP], "None/1 safe NotReconciled"),
    "nor is what a dead controller left": (
        [binding(), *APP, lease(LEASE, "a", "11:59:00")],
        "None/1 unknown NoLeader",
    ),
    "one live Lease is enough, also as it changes hands": (
        [binding(), *APP, lease(LEASE, "a", "11:59:00"), lease(LEASE, "", "11:59:59")],
        "1/1 safe",
    ),
    "another service's Lease says nothing": ([route(), lease(LEASE, "a", "11:59:00")], "0/0 safe"),
    "a team cannot count nodes": ([binding(targetType="instance"), *APP], "None/None safe"),
    "a route's status says that it is ours, and what is wrong": (
        [route({"type": "ResolvedRefs", "status": "False", "reason": "BackendNotFound"})],
        "0/0 safe BackendNotFound",
    ),
    "another controller's is left out": ([route(controller="other")], None),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=list(CASES))
def test_row(objects, expected):
    assert rows(objects) == [expected] * bool(expected)


def test_what_could_not_be_read_is_not_green():
    assert rows([binding(), *APP], [EVENTS]) == ["None/1 safe"]
    assert rows([binding()], [PODS, SERVICES, ENDPOINT_SLICES]) == ["None/None unknown"]


def test_a_role_for_one_namespace_shows_an_outage_with_its_cause(cluster, laptop):
    status = {"observedGeneration": 1}
    bound = cluster.apply(*APP, web(gates=()), scenes.binding("web") | {"status": status})
    laptop.grant()
    laptop.grant({"apiGroups": ["*"], "resources": ["*"], "verbs": READ}, namespace="default")
    shown = laptop.run("-n", "default", "get").stdout
    assert shown.splitlines()[1].split() == ["tgb/web", "1/1", "unsafe", "-", "-"]
    assert "Pod/default/web-0: Its pods lack the gate" in shown

    cluster.apply(event(DOWN, timestamp(datetime.now(UTC)), bound["metadata"]["uid"], ""))

    assert "NotServing: The selector app=wbe" in laptop.run("get", "tgb", "web", "-o", "wide", code=2).stdout
    [row] = yaml.safe_load(laptop.run("get", "bindings", "-o", "yaml", code=2).stdout)["items"]
    assert laptop.json("get", code=2)["items"] == [row]
    assert "found no routes in default" in laptop.run("get", "routes").stderr
    assert "may not list" in laptop.run("get", "-A", code=1).stderr
    laptop.assert_only_read()

    laptop.env["KUBECONFIG"] = str(cluster.kubeconfig())
    assert laptop.json("get", "-A", code=2)["items"] == [row]
    assert "may not list" in laptop.run("--as=guest", "get", "-A", code=1).stderr


def test_an_expired_lease_is_a_problem_to_whoever_may_read_it(cluster, laptop):
    cluster.apply(*APP, web(), scenes.binding("web") | {"status": {"observedGeneration": 1}})
    spec = {"holderIdentity": "a", "renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15}
    cluster.apply(manifest("coordination.k8s.io/v1", "Lease", LEASE, "kube-system", spec=spec))
    shown = laptop.run("get", code=2).stdout
    assert shown.splitlines()[1].split() == ["tgb/web", "?/1", "unknown", "-", "NoLeader"]

    everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": READ}
    laptop.grant()
    laptop.grant(everything, namespace="default")
    team = laptop.run("get")
    assert team.stdout.splitlines()[1].split() == ["tgb/web", "1/1", "safe", "-", "-"] and not team.stderr

    laptop.grant(everything, namespace="kube-system")
    assert "NoLeader" in laptop.run("get", "--system-namespace=kube-system", code=2).stdout


def test_a_watch_prints_each_change_once(cluster, laptop, tmp_path):
    bound = cluster.apply(*APP, web(), scenes.binding("web") | {"status": {"observedGeneration": 1}})
    watch = Process([*laptop.command, "get", "--watch"], tmp_path / "watch.log", laptop.env).start()
    try:
        eventually(lambda: "1/1" in watch.output())
        cluster.apply(event(DOWN, timestamp(datetime.now(UTC)), bound["metadata"]["uid"], ""))
        eventually(lambda: "NotServing" in watch.output())
        cluster.delete("TargetGroupBinding", "web")
        eventually(lambda: "TargetGroupBinding/default/web is gone" in watch.output())
    finally:
        watch.stop()
    lines = map(str.split, watch.output().splitlines())
    assert [words[1] for words in lines if words[:1] == ["tgb/web"]] == ["1/1", "0/2"]


def test_an_ingress_and_a_service_are_explained_by_their_bindings_with_the_deployed_identity(
    cluster, aws, laptop
):
    scenes.SCENES["readiness"].build(cluster, aws)
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    cluster.apply(manifest("networking.k8s.io/v1", "Ingress", "shop", spec={"defaultBackend": backend}))
    cluster.apply(ours("readiness", *laptop.flags("readiness")))
    for typed in ("ing/shop", "svc/web"):
        own, answer = laptop.json("explain", typed, "--from=local")["answers"]
        assert "through TargetGroupBinding/default/web" in own["explanation"][0]
        assert answer["key"] == "TargetGroupBinding/default/web" and answer["writes"]
