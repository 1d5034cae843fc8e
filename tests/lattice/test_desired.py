"""From Kubernetes objects to the wanted model."""

import pytest

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice import model
from netsteady_lattice.model.backends import Service, ServiceImport
from netsteady_lattice.model.routes import ReferenceGrant
from netsteady_lattice.plan import names
from netsteady_lattice.plan.observed import Certificate, Parts, Target
from netsteady_lattice.plan.route.claim import best_certificate
from netsteady_lattice.plan.route.desired import desired_for
from netsteady_lattice.plan.specs import GroupSpec
from netsteady_lattice.plan.tags import UserTags
from netsteady_lattice.plan.targets import desired_targets

from .cases import (
    AT,
    CART,
    HTTP,
    HTTPS,
    TLS,
    VILLAGE,
    around,
    decoded,
    endpoint_slice,
    gateway,
    group_policy,
    link,
    prefix,
    ref,
    route,
    rule,
    service,
    table,
)


def desired(subject, *objects, **more):
    return desired_for(subject, around(*objects, **more))


def test_a_service_name_is_cut_from_the_route_and_its_namespace_unless_overridden():
    long = route(name="checkout-api-public-v2", namespace="payments-production-eu")
    assert names.service_name(long) == "checkout-api-public-payments-productio"
    assert names.service_name(route(notes={"service-name-override": " tills "})) == "tills"


@pytest.mark.parametrize("name", ["ab", "a" * 41, "a--b", "-ab", "ab-", "svc-a", "a.b-c", "Abc", "abc\n"])
def test_service_names_that_aws_would_refuse_are_illegal(name):
    assert names.is_service_name("a-b")
    assert not names.is_service_name(name)


def test_names_that_identify_nothing_are_mended():
    assert names.listener_name(Key("HTTPRoute", "ns", "listener"), 80, "HTTP") == "k8s-listener-ns-80-http"
    assert names.listener_name(Key("TLSRoute", "ns", "a.b"), 443, "TLS_PASSTHROUGH") == "a-b-ns-443-tls"
    assert names.group_name(Key("Service", "ns", "a--b"), "seed", ())[:-10] == "k8s-ns-a-b-"
    assert names.rule_name(1000.5, 3, {"k8s-1000-rule-3"}) == "k8s-1001-rule-3"


def test_a_group_gets_the_same_name_on_every_try_unless_that_is_taken():
    first = names.group_name(CART, "seed", ())
    assert names.group_name(CART, "seed", ()) == first != names.group_name(CART, "seed", {first})
    assert first[-10:].isalpha()


def allowing(source, **more):
    return HTTP | {"allowedRoutes": {"namespaces": {"from": source, **more}}}


BLUE = {"matchLabels": {"team": "blue"}}
ELSEWHERE = {"namespace": "other", "parents": [{"name": "town", "namespace": "default"}]}
PARENTS = {
    "any listener will do": ({}, HTTP, None),
    "an unknown section": ({"parents": [{"name": "town", "sectionName": "x"}]}, HTTP, "NoMatchingParent"),
    "an unknown port": ({"parents": [{"name": "town", "port": 81}]}, HTTP, "NoMatchingParent"),
    "another hostname": ({"hostnames": ["a.x"]}, HTTP | {"hostname": "b.x"}, "NoMatchingListenerHostname"),
    "a wildcard on the listener": ({"hostnames": ["a.b.x"]}, HTTP | {"hostname": "*.x"}, None),
    "a wildcard on the route": ({"hostnames": ["*.x"]}, HTTP | {"hostname": "a.x"}, None),
    "a wildcard needs a label": (
        {"hostnames": ["x"]},
        HTTP | {"hostname": "*.x"},
        "NoMatchingListenerHostname",
    ),
    "no hostname on the route": ({}, HTTP | {"hostname": "a.x"}, None),
    "another namespace by default": (ELSEWHERE, HTTP, "NotAllowedByListeners"),
    "all namespaces": (ELSEWHERE, allowing("All"), None),
    "a selector that fits": (ELSEWHERE, allowing("Selector", selector=BLUE), None),
    "a missing selector": (ELSEWHERE, allowing("Selector"), "NotAllowedByListeners"),
    "gRPC needs HTTPS": ({"kind": "GRPCRoute"}, HTTP, "NotAllowedByListeners"),
    "gRPC on HTTPS": ({"kind": "GRPCRoute"}, HTTPS, None),
    "kinds narrow": (
        {},
        HTTPS | {"allowedRoutes": {"kinds": [{"kind": "GRPCRoute"}]}},
        "NotAllowedByListeners",
    ),
    "TLS passes through": ({"kind": "TLSRoute"}, TLS, None),
    "TLS is never terminated": ({"kind": "TLSRoute"}, TLS | {"tls": {}}, "NotAllowedByListeners"),
}


