"""What a plan says of node-ipam-controller, before a switch and before a rollback."""

import pytest

from .scene import Scene, deleted, node, pool, service_cidr, term

RANGE, BLOCK = "10.0.0.0/16", "10.0.0.0/24"
ZONE, GPU = term("zone Exists"), term("gpu Exists")
EITHER, ZONED = pool("p", 8, RANGE, terms=[ZONE, GPU]), pool("p", 8, RANGE, terms=[ZONE])
CATCH_ALL = pool("all", 8, RANGE)
IN_ZONE = node("a", BLOCK, labels={"zone": ""})

ROLLBACKS = {
    "a node that its one term selects": ([ZONED, IN_ZONE], False),
    "one that meets every term": ([EITHER, node("a", BLOCK, labels={"zone": "", "gpu": ""})], False),
    "one that meets one of two": ([EITHER, IN_ZONE], True),
    "unless a catch-all counts it": ([EITHER, CATCH_ALL, IN_ZONE], False),
    "which one with other addresses cannot": ([EITHER, pool("all", 8, "10.1.0.0/16"), IN_ZONE], True),
    "one that was relabelled": ([ZONED, node("a", BLOCK)], True),
    "one selected by name": ([pool("p", 8, RANGE, terms=[term("metadata.name In a")]), IN_ZONE], True),
    "an empty term counts every node": ([pool("p", 8, RANGE, terms=[{}]), IN_ZONE], False),
    "one with a CIDR beyond its ClusterCIDR": ([CATCH_ALL, node("a", BLOCK, "fd00::/120")], True),
    "one that is being deleted": ([CATCH_ALL, deleted(IN_ZONE)], True),
    "one outside every range": ([EITHER, node("a", "192.168.0.0/24")], False),
    "one that waits": ([EITHER, node("a")], False),
    "a ClusterCIDR that is going gives nothing out": ([deleted(EITHER), IN_ZONE], False),
    "and counts nothing": ([deleted(ZONED), pool("next", 8, RANGE, terms=[GPU]), IN_ZONE], True),
    "nor does one that is too large": (
        [pool("p", 8, RANGE, "fd00::/64"), pool("next", 8, RANGE, terms=[GPU]), IN_ZONE],
        True,
    ),
}


@pytest.mark.parametrize(("objects", "unsafe"), ROLLBACKS.values(), ids=list(ROLLBACKS))
def test_a_rollback_could_give_out_again_the_block_of(objects, unsafe):
    assert [difference.when for difference in Scene(*objects).plan("a").differences] == ["rollback"] * unsafe


POOLS = {
    "an ordinary one": ([ZONED, CATCH_ALL], None),
    "no terms": ([pool("p", 8, RANGE, terms=[])], None),
    "two terms": ([EITHER], "requires all its selector terms"),
    "an empty term": ([pool("p", 8, RANGE, terms=[{}])], "matches every node"),
    "an empty term beside another": ([pool("p", 8, RANGE, terms=[{}, ZONE])], None),
    "matchFields": ([pool("p", 8, RANGE, terms=[term("metadata.name In a")])], "matchFields"),
    "matchFields that we refuse": ([pool("p", 8, RANGE, terms=[term("spec.zone In a")])], "matchFields"),
    "65,536 IPv6 blocks": ([pool("p", 8, "fd00::/104")], None),
    "more": ([pool("p", 8, "fd00::/103")], "65,536"),
    "an edited one": ([pool("p", 8, RANGE, terms=[ZONE], generation=2)], "edited"),
    "two catch-alls": ([pool("p", 8, RANGE), CATCH_ALL], "between it and all"),
    "IPv6 against IPv4": ([ZONED, pool("six", 8, "fd00::/112", terms=[ZONE])], "between it and six"),
    "a catch-all that is going": ([deleted(pool("p", 8, RANGE))], "goes on supplying"),
    "another that is going": ([deleted(ZONED)], None),
    "one with Service addresses": ([ZONED, service_cidr("s", BLOCK)], "ServiceCIDR s"),
}


@pytest.mark.parametrize(("objects", "words"), POOLS.values(), ids=list(POOLS))
def test_the_differences_of(objects, words):
    differences = Scene(*objects).plan("p").differences
    assert [words in difference.what for difference in differences] == ([True] if words else [])
