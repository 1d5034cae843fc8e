"""A ClusterCIDR's finalizer, the nodes that count against it, and its metrics."""

import pytest

from netsteady.plan import Result
from netsteady_ipam.metrics import Metrics
from netsteady_ipam.model import FINALIZER

from .scene import Scene, deleted, node, pool, term

OTHER = "example.com/keep"
V4 = pool("p", 8, "10.0.0.0/16")


def test_a_new_pool_gets_the_finalizer_beside_the_others_and_supplies_only_then():
    preferred = pool("p", 8, "10.0.0.0/24", finalizers=[OTHER], uid="u", resourceVersion="7")
    scene = Scene(preferred, pool("spare", 8, "10.1.0.0/16"), node("a"))
    (write,) = scene.plan("p").writes
    meta = {"finalizers": [OTHER, FINALIZER], "uid": "u", "resourceVersion": "7"}
    assert write.call.body == {"metadata": meta}
    assert (scene.offered("a"), scene.actions("a"), scene.plan("a").events) == (["10.0.0.0/24"], [], ())

    scene.due()
    scene.plan("a")
    scene.put(pool("p", 8, "10.0.0.0/24", finalizers=[OTHER, FINALIZER], uid="u"))
    assert "a" in scene.due()
    assert scene.serve("a") == ["10.0.0.0/24"]


def test_a_pool_created_with_the_finalizer_supplies_at_once_and_is_never_written():
    scene = Scene(V4)
    assert scene.join("a") == ["10.0.0.0/24"]
    assert scene.plan("p").writes == ()
    assert scene.plan("p").explanation == ("ClusterCIDR p has 255 of 256 blocks free in 10.0.0.0/16.",)


def test_a_deleted_pool_keeps_our_finalizer_until_its_last_node_goes():
    scene = Scene(deleted(pool("p", 8, "10.0.0.0/16", finalizers=[FINALIZER, OTHER])))
    scene.put(node("a", "10.0.5.0/24"))
    assert scene.actions("p") == []
    assert scene.plan("p").explanation[-1].endswith(": a.")
    scene.due()
    scene.remove("a")
    assert "p" in scene.due()
    (write,) = scene.plan("p").writes
    assert write.call.body["metadata"]["finalizers"] == [OTHER]


def test_a_deleted_pool_waits_for_a_patch_that_could_still_land():
    scene = Scene(V4, node("a"))
    scene.send("a", Result.UNKNOWN)
    scene.put(deleted(V4))
    assert scene.actions("p") == []
    scene.remove("a")
    scene.plan("a")
    assert scene.actions("p") == ["RemoveFinalizer"]


def test_a_deleted_pool_without_our_finalizer_does_not_get_it():
    assert Scene(deleted(pool("p", 8, "10.0.0.0/16", finalizers=[OTHER]))).actions("p") == []


def test_a_pool_that_vanishes_leaves_its_nodes_addresses_taken():
    scene = Scene(V4)
    scene.join("a")
    scene.remove("p")
    assert scene.join("b") == []
    scene.put(pool("again", 8, "10.0.0.0/16"))
    assert scene.serve("b") == ["10.0.1.0/24"]


MATCHING, OTHERS = [term("zone Exists")], [term("gpu Exists")]
OWNERS = {
    "more of its CIDRs": (
        pool("z", 7, "10.0.0.0/16", "fd00::/64", terms=OTHERS),
        pool("a", 8, "10.0.0.0/24", terms=MATCHING),
    ),
    "their block size": (
        pool("z", 8, "10.0.0.0/16", terms=OTHERS),
        pool("a", 7, "10.0.0.0/24", terms=MATCHING),
    ),
    "a matching selector": (pool("z", 8, "10.0.0.0/16"), pool("a", 8, "10.0.0.0/24", terms=OTHERS)),
    "the usual order, deleted or not": (deleted(pool("z", 8, "10.0.0.0/24")), pool("a", 8, "10.0.0.0/16")),
    "being valid": (pool("z", 7, "10.0.0.0/16"), pool("a", 9, "10.0.0.0/24")),
}


@pytest.mark.parametrize(("owner", "other"), OWNERS.values(), ids=list(OWNERS))
def test_a_node_counts_against_the_pool_with(owner, other):
    scene = Scene(other, node("n", "10.0.0.0/24", "fd00::/120", labels={"zone": ""}))
    scene.plan("n")
    scene.put(owner)
    assert [set(scene.ledger.ownership.holders(name)) for name in "za"] == [{"n"}, set()]


def samples(scene, metrics=None):
    families = (metrics or Metrics(scene.ledger)).collect(scene.allocator.fence, leading=True)
    return {
        (
            sample.name.removeprefix("node_ipam_controller_multicidrset_"),
            *sample.labels.values(),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_each_cidr_is_counted_once_whether_found_or_given():
    scene = Scene(node("found", "10.0.0.0/23"), pool("p", 8, "10.0.0.0/21", "fd00::/48"))
    scene.join("brief"), scene.remove("brief"), scene.join("a")
    samples(scene)
    scene.put(node("found", "10.0.0.0/23", labels={"new": ""}), pool("p", 8, "10.0.0.0/21", "fd00::/48"))
    names, seen = (
        ("cidrs_allocations_total", "cidrs_releases_total", "max_cidrs", "usage_cidrs"),
        samples(scene),
    )
    assert [seen[name, "10.0.0.0/21", "p"] for name in names] == [3, 1, 8, 3 / 8]
    assert [seen[name, "fd00::/48", "p"] for name in names] == [2, 1, 2**72, 1 / 2**72]


def test_usage_includes_what_other_pools_took_and_series_go_with_their_pool():
    scene = Scene(pool("first", 8, "10.0.0.0/24"), pool("second", 8, "10.0.0.0/22"))
    metrics = Metrics(scene.ledger)
    scene.join("a"), scene.put(node("b"))
    metrics.assigned(scene.plan("b").note)
    seen, labels = samples(scene, metrics), ("10.0.0.0/22", "second")
    assert seen["usage_cidrs", *labels] == 1 / 4
    assert seen["allocation_tries_per_request_sum", *labels] == 1
    assert seen["allocation_tries_per_request_bucket", *labels, "1.0"] == 1
    scene.remove("second")
    assert not [key for key in samples(scene, metrics) if "second" in key]


def test_the_gauges_for_alerts_count_by_cause():
    scene = Scene(pool("p", 8, "10.0.0.0/24", terms=MATCHING), pool("broken", 8))
    for day, name in enumerate(["sent", "full", "stray"], 2):
        labels = {} if name == "stray" else {"zone": ""}
        scene.put(node(name, labels=labels, creationTimestamp=f"1970-01-0{day}T00:00:00Z"))
    scene.put(node("x", "10.9.0.0/24"), node("y", "10.9.0.0/25"))
    scene.send("sent", Result.UNKNOWN)
    ours = {key: value for key, value in samples(scene).items() if key[0].startswith("netsteady") and value}
    assert ours == {
        ("netsteady_ipam_waiting_nodes", "assigning"): 1,
        ("netsteady_ipam_waiting_nodes", "full"): 1,
        ("netsteady_ipam_waiting_nodes", "no_match"): 1,
        ("netsteady_ipam_cluster_cidrs", "serving"): 1,
        ("netsteady_ipam_cluster_cidrs", "invalid"): 1,
        ("netsteady_ipam_oldest_waiting_node_timestamp_seconds",): 86400,
        ("netsteady_ipam_overlapping_nodes",): 2,
        ("netsteady_ipam_unsettled_nodes",): 1,
    }