@table(("options", "listener", "reason"), PARENTS)
def test_a_parent_is_judged_by_section_hostname_kind_and_namespace(options, listener, reason):
    (parent,) = desired(route(**options), gateway(listener), namespace_labels={"team": "blue"}).parents
    assert (parent.problem and parent.problem.reason) == reason


def test_every_accepting_gateway_gives_its_ports_and_its_network():
    parents = [{"name": name} for name in ("closed", "town", "village", "not-ours")]
    gateways = (
        gateway(TLS, name="closed"),
        gateway(HTTP, HTTP | {"name": "again"}, HTTPS),
        gateway(HTTP | {"port": 8080}, name="village"),
    )
    found = desired(route(parents=parents, hostnames=["a.x", "b.x"]), *gateways)
    assert (found.listeners, found.gateways) == (
        {80: "HTTP", 443: "HTTPS", 8080: "HTTP"},
        ("town", "village"),
    )
    assert (len(found.parents), found.hostname) == (3, "a.x")
    assert list(desired(route(parents=parents), *gateways, old_form=True).listeners) == [80, 443]


@pytest.mark.parametrize(
    ("first", "second"),
    [([HTTP], [HTTPS]), ([HTTPS], [HTTP, HTTPS]), ([HTTP, HTTPS], [HTTP | {"port": 443}])],
)
def test_a_later_parent_that_cannot_share_the_listeners_is_refused(first, second):
    subject = route(parents=[{"name": "town"}, {"name": "village"}])
    gateways = gateway(*first), gateway(*second, name="village")
    found = desired(subject, *gateways)
    assert (found.gateways, found.parents[1].problem.reason) == (("town",), "UnsupportedValue")
    assert desired(subject, *gateways, observed=Parts(associations=(link(VILLAGE),))).gateways == ("village",)


def secure(certificate, hostname=""):
    return HTTPS | {"hostname": hostname, "tls": {"options": {AT + "certificate-arn": certificate}}}


NAMED = {
    "the first that is admitted": (["a.y", "a.x"], [secure("wild", "*.x")], ("a.x", "wild")),
    "the listener's, if narrower": (["*.x"], [secure("own", "a.x")], ("a.x", "own")),
    "or the only one": ([], [secure("own", "a.x")], ("a.x", "own")),
    "but not its wildcard, and so no certificate": ([], [secure("wild", "*.x")], ("", "")),
    "the best fit": (["a.x"], [secure("any"), secure("wild", "*.x"), secure("own", "a.x")], ("a.x", "own")),
    "not another name's": (["a.x", "b.x"], [secure("", "a.x"), secure("b", "b.x")], ("a.x", None)),
}


@table(("hostnames", "listeners", "expected"), NAMED)
def test_the_listeners_decide_the_domain_and_its_certificate(hostnames, listeners, expected):
    found = desired(route(rule("/", "cart"), hostnames=hostnames), gateway(*listeners))
    assert (found.hostname, found.certificate) == expected


