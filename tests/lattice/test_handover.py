"""Make before break, for rules and for targets, while AWS lags and its checks take time."""

import math

import pytest

from netsteady_lattice.controller import Lattice
from netsteady_sandbox.aws import Refusal

from .cases import HTTP, HTTPS, TLS, ref, rule
from .scene import LATTICE_API

BLUE, GREEN = "10.9.0.1:8080", "10.9.0.2:8080"


@pytest.fixture
def world(world):
    """The route shop sends everything to the pod blue-1, behind the Service blue. green is ready too."""
    world.lattice.read_lag, world.lattice.delay, world.lattice.first_check = 2, 1, 10
    world.lattice.conflicts = True
    for name, target in (("blue", BLUE), ("green", GREEN)):
        world.backend(name)
        world.endpoints(name, world.pod(f"{name}-1", target.partition(":")[0]))
    world.route("shop", rule("/", "blue"), rule("/a", "blue"))
    return world


def registered(world, service="blue"):
    return [
        target for group in world.groups(ServiceName=service) for target in world.lattice.targets(group["id"])
    ]


def test_lagging_reads_repeat_no_write_and_meet_no_refusal(world):
    world.start(60)
    assert (world.reached(), world.problems()) == ({BLUE}, set())
    assert sorted(world.lattice.writes()) == [
        *("CreateListener", "CreateRule", "CreateRule", "CreateRule", "CreateService"),
        *("CreateServiceNetworkServiceAssociation", "CreateTargetGroup", "RegisterTargets"),
    ]


EDITS = {
    "another backend": ([rule("/", "green"), rule("/a", "green")], "/a"),
    "a canary": ([rule("/", "blue", "green"), rule("/a", "blue")], "/"),
    "a new, more specific rule": ([rule("/", "blue"), rule("/a", "blue"), rule("/a/b", "green")], "/a/b"),
    "a deleted rule that falls through": ([rule("/", "green")], "/a"),
    "a new match and a new backend at once": ([rule("/a/", "green"), rule("/", "blue")], "/a/b"),
}


@pytest.mark.parametrize(("rules", "path"), EDITS.values(), ids=list(EDITS))
def test_requests_move_only_to_a_group_with_a_healthy_target(world, rules, path):
    world.gateway(HTTP, HTTPS)
    world.start(60)
    seen = [world.watch(path=path, port=port) for port in (80, 443)]
    world.lattice.health["10.9.0.2"] = "UNHEALTHY"
    world.route("shop", *rules)
    world.run(30)
    assert sum(bool(call.applied and "'weight': 0" in str(call.params)) for call in world.lattice.log) == 1
    assert world.run(60) == [], "while it waits, the group stays at weight 0"
    assert world.reached(path=path) == {BLUE}
    world.lattice.health.clear()
    world.run(60)
    assert GREEN in world.reached(path=path) == world.reached(path=path, port=443)
    assert all(isinstance(answer, set) for answers in seen for answer in answers)
    assert world.plan("shop").writes == ()


@pytest.mark.parametrize(
    ("operation", "code", "path"),
    [
        ("CreateRule", "ServiceQuotaExceeded", "/a/b"),
        ("CreateRule", "AccessDenied", "/b"),
        ("UpdateRule", "Validation", "/a"),
    ],
)
def test_a_group_stays_at_weight_0_while_the_rule_that_should_take_it_is_refused(
    world, operation, code, path
):
    def refuse(call):
        groups = call.params.get("action", {}).get("forward", {}).get("targetGroups", ())
        receiving = [group["targetGroupIdentifier"] for group in groups if group["weight"]]
        if call.operation == operation and any(
            g["id"] in receiving for g in world.groups(ServiceName="green")
        ):
            raise Refusal(code)

    world.start(30)
    world.lattice.before, seen = refuse, world.watch(path=path)
    backends = {"/": "blue", "/a": "blue", path: "green"}
    world.route("shop", *(rule(*pair) for pair in backends.items()))
    world.run(60)
    denied = {("lattice", "AwsAccessDenied")} if code == "AccessDenied" else set()
    assert (world.run(100), world.problems()) == ([], {("shop", "AwsRefused"), *denied})
    world.lattice.before = lambda call: None
    world.run(70)
    assert (seen[-1], 503 in seen, world.plan("shop").writes) == ({GREEN}, False, ())
    assert [len(world.lattice.route("shop-default", path=requested)) for requested in ("/", path)] == [1, 1]


def test_a_rule_that_answers_404_takes_its_backend_at_once(world):
    world.route("shop", rule("/", "blue"), rule("/a", "late"))
    world.start(60)
    world.backend("late")
    assert world.run(9) == ["CreateTargetGroup", "RegisterTargets", "UpdateRule", "UpdateRule"]


def test_a_rule_whose_group_is_empty_moves_to_a_backend_that_could_never_take_over(world):
    world.lattice.health["10.9.0.3"] = world.lattice.health["10.9.0.4"] = "UNHEALTHY"
    world.endpoints("green", *(world.pod(f"green-{n}", f"10.9.0.{n + 1}") for n in (1, 2, 3)))
    world.cluster.delete("Pod", "blue-1")
    world.endpoints("blue")
    world.start(60)
    assert world.reached() == 503
    world.route("shop", rule("/", "green"))
    world.run(20)
    assert world.reached() == {GREEN}


