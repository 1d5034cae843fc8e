import msgspec
import pytest

from netsteady_readiness.model import Endpoints, PodWithEnv
from netsteady_readiness.plan.selection import desired_targets, server_ids

from .builders import binding, cluster, endpoint, names, node, pod, service, slice_of

PORTS = [{"name": "admin", "port": 81}, {"name": "80", "port": 82}, {"name": "http", "port": 80}]
SLICE_PORTS = [{"name": "admin", "port": 9001}, {"name": "80", "port": 9002}, {"name": "http", "port": 9000}]
QUIC = {"service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "app"}


@pytest.mark.parametrize(("reference", "port"), [(80, 9000), ("admin", 9001), ("80", 9002)])
def test_a_number_matches_a_port_and_a_string_only_a_name(reference, port):
    world = cluster(slice_of(endpoint(), ports=SLICE_PORTS), service=service(PORTS))
    desired = desired_targets(binding(serviceRef={"name": "web", "port": reference}), world)
    assert desired.names == {f"10.0.1.1:{port}"}


@pytest.mark.parametrize("reference", [8080, 30080, "other"])
def test_a_target_port_or_node_port_is_no_port_of_the_service(reference):
    desired = desired_targets(
        binding(serviceRef={"name": "web", "port": reference}), cluster(slice_of(endpoint()))
    )
    assert (desired.names, desired.missing_backend) == (set(), f"Service shop/web has no port {reference!r}")


def test_a_missing_service_or_endpoints_object_is_a_missing_backend_but_having_no_slices_is_not():
    assert (
        desired_targets(binding(), cluster(service=None)).missing_backend == "Service shop/web does not exist"
    )
    assert (
        desired_targets(binding(), cluster(listed=False)).missing_backend
        == "Endpoints shop/web does not exist"
    )
    assert desired_targets(binding(), cluster()).missing_backend == ""


def test_an_unnamed_service_port_takes_every_port_of_each_slice():
    world = cluster(slice_of(endpoint(), ports=SLICE_PORTS[:2]), service=service([{"port": 80}]))
    assert desired_targets(binding(), world).names == {"10.0.1.1:9001", "10.0.1.1:9002"}


def test_each_slice_gives_its_own_port_and_a_repeated_address_is_one_target():
    moved = slice_of(endpoint(2), ports=[{"name": "http", "port": 9090}])
    world = cluster(slice_of(endpoint(1)), slice_of(endpoint(1)), moved)
    assert desired_targets(binding(), world).names == {"10.0.1.1:8080", "10.0.1.2:9090"}


def test_only_slices_of_the_bindings_family_count_and_ipv6_gets_one_spelling_without_brackets():
    world = cluster(slice_of(endpoint(1)), slice_of(endpoint(2, address="2001:DB8:0::2"), family="IPv6"))
    assert desired_targets(binding(), world).names == names(1)
    assert desired_targets(binding(ipAddressType="ipv6"), world).names == {"2001:db8::2:8080"}


def test_an_endpoint_needs_a_pod_and_an_address_and_only_its_first_address_counts():
    podless = {"addresses": ["10.0.1.7"]}
    machine = endpoint(8) | {"targetRef": {"kind": "Node", "name": "a"}}
    world = cluster(
        slice_of(
            podless,
            machine,
            endpoint(9) | {"addresses": []},
            endpoint() | {"addresses": ["10.0.1.1", "10.0.1.2"]},
        )
    )
    assert desired_targets(binding(), world).names == names(1)


def test_an_endpoints_object_has_ready_and_unready_addresses_of_either_family():
    def listed(number, ip):
        return {"ip": ip, "targetRef": endpoint(number)["targetRef"]}

    subset = {
        "addresses": [listed(1, "10.0.1.1"), listed(2, "2001:db8::2")],
        "notReadyAddresses": [listed(3, "10.0.1.3"), listed(4, "10.0.1.4")],
        "ports": [{"name": "http", "port": 8080}],
    }
    slices = msgspec.convert({"subsets": [subset]}, Endpoints).as_slices()
    world = cluster(*slices, pods=[pod(3), pod(4, containers="False")])
    assert desired_targets(binding(), world).names == names(1, 3) | {"2001:db8::2:8080"}


UNREADY, TERMINATING = {"ready": False}, {"ready": False, "terminating": True}
STANDINGS = {
    "a ready endpoint is wanted whatever else holds": ({"ready": True}, "False", "False", "wanted"),
    "unless it terminates": ({"ready": True, "terminating": True}, "True", "True", "unwanted"),
    "an endpoint that does not say is ready": ({}, "False", "False", "wanted"),
    "a pod whose containers are not ready is not": (UNREADY, "False", "True", "unwanted"),
    "a pod that only a gate holds back is wanted": (UNREADY, "True", "True", "wanted"),
    "a terminating pod is not": (TERMINATING, "True", "True", "unwanted"),
    "a pod on a silent node is in reserve": (UNREADY, "True", "Unknown", "reserve"),
    "even if it terminates": (TERMINATING, "True", "Unknown", "reserve"),
    "a pod on a broken node is not wanted": (UNREADY, "True", "False", "unwanted"),
    "nor one on a node without the condition": (UNREADY, "True", "", "unwanted"),
    "nor one without a node": (UNREADY, "True", None, "unwanted"),
}


@pytest.mark.parametrize(
    ("conditions", "containers", "ready", "standing"), STANDINGS.values(), ids=list(STANDINGS)
)
def test_the_standing_of_an_endpoint(conditions, containers, ready, standing):
    def is_target(*others, **options):
        nodes = [] if ready is None else [node(ready=ready)]
        listed = slice_of(endpoint(1, **conditions), *others)
        world = cluster(listed, pods=[pod(containers=containers)], nodes=nodes, **options)
        return names(1) <= desired_targets(binding(), world).names

    assert is_target() == (standing != "unwanted")
    assert is_target(endpoint(2)) == is_target(fail_open=False) == (standing == "wanted")


@pytest.mark.parametrize("pods", [[], [pod()]], ids=["unknown", "of another uid"])
def test_without_its_pod_an_endpoint_is_followed_only_when_ready_or_terminating(pods):
    def judged(**conditions):
        desired = desired_targets(binding(), cluster(slice_of(endpoint(uid="new", **conditions)), pods=pods))
        return (
            [(member.target.name, member.pod) for member in desired.members],
            desired.undecided,
            desired.unknown_pods,
        )

    assert judged(ready=True) == ([("10.0.1.1:8080", None)], set(), True)
    assert judged(**TERMINATING) == ([], set(), False)
    assert judged(**UNREADY) == ([], {("10.0.1.1", 8080)}, True)


NODES = {
    "an ordinary node": ({}, True),
    "a master": ({"labels": {"node-role.kubernetes.io/master": ""}}, False),
    "an excluded node": (
        {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "false"}},
        False,
    ),
    "one excluded the old way": (
        {"labels": {"alpha.service-controller.kubernetes.io/exclude-balancer": ""}},
        False,
    ),
    "a Fargate node": ({"labels": {"eks.amazonaws.com/compute-type": "fargate"}}, False),
    "one being scaled away": (
        {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoExecute"}]},
        False,
    ),
    "a disrupted one": ({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}, False),
    "one disrupted with another effect": (
        {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoExecute"}]},
        True,
    ),
    "a cordoned one": (
        {"taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]},
        True,
    ),
    "a broken one": ({"ready": "False"}, False),
    "a silent one, when there is no other": ({"ready": "Unknown"}, True),
}


@pytest.mark.parametrize(("traits", "eligible"), NODES.values(), ids=list(NODES))
def test_which_nodes_are_instance_targets(traits, eligible):
    others = [node("other", provider="aws:///z/i-2")] if "taints" in traits else []
    desired = desired_targets(binding(targetType="instance"), cluster(nodes=[node(**traits), *others]))
    assert desired.names - {"i-2:30080"} == ({"i-1:30080"} if eligible else set())


def test_nodes_tainted_for_removal_stay_while_no_other_is_ready():
    tainted = node(taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])
    broken = node(
        "broken", "False", provider="aws:///z/i-3", taints=[{"key": "ToBeDeletedByClusterAutoscaler"}]
    )
    nodes = [tainted, broken, node("silent", "Unknown", provider="aws:///z/i-2")]
    desired = desired_targets(binding(targetType="instance"), cluster(nodes=nodes))
    assert (desired.names, desired.keeps_tainted, desired.failing_open) == ({"i-1:30080"}, True, False)


DNS = [{"name": "tcp", "port": 53}, {"name": "udp", "port": 53, "protocol": "UDP"}]


@pytest.mark.parametrize(
    ("in_spec", "from_aws", "port"),
    [("UDP", "", 5302), ("", "UDP", 5302), ("TLS", "", 5301), ("TCP_UDP", "", 5301), ("", "", 5301)],
)
def test_the_groups_protocol_picks_between_two_ports_of_one_number(in_spec, from_aws, port):
    listed = slice_of(endpoint(), ports=[{"name": "tcp", "port": 5301}, {"name": "udp", "port": 5302}])
    of = binding(serviceRef={"name": "web", "port": 53}, targetGroupProtocol=in_spec)
    desired = desired_targets(of, cluster(listed, service=service(DNS), protocol=from_aws))
    assert desired.names == {f"10.0.1.1:{port}"}
    assert (desired.needs_protocol, bool(desired.passed_over)) == (not in_spec + from_aws, port == 5302)


def test_the_only_port_of_its_number_serves_a_group_of_any_protocol():
    assert desired_targets(binding(targetGroupProtocol="UDP"), cluster(slice_of(endpoint()))).names == names(
        1
    )


def test_nodes_must_match_the_selector_and_one_without_an_instance_is_skipped_and_named():
    edge = {"pool": "edge"}
    nodes = [
        node("a", labels=edge),
        node("b", provider="aws:///z/i-2"),
        node("c", "Unknown", labels=edge, provider="aws:///z/i-3"),
        node("hybrid", labels=edge, provider="eks-hybrid:///us-west-2/shop/mi-4"),
    ]
    desired = desired_targets(
        binding(targetType="instance", nodeSelector={"matchLabels": edge}), cluster(nodes=nodes)
    )
    assert desired.names == {"i-1:30080"}
    assert desired.notices == ["skipped nodes whose providerID names no EC2 instance: hybrid"]


BAD_SELECTOR = {"matchExpressions": [{"key": "pool", "operator": "In"}]}
INVALID = {
    "targetType is not specified: shop/web": ({"targetType": ""}, {}),
    "targetGroupARN is not specified": ({"targetGroupARN": ""}, {}),
    "service type must be either 'NodePort' or 'LoadBalancer': shop/web": (
        {"targetType": "instance"},
        {"type": "ClusterIP"},
    ),
    "has no nodePort": ({"targetType": "instance"}, {"type": "LoadBalancer", "ports": [{"port": 80}]}),
    "nodeSelector is not valid": ({"targetType": "instance", "nodeSelector": BAD_SELECTOR}, {}),
}


@pytest.mark.parametrize("words", INVALID)
def test_a_binding_that_cannot_be_served_says_why(words):
    spec, service_spec = INVALID[words]
    assert words in desired_targets(binding(**spec), cluster(service=service(**service_spec))).invalid


def container(port, encoded, **rest):
    return {"ports": [{"containerPort": port}], "env": [{"name": "ID", "value": encoded}], **rest}


FIRST, SECOND = "AAAAAAAAAAE=", "AAAAAAAAAKs="
SERVER_IDS = {
    "the container with the port wins": (
        {"containers": [container(1, FIRST), container(8080, SECOND)]},
        "ab",
    ),
    "else the first that has one": ({"containers": [{}, container(1, FIRST), container(2, SECOND)]}, "01"),
    "a sidecar counts": ({"initContainers": [container(8080, FIRST, restartPolicy="Always")]}, "01"),
    "a plain init container does not": ({"initContainers": [container(8080, FIRST)]}, None),
    "nor does text that is not base64": ({"containers": [container(8080, "é!")]}, None),
}


@pytest.mark.parametrize(("spec", "last_byte"), SERVER_IDS.values(), ids=list(SERVER_IDS))
def test_a_quic_target_has_its_pods_server_id(spec, last_byte):
    found = {"uid-1": server_ids(msgspec.convert({"spec": spec}, PodWithEnv), "ID")}
    world = cluster(slice_of(endpoint()), pods=[pod(annotations=QUIC)], server_ids=found)
    desired = desired_targets(binding(targetGroupProtocol="TCP_QUIC"), world)
    assert desired.names == ({f"10.0.1.1:8080:0x00000000000000{last_byte}"} if last_byte else set())


def test_only_annotated_pods_are_read_for_a_server_id_and_until_then_their_targets_are_left_alone():
    annotated = pod(1, annotations=QUIC)
    world = cluster(slice_of(endpoint(1), endpoint(2)), pods=[annotated, pod(2)])
    desired = desired_targets(binding(targetGroupProtocol="QUIC"), world)
    assert (desired.names, desired.unread_pods, desired.undecided) == (
        set(),
        [annotated],
        {("10.0.1.1", 8080)},
    )
    assert desired.notices == ["skipped pods that have no QUIC server id: web-2"]