def test_a_headless_service_with_no_selector_is_not_dual_stack():
    spec = {"clusterIP": "None", "ipFamilies": ["IPv4", "IPv6"], "ports": [{"port": 80}]}
    (spec,) = desired(route(rule("/", "cart")), decoded(Service, "cart", spec=spec)).groups
    assert spec.address_type == "IPV4"


@pytest.mark.parametrize(
    ("own", "parents", "joins"), [(" TRUE ", None, False), (None, "true", False), ("no", "true", True)]
)
def test_a_standalone_route_joins_no_network_and_its_own_word_beats_its_gateways(own, parents, joins):
    found = desired(route(notes={"standalone": own}), gateway(notes={"standalone": parents}))
    assert (found.accepted, bool(found.gateways)) == (True, joins)


@pytest.mark.parametrize(("count", "hostnames"), [(1, []), (0, ["a.x"]), (2, ["a.x"])])
def test_a_tls_route_needs_a_hostname_and_exactly_one_rule(count, hostnames):
    found = desired(route(*[rule([], "cart")] * count, kind="TLSRoute", hostnames=hostnames), gateway(TLS))
    assert (found.accepted, found.rejection.reason) == (False, "UnsupportedValue")


def header(name, value="1", **more):
    return {"name": name, "value": value} | more


def grpc(*called, **more):
    return {"method": dict(zip(("service", "method"), called, strict=False))} | more


def order(*rules, kind="HTTPRoute", notes=()):
    return desired(route(*rules, kind=kind, notes=notes), gateway(HTTPS)).rules.ordered


def test_a_match_becomes_a_lattice_match():
    match = {"path": {"type": "Exact", "value": "/A"}, "method": "PUT", "headers": [header("x-b", "Yes")]}
    assert order(rule([match]))[0].match.to_api()["httpMatch"] == {
        "pathMatch": {"match": {"exact": "/A"}, "caseSensitive": True},
        "method": "PUT",
        "headerMatches": [{"name": "x-b", "match": {"exact": "Yes"}, "caseSensitive": True}],
    }


def test_http_rules_are_ordered_by_exactness_length_method_headers_and_position():
    one, other = [header("a")], [header("b")]
    rules = (
        rule([]),
        rule([prefix("/a"), prefix("/a", headers=other), prefix("/a", headers=one)]),
        rule([prefix("/a", method="GET"), prefix("/abc"), {"path": {"type": "Exact", "value": "/"}}]),
    )
    expected = ["/", "/abc*", "GET /a*", "/a* [b=1]", "/a* [a=1]", "/a*", "/*"]
    assert [str(entry.match) for entry in desired(route(*rules), old_form=True).rules.ordered] == expected


def test_grpc_rules_are_posts_ordered_by_service_method_and_headers():
    rules = rule([]), rule([grpc("s"), grpc("s", headers=[header("a")]), grpc("s", "M"), grpc("long")])
    expected = ["POST /long/*", "POST /s/M", "POST /s/* [a=1]", "POST /s/*", "POST /*"]
    assert [str(entry.match) for entry in order(*rules, kind="GRPCRoute")] == expected


def test_of_equal_matches_the_first_is_kept_and_only_its_backend_gets_a_group():
    first, same = (
        [{"headers": [header("A", "x"), header("b")]}],
        [{"headers": [header("b"), header("a", "x")]}],
    )
    found = desired(route(rule(first, "cart"), rule(same, "menu")))
    assert ([entry.index for entry in found.rules.ordered], [g.service for g in found.groups]) == (
        [0],
        [CART],
    )


UNSUPPORTED = {
    "a regular expression": (rule([{"path": {"type": "RegularExpression"}}]), "RegularExpression"),
    "one for a header": (rule([{"headers": [header("a", "1|2", type="RegularExpression")]}]), "a prefix"),
    "query parameters": (rule([{"queryParams": [header("q")]}]), "query parameters"),
    "six headers": (rule([{"headers": [header(name) for name in "abcdef"]}]), "at most 5 headers"),
    "a long header name": (rule([{"headers": [header("a" * 101)]}]), "1 to 100"),
    "a long header value": (rule([{"headers": [header("a", "v" * 201)]}]), "1 to 200"),
    "a long path": (rule("/" + "a" * 200), "at most 200"),
    "a comma in the path": (rule("/a,b"), "'/a,b'"),
    "eleven backends": (rule("/many", *"abcdefghijk"), "at most 10 backends"),
}