def test_a_tls_listener_is_handed_over_too(world):
    world.gateway(TLS)

    def route(backend):
        rest = {"hostnames": ["v.example.com"], "notes": {"rule-0-priority": "5"}}  # which it cannot have
        world.route("vault", {"backendRefs": [ref(backend)]}, kind="TLSRoute", **rest)

    route("blue")
    world.start(60)
    mark, seen = len(world.lattice.log), world.watch("vault", port=443)
    route("green")
    world.run(60)
    updates = [
        call.params["defaultAction"]
        for call in world.lattice.log[mark:]
        if call.operation == "UpdateListener"
    ]
    assert [sorted(e["weight"] for e in update["forward"]["targetGroups"]) for update in updates] == [
        [0, 1],
        [1],
    ]
    assert (seen[0], seen[-1], 503 in seen) == ({BLUE}, {GREEN}, False)


def test_the_old_groups_targets_outlive_the_rule_change_unless_their_pods_go(world):
    world.endpoints("blue", first := world.pod("blue-1", "10.9.0.1"), world.pod("blue-2", "10.9.0.3"))
    world.start(60)
    world.route("shop", rule("/", "green"))
    assert any(world.run(0.5) and world.reached(path="/a") == {GREEN} for _ in range(120))
    world.run(4)
    world.cluster.delete("Pod", "blue-2")
    world.endpoints("blue", first)
    world.run(1)
    assert registered(world) == [BLUE]
    assert world.run(8) == []
    assert world.run(60) == ["DeregisterTargets", "DeleteTargetGroup"]


def test_the_old_group_follows_its_pods_while_it_waits_and_time_does_not_end_the_wait(world):
    world.start(60)
    world.lattice.health["10.9.0.2"] = "UNHEALTHY"
    world.route("shop", rule("/", "green"))
    world.run(30)
    world.cluster.delete("Pod", "blue-1")
    world.endpoints("blue", world.pod("blue-2", "10.9.0.3", gated=True))
    assert world.run(0.5) == ["RegisterTargets", "DeregisterTargets"]
    world.run(200)
    assert (world.reached(), world.gate("blue-2")) == ({"10.9.0.3:8080"}, "Healthy")
    world.run(3600)
    assert (world.reached(), world.problems()) == ({"10.9.0.3:8080"}, {("shop", "HandoverWaiting")})
    world.lattice.health.clear()
    world.run(120)
    assert (world.reached(), world.problems()) == ({GREEN}, set())


@pytest.mark.parametrize(
    ("backend", "options", "answer"), [("crat", {}, 404), ("green", {"handover_timeout": 0}, 503)]
)
def test_an_invalid_backend_and_a_timeout_of_zero_do_not_wait(world, backend, options, answer):
    world.start(60, **options)
    world.route("shop", rule("/", backend))
    world.run(8)
    assert world.reached() == answer


def test_at_the_quota_of_groups_rules_are_handed_over_as_room_is_made(world):
    world.lattice.quotas["targetgroup per service"] = 3
    others = {name: world.backend(name) for name in ("red", "amber")}
    world.route("shop", rule("/a", "blue"), rule("/b", "red"))
    world.start(60)
    seen = [world.watch(path=path) for path in ("/a", "/b")]
    world.route("shop", rule("/a", "green"), rule("/b", "amber"))
    world.run(120)
    assert [answers[-1] for answers in seen] == [{GREEN}, {others["amber"]}]
    assert not any(503 in answers for answers in seen)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_selector_swap_keeps_the_old_pod_until_a_new_one_is_healthy(world, restarted):
    world.start(60)
    seen = world.watch()
    if restarted:
        world.stop()
    world.endpoints("blue", world.pod("green-1", "10.9.0.2"))
    if restarted:
        world.start(0)
    world.run(5)
    assert registered(world) == [BLUE, GREEN]
    (held,) = world.plan("shop").writes
    assert (held.action, held.wait.limit, [pod.name for pod in held.pods]) == (
        "DeregisterTargets",
        math.inf,
        ["blue-1"],
    )
    assert world.run(30) == ["DeregisterTargets"]
    assert seen == [{BLUE}, {GREEN}]


def test_a_change_of_port_keeps_the_old_port_until_the_new_one_is_healthy(world):
    world.start(60)
    seen = world.watch()
    world.cluster.patch("EndpointSlice", "blue", {"ports": [{"name": "", "port": 9090}]})
    world.run(30)
    assert seen == [{BLUE}, {"10.9.0.1:9090"}]


ENDS = {
    "is deleted": lambda world: world.cluster.delete("Pod", "blue-1"),
    "has failed": lambda world: world.cluster.patch("Pod", "blue-1", {"status": {"phase": "Failed"}}),
    "has a successor of the same name": lambda world: world.cluster.patch(
        "Pod", "blue-1", {"metadata": {"uid": "new"}}
    ),
}


