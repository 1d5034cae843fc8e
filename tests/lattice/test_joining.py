"""What must hold before a service gets a name or joins a network, and what of others is left alone."""

import json

import pytest

from netsteady_lattice.model import ADOPT
from netsteady_sandbox.aws import ACCOUNT, Refusal
from netsteady_sandbox.aws.lattice import SERVICE_LINK

from .cases import HTTP, HTTPS, rule

HOST = "shop.example.com"


def allowing(account=ACCOUNT):
    return json.dumps({"Statement": [{"Effect": "Allow", "Principal": {"AWS": account}, "Action": "*"}]})


def joined(world):
    return [link["serviceName"] for link in world.lattice.all(SERVICE_LINK)]


def published(world):
    return [key.name for key in world.cluster.stored if key.kind == "DNSEndpoint"]


def adopt(world, kind, name):
    world.cluster.patch(kind, name, {"metadata": {"annotations": {ADOPT: "true"}}})
    world.run(60)


@pytest.mark.parametrize("target", ["HTTPRoute/shop", "Gateway/town"])
def test_a_service_joins_no_network_until_auth_is_in_force(world, target):
    def refuse(call):
        if call.operation == "PutAuthPolicy":
            raise Refusal("Validation", "no such principal")

    world.backend("cart")
    world.lattice.before = refuse
    world.start()
    world.route("shop", rule("/", "cart"), hostnames=[HOST])
    while not world.lattice.all("service"):
        world.run(0.005)
    world.policy("IAMAuthPolicy", "callers", target, policy=allowing())
    world.run(120)
    assert (joined(world), published(world), world.conditions("shop")["Programmed"]) == ([], [], "Pending")
    assert ("shop", "AuthNotInForce") in world.problems()
    world.lattice.before = lambda call: None
    world.run(90)
    assert (joined(world), published(world), world.problems()) == (["shop-default"], ["shop-dns"], set())


@pytest.mark.parametrize("theirs", [allowing(), allowing("210987654321")])
def test_auth_that_somebody_else_set_is_neither_replaced_nor_opened(world, theirs):
    world.client.put_auth_policy(resourceIdentifier=world.network, policy=theirs)
    world.client.update_service_network(serviceNetworkIdentifier=world.network, authType="AWS_IAM")
    world.policy("IAMAuthPolicy", "callers", "Gateway/town", policy=allowing())
    world.start()
    assert bool(world.problems()) == (theirs != allowing())
    world.cluster.delete("IAMAuthPolicy", "callers")
    world.run(30)
    assert (world.lattice.writes(), world.cluster.get("IAMAuthPolicy", "callers")) == ([], None)
    world.policy("IAMAuthPolicy", "callers", "Gateway/town", policy=allowing("111111111111"))
    adopt(world, "IAMAuthPolicy", "callers")
    assert world.lattice.writes() == ["PutAuthPolicy"]


def test_a_document_that_aws_rewords_is_put_once_and_again_only_after_a_change(world):
    world.lattice.reword = lambda policy: policy.replace("{", '{"Version":"2012-10-17",', 1)
    world.policy("IAMAuthPolicy", "callers", "Gateway/town", policy=allowing())
    world.start(1500)
    assert world.lattice.writes().count("PutAuthPolicy") == 1
    world.lattice.one("servicenetwork")["policy"] = allowing("*")
    assert world.run(1500) == ["PutAuthPolicy"]


def test_a_service_that_only_shares_a_name_is_taken_only_if_the_route_asks(world):
    cart, made = world.backend("cart"), world.client.create_service(name="shop-default")["id"]
    world.route("shop", rule("/", "cart"))
    world.start()
    assert (world.lattice.writes(), world.conditions("shop")["Accepted"]) == ([], "Conflicted")
    adopt(world, "HTTPRoute", "shop")
    assert (world.reached(), world.lattice.one("service")["id"]) == ({cart}, made)


def test_a_service_that_another_account_shares_holds_no_name(world):
    world.client.create_service(name="shop-default")
    theirs = world.lattice.one("service")
    theirs["arn"] = theirs["arn"].replace(ACCOUNT, "210987654321")
    world.route("shop", rule("/", "cart"))
    world.start()
    assert (len(world.lattice.all("service")), theirs["tags"], joined(world)) == (2, {}, ["shop-default"])


def test_routes_whose_names_are_cut_to_the_same_get_a_service_if_they_have_a_hostname(world):
    world.backend("cart")
    for name in ("checkout-api-public-v1", "checkout-api-public-v2"):
        world.route(name, rule("/", "cart"), hostnames=[f"{name}.example.com"])
    world.route("checkout-api-public-v3", rule("/", "cart"))
    world.start()
    assert (len(joined(world)), world.problems()) == (2, {("checkout-api-public-v3", "RouteNotAccepted")})
    assert "checkout-api-public-default" in joined(world)


@pytest.mark.parametrize("together", [False, True])
def test_the_oldest_route_has_a_hostname_and_the_next_is_told_so_until_it_is_free(world, together):
    world.backend("cart")
    world.route("store", rule("/", "cart"), hostnames=[HOST])
    world.start()
    if together:
        world.cluster.delete("HTTPRoute", "store")
        world.run(60)
        world.stop()
        world.route("shop", rule("/", "cart"), hostnames=[HOST])
    first = "shop" if together else "store"
    world.route("till", rule("/", "cart"), hostnames=[HOST])
    world.start()
    assert (len(world.lattice.all("service")), joined(world)) == (1, [f"{first}-default"])
    assert "till-dns" not in published(world)
    assert f"HTTPRoute/default/{first}" in str(world.cluster.get("HTTPRoute", "till")["status"])
    world.cluster.delete("HTTPRoute", first)
    world.run(120)
    assert (joined(world), "till-dns" in published(world)) == (["till-default"], True)


def test_a_listeners_hostname_goes_to_one_route_and_the_others_do_without(world):
    world.gateway(HTTP | {"hostname": HOST})
    world.backend("cart")
    for name in ("shop", "till"):
        world.route(name, rule("/", "cart"))
    world.start()
    assert (len(joined(world)), published(world), world.problems()) == (2, ["shop-dns"], set())


def test_a_route_that_waits_for_its_listeners_certificate_counts_as_attached(world):
    world.gateway(HTTPS | {"hostname": HOST, "tls": {}})
    world.route("shop", rule("/", "cart"))
    world.start()
    (listener,) = world.cluster.get("Gateway", "town")["status"]["listeners"]
    assert (world.conditions("shop")["Accepted"], listener["attachedRoutes"]) == ("CertificateNotFound", 1)