@table(("bad", "cause"), UNSUPPORTED)
def test_an_unsupported_rule_is_dropped_with_its_cause_and_the_rest_are_kept(bad, cause):
    found = desired(route(rule("/", "cart"), bad))
    assert [entry.index for entry in found.rules.ordered] == [0]
    assert found.rules.dropped[0].startswith("Dropped Rule 1: ")
    assert cause in found.rules.dropped[0]


def test_a_route_with_only_unsupported_rules_is_rejected():
    found = desired(route(rule([{"method": {"method": "M"}}]), kind="GRPCRoute"), gateway(HTTPS))
    assert not found.accepted
    assert "without its service" in found.rejection.message


def test_an_unsupported_match_drops_only_itself_but_in_the_old_form():
    subject = route(rule([prefix("/"), {"queryParams": [header("q")]}], "cart"))
    assert [len(desired(subject, old_form=old).rules.ordered) for old in (False, True)] == [1, 0]


PATTERNS = {"v2.*": "^=v2", "^v2": "^=v2", r"^.*a\.b.*$": "*=a.b", "^v2$": "=v2", "v2": "=v2"}


@pytest.mark.parametrize("pattern", [*PATTERNS, ".*v2$", "a.b", r"\d.*", ".*", "(?i)a.*", "a+.*"])
def test_a_header_pattern_is_served_if_it_is_a_value_a_prefix_or_a_substring(pattern):
    found = order(rule([{"headers": [header("a", pattern, type="RegularExpression")]}]))
    assert [str(one.match) for one in found] == (
        [f"/* [a{PATTERNS[pattern]}]"] if pattern in PATTERNS else []
    )


def test_mirrors_and_timeouts_are_ignored_with_a_warning():
    mirrored = rule("/a", "cart", filters=[{"type": "RequestMirror"}])
    found = desired(route(mirrored, rule("/b", timeouts={"request": "1s"}), rule("/c")))
    assert (found.rules.dropped, [warning[:6] for warning in found.warnings]) == ((), ["Rule 0", "Rule 1"])


PRIORITIES = {
    "the others count up from the last annotated": ([None, "50", "20", None], [21, 50, 20, 22], 0),
    "a first priority of 1 keeps the list's order": (["1", None, None], [1, 2, 3], 0),
    "a tie goes by position": (["5", "5", "6"], [5, 6, 7], 0),
    "what is not a priority counts as the position": (["9", "high", "2001", "0"], [9, 2, 3, 4], 3),
    "none passes 2000": (["2000", "2000"], [1999, 2000], 0),
}


@table(("given", "expected", "warnings"), PRIORITIES)
def test_annotations_fix_priorities(given, expected, warnings):
    notes = {f"rule-{index}-priority": text for index, text in enumerate(given)}
    found = desired(
        route(*(rule("/" + "a" * index) for index in range(len(given))), notes=notes), old_form=True
    )
    assert [entry.number for entry in sorted(found.rules.ordered, key=lambda entry: entry.index)] == expected
    assert len(found.warnings) == warnings


def grant(kind="HTTPRoute", source="default", to=(), namespace="pay"):
    asker = {"group": model.GATEWAY_API, "kind": kind, "namespace": source}
    spec = {"from": [asker], "to": [{"kind": "Service"} | dict(to)]}
    return decoded(ReferenceGrant, "grant", namespace=namespace, spec=spec)


def imported(**notes):
    return decoded(ServiceImport, "far", notes={name.replace("_", "-"): v for name, v in notes.items()})


