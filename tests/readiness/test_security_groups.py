import json
import re
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady.plan import Plan
from netsteady.plan.refusals import Refusal
from netsteady_readiness.model import BINDINGS
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.desired import Member
from netsteady_readiness.plan.group import Target
from netsteady_readiness.plan.security_groups.needs import (
    Interface,
    Needs,
    Rule,
    choose_group,
    needs_of,
    place_of,
)
from netsteady_readiness.plan.security_groups.planner import (
    AUTHORIZE,
    OURS,
    OVER_QUOTA,
    REVOKE,
    Claim,
    RulesSnapshot,
    SecurityGroup,
    decide_rules,
)
from tests import fuzz

from .builders import binding, node, pod, sendable

LB, OFFICE = "sg-lb", "10.8.0.0/16"
FROM_LB = {"securityGroup": {"groupID": LB}}
COMPUTE = "eks.amazonaws.com/compute-type"
POD_ENI = "vpc.amazonaws.com/pod-eni"
BY_ADDRESS = "addresses.private-ip-address"


def rule(low, high=None, peer=LB, protocol="tcp"):
    return Rule(protocol, low, high or low, peer)


def branch(address, interface="eni-1"):
    return {POD_ENI: json.dumps([{"eniId": interface, "privateIp": address}])}


PLACES = {
    "a pod is on its node's instance": ({}, {}, [("instance-id", "i-1")]),
    "a pod with an interface of its own": (branch("10.0.1.1"), {}, [("network-interface-id", "eni-1")]),
    "an annotation about another address": (branch("10.0.1.2"), {}, [("instance-id", "i-1")]),
    "a broken annotation": ({POD_ENI: "{"}, {}, [("instance-id", "i-1")]),
    "one nested without end": ({POD_ENI: '[{"x":' + "[" * 200_000}, {}, [("instance-id", "i-1")]),
    "an annotation that names no interface": (branch("10.0.1.1", "*"), {}, [("instance-id", "i-1")]),
    "a Fargate pod": ({}, {COMPUTE: "fargate"}, [(BY_ADDRESS, "10.0.1.1")]),
    "a HyperPod pod": (
        {},
        {"sagemaker.amazonaws.com/compute-type": "hyperpod"},
        [(BY_ADDRESS, "10.0.1.1"), (BY_ADDRESS, "10.0.9.9")],
    ),
    "a hybrid pod": ({}, {COMPUTE: "hybrid"}, None),
}


@pytest.mark.parametrize(("annotations", "labels", "sources"), PLACES.values(), ids=list(PLACES))
def test_where_a_pods_interface_is_looked_for(annotations, labels, sources):
    place = place_of(
        Member(Target("10.0.1.1", 80), pod(annotations=annotations)), node(labels=labels, address="10.0.9.9")
    )
    assert (place and list(place.sources)) == sources


_TEXT = fuzz.text("eni-", "10.0.1.1")
_FIELDS = st.dictionaries(
    st.sampled_from(["eniId", "privateIp", "ipv6Addr"]), _TEXT | st.none() | st.integers()
)


@given(_TEXT | st.lists(_FIELDS).map(json.dumps))
def test_any_annotation_gives_an_interface_or_the_instance(text):
    place = place_of(Member(Target("10.0.1.1", 80), pod(annotations={POD_ENI: text})), node())
    ((_, found),) = place.sources
    assert re.fullmatch(r"i-1|eni-[0-9a-z]+", found)


def test_an_address_that_does_not_parse_is_looked_for_nowhere():
    assert place_of(Member(Target("10.0.1.01", 80), pod()), node()).sources == ()


def test_a_node_is_reached_by_its_primary_interface_and_a_pod_by_its_address_or_prefix():
    primary = Interface("a", (), frozenset({"10.0.1.1"}), primary=True)
    delegated = Interface("b", (), prefixes=(ip_network("10.0.2.0/28"), ip_network("2001:db8::/80")))

    def picked(target, of=None):
        return place_of(Member(Target(target, 80), of), node()).pick([delegated, primary])

    assert picked("i-1") == picked("10.0.1.1", pod()) == primary
    assert picked("10.0.2.3", pod()) == picked("2001:db8::5", pod()) == delegated
    assert picked("10.0.3.3", pod()) is None