@pytest.mark.parametrize("end", ENDS.values(), ids=list(ENDS))
def test_a_kept_pod_is_deregistered_at_once_when_it(world, end):
    world.start(60)
    world.lattice.health["10.9.0.2"] = "UNHEALTHY"
    world.endpoints("blue", world.pod("green-1", "10.9.0.2"))
    assert world.run(100) == ["RegisterTargets"]
    end(world)
    assert world.run(0.2) == ["DeregisterTargets"]


def test_a_terminating_pod_is_never_kept_but_one_that_nothing_replaces_is(world):
    world.endpoints("blue", first := world.pod("blue-1", "10.9.0.1"))
    world.start(60)
    ending = first | {"conditions": {"ready": True, "terminating": True}}
    world.endpoints("blue", ending, world.pod("green-1", "10.9.0.2"))
    assert world.run(0.2) == ["RegisterTargets", "DeregisterTargets"]
    world.run(30)
    world.manager.runtime.hold_writes("frozen", "test")
    world.endpoints("blue")
    assert [write.harm.what[:42] for write in world.plan("shop").writes] == [
        "default/blue:80 would have no target in k8"
    ]
    world.manager.runtime.hold_writes("", "test")
    assert (world.run(3600), world.problems()) == ([], {("shop", "BrakeEngaged")})


def test_a_pod_that_returns_before_reads_show_its_deregistration_is_registered_and_checked_again(world):
    world.endpoints(
        "blue", first := world.pod("blue-1", "10.9.0.1"), other := world.pod("blue-2", "10.9.0.3")
    )
    world.start(60)
    world.lattice.read_lag = 8
    world.endpoints("blue", other)
    assert world.run(0.5) == ["DeregisterTargets"]
    world.cluster.delete("Pod", "blue-1")
    world.endpoints("blue", other, world.pod("blue-3", first["addresses"][0], gated=True))
    assert world.run(4) == ["RegisterTargets"]
    assert world.gate("blue-3") == "Initial", "the read that says HEALTHY is of the pod before"
    assert (world.run(60), world.gate("blue-3"), BLUE in world.reached()) == ([], "Healthy", True)


def test_by_default_a_released_group_stays_filled_for_ninety_seconds(world):
    world.start(200, rule_settle_time=world.world.settings(Lattice).rule_settle_time)
    world.route("shop", rule("/", "green"), rule("/a", "green"))
    assert any(world.run(0.5) and world.reached(path="/a") == {GREEN} for _ in range(120))
    world.run(85)
    assert registered(world) == [BLUE]
    world.run(60)
    assert registered(world) == []


def test_a_rule_outlasts_the_creation_of_the_one_that_replaces_it(world):
    world.start(60)
    world.route("shop", rule("/", "blue"), rule("/a/b", "blue"))
    # Of the two rules for /a, only the one for what lies below it has requests to hand over.
    assert [world.run(seconds).count("DeleteRule") for seconds in (12, 30)] == [1, 1]


@pytest.mark.parametrize("weights", [(0, 100), (20, 80)])
def test_a_promotion_sends_no_more_requests_to_the_old_pods(world, weights):
    world.route(
        "shop", rule("/", *(ref(n, weight=w) for n, w in zip(("blue", "green"), weights, strict=True)))
    )
    world.start(60)
    (stable,) = (group["id"] for group in world.groups(ServiceName="blue"))
    seen = []
    world.lattice.after_write = lambda call: seen.append((call.operation, world.lattice.targets(stable)))
    world.cluster.patch("Service", "blue", {"spec": {"selector": {"version": "2"}}})
    world.route("shop", rule("/", ref("blue", weight=100), ref("green", weight=0)))
    world.run(1)  # the EndpointSlice controller is late
    world.endpoints("blue", world.pod("green-1", "10.9.0.2"))
    world.run(90)
    assert [list(targets) for operation, targets in seen if operation == "UpdateRule"] == [[GREEN]]


def test_a_backend_that_loses_its_weight_and_its_pods_at_once_is_not_emptied_before_its_rule_changes(world):
    world.route("shop", rule("/", "green", "blue"))
    world.start(100)
    answers = world.watch()
    world.account.hung.add("ListRules")
    world.route("shop", rule("/", ref("green", weight=0), "blue"))
    world.cluster.delete("Pod", "green-1")
    world.endpoints("green")
    assert world.run(5) == []
    world.account.hung.clear()
    world.run(60)
    assert 503 not in answers
    assert (world.reached(), registered(world, "green")) == ({BLUE}, [])


def test_a_health_check_that_every_target_comes_to_fail_is_reported_before_the_next_drift_check(world):
    world.start(100)
    target = {"group": "", "kind": "Service", "name": "blue"}
    spec = {"targetRef": target, "healthCheck": {"path": "/helthz"}}
    world.apply("TargetGroupPolicy", "checks", LATTICE_API, spec=spec)
    world.run(60)
    world.lattice.health["10.9.0.1"] = "UNHEALTHY"
    world.run(60)
    assert world.problems() == {("shop", "NoHealthyTarget")}
