"""What enqueues the reconciler of targets, what it reads, and what it passes on to the route."""

from dataclasses import replace

import pytest
from prometheus_client import REGISTRY

from netsteady.model.keys import Key
from netsteady_sandbox.aws import Refusal

from .cases import HTTP, HTTPS, ref, rule
from .scene import LATTICE_API


@pytest.fixture
def world(world):
    world.backend("cart")
    world.route("shop", rule("/", "cart"))
    world.start(3)
    return world


def calls_for(world, *addresses, seconds=1):
    mark = len(world.lattice.log)
    world.endpoints("cart", *addresses)
    world.run(seconds)
    return [call.operation for call in world.lattice.log[mark:] if "Targets" in call.operation]


def fail(world, code, when):
    def hook(call):
        if when(call):
            raise Refusal(code)

    world.lattice.before = hook


def test_a_change_costs_two_calls_after_a_recent_read_and_three_otherwise(world):
    assert calls_for(world, "10.9.0.1") == ["RegisterTargets", "DeregisterTargets"]
    assert calls_for(world, "10.9.0.1", seconds=31) == ["ListTargets"], "to see that it turned healthy"
    assert calls_for(world, "10.9.0.1", seconds=31) == []
    assert calls_for(world, "10.9.0.2") == ["ListTargets", "RegisterTargets", "DeregisterTargets"]


def test_explain_reads_afresh_and_a_restart_undoes_a_change_made_by_hand(world):
    world.run(10)
    world.lattice.one("targetgroup")["targets"].clear()
    assert [write.action for write in world.plan("shop").writes] == ["RegisterTargets"]
    world.start(2)
    assert world.reached() == {"10.1.0.1:8080"}


def test_a_write_whose_reply_was_lost_is_looked_for_until_reads_have_caught_up(world):
    def lose_reply(call):
        if call.operation == "DeregisterTargets":
            raise Refusal("InternalServer")

    world.lattice.read_lag, world.lattice.after_write = 5, lose_reply
    world.endpoints("cart")
    world.run(0.025)
    world.endpoints("cart", "10.1.0.1")
    assert world.reached() == 503
    assert (world.run(20).count("RegisterTargets"), world.reached()) == (1, {"10.1.0.1:8080"})


def test_a_refused_target_is_reported_on_the_route_until_it_is_taken(world):
    world.lattice.rejects = lambda target: target["id"] == "10.9.0.2"
    assert calls_for(world, "10.1.0.1", "10.9.0.2", seconds=0.2)[:2] == ["RegisterTargets", "ListTargets"]
    assert (world.conditions("shop")["Programmed"], world.problems()) == (
        "AwsRefused",
        {("shop", "AwsRefused")},
    )
    world.lattice.rejects = lambda target: False
    world.run(3)
    assert ("Programmed" in world.conditions("shop"), len(world.reached())) == (False, 2)


def test_a_group_that_cannot_be_read_holds_up_no_other_and_is_reported(world):
    first, ports = world.lattice.one("targetgroup")["id"], {"": 80, "admin": 90}
    world.apply("Service", "cart", "v1", spec={"ports": [{"name": n, "port": p} for n, p in ports.items()]})
    world.cluster.patch("EndpointSlice", "cart", {"ports": [{"name": "admin", "port": 8080}]})
    world.route("shop", rule("/", "cart"), rule("/admin", ref("cart", port=90)))
    world.run(70)
    fail(world, "AccessDenied", lambda call: call.operation == "ListTargets" and first in str(call.params))
    world.cluster.patch("EndpointSlice", "cart", {"ports": [{"name": "admin", "port": 9090}]})
    world.run(35)
    assert world.reached(path="/admin") == {"10.1.0.1:9090"}
    assert "TargetsUnreadable" in {reason for _, reason in world.problems()}


def test_a_slice_that_cannot_be_decoded_holds_only_the_removal_of_addresses_that_may_be_in_it(world):
    world.endpoints("cart", "10.1.0.1", world.pod("cart-2", "10.9.0.2"))
    world.run(1)
    world.apply("EndpointSlice", "broken", "discovery.k8s.io/v1", endpoints=7)
    world.cluster.delete("Pod", "cart-2")
    calls_for(world, "10.9.0.3")
    assert world.reached() == {"10.1.0.1:8080", "10.9.0.3:8080"}


