"""The service as a process, against a real API server and the stand-in for VPC Lattice."""

import itertools
import random
from collections import Counter

import grpc
import pytest

from netsteady.v1 import lattice_pb2 as pb
from netsteady_sandbox.aws import ACCOUNT, REGION, Hangup, Refusal, server_error
from netsteady_sandbox.aws.lattice import SERVICE_LINK, VPC_LINK
from netsteady_sandbox.polling import eventually

from .cases import AT, HTTP, HTTPS, TLS, at, prefix, ref, rule
from .scene import GATEWAY_API, LATTICE_API, PATIENCE, Scene, becomes, to

CHANGE = ["RegisterTargets", "DeregisterTargets"]


def test_a_route_follows_its_service_with_the_fewest_writes_and_explains_itself(product):
    scene = Scene(product)
    lattice, menu = scene.lattice, scene.backend("menu")
    scene.route("shop", rule("/cart", "cart"), rule("/", "menu", "mneu"))
    product.start(lattice=[])
    scene.joined(1)
    scene.reports("shop", Accepted="Accepted", ResolvedRefs="BackendNotFound")
    assert [lattice.route("shop-default", path=path) for path in ("/cart", "/")] == [404, [to(menu)]]
    assert len(lattice.writes()) == 8

    domain = lattice.one("service")["dnsEntry"]["domainName"]
    becomes(lambda: scene.cluster.read("Gateway", "town")["status"]["addresses"][0]["value"], domain)
    trace = scene.api.Trace(pb.TraceRequest(host=domain.upper(), path="/cart/1?x=y"))
    assert (trace.route, trace.live.route_rule, trace.live.status_code) == ("HTTPRoute/default/shop", 0, 404)
    assert "Left out: Service/default/cart does not exist." in trace.explanation
    trace = scene.api.Trace(pb.TraceRequest(host="shop-default"))
    assert (trace.live.shares[0].backend, trace.groups[0].targets) == (
        "Service/default/menu",
        {menu: "HEALTHY"},
    )
    assert scene.api.Trace(pb.TraceRequest(host=domain, port=81)).explanation == [
        "Nothing listens on port 81."
    ]
    models = scene.api.GetRoute(pb.GetRouteRequest(key=trace.route))
    for model in (models.wanted, models.live):
        assert [rule.match for rule in model.listeners[0].rules] == ["/cart", "/cart/*", "/*", ""]
        assert (model.networks, list(model.groups[0].targets)) == (["town"], [menu])
    assert [route.state for route in scene.api.ListRoutes(pb.ListRoutesRequest()).routes] == ["degraded"]
    assert product["lattice"].metric("netsteady_lattice_routes", state="degraded") == 1
    assert "Create Service/default/cart" in product["lattice"].plan(trace.route).remedies[0]
    for request, code in (
        ({"host": "nowhere"}, "NOT_FOUND"),
        ({"host": domain, "path": "x"}, "INVALID_ARGUMENT"),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            scene.api.Trace(pb.TraceRequest(**request))
        assert caught.value.code().name == code

    mark = len(lattice.log)
    scene.serves("shop", [to(scene.backend("cart"))], path="/cart")
    becomes(
        lambda: lattice.writes(mark), ["CreateTargetGroup", "RegisterTargets", "UpdateRule", "UpdateRule"]
    )
    product.settle()

    mark = len(lattice.log)
    scene.endpoints("cart", "10.9.0.1")
    scene.serves("shop", [to("10.9.0.1:8080")], path="/cart")
    product.settle()
    calls = [
        call.operation for call in lattice.log[mark:] if call.params.keys() - {"maxResults", "nextToken"}
    ]
    assert calls in (["ListTargets", *CHANGE], CHANGE), "a recent read is not repeated"
    mark = len(lattice.log)
    product.assert_restart_writes_nothing()
    assert sum(call.operation == "GetRule" for call in lattice.log[mark:]) == 3, (
        "one pass reads each rule once"
    )

    mark = len(lattice.log)
    scene.cluster.delete("Service", "cart")
    becomes(
        lambda: lattice.writes(mark), ["UpdateRule", "UpdateRule", "DeregisterTargets", "DeleteTargetGroup"]
    )
    assert lattice.route("shop-default", path="/cart") == 404
    assert any("/services/cart" in line for line in scene.cluster.requests("get")), (
        "absence is confirmed first"
    )

    lattice.delay = 0.5
    scene.cluster.delete("Gateway", "town")
    scene.delete("HTTPRoute", "shop")
    becomes(lambda: [resource["kind"] for resource in lattice.all()], ["servicenetwork"])
    becomes(lambda: scene.cluster.get("Gateway", "town"), None)


def test_what_the_old_controller_made_is_kept_its_litter_is_swept_and_nothing_foreign_is_touched(product):
    scene = Scene(product)
    lattice, west = scene.lattice, f"{ACCOUNT}/west/{scene.vpc}"
    scene.apply("Namespace", "pay", "v1")
    cart, till = scene.backend("cart"), scene.backend("till", "pay")
    scene.route("shop", rule("/cart", "cart"), rule("/checkout", ref("till", namespace="pay")))
    groups = (
        scene.plant_group("cart", "shop", cart),
        scene.plant_group("till", "shop", till, ServiceNamespace="pay"),
    )
    scene.plant_service("shop", dict(zip(("/cart", "/checkout"), groups, strict=True)))
    scene.plant_service("stripped", {"/": scene.plant_group("cart", "stripped", cart)})
    scene.plant_service("moving", {"/": scene.plant_group("cart", "moving", ManagedBy=west)}, west)
    scene.plant_group("cart", "gone", cart, ClusterName="north", ManagedBy=None)
    kept = {resource["id"] for resource in lattice.all()}
    for kind in ("HTTPRoute", "GRPCRoute", "TLSRoute"):
        scene.plant_group("cart", "gone", cart, SourceTypeKey=kind)
    scene.plant_group("cart", None, cart, SourceTypeKey="ServiceExport")

    product.start(lattice=["--dry-run", "--aws-api-throttle=VPC Lattice:.=500:500"])
    eventually(lambda: product["lattice"].metric("netsteady_pending_writes") >= 8, PATIENCE)
    planned = product["lattice"].plan("HTTPRoute/default/shop").writes
    assert [write.action for write in planned] == ["AddFinalizer", "UpdateStatus", "Annotate"]
    assert product.writes() == ()

    mark = len(lattice.log)
    product.start(lattice=[], env={"DISABLE_TAGGING_SERVICE_API": "True"})
    becomes(lambda: {resource["id"] for resource in lattice.all()}, kept)
    scene.reports("shop", Accepted="Accepted", ResolvedRefs="ResolvedRefs")
    product.settle()
    assert Counter(lattice.writes()) == {"DeregisterTargets": 4, "DeleteTargetGroup": 4}
    assert {call.service for call in lattice.log[mark:]} == {"vpc-lattice"}
    assert product["lattice"].metric("netsteady_lattice_orphaned_services") == 1
    assert "ReferenceGrant" in scene.conditions("shop")["Accepted"]["message"]

    scene.route("moving", rule("/", "cart"))
    scene.reports("moving", Accepted="Conflicted")
    assert len(lattice.writes()) == 8
    litter = scene.plant_group("cart", "shop", cart, ServicePort="81")
    scene.route("moving", rule("/", "cart"), notes={"allow-takeover-from": west, "tags": "team=blue"})
    scene.serves("moving", [to(cart)])

    def theirs():
        return [item["kind"] for item in lattice.all() if item["tags"].get(AT + "ManagedBy") == west]

    becomes(theirs, ["targetgroup"])
    becomes(lambda: sum(resource["tags"].get("team") == "blue" for resource in lattice.all()), 5)
    becomes(lambda: lattice.all(id=litter), [])  # no change announces it, so only a later sweep can find it


def test_bad_input_and_refusals_show_in_conditions_while_everything_else_keeps_serving(product):
    scene = Scene(product, network=False)
    lattice, cart = scene.lattice, scene.backend("cart")
    scene.backend("menu")
    lattice.quotas["targetgroup"] = 1
    by_query = rule([{"queryParams": [{"name": "q", "value": "1"}]}], "cart")
    scene.route("shop", rule("/", "cart"), rule("/menu", "menu"), by_query)
    scene.route("twin", notes={"service-name-override": "shop-default"})
    scene.route("svc")
    product.start(lattice=[])
    scene.serves("shop", [to(cart)])
    scene.reports("shop", Accepted="Accepted", PartiallyInvalid="UnsupportedValue", Programmed="AwsRefused")
    assert "ServiceQuotaExceededException" in scene.conditions("shop")["Programmed"]["message"]
    assert lattice.route("shop-default", path="/menu") == 500
    scene.reports("twin", Accepted="Conflicted")
    scene.reports("svc", Accepted="UnsupportedValue")
    eventually(
        lambda: {"FailedBuildModel", "FailedDeployModel"} <= scene.cluster.event_reasons("HTTPRoute", "shop")
    )
    product.settle()
    assert sum(bool(call.error) for call in lattice.log) <= 4, "a refusal is retried slowly"

    scene.client.create_service_network(name="town")
    scene.route("shop", rule("/", "cart"))
    scene.reports("shop", PartiallyInvalid=None, Programmed=None)
    scene.joined(1)

    lattice.rejects = lambda target: target["id"] == "10.9.0.2"
    scene.endpoints("cart", "10.9.0.1", "10.9.0.2")
    scene.serves("shop", [to("10.9.0.1:8080")])
    scene.reports("shop", Programmed="AwsRefused")
    assert "10.9.0.2:8080" in scene.conditions("shop")["Programmed"]["message"]
    lattice.rejects = lambda target: False
    scene.serves("shop", [to("10.9.0.1:8080", "10.9.0.2:8080")])
    registered = [call.params["targets"] for call in lattice.log if call.operation == "RegisterTargets"]
    assert registered[-1] == [{"id": "10.9.0.2", "port": 8080}]
    scene.reports("shop", Programmed=None)

    def fail_reads(call, proceed):
        if call.operation in ("ListRules", "ListTargetGroups"):
            raise Refusal("AccessDenied")
        return proceed()

    mark, product.aws.intercept = len(lattice.log), fail_reads
    scene.route("shop", rule("/only", "cart"))
    eventually(lambda: "refused a read" in scene.conditions("shop")["Programmed"]["message"])
    scene.endpoints("cart", "10.9.0.1")
    scene.serves("shop", [to("10.9.0.1:8080")])
    assert lattice.writes(mark) == ["DeregisterTargets"], (
        "a failed read removes nothing, and holds up no target"
    )

    product.aws.intercept = lambda call, proceed: proceed()
    scene.reports("shop", Programmed=None)
    scene.delete("HTTPRoute", "twin")
    scene.delete("HTTPRoute", "shop")
    becomes(lambda: [resource["kind"] for resource in lattice.all()], ["servicenetwork"])


def test_grpc_tls_certificates_dns_grants_and_a_gateway_that_stops_accepting(product):
    secure = HTTPS | {"tls": {"mode": "Terminate", "certificateRefs": [{"name": "never-read"}]}}
    scene = Scene(product, secure, TLS | {"port": 8443}, network=False)
    lattice, cluster = scene.lattice, scene.cluster
    arn = f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/wild"
    names = {"DomainName": "*.example.com", "SubjectAlternativeNameSummaries": ["*.example.com"]}
    lattice.certificates.append(
        {"CertificateArn": arn, "Status": "ISSUED", "KeyAlgorithm": "RSA_2048"} | names
    )
    scene.apply("Namespace", "pay", "v1")
    till, vault = scene.backend("till", "pay"), scene.backend("vault")
    pay = rule([{"method": {"service": "Till"}}], ref("till", namespace="pay"))
    scene.route("pay", pay, kind="GRPCRoute", hostnames=["pay.example.com"])
    scene.route("vault", {"backendRefs": [ref("vault")]}, kind="TLSRoute", hostnames=["vault.example.com"])
    product.start(
        lattice=[], env={"DEFAULT_SERVICE_NETWORK": "shared", "ENABLE_SERVICE_NETWORK_OVERRIDE": "true"}
    )
    call = {"port": 443, "method": "POST", "path": "/Till/Pay"}
    scene.serves("vault", [to(vault)], port=8443)
    scene.reports("pay", "GRPCRoute", ResolvedRefs="RefNotPermitted")
    scene.joined(2)
    assert {
        link["serviceNetworkName"] for kind in (SERVICE_LINK, VPC_LINK) for link in lattice.all(kind)
    } == {"shared"}
    assert lattice.one("service", name="pay-default")["certificateArn"] == arn

    asker = {"group": GATEWAY_API.partition("/")[0], "kind": "GRPCRoute", "namespace": "default"}
    grant = {"from": [asker], "to": [{"group": "", "kind": "Service"}]}
    scene.apply("ReferenceGrant", "grant", namespace="pay", spec=grant)
    scene.serves("pay", [to(till)], **call)
    scene.delete("ReferenceGrant", "grant", "pay")
    scene.serves("pay", 404, **call)

    def record():
        return [
            (e["dnsName"], *e["targets"]) for e in cluster.read("DNSEndpoint", "pay-dns")["spec"]["endpoints"]
        ]

    right = [("pay.example.com", lattice.one("service", name="pay-default")["dnsEntry"]["domainName"])]
    becomes(record, right)
    cluster.patch("DNSEndpoint", "pay-dns", {"spec": {"endpoints": []}})
    becomes(record, right)
    scene.route("pay", pay, kind="GRPCRoute")
    becomes(lambda: cluster.get("DNSEndpoint", "pay-dns"), None)

    scene.delete("GatewayClass", "lattice")
    scene.gateway(secure)
    scene.reports("vault", "TLSRoute", Accepted="NotAllowedByListeners")
    scene.serves("vault", None, port=8443)
    becomes(scene.groups, [])
    scene.joined(1)
    assert (len(lattice.all("service")), lattice.route("pay-default", **call)) == (2, 404)

    blue = {"from": "Selector", "selector": {"matchLabels": {"team": "blue"}}}
    scene.gateway(secure | {"allowedRoutes": {"namespaces": blue}})
    scene.apply(
        "GRPCRoute", "till", namespace="pay", spec={"parentRefs": [{"name": "town", "namespace": "default"}]}
    )
    eventually(lambda: cluster.read("GRPCRoute", "till", "pay")["status"]["parents"])
    assert lattice.all("service", name="till-pay") == []
    cluster.patch("Namespace", "pay", {"metadata": {"labels": {"team": "blue"}}})
    becomes(lambda: lattice.route("till-pay", **call), 404)


def test_an_export_is_imported_and_outlives_its_importer(product):
    scene = Scene(product)
    cluster, cart = (
        scene.cluster,
        scene.backend("cart", metadata={"finalizers": ["service.ki8s.aws/resources"]}),
    )
    scene.route("shop", rule("/", {"name": "basket", "kind": "ServiceImport"}))
    spec = {"type": "ClusterSetIP", "ports": []}
    scene.apply("ServiceImport", "basket", LATTICE_API, notes={"export-name": "cart"}, spec=spec)
    product.start(lattice=[])
    scene.reports("shop", ResolvedRefs="BackendNotFound")
    scene.apply("ServiceExport", "cart", LATTICE_API, notes={"federation": "amazon-vpc-lattice"})
    scene.serves("shop", [to(cart)])
    scene.endpoints("cart", "10.9.0.1")
    scene.serves("shop", [to("10.9.0.1:8080")])
    scene.delete("Service", "cart")
    scene.serves("shop", [to()])

    cluster.delete("ServiceExport", "cart")
    eventually(lambda: "FailedDeployModel" in cluster.event_reasons("ServiceExport", "cart"))
    assert cluster.read("ServiceImport", "basket")["metadata"]["finalizers"] == [
        "serviceimport.k8s.aws/resource"
    ]
    scene.delete("ServiceImport", "basket")
    scene.serves("shop", 404)
    becomes(lambda: cluster.get("ServiceExport", "cart"), None)
    assert scene.groups() == []

    theirs = scene.plant_group("far", None, "10.8.0.1:80", ClusterName="west", ManagedBy=None)
    for id_, expected in ((theirs, [to("10.8.0.1:80")]), ("tg-" + "0" * 17, 404)):
        notes = {"target-group-arn": f"arn:aws:vpc-lattice:{REGION}:{ACCOUNT}:targetgroup/{id_}"}
        scene.apply("ServiceImport", "basket", LATTICE_API, notes=notes, spec=spec)
        scene.serves("shop", expected)
    scene.reports("shop", ResolvedRefs="ExternalTargetGroupNotFound")


def test_nothing_is_made_twice_while_lists_lag_replies_are_lost_and_the_process_is_killed(product):
    scene = Scene(product)
    lattice, cart, lost = scene.lattice, scene.backend("cart"), set()
    lattice.lag, lattice.delay = 6, 0.5

    def lose_each_first_reply(call, proceed):
        reply = proceed()
        if call.mutates and call.operation not in lost:
            lost.add(call.operation)
            raise Hangup if len(lost) % 2 else server_error(call)
        return reply

    product.aws.intercept = lose_each_first_reply
    seen = lattice.record(lambda: {resource["id"]: resource["kind"] for resource in lattice.all()})
    product.start(lattice=[])
    scene.route("shop", rule("/", "cart"))
    eventually(lambda: lattice.all("service"))
    product.restart()
    scene.serves("shop", [to(cart)])
    scene.joined(1)
    scene.reports("shop", Programmed=None)
    scene.delete("HTTPRoute", "shop")
    ever = {id_: kind for _, found in seen for id_, kind in found.items()}
    assert sorted(ever.values()) == [
        "listener",
        "rule",
        "rule",
        "service",
        "servicenetwork",
        SERVICE_LINK,
        "targetgroup",
    ]
    becomes(lambda: [resource["kind"] for resource in lattice.all()], ["servicenetwork"])


def test_random_edits_misroute_no_request_after_any_write(product):
    scene, chance = Scene(product, HTTP), random.Random(5)
    lattice, targets = scene.lattice, {name: scene.backend(name) for name in "abcd"}
    lattice.page, lattice.quotas["rule"] = 100, 24
    matches = [(path, header) for path in ("/", "/x", "/x/y", "/z") for header in ("", "p", "q")]
    requests = list(itertools.product(("/", "/x", "/x/y", "/z"), ("", "p", "q", "pq")))

    def answers():
        found = (
            lattice.route("shop-default", path=path, headers=dict.fromkeys(sent, "1"))
            for path, sent in requests
        )
        return [[s for s in answer if s.weight] if isinstance(answer, list) else answer for answer in found]

    def rule_writes():
        return [
            w.action for w in product["lattice"].plan("HTTPRoute/default/shop").writes if "Rule" in w.action
        ]

    def edit():
        """Returns the answers that the new route means."""
        listed = [(*match, chance.choice("abcd")) for match in chance.sample(matches, chance.randint(2, 6))]
        pinned = chance.random() < 0.4
        rules = [
            rule([prefix(path, headers=[{"name": h, "value": "1"} for h in header])], to_)
            for path, header, to_ in listed
        ]
        scene.route(
            "shop", *rules, metadata={"annotations": {AT + "rule-0-priority": "1" if pinned else None}}
        )
        tried = listed if pinned else sorted(listed, key=lambda entry: (-len(entry[0]), not entry[1]))
        firsts = (
            next((b for p, h, b in tried if path.startswith(p) and h in sent), None)
            for path, sent in requests
        )
        return [[to(targets[backend])] if backend else 404 for backend in firsts]

    scene.route("shop")
    product.start(lattice=["--rule-quota=12", "--aws-api-throttle=VPC Lattice:.=500:500"])
    becomes(answers, old := [404] * len(requests))
    for _ in range(10):
        seen, new = lattice.record(answers), edit()
        becomes(answers, new)
        becomes(rule_writes, [])
        for operation, during in seen:
            assert all(now in either for now, *either in zip(during, old, new, strict=True)), operation
        old = new

    scene.route(
        "shop",
        rule("/old", "a"),
        rule("/", "b"),
        metadata={"annotations": at(standalone="true") | {AT + "rule-0-priority": None}},
    )
    becomes(lambda: len(lattice.rules("shop-default")), 4)
    scene.serves("shop", [to(targets["a"])], path="/old")
    scene.joined(0)
    lattice.quotas["rule"] = 3
    scene.route("shop", rule("/new", "a"), rule("/", "b"))
    scene.serves("shop", [to(targets["a"])], path="/new")
    scene.reports("shop", Programmed=None)
