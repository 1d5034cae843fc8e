"""Which ClusterCIDRs are valid, which nodes they select, and which of them wins."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady_ipam.model import FINALIZER
from netsteady_ipam.plan.matches import comparison, matches
from netsteady_ipam.plan.pool_index import PoolIndex

from .scene import Scene, deleted, node, pool, term

V4 = "10.0.0.0/16"


def selecting(*requirements):
    return pool("p", 8, V4, terms=[term(*requirements)])


INVALID = {
    "has no spec": pool("p", 8) | {"spec": None},
    "neither ipv4 nor ipv6": pool("p", 8),
    "has no perNodeHostBits": pool("p", None, V4),
    "'10.0.0/16' is not a CIDR": pool("p", 8, "10.0.0/16"),
    "of the other family": pool("p", 8) | {"spec": {"perNodeHostBits": 8, "ipv4": "fd00::/64"}},
    "ipv6 is ::ffff:10.0.0.0/112": pool("p", 8, "::ffff:10.0.0.0/112"),
    "perNodeHostBits is -1": pool("p", -1, V4),
    "fd00::/120 allows only 0 to 8": pool("p", 9, V4, "fd00::/120"),
    "'Near' is not a selector operator": selecting("zone Near east"),
    "needs at least one value": selecting("zone NotIn"),
    "takes no values": selecting("zone Exists east"),
    "needs exactly one integer": selecting("cores Gt 1.5"),
    "not a legal label key": selecting("node_group.io/a Exists"),
    "not a legal label value": selecting("zone In a/b"),
    "matchFields allows only metadata.name": selecting("spec.unschedulable In true"),
    "with In or NotIn": selecting("metadata.name Exists"),
    "exactly one value": selecting("metadata.name In a b"),
}


@pytest.mark.parametrize("cause", INVALID)
def test_an_invalid_pool_is_reported_with_its_cause_and_affects_nothing(cause):
    invalid = INVALID[cause] | {"metadata": {"name": "p"}}
    scene = Scene(invalid, pool("valid", 8, "10.9.2.3/16"))
    (event,) = scene.plan("p").events
    assert (event.type, event.reason) == ("Warning", "InvalidClusterCIDR")
    assert cause in event.message
    assert scene.actions("p") == []
    assert scene.join("a", {"zone": "east"}) == ["10.9.0.0/24"]


def test_an_invalid_pool_loses_our_finalizer_only_when_it_is_deleted():
    scene = Scene(pool("p", -1, V4), node("a", "10.0.0.0/24"))
    assert scene.actions("p") == []
    scene.put(deleted(pool("p", -1, V4)))
    assert scene.actions("p") == ["RemoveFinalizer"]


def test_tiny_blocks_and_several_terms_work_with_a_warning():
    scene = Scene(pool("p", 0, V4, terms=[term("a Exists"), term("b Exists")]), pool("plain", 4, V4))
    assert scene.join("n", {"a": ""}) == ["10.0.0.0/32"]
    assert [len(scene.ledger.pools[name].warnings()) for name in ("p", "plain")] == [2, 0]


def test_an_edited_spec_takes_effect_at_once():
    scene = Scene(pool("p", 7, V4))
    assert scene.join("a") == ["10.0.0.0/25"]
    scene.put(pool("p", 8, V4, "fd00::/64"))
    assert scene.join("b") == ["10.0.1.0/24", "fd00::/120"]


LABELS = {"zone": "east", "cores": "16", "rack": "r1"}
SCORES = {
    "no selector matches all": (None, 0),
    "no terms match all": ([], 0),
    "an empty term matches nothing": ([{}], None),
    "In holds for a listed value": ([term("zone In west east")], 1),
    "In fails for another": ([term("zone In west")], None),
    "In fails without the label": ([term("tier In gpu")], None),
    "NotIn fails for a listed value": ([term("zone NotIn east")], None),
    "NotIn holds without the label": ([term("tier NotIn gpu")], 1),
    "Exists and DoesNotExist hold": ([term("zone Exists", "tier DoesNotExist")], 2),
    "Exists fails without the label": ([term("tier Exists")], None),
    "DoesNotExist fails with it": ([term("zone DoesNotExist")], None),
    "Gt and Lt compare numbers": ([term("cores Gt 9", "cores Lt 100")], 2),
    "Gt is strict": ([term("cores Gt 16")], None),
    "Lt is strict": ([term("cores Lt 16")], None),
    "Lt fails for a label that is no number": ([term("rack Lt 5")], None),
    "Lt fails without the label": ([term("tier Lt 5")], None),
    "a term needs all its requirements": ([term("zone In east", "metadata.name In other")], None),
    "one term is enough, and only it scores": ([term("zone In west", "rack Exists"), term("zone Exists")], 1),
    "all matching terms score": ([term("zone Exists", "rack Exists"), term("cores Exists")], 3),
    "a field is the node's name": ([term("metadata.name In a")], 1),
    "a field can exclude a name": ([term("metadata.name NotIn a")], None),
}


@pytest.mark.parametrize(("terms", "score"), SCORES.values(), ids=list(SCORES))
def test_selector(terms, score):
    scene = Scene(pool("p", 8, V4, terms=terms))
    assert bool(scene.join("a", LABELS)) == (score is not None)
    assert scene.ledger.pools["p"].score(scene.ledger.nodes["a"]) == score


ZONE = [term("zone Exists")]
TIE_BREAKS = [
    ("selector", (8, ["10.9.0.0/16"], []), (7, ["10.1.0.0/24"], None)),
    ("score", (8, ["10.9.0.0/16"], [term("zone Exists", "rack Exists")]), (7, ["10.1.0.0/24"], ZONE)),
    ("capacity", (8, ["10.9.0.0/24"], ZONE), (7, ["10.1.0.0/24"], ZONE)),
    ("capacity", (8, ["10.9.0.0/16", "fd00::/120"], ZONE), (8, ["10.1.0.0/23"], ZONE)),
    ("capacity", (8, ["10.9.0.0/24"], None), (8, ["10.1.0.0/23"], None)),
    ("host_bits", (7, ["10.9.0.0/24"], ZONE), (8, ["fd00::/119"], [term("rack Exists")])),
    ("selector_text", (8, ["10.9.0.0/16"], [term("rack Exists")]), (8, ["10.1.0.0/16"], ZONE)),
    ("range_text", (8, ["10.10.0.0/16"], ZONE), (8, ["10.9.0.0/16"], ZONE)),
    ("name", (8, [V4], ZONE), (8, [V4], ZONE)),
]


@pytest.mark.parametrize(("tie_break", "winner", "loser"), TIE_BREAKS)
def test_each_tie_break_outweighs_the_later_ones_and_is_named(tie_break, winner, loser):
    names = ("a", "z") if tie_break == "name" else ("z", "a")
    specs = zip(names, (winner, loser), strict=True)
    scene = Scene(*(pool(name, bits, *ranges, terms=terms) for name, (bits, ranges, terms) in specs))
    scene.put(node("n", labels=LABELS))
    found = matches(scene.ledger, scene.ledger.nodes["n"])
    assert [(match.pool.name, match.standing, match.tie_break) for match in found] == [
        (names[0], "chosen", ""),
        (names[1], "outranked", tie_break),
    ]


def test_selector_text_has_every_requirement_in_key_order():
    terms = [term("z In b a", "m Gt 5"), term("m Lt 9", "a DoesNotExist", "b Exists", "c NotIn y x")]
    text = Scene(pool("p", 8, V4, terms=terms)).ledger.pools["p"].selector_text
    assert text == "!a,b,c notin (x,y),m>5,m<9,z in (a,b)"


def test_a_full_pool_falls_through_and_is_ranked_by_its_size_not_its_room():
    scene = Scene(
        pool("small", 8, "10.1.0.0/23"),
        pool("large", 8, "10.2.0.0/22"),
        node("wide", "10.2.0.0/23"),
        node("narrow", "10.2.2.0/24"),
    )
    assert [scene.join(name) for name in "abcd"] == [["10.1.0.0/24"], ["10.1.1.0/24"], ["10.2.3.0/24"], []]


def test_the_comparison_says_what_stands_in_each_pools_way():
    scene = Scene(pool("gpu", 8, V4, terms=[term("gpu Exists"), term("zone In west")]), node("a"))
    scene.put(pool("broken", 8), pool("never", 8, V4, terms=[{}]))

    def told():
        return comparison(scene.ledger, scene.ledger.nodes["a"])

    assert told() == (
        "ClusterCIDR broken is invalid: it has neither ipv4 nor ipv6.",
        "ClusterCIDR gpu does not select it: it needs gpu or zone in (west).",
        "ClusterCIDR never does not select it: an empty term matches no node.",
    )
    scene.put(pool("full", 8, "10.1.0.0/24"), node("holder", "10.1.0.0/24"))
    scene.put(pool("last", 8, "10.2.0.0/24"), node("older", creationTimestamp="0"))
    scene.put(deleted(pool("old", 8, V4, finalizers=[FINALIZER])))
    assert [sentence.partition("but ")[2] for sentence in told()] == [
        "is full.",
        "earlier nodes get its last blocks.",
        "is being deleted.",
    ]


keys, values = st.sampled_from("abc"), st.sampled_from("123")
requirements = st.one_of(
    st.builds("{} {} {} {}".format, keys, st.sampled_from(["In", "NotIn"]), values, values),
    st.builds("{} {}".format, keys, st.sampled_from(["Exists", "DoesNotExist"])),
    st.builds("{} {} {}".format, keys, st.sampled_from(["Gt", "Lt"]), values),
    st.builds("metadata.name {} {}".format, st.sampled_from(["In", "NotIn"]), st.sampled_from("nm")),
)
selectors = st.none() | st.lists(st.lists(requirements, max_size=2).map(lambda r: term(*r)), max_size=2)


@given(st.lists(selectors, min_size=3, max_size=8), st.dictionaries(keys, values))
def test_the_catalogue_finds_what_trying_every_selector_finds(all_terms, labels):
    scene = Scene(*(pool(f"p{n}", 8, V4, terms=terms) for n, terms in enumerate(all_terms)))
    scene.put(node("n", labels=labels))
    member, pools = scene.ledger.nodes["n"], scene.ledger.pools.values()
    matching = [pool for pool in pools if pool.score(member) is not None]
    assert PoolIndex(pools).candidates(member) == sorted(matching, key=lambda p: p.rank(p.score(member)))