def test_a_change_of_the_service_alone_is_followed_by_an_export_too(world):
    notes = {"federation": "amazon-vpc-lattice", "service-name": "cart"}
    world.apply("ServiceExport", "basket", LATTICE_API, notes=notes)
    world.run(1)
    (group,) = world.groups(ServiceName="basket")
    assert world.lattice.targets(group["id"]) == ("10.1.0.1:8080",)
    world.cluster.late = {"Service"}
    world.service.cache.services.feed(world.service.cache.services.keys()[0], None)
    world.run(1)
    assert world.lattice.targets(group["id"]) == ("10.1.0.1:8080",), "the API server still has it"
    world.cluster.late = set()
    world.cluster.delete("Service", "cart")
    world.run(10)
    assert world.lattice.targets(group["id"]) == ()


def test_targets_follow_while_no_route_can_be_planned_and_from_the_moment_that_theirs_arrives(world):
    world.stop()
    world.endpoints("cart", "10.9.0.1")
    world.cluster.late = {"HTTPRoute", "Gateway"}
    world.start(0, syncing={"TLSRoute", "Gateway"})
    assert world.run(5) == []
    world.cluster.feed(Key("HTTPRoute", "default", "shop"))
    assert (world.run(1), world.reached()) == (["RegisterTargets", "DeregisterTargets"], {"10.9.0.1:8080"})


def test_a_pod_that_was_kept_and_has_been_deregistered_enqueues_nothing(world):
    world.endpoints("cart", world.pod("old", "10.9.0.1"))
    world.run(1)
    world.endpoints("cart", world.pod("new", "10.9.0.2"))
    assert world.run(40) == ["RegisterTargets", "DeregisterTargets"]
    world.cluster.delete("Pod", "old")
    assert len(world.service.targets.queue) == 0


@pytest.mark.parametrize("deleted", [False, True])
def test_a_pod_that_the_cache_lacks_is_looked_up_before_the_last_healthy_target_goes(world, deleted):
    world.cluster.late, world.lattice.first_check = {"Pod"}, 10
    world.endpoints("cart", world.pod("old", "10.9.0.1"))
    world.run(40)
    if deleted:
        world.cluster.delete("Pod", "old")
    world.endpoints("cart", world.pod("new", "10.9.0.2"))
    assert world.run(1) == ["RegisterTargets", *["DeregisterTargets"] * deleted]
    world.run(40)
    assert world.reached() == {"10.9.0.2:8080"}


@pytest.mark.parametrize("deleted", [False, True])
def test_a_pod_that_the_cache_lacks_is_looked_up_before_it_leaves_a_group_just_out_of_use(world, deleted):
    world.cluster.late = {"Pod"}
    world.endpoints("cart", world.pod("old", "10.9.0.1"))
    world.backend("next")
    world.run(40)
    world.route("shop", rule("/", "next"))
    world.run(5)
    if deleted:
        world.cluster.delete("Pod", "old")
    world.endpoints("cart")
    assert ("DeregisterTargets" in world.run(2)) == deleted


def reconciles(controller):
    return sum(
        sample.value
        for metric in REGISTRY.collect()
        for sample in metric.samples
        if sample.name == "controller_runtime_reconcile_total" and sample.labels["controller"] == controller
    )


def test_a_change_of_endpoints_does_not_reconcile_the_route(world):
    world.backend("till")
    world.route("shop", rule("/", "cart"), rule("/pay", "till"))
    world.run(70)
    fail(world, "AccessDenied", lambda call: call.operation == "DeleteTargetGroup")
    world.route("shop", rule("/", "cart"))
    world.run(200)
    before = reconciles("httproute")
    calls_for(world, "10.9.0.1", seconds=0.2)
    assert (world.reached(), reconciles("httproute")) == ({"10.9.0.1:8080"}, before)


def test_a_group_that_no_rule_uses_yet_follows_its_endpoints_at_once(world):
    fail(world, "AccessDenied", lambda call: call.operation in ("CreateRule", "UpdateRule"))
    world.backend("till")
    world.route("shop", rule("/", "cart"), rule("/pay", "till"))
    world.run(200)
    world.endpoints("till", "10.9.0.1")
    world.run(0.5)
    (group,) = world.groups(ServiceName="till")
    assert world.lattice.targets(group["id"]) == ("10.9.0.1:8080",)


