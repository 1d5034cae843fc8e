"""For random edits, `plan --fail-on=harm` agrees with what requests get once they are applied.

Each of many small applications gets an edit of its own. All are planned, one at a time, and then all are
applied. Kubernetes' own EndpointSlice controller follows the Services, and the stand-ins carry the requests.
NETSTEADY_SEED draws other edits, for more applications.
"""

import copy
import json
import os
import random
from dataclasses import dataclass, field

import pytest
import requests
import yaml

from netsteady_cli import options
from netsteady_cli.main import main
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws.dataplane import DataPlane
from netsteady_sandbox.polling import eventually, settles
from netsteady_sandbox.process import Process
from netsteady_sandbox.product import account_environment, account_flags
from netsteady_sandbox.programs import program
from tests.cli import scenes

SEED = os.environ.get("NETSTEADY_SEED", "")
COLOURS = ("blue", "green")
NO_BUDGET = "--aws-api-throttle=" + ",".join(
    f"{api}:.*=1000:1000"
    for api in ("Elastic Load Balancing v2", "EC2", "VPC Lattice", "Resource Groups Tagging API")
)
FORMS = (
    lambda objects: yaml.safe_dump_all(objects).encode(),
    lambda objects: f"---\n{yaml.safe_dump_all(objects)}---\n".replace("\n", "\r\n").encode("utf-8-sig"),
    lambda objects: json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}).encode("utf-16"),
)


@dataclass
class App:
    """Two Services with a pod each. `front` is the binding or route, which leads to the blue one."""

    name: str
    objects: dict  # by role: "blue", "green" and "front"
    url: str
    paths: list  # those that it is meant to answer
    edits: list = field(default_factory=list)

    def spec(self, role):
        return (
            self.objects[role]["spec"]
            if role in self.objects
            else {"ports": [{}], "rules": [{}], "serviceRef": {}}
        )

    def port(self, **fields):
        self.spec("blue")["ports"][0].update(fields)

    def refer(self, **fields):
        spec = self.spec("front")
        (spec["rules"][0].get("backendRefs", [{}])[0] if "rules" in spec else spec["serviceRef"]).update(
            fields
        )

    def add_rule(self, backend):
        self.paths.append(f"/{backend}")
        self.spec("front")["rules"].append(rule(f"/{backend}", f"{self.name}-{backend}"))


def rule(path, backend):
    return {"matches": [{"path": {"value": path}}], "backendRefs": [{"name": backend, "port": 80}]}


EDITS = {
    "nothing": lambda app: None,
    "a selector typo": lambda app: app.spec("blue").update(selector={"app": "typo"}),
    "a selector swap": lambda app: app.spec("blue").update(selector={"app": f"{app.name}-green"}),
    "the target port by name": lambda app: app.port(targetPort="web"),
    "a target port's name that no pod has": lambda app: app.port(targetPort="wbe"),
    "a target port that no pod has": lambda app: app.port(targetPort=8081),
    "the Service's port alone": lambda app: app.port(port=81),
    "the port on both sides": lambda app: (app.port(port=82), app.refer(name=f"{app.name}-blue", port=82)),
    "another backend": lambda app: app.refer(name=f"{app.name}-green", port=80),
    "a backend typo": lambda app: app.refer(name="typo"),
    "the Service deleted": lambda app: app.objects.pop("blue", None),
    "the other Service deleted": lambda app: app.objects.pop("green", None),
    "the front deleted": lambda app: app.objects.pop("front", None),
}
ROUTE_EDITS = {
    "a new rule": lambda app: app.add_rule("green"),
    "a new rule with a typo": lambda app: app.add_rule("typo"),
    "a parent typo": lambda app: app.spec("front").update(parentRefs=[{"name": "twon"}]),
}


