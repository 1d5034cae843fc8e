import json
import math
import time
from collections import Counter

import pytest
import requests

from netsteady_sandbox.aws import VPC, HealthCheck
from netsteady_sandbox.aws.dataplane import Client, DataPlane, Lags
from netsteady_sandbox.aws.dataplane.checks import Record
from netsteady_sandbox.aws.ec2 import Rule
from netsteady_sandbox.polling import eventually, settles

from .test_aws_lattice import NOT_FOUND, rule

OLD, NEW = ({"Id": f"10.0.0.{n}", "Port": 80} for n in (1, 2))


@pytest.fixture
def plane(aws):
    with DataPlane(aws, longest_interval=0.1) as plane:
        yield plane


def ask(url, method="GET", **headers):
    """The pod that answered, or else the status."""
    with requests.Session() as session:
        session.trust_env = False
        reply = session.request(method, url, headers=headers, timeout=30)
    return reply.json()["pod"] if "json" in reply.headers["Content-Type"] else reply.status_code


@pytest.mark.parametrize(
    ("outcomes", "healths"),
    [("+", "h"), ("--", "?u"), ("-+", "?h"), ("+-+--", "hhhhu"), ("--++-+++", "?uuuuuuh")],
)
def test_thresholds_count_checks_in_a_row(outcomes, healths):
    record, seen = Record(due=0), ""
    for outcome in outcomes:
        record.note(outcome == "+", HealthCheck(healthy_threshold=3, unhealthy_threshold=2))
        seen += {None: "?", True: "h", False: "u"}[record.healthy]
    assert seen == healths


def test_requests_go_to_healthy_targets_and_fail_open(aws, plane):
    web = aws.elb.create_group("web")
    url, old, new = (
        plane.listen(web),
        plane.add_pod("10.0.0.1:80", "old"),
        plane.add_pod("10.0.0.2:80", "new"),
    )
    new.status = 500
    assert ask(url) == 503
    web.register([OLD, NEW])
    settles(web.states, {"10.0.0.1:80": "healthy", "10.0.0.2:80": "unhealthy"})
    assert {ask(url) for _ in range(4)} == {"old"}
    old.stop()
    settles(lambda: set(web.states().values()), {"unhealthy"})
    assert {ask(url) for _ in range(4)} == {502, "new"}
    web.deregister([OLD, NEW])
    plane.longest_interval = math.inf
    web.register([NEW])
    assert (web.states(), ask(url)) == ({"10.0.0.1:80": "draining", "10.0.0.2:80": "initial"}, 503)


def test_a_pod_that_does_not_outlive_the_lag_fails_requests(aws, plane):
    web = aws.elb.create_group("web")
    url, old, _ = plane.listen(web), plane.add_pod("10.0.0.1:80", "old"), plane.add_pod("10.0.0.2:80", "new")
    web.register([OLD, NEW])
    settles(lambda: {ask(url), ask(url)}, {"old", "new"})
    plane.lag = 3600
    with Client(url, rate=100) as client:
        eventually(lambda: len(client.answers) == 2)
        assert client.failures == []
        web.deregister([OLD])
        old.stop()
        eventually(lambda: len(client.failures) > 1)
    assert client.failures[0].what.startswith("502 10.0.0.1:80")
    assert client.sent == len(client.failures) + client.answers.total()
    plane.lag, began = 0.5, time.monotonic()
    settles(lambda: {ask(url), ask(url)}, {"new"})
    web.deregister([NEW])
    settles(lambda: ask(url), 503)
    assert time.monotonic() - began >= 0.5


def test_each_kind_of_load_balancer_has_its_own_lag(aws, plane):
    alb, nlb, own = (
        aws.elb.create_group(name, protocol=protocol)
        for name, protocol in {"alb": "HTTP", "nlb": "TCP", "own": "HTTP"}.items()
    )
    plane.add_pod("10.0.0.1:80", "old")
    urls = [plane.listen(alb), plane.listen(nlb), plane.listen(own, lag=3600)]
    for group in (alb, nlb, own):
        group.register([OLD])
    settles(lambda: [ask(url) for url in urls], ["old", "old", 503])
    plane.lag = Lags(alb=0, lattice=0, nlb=3600)
    assert [ask(url) for url in urls] == ["old", 503, 503]
    assert [plane.has_caught_up(group) for group in (alb, nlb, own)] == [True, False, False]


def test_an_instance_is_reached_only_through_its_security_group(aws, plane):
    nodes, balancer = aws.ec2.add_security_group(), aws.ec2.add_security_group()
    instance, web = aws.ec2.add_instance("10.0.0.9", groups=[nodes]), aws.elb.create_group("web", "instance")
    url, _ = plane.listen(web, source=balancer), plane.add_pod("10.0.0.9:30080", "node")
    web.register([{"Id": instance, "Port": 30080}])
    settles(lambda: ask(url), 504)
    aws.ec2.add_rule(nodes, Rule("tcp", 30000, 32767, balancer))
    settles(web.states, {f"{instance}:30080": "healthy"})
    assert ask(url) == "node"


def test_lattice_routes_by_host_path_method_header_and_weight(aws, plane):
    api, url = aws.client("vpc-lattice"), plane.lattice_url(80)
    shop = {"serviceIdentifier": api.create_service(name="shop", customDomainName="shop.test")["id"]}
    listener = api.create_listener(**shop, name="http", protocol="HTTP", defaultAction=NOT_FOUND)["id"]
    groups = {}
    for number, name in enumerate(("blue", "green"), 1):
        made = api.create_target_group(
            name=name, type="IP", config={"vpcIdentifier": VPC, "protocol": "HTTP"}
        )
        groups[name] = {"targetGroupIdentifier": made["id"]}
        api.register_targets(**groups[name], targets=[{"id": f"10.0.0.{number}"}])
        plane.add_pod(f"10.0.0.{number}:80", name)
    canary = {"method": "POST", "headerMatches": [{"name": "track", "match": {"exact": "canary"}}]}
    split = {"forward": {"targetGroups": [groups["blue"] | {"weight": 3}, groups["green"] | {"weight": 1}]}}
    for params in (
        rule(1, forward=groups["green"]) | {"match": {"httpMatch": canary}},
        rule(2) | {"action": split},
    ):
        api.create_rule(**shop, listenerIdentifier=listener, **params)

    def get(path="/cart?x=%2F", method="GET", host="shop.test", **headers):
        return ask(url + path, method, Host=host, **headers)

    for pods in groups.values():
        settles(lambda id=pods["targetGroupIdentifier"]: [*aws.lattice.states(id).values()], ["HEALTHY"])
    assert get() == 404, "it is in no service network"
    network = api.create_service_network(name="net")["id"]
    api.create_service_network_service_association(**shop, serviceNetworkIdentifier=network)
    assert Counter(get() for _ in range(8)) == {"blue": 6, "green": 2}
    assert [get("/", "POST", track="canary"), get("/", track="canary"), get("/", "POST")] == [
        "green",
        404,
        404,
    ]
    assert (get(host="blog.test"), ask(plane.lattice_url(81) + "/cart", Host="shop.test")) == (404, 404)

    api.update_service(**shop, authType="AWS_IAM")
    assert get() == 403
    anyone = {"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "*", "Resource": "*"}]}
    api.put_auth_policy(resourceIdentifier=shop["serviceIdentifier"], policy=json.dumps(anyone))
    assert get() == "blue"