def test_a_group_is_taken_over_from_its_route_when_it_comes_into_use(world):
    groups, queue = world.service.inventory.groups, world.service.targets.queue
    (group,) = groups.all()
    for users, enqueued in ((group.users | {"another"}, 0), (frozenset(), 1), (group.users, 1)):
        groups.learn(group.id, replace(group, users=users))
        assert len(queue) == enqueued
        queue.close()
        queue.accepting = True


def test_an_edit_of_the_route_undoes_a_change_of_targets_made_by_hand(world):
    world.run(40)
    world.lattice.one("targetgroup")["targets"].clear()
    world.route("shop", rule("/", "cart"), rule("/a", "cart"))
    assert "RegisterTargets" in world.run(1)


def test_a_route_that_is_being_deleted_or_is_not_ours_gets_no_targets(world):
    world.apply("HTTPRoute", "other", spec={"parentRefs": [{"name": "city"}], "rules": [rule("/", "cart")]})
    fail(world, "AccessDenied", lambda call: call.operation.startswith("Delete"))
    world.cluster.delete("HTTPRoute", "shop")
    world.run(5)
    assert "RegisterTargets" not in calls_for(world, "10.9.0.1")
    assert world.service.targets.keys() == []


def test_an_exports_group_that_was_deleted_by_hand_is_made_again_at_the_next_change(world):
    world.apply("ServiceExport", "cart", LATTICE_API, notes={"federation": "amazon-vpc-lattice"})
    world.run(35)
    (group,) = world.groups(SourceTypeKey="ServiceExport")
    group["targets"].clear()
    world.client.delete_target_group(targetGroupIdentifier=group["id"])
    calls_for(world, "10.9.0.1", seconds=2)
    (group,) = world.groups(SourceTypeKey="ServiceExport")
    assert world.lattice.targets(group["id"]) == ("10.9.0.1:8080",)


def test_a_lone_group_that_cannot_be_read_is_reported_as_denied(world):
    world.run(35)
    fail(world, "AccessDenied", lambda call: call.operation == "ListTargets")
    calls_for(world, "10.9.0.1", seconds=35)
    assert {reason for _, reason in world.problems()} == {"AwsAccessDenied"}


def test_without_health_checks_an_unready_pod_is_not_kept_when_none_is_on_its_way(world):
    world.gateway(HTTP, HTTPS)
    world.backend("feed")
    world.endpoints("feed", world.pod("old", "10.9.0.1"))
    world.route("news", rule([], "feed"), kind="GRPCRoute")
    world.run(30)
    world.endpoints("feed", world.pod("old", "10.9.0.1", ready=False))
    assert world.run(1) == ["DeregisterTargets"]


def test_a_pod_that_is_ready_again_before_its_slice_says_so_stays(world):
    steady, back = world.pod("steady", "10.9.0.1"), world.pod("back", "10.9.0.2")
    calls_for(world, steady, back, seconds=60)
    conditions = [{"type": kind, "status": "True"} for kind in ("ContainersReady", "Ready")]
    world.cluster.patch("Pod", "back", {"status": {"conditions": conditions}})
    assert "DeregisterTargets" not in calls_for(world, steady, back | {"conditions": {"ready": False}})


def test_a_refusal_is_forgotten_when_its_target_goes(world):
    world.lattice.rejects = lambda target: target["id"] == "10.9.0.2"
    calls_for(world, "10.1.0.1", "10.9.0.2")
    calls_for(world, "10.1.0.1")
    assert calls_for(world, "10.9.0.1") == ["RegisterTargets", "DeregisterTargets"]


def test_a_new_term_starts_without_the_last_ones_refusals(world):
    world.lattice.rejects = lambda target: target["id"] == "10.9.0.2"
    calls_for(world, "10.1.0.1", "10.9.0.2", seconds=20)
    targets, shop = world.service.targets, Key("HTTPRoute", "default", "shop")
    (key,) = targets.keys_of(shop)
    assert (len(targets.failures(shop)), targets.poll(key) > 1) == (1, True)
    targets.forget_all()
    assert (targets.failures(shop), targets.poll(key)) == ([], 1)


def test_a_gate_waits_for_the_accounts_groups_to_be_listed(world):
    world.stop()
    world.endpoints("cart", "10.1.0.1", world.pod("new", "10.9.0.1", gated=True))
    world.account.hung = {"vpc-lattice"}
    world.start(20)
    assert world.gate("new") is None
    world.account.hung = set()
    world.run(20)
    assert world.gate("new") == "Healthy"