TILL, FAR = ref("till", namespace="pay"), ref("far", kind="ServiceImport")
THERE = service("till", namespace="pay")
ARN = "arn:aws:vpc-lattice:us-west-2:123456789012:targetgroup/tg-0123456789abcdefg"
BACKENDS = {
    "a Service": (ref("cart"), [], None),
    "one without the port": (ref("cart", port=81), [], "BackendNotFound"),
    "a missing one": (ref("gone"), [], "BackendNotFound"),
    "another kind": (ref("cart", kind="Bucket"), [], "InvalidKind"),
    "another group's Service": (ref("cart", group="serving.knative.dev"), [], "InvalidKind"),
    "dual-stack": (ref("x"), [service("x", families=["IPv4", "IPv6"])], "UnsupportedValue"),
    "ExternalName": (ref("x"), [service("x", families=[])], "UnsupportedValue"),
    "no grant": (TILL, [THERE], "RefNotPermitted"),
    "no grant hides whether it exists": (TILL, [], "RefNotPermitted"),
    "a grant": (TILL, [THERE, grant()], None),
    "a grant by name": (TILL, [THERE, grant(to={"name": "till"})], None),
    "a grant for another name": (TILL, [THERE, grant(to={"name": "vault"})], "RefNotPermitted"),
    "a grant for imports": (TILL, [THERE, grant(to={"kind": "ServiceImport"})], "RefNotPermitted"),
    "a grant to another kind": (TILL, [THERE, grant("GRPCRoute")], "RefNotPermitted"),
    "a grant to another namespace": (TILL, [THERE, grant(source="other")], "RefNotPermitted"),
    "a grant in the wrong place": (TILL, [THERE, grant(namespace="default")], "RefNotPermitted"),
    "an import of any group": (FAR | {"group": "multicluster.x-k8s.io"}, [imported()], None),
    "a missing import": (FAR, [], "BackendNotFound"),
    "an import by ARN": (FAR, [imported(target_group_arn=ARN)], None),
    "a bad ARN": (FAR, [imported(target_group_arn=ARN + "0")], "InvalidExternalTargetGroup"),
    "an ARN and a VPC": (
        FAR,
        [imported(target_group_arn=ARN, aws_vpc="v")],
        "ConflictingServiceImportAnnotations",
    ),
}


@table(("backend", "objects", "reason"), BACKENDS)
def test_a_backend_is_valid_or_has_a_reason_and_never_blocks_its_route(backend, objects, reason):
    found = desired(route(rule("/", backend)), *objects)
    source = found.rules.backends[0].source
    assert (source.reason if isinstance(source, Problem) else None) == reason
    assert found.accepted
    assert not (reason and found.groups)


def test_a_service_that_an_inherited_group_serves_needs_no_grant_but_gets_a_warning():
    found = desired(route(rule("/", TILL)), THERE, inherited={Key("Service", "pay", "till")})
    assert len(found.groups) == 1
    assert "ReferenceGrant" in found.warnings[0]


def test_there_is_one_group_for_each_service_and_port():
    services = service("cart", [{"port": 80}, {"port": 90}]), service("menu")
    found = desired(route(rule("/a", "cart", ref("cart", port=90)), rule("/b", "cart", "menu")), *services)
    assert list(map(str, found.groups)) == ["default/cart:80", "default/cart:90", "default/menu:80"]


PROTOCOLS = {
    "the default": ("HTTPRoute", group_policy(), ("HTTP", "HTTP1", True, "HTTP1")),
    "a policy": ("HTTPRoute", group_policy("HTTPS", "HTTP2"), ("HTTPS", "HTTP2", False, "HTTP2")),
    "gRPC forces its version": (
        "GRPCRoute",
        group_policy("HTTPS", "HTTP2"),
        ("HTTPS", "GRPC", False, "HTTP1"),
    ),
    "TLS forces TCP": ("TLSRoute", group_policy("HTTPS", "HTTP2"), ("TCP", "", False, None)),
    "TCP is not for HTTP": ("HTTPRoute", group_policy("TCP"), ("HTTP", "HTTP1", True, "HTTP1")),
    "a check on TCP": ("TLSRoute", group_policy(enabled=True), ("TCP", "", True, "HTTP1")),
}