def test_among_several_security_groups_exactly_one_must_have_the_tags():
    cluster_tag = {"kubernetes.io/cluster/shop": "owned"}
    tags = {"a": {}, "b": cluster_tag, "c": cluster_tag | {"role": "web"}}
    assert choose_group(Interface("eni", ("a",)), tags, "shop", {}) == "a"
    assert choose_group(Interface("eni", ("a", "b")), tags, "shop", {}) == "b"
    assert choose_group(Interface("eni", ("a", "b", "c")), tags, "shop", {"role": "web"}) == "c"
    for groups in [("b", "c"), ("a", "unknown")]:
        with pytest.raises(
            ValueError, match=r"^expected exactly one securityGroup tagged with kubernetes\.io/cluster/shop"
        ):
            choose_group(Interface("eni", groups), tags, "shop", {})


def cidr(text):
    return {"ipBlock": {"cidr": text}}


NEEDS = {
    "one rule per peer and port": (
        [FROM_LB, cidr(OFFICE)],
        [{"port": 80}, {"port": 53, "protocol": "UDP"}],
        {rule(80), rule(80, peer=OFFICE), rule(53, protocol="udp"), rule(53, peer=OFFICE, protocol="udp")},
        "",
    ),
    "no port means all of them": ([FROM_LB], [{}], {rule(0, 65535)}, ""),
    "a named port is each pod's own": ([FROM_LB], [{"port": "http"}], {rule(8001), rule(8002)}, ""),
    "a name that no pod has": ([FROM_LB], [{"port": "grpc"}, {"port": 80}], {rule(80)}, "port named 'grpc'"),
    "a group beats a block": ([FROM_LB | cidr(OFFICE)], [{"port": 80}], {rule(80)}, ""),
    "host bits are dropped": ([cidr("10.8.1.1/16")], [{"port": 80}], {rule(80, peer=OFFICE)}, ""),
    "a peer of neither kind": ([{}, FROM_LB], [{"port": 80}], {rule(80)}, "either ipBlock or securityGroup"),
    "a block that is none": ([cidr("10.8.0.0/40")], [{"port": 80}], set(), "is not valid"),
    "a port that is none": ([FROM_LB], [{"port": 70000}], set(), "not a port number"),
    "no ports open nothing": ([FROM_LB], [], set(), "lists no ports"),
}


@pytest.mark.parametrize(("peers", "ports", "rules", "problem"), NEEDS.values(), ids=list(NEEDS))
def test_what_a_binding_needs(peers, ports, rules, problem):
    pods = [pod(n, ports=[{"name": "http", "containerPort": 8000 + n}]) for n in (1, 2)]
    of = binding(networking={"ingress": [{"from": peers, "ports": ports}]})
    first, second = (needs_of(of, "sg-a", pod) for pod in pods)
    assert first.rules | second.rules == {("sg-a", rule) for rule in rules}
    assert [problem in text for text in first.problems | second.problems] == ([True] if problem else [])


def test_a_named_port_is_an_error_for_instance_targets():
    of = binding(
        targetType="instance", networking={"ingress": [{"from": [FROM_LB], "ports": [{"port": "http"}]}]}
    )
    assert needs_of(of, "sg-a", None) == Needs(
        problems={"the named port 'http' cannot be used with instance targets"}
    )


def claim(name, *rules, peers=(LB,), complete=True, **rest):
    needs = Needs({("sg-a", rule) for rule in rules}, complete=complete)
    return Claim(
        BINDINGS.key(name, "shop"), frozenset({*peers, *(rule.peer for rule in rules)}), needs, **rest
    )


