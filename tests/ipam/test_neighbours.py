"""What the other nodes decide about a node's blocks: their own addresses, and the order of families."""

import pytest

from netsteady.plan import Result

from .scene import Scene, node, pool, service_cidr

WIDE = pool("p", 8, "10.0.0.0/22")
FIRST, SECOND, THIRD = (f"10.0.{n}.0/24" for n in range(3))


def listing(kind, address):
    return node("other", "172.16.0.0/24") | {"status": {"addresses": [{"type": kind, "address": address}]}}


HOSTS = {
    "its own address": ([node("a", ips=["10.0.0.10"])], SECOND),
    "that of a node behind it in line": ([node("a"), node("b", ips=["10.0.0.10", "10.0.1.10"])], THIRD),
    "an external address": ([node("a"), listing("ExternalIP", "10.0.0.10")], SECOND),
    "one that the cloud provider has yet to confirm": (
        [node("a", annotations={"alpha.kubernetes.io/provided-node-ip": "fd00::1,10.0.0.10"})],
        SECOND,
    ),
    "an address elsewhere": ([node("a", ips=["10.0.4.0", "fd00::1"])], FIRST),
    "text that is no address": ([node("a"), listing("InternalIP", "10.0.0.0/8")], FIRST),
}


@pytest.mark.parametrize(("nodes", "expected"), HOSTS.values(), ids=list(HOSTS))
def test_a_block_that_holds_a_nodes_address_is_stepped_over(nodes, expected):
    assert Scene(WIDE, *nodes).offered("a") == Scene(*nodes, WIDE).offered("a") == [expected]


def test_the_block_is_free_again_once_the_address_has_gone():
    scene = Scene(pool("p", 8, "fd00::/120"), node("host", "172.16.0.0/24", ips=["fd00::1"]), node("a"))
    assert scene.offered("a") == []
    scene.due()
    scene.put(node("host", "172.16.0.0/24", ips=["fd00:1::1"]))
    assert "a" in scene.due()
    assert scene.offered("a") == ["fd00::/120"]


def test_an_address_that_appears_voids_a_patch_in_doubt():
    scene = Scene(WIDE, node("a"))
    scene.send("a", Result.UNKNOWN)
    scene.due()
    scene.put(node("host", "172.16.0.0/24", ips=["10.0.0.10"]))
    assert "a" in scene.due()
    assert scene.actions("a") == ["FenceNode"]
    scene.put(node("a"))
    assert scene.offered("a") == [SECOND]


def test_a_block_that_was_given_stays_and_earns_a_warning():
    scene = Scene(WIDE, node("a", FIRST))
    scene.due()
    scene.put(node("host", SECOND, ips=["10.0.0.10"]))
    assert "a" in scene.due()
    plan = scene.plan("a")
    assert (plan.writes, plan.problems) == ((), ())
    assert [(event.type, event.reason) for event in plan.events] == [("Warning", "NodeAddressInPodCIDR")]
    assert [(found.when, "Node host" in found.what) for found in plan.differences] == [("kept", True)]


def four_first(n):
    return node(f"four-{n}", f"10.9.{n}.0/24", f"fd09::{n}00/120")


def six_first(n):
    return node(f"six-{n}", f"fd08::{n}00/120", f"10.8.{n}.0/24")


SIX_PRIMARY = service_cidr("kubernetes", "fd10::/112", "10.96.0.0/12")
ORDERS = {
    "no other node": ([], False),
    "an IPv6-first node": ([six_first(1)], True),
    "most are IPv6-first": ([four_first(1), six_first(1), six_first(2)], True),
    "most are IPv4-first": ([six_first(1), four_first(1), four_first(2)], False),
    "a single-stack node has no order": ([node("six", "fd08::/120")], False),
    "the first node of an IPv6-first cluster": ([SIX_PRIMARY], True),
    "nodes count for more than Services": ([SIX_PRIMARY, four_first(1)], False),
    "an added ServiceCIDR says nothing": ([service_cidr("more", "fd10::/112")], False),
}


@pytest.mark.parametrize(("objects", "ipv6_first"), ORDERS.values(), ids=list(ORDERS))
def test_the_order_of_families(objects, ipv6_first):
    scene = Scene(pool("p", 8, "10.0.0.0/22", "fd00::/118"), *objects, node("a"))
    expected = ["fd00::/120", FIRST] if ipv6_first else [FIRST, "fd00::/120"]
    write = scene.send("a")
    assert write.call.body["spec"] == {"podCIDR": expected[0], "podCIDRs": expected}
    scene.put(node("a", *expected))
    assert scene.ledger.second_allocator.assignments == 0