@table(("kind", "policy", "expected"), PROTOCOLS)
def test_a_groups_protocol_and_health_check(kind, policy, expected):
    subject = route(rule([], "cart"), kind=kind, hostnames=["a.x"])
    (spec,) = desired(subject, gateway(HTTPS, TLS), policies={CART: policy}).groups
    check = spec.health()
    assert (spec.protocol, spec.version, check["enabled"], check.get("protocolVersion")) == expected


def test_targets_are_the_named_ports_addresses_whether_ready_or_not_unless_terminating():
    cart = service("cart", [{"name": "web", "port": 80}, {"name": "admin", "port": 90}])
    ports = [("web", 8080), ("admin", 9090)]
    starting = {"addresses": ["10.0.0.2"], "conditions": {"ready": False}}
    ending = {"addresses": ["10.0.0.3"], "conditions": {"terminating": True}}
    slices = [
        endpoint_slice("10.0.0.1", ending, ports=ports),
        endpoint_slice(starting, ports=[("web", 8081)]),
        endpoint_slice("fd00::1", ports=ports, family="IPv6"),
    ]

    def targets(port, of=cart):
        return desired_targets(GroupSpec(owner=CART, service=CART, service_ports=(port,)), "IPV4", of, slices)

    assert targets(80) == {Target("10.0.0.1", 8080), Target("10.0.0.2", 8081)}
    assert targets(81) == set()
    assert len(targets(80, service("cart"))) == 3, "an unnamed port takes all of a slice's ports"
    assert targets(80, service("cart", meta={"deletionTimestamp": "2027-01-01T00:00:00Z"})) == set()


def terminating(port, arn=None):
    options = {AT + "certificate-arn": arn} if arn else {}
    return HTTPS | {"name": str(port), "port": port, "tls": {"options": options}}


CERTIFICATES = {
    "the first that is named": ([terminating(443), terminating(444, "b")], ["a.x"], "b"),
    "a search, if none is": ([terminating(443)], ["a.x"], None),
    "none without a hostname": ([terminating(443)], [], ""),
    "none without termination": ([HTTP], ["a.x"], ""),
}


@table(("listeners", "hostnames", "expected"), CERTIFICATES)
def test_the_certificate(listeners, hostnames, expected):
    assert desired(route(hostnames=hostnames), gateway(*listeners)).certificate == expected


def test_an_exact_certificate_beats_a_wildcard_of_one_label_and_then_the_newest_wins():
    found = [
        Certificate("old", ("a.x",), 1),
        Certificate("new", ("b", "A.X"), 2),
        Certificate("any", ("*.x",), 3),
    ]
    assert [best_certificate(host, found) for host in ("a.x", "c.x", "d.c.x")] == ["new", "any", ""]


def user_tags(text):
    return UserTags.of(route(notes={"tags": text}).metadata)


def test_tags_are_trimmed_and_split_at_the_first_equals_sign_and_bad_ones_are_named():
    bad = ["=v", "k=", "bare", "k" * 129 + "=v", "k=" + "v" * 257, "k=a;b", "team=red", "aws:x=1", AT + "X=1"]
    tags = user_tags(",".join([" team = blue ", "q=a=b", "größe=1", *bad, ""]))
    assert dict(tags.pairs) == {"team": "blue", "q": "a=b", "größe": "1"}
    assert len(tags.skipped) == len(bad)
    assert len(user_tags(",".join(f"k{n}=v" for n in range(51))).pairs) == 50


def test_other_tools_tags_are_removed_only_while_the_annotation_is_there():
    observed = {"cost": "1", "aws:kept": "1", AT + "ManagedBy": "us"}
    assert user_tags(None).difference(observed) == ({}, [])
    assert user_tags("").difference(observed) == ({}, ["cost"])
    assert user_tags("cost=2").difference(observed) == ({"cost": "2"}, [])