def decided(claims, present=None, refused=None, due=False, **options):
    refusals = {
        ("sg-a", permission): Refusal(code, "refused", due=due)
        for permission, code in (refused or {}).items()
    }
    groups = {"sg-a": SecurityGroup({}, present or {})}
    return decide_rules(
        RulesSnapshot(claims=claims, groups=groups, refusals=refusals, cluster="shop", used=groups, **options)
    )


def sent(decision):
    rules = {step.write.id: step.rule for step in decision.steps}
    return [
        (write.action, rules[write.id])
        for write in sendable(Plan(tuple(step.write for step in decision.steps)))
    ]


def test_a_range_stands_for_two_ports_only_at_the_quota_or_if_it_is_live_and_is_a_problem():
    claims = [claim("a", rule(80), rule(80, peer=OFFICE)), claim("b", rule(443), rule(443, peer=OFFICE))]
    others = {rule(80, peer=OFFICE), rule(443, peer=OFFICE)}
    exact = decided(claims)
    assert ({sent_rule for _, sent_rule in sent(exact)}, exact.problems) == (
        others | {rule(80), rule(443)},
        [],
    )
    present = dict.fromkeys(others, OURS)
    full = decided(claims, present, {rule(443): "RulesPerSecurityGroupLimitExceeded"})
    assert sent(full) == [(AUTHORIZE, rule(80, 443))]
    live = decided(claims, present | {rule(80, 443): OURS})
    assert (sent(live), [problem.reason for problem in live.problems]) == ([], ["RuleTooWide"])
    narrowed = decided(claims, present | {rule(80, 443): OURS}, collapse=False)
    assert sent(narrowed) == [(AUTHORIZE, rule(80)), (AUTHORIZE, rule(443)), (REVOKE, rule(80, 443))]


def test_a_rule_is_sent_with_our_description_in_the_list_for_its_kind_of_peer():
    steps = decided([claim("a", rule(80), rule(80, peer=OFFICE), rule(80, peer="2001:db8::/32"))]).steps
    traffic = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80}
    assert [step.write.call.params["IpPermissions"] for step in steps] == [
        [traffic | {"IpRanges": [{"CidrIp": OFFICE, "Description": OURS}]}],
        [traffic | {"Ipv6Ranges": [{"CidrIpv6": "2001:db8::/32", "Description": OURS}]}],
        [traffic | {"UserIdGroupPairs": [{"GroupId": LB, "Description": OURS}]}],
    ]


def test_other_peoples_rules_satisfy_a_need_and_are_never_revoked():
    decision = decided([claim("a", rule(80))], {rule(80): "by hand", rule(22): "", rule(443): OURS})
    assert sent(decision) == [(REVOKE, rule(443))]


def test_a_replacement_is_authorized_first_and_the_old_rule_stays_if_that_fails():
    claims, present = [claim("a", rule(80, 443))], {rule(80): OURS}
    new, old = decided(claims, present).steps
    assert (new.rule, old.rule, old.write.after) == (rule(80, 443), rule(80), (new.write.id,))
    assert sent(decided(claims, present, {rule(80, 443): "UnauthorizedOperation"}, due=True)) == [
        (AUTHORIZE, rule(80, 443))
    ]


def test_a_mistyped_source_costs_neither_the_rule_it_replaces_nor_any_other_binding():
    typo = rule(80, peer="sg-typo")
    claims = [claim("a", typo, peers=()), claim("b", rule(22, peer=OFFICE), peers=())]
    decision = decided(claims, {rule(80): OURS, rule(9000): OURS}, {typo: "InvalidGroup.NotFound"})
    assert sent(decision) == [(AUTHORIZE, rule(22, peer=OFFICE)), (REVOKE, rule(9000))]
    problem = "cannot authorize tcp 80 from sg-typo on sg-a: InvalidGroup.NotFound: refused"
    assert list(decision.progress.values()) == [RuleProgress(problems=(problem,)), RuleProgress(pending=True)]