def build(service, number, cluster, aws, plane):
    name, objects = f"app{number}", {}
    for host, colour in enumerate(COLOURS, 1):
        label, ip = f"{name}-{colour}", f"10.0.{number + 1}.{host}"
        container = {"name": "web", "image": "web", "ports": [{"name": "web", "containerPort": 8080}]}
        conditions = [
            {"type": condition_type, "status": "True"} for condition_type in ("ContainersReady", "Ready")
        ]
        spec = {"nodeName": "worker", "containers": [container]}
        status = {"phase": "Running", "podIP": ip, "conditions": conditions}
        cluster.apply(
            manifest("v1", "Pod", label, metadata={"labels": {"app": label}}, spec=spec, status=status)
        )
        plane.add_pod(f"{ip}:8080", label)
        objects[colour] = scenes.service(label)
    if service == "readiness":
        group = aws.elb.create_group(name)
        front = scenes.binding(name, group.arn, serviceRef={"name": f"{name}-blue", "port": 80})
        return App(name, objects | {"front": front}, plane.listen(group), ["/shop"])
    spec = {
        "parentRefs": [{"name": "town"}],
        "hostnames": [f"{name}.test"],
        "rules": [rule("/shop", f"{name}-blue")],
    }
    front = manifest(scenes.GATEWAY_API, "HTTPRoute", name, spec=spec)
    return App(name, objects | {"front": front}, plane.lattice_url(80), ["/shop"])


def serves(app):
    with requests.Session() as session:
        session.trust_env = False
        host = {"Host": f"{app.name}.test"}
        return all(session.get(app.url + path, headers=host, timeout=30).ok for path in app.paths * 2)


def kubectl_apply(cluster, apps):
    text = yaml.safe_dump_all(obj for app in apps for obj in app.objects.values())
    done = cluster.kubectl("apply", "-f", "-", stdin=text)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def endpoint_slices(cluster, tmp_path):
    flags = "--controllers=endpointslice", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200"
    argv = [program("kube-controller-manager"), f"--kubeconfig={cluster.kubeconfig()}", *flags]
    controller = Process(argv, tmp_path / "controller-manager.log").start()
    yield
    controller.stop()


@pytest.mark.parametrize("service", ["readiness", "lattice"])
def test_the_verdict_is_harm_exactly_if_requests_then_fail(
    service, cluster, aws, product, endpoint_slices, tmp_path, monkeypatch, capsys
):
    edits, chance = (
        EDITS | (ROUTE_EDITS if service == "lattice" else {}),
        random.Random(f"{service} {SEED or 1}"),
    )
    # Each verdict reads every route from AWS, so the cost grows as the square of their number.
    firsts = list(edits)[:: 2 if service == "lattice" and not SEED else 1]
    for name, value in account_environment(service, aws).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(options, "configure_logs", lambda level: None)
    flags = "--fail-on=harm", f"--kubeconfig={cluster.kubeconfig()}", NO_BUDGET, *account_flags(service, aws)

    def verdict(app, before):
        for path, objects in (("old", before), ("new", app.objects)):
            (tmp_path / path).write_bytes(chance.choice(FORMS)(list(objects.values())))
        code = main(["plan", service, *flags, f"--base={tmp_path / 'old'}", f"--filename={tmp_path / 'new'}"])
        output = capsys.readouterr()
        assert code != 1, f"{app.edits}: {output}"
        return code == 0

    with DataPlane(aws, longest_interval=0.5) as plane:
        cluster.apply(scenes.node("worker"), *scenes.gateway())
        apps = [build(service, number, cluster, aws, plane) for number in range(len(firsts))]
        kubectl_apply(cluster, apps)
        network = ["--default-service-network=town"] if service == "lattice" else []
        product.start(**{service: ["--handover-timeout=2s", "--brake-hold=0", NO_BUDGET, *network]})
        eventually(lambda: all(map(serves, apps)), 120, "every application to serve")
        product.settle()

        safe, deleted = {}, []
        for app, first in zip(apps, firsts, strict=True):
            before = copy.deepcopy(app.objects)
            app.edits = list(dict.fromkeys([first, *chance.sample(sorted(edits), chance.randrange(2))]))
            for edit in app.edits:
                edits[edit](app)
            deleted += [obj for role, obj in before.items() if role not in app.objects]
            safe[app.name, *app.edits] = verdict(app, before)
        kubectl_apply(cluster, apps)
        for obj in deleted:
            cluster.delete(obj["kind"], obj["metadata"]["name"])
        # No garbage collector runs, which would take a Service's slices with it.
        for endpoint_slice in cluster.list("EndpointSlice"):
            if not cluster.get("Service", endpoint_slice["metadata"]["labels"]["kubernetes.io/service-name"]):
                cluster.delete("EndpointSlice", endpoint_slice["metadata"]["name"])

        def served():
            product.settle(3)  # longer than a handover
            return {(app.name, *app.edits): serves(app) for app in apps}

        settles(served, safe, 60)
    assert set(safe.values()) == {True, False}