def test_a_full_group_is_revoked_from_first():
    decision = decided([claim("a", rule(81))], {rule(80): OURS}, {rule(81): OVER_QUOTA}, due=True)
    assert sent(decision) == [(REVOKE, rule(80)), (AUTHORIZE, rule(81))]


def test_nothing_is_revoked_that_an_incomplete_union_might_need():
    present = {rule(80): OURS, rule(80, peer=OFFICE): OURS}
    assert sent(decided([claim("a", complete=False)], present)) == [(REVOKE, rule(80, peer=OFFICE))]
    assert sent(decided([claim("a", rule(81))], present, one_namespace=True)) == [(AUTHORIZE, rule(81))]


def test_a_leaving_binding_waits_for_its_own_rules_only():
    decision = decided([claim("a", leaving=True), claim("b", peers=[OFFICE], leaving=True)], {rule(80): OURS})
    assert [progress.pending for progress in decision.progress.values()] == [True, False]


def test_a_rule_waits_until_a_binding_that_needs_it_has_its_finalizer():
    early = claim("a", rule(80), finalized=False)
    assert sent(decided([early])) == []
    assert sent(decided([early, claim("b", rule(80))])) == [(AUTHORIZE, rule(80))]


WEB = BINDINGS.key("web", "shop")
DRAINING_BEHIND = {
    "on its group": (("sg-a", rule(80)), [], True),
    "on a group that is not known": (("", rule(80)), [], True),
    "on another group": (("sg-b", rule(80)), [], False),
    "on another port": (("sg-a", rule(9000)), [], False),
    "from another peer": (("sg-a", rule(80, peer=OFFICE)), [], False),
    "that a needed rule admits too": (("sg-a", rule(80)), [rule(80)], False),
}


@pytest.mark.parametrize(("old", "needed", "stays"), DRAINING_BEHIND.values(), ids=list(DRAINING_BEHIND))
def test_a_rule_stays_for_a_target_that_drains(old, needed, stays):
    decision = decided([claim("a", *needed)], {rule(80, 443): OURS}, draining={WEB: {old}})
    assert ((REVOKE, rule(80, 443)) not in sent(decision), decision.draining == {WEB}) == (stays, stays)


@pytest.mark.parametrize(
    ("clusters", "used", "revoked"),
    [
        (["shop"], {"sg-a"}, True),
        ([], {"sg-a"}, True),
        (["shop"], set(), False),
        (["shop", "cart"], {"sg-a"}, False),
    ],
    ids=["ours", "untagged but used", "tagged but never used", "shared with another cluster"],
)
def test_rules_are_revoked_only_from_a_group_that_is_this_clusters(clusters, used, revoked):
    group = SecurityGroup({f"kubernetes.io/cluster/{name}": "owned" for name in clusters}, {rule(80): OURS})
    decision = decide_rules(RulesSnapshot(claims=[], groups={"sg-a": group}, cluster="shop", used=used))
    assert (bool(sent(decision)), len(decision.problems)) == (revoked, 0 if revoked else 1)


def test_a_paused_binding_holds_only_the_rules_that_nobody_else_needs():
    a, b = claim("a", rule(80), rule(22, peer=OFFICE)), claim("b", rule(80))
    assert [step.write.owners for step in decided([a, b], paused={a.key}).steps] == [(a.key,), (b.key,)]


def test_a_full_group_is_probed_with_one_rule_at_a_time():
    rules = [rule(port, peer=OFFICE) for port in (3, 1, 2)]
    assert sent(decided([claim("a", *rules)], refused=dict.fromkeys(rules, OVER_QUOTA), due=True)) == [
        (AUTHORIZE, rules[0])
    ]


@pytest.mark.parametrize(("opened", "harmful"), [(8080, False), (8008, True)])
def test_a_revocation_is_harm_only_if_it_cuts_off_a_target(opened, harmful):
    edited = claim("a", rule(opened), ports=frozenset({("sg-a", 8080)}))
    assert bool(decided([edited], {rule(8080, 9000): OURS}).steps[-1].write.harm) == harmful
