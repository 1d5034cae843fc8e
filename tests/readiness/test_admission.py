import contextlib
import re
from dataclasses import replace

import pytest

from netsteady.model.pods import NewPod, NewPodMeta
from netsteady_readiness.model import GATE_PREFIX, NAMED_BINDINGS, Service, ServiceSpec
from netsteady_readiness.plan import admission
from netsteady_readiness.plan.admission import Denied, GroupFacts

from .builders import ARN, GATE, binding, deleting

VPC = "vpc-0123abcd"
GROUP = GroupFacts(ARN, "ip", "ipv4", VPC, "HTTP")
LEGACY = "target-health.alb.ingress.k8s.aws/old"


@pytest.mark.parametrize("unfit", [binding(targetType="instance"), deleting(), binding("x" * 64)])
def test_a_binding_that_can_set_no_gate_gives_a_warning_and_leaves_the_pod_unchanged(unfit):
    gates, (warning,) = admission.with_gates([LEGACY], {unfit.metadata.name: unfit})
    assert gates == [LEGACY]
    assert warning.startswith(f"no readiness gate {unfit.gate} was added")


@pytest.mark.parametrize(
    ("target_type", "policy", "delay"),
    [("instance", "Local", 75), ("instance", "Cluster", 30), ("ip", "Local", 30)],
)
def test_a_pod_sleeps_longer_if_its_node_must_serve_until_another_is_healthy(target_type, policy, delay):
    service = Service(spec=ServiceSpec(external_traffic_policy=policy))
    assert admission.drain_delay(binding(targetType=target_type), service, "HTTP") == delay


def test_gates_are_appended_once_whatever_the_port_and_displace_legacy_ones():
    other = binding("other", serviceRef={"name": "web", "port": 1})
    both = {"web": binding(), "other": other}
    own = "example.com/own"
    assert admission.with_gates([own, LEGACY, GATE], both) == ([own, GATE, other.gate], [])
    assert admission.with_gates([GATE, other.gate], both) == ([GATE, other.gate], [])


def test_only_unset_fields_are_filled_in():
    spec = binding(targetGroupARN="", targetGroupName="web", targetType="", vpcID="vpc-given").spec
    assert not admission.is_complete(spec)
    assert {step["path"]: step["value"] for step in admission.fill_in(spec, GROUP).patch} == {
        "/spec/targetGroupARN": ARN,
        "/spec/targetType": "ip",
        "/spec/ipAddressType": "ipv4",
        "/spec/targetGroupProtocol": "HTTP",
    }
    assert admission.is_complete(binding(ipAddressType="ipv4", vpcID=VPC, targetGroupProtocol="HTTP").spec)


def test_a_binding_without_a_group_or_for_a_lambda_group_cannot_be_filled_in():
    with pytest.raises(Denied, match="must provide either TargetGroupARN or TargetGroupName"):
        admission.is_complete(binding(targetGroupARN="").spec)
    with pytest.raises(Denied, match="unsupported TargetType: lambda"):
        admission.fill_in(binding(targetType="").spec, replace(GROUP, target_type="lambda"))


def create(spec, others=(), group=GROUP):
    admission.check_new(binding(**spec), others)
    admission.check_against_group(binding(**spec).spec, group)


DENIED_AT_CREATION = {
    "must specify these fields: either TargetGroupARN or TargetGroupName,spec.targetType": {
        "targetGroupARN": "",
        "targetType": "",
    },
    "cannot set NodeSelector when TargetType is ip": {"nodeSelector": {}, "ipAddressType": "ipv6"},
    f"invalid IP address type ipv4 for TargetGroup {ARN}": {"ipAddressType": "ipv6", "vpcID": "vpc-x"},
    "ValidationError: vpcID vpc-0123ABCD failed to satisfy constraint": {"vpcID": "vpc-0123ABCD"},
    f"invalid VpcID vpc-{'0' * 17} doesnt match VpcID from TargetGroup {ARN}": {"vpcID": f"vpc-{'0' * 17}"},
    "Unable to use instance target type while using assume role": {
        "targetType": "instance",
        "iamRoleArnToAssume": "role",
        "targetGroupProtocol": "TCP",
    },
    f"TargetGroup {ARN} protocol differs (got TCP, expected HTTP)": {"targetGroupProtocol": "TCP"},
}


@pytest.mark.parametrize("message", DENIED_AT_CREATION)
def test_a_new_binding_is_denied_for_the_first_thing_wrong_with_it(message):
    with pytest.raises(Denied, match=re.escape(message)):
        create(DENIED_AT_CREATION[message])


def test_quic_needs_ip_targets():
    quic = replace(GROUP, protocol="QUIC")
    create({"targetGroupProtocol": "QUIC"}, group=quic)
    with pytest.raises(Denied, match="QUIC protocol is not supported for Instance target types"):
        create({"targetGroupProtocol": "QUIC", "targetType": "instance"}, group=quic)


def test_a_group_has_one_binding_unless_all_of_them_share_it():
    shared = {"multiClusterTargetGroup": True}
    create(shared, [binding("a", **shared)])
    for spec, other in [({}, shared), (shared, {})]:
        with pytest.raises(
            Denied, match=re.escape(f"{ARN} is already bound to following TargetGroupBindings [shop/a]")
        ):
            create(spec, [binding("a", **other)])


def update(old, new, others=()):
    admission.check_update(binding(**new), binding(**old).spec, [binding(**old), *others], VPC)


IMMUTABLE = [
    ("targetGroupARN", ARN, "other"),
    ("targetGroupName", "web", "other"),
    ("targetType", "ip", "instance"),
    ("ipAddressType", "", "ipv6"),
    ("ipAddressType", "ipv4", ""),
    ("vpcID", "", "vpc-other"),
    ("vpcID", VPC, ""),
]


@pytest.mark.parametrize(("name", "old", "new"), IMMUTABLE)
def test_an_immutable_field_cannot_be_changed_set_or_removed(name, old, new):
    with pytest.raises(Denied, match=rf"may not change these immutable fields: spec\.{name}$"):
        update({name: old}, {name: new})


def test_an_update_may_spell_out_a_default_or_leave_the_spec_alone_but_not_join_a_taken_group():
    update({}, {"ipAddressType": "ipv4", "vpcID": VPC})
    update({"nodeSelector": {}}, {"nodeSelector": {}}, [binding("a")])
    with pytest.raises(Denied, match="already bound"):
        update({}, {"serviceRef": {"name": "other", "port": 80}}, [binding("a")])
    with pytest.raises(Denied, match="while using assume role"):
        update(
            {"targetType": "instance"},
            {"targetType": "instance", "iamRoleArnToAssume": "role"},
            [binding("a")],
        )


NAMED = {
    "a label": ({NAMED_BINDINGS: "later"}, "", ["later"], 0),
    "an annotation with several": ({}, " later, api ,,later", ["later", "api"], 0),
    "a malformed name": ({}, "Not/A Name,api", ["api"], 1),
    "too many": ({}, ",".join(f"b{n}" for n in range(33)), [], 1),
}


@pytest.mark.parametrize(("labels", "annotation", "names", "warnings"), NAMED.values(), ids=list(NAMED))
def test_a_pod_can_name_bindings_that_do_not_exist_yet(labels, annotation, names, warnings):
    found, said = admission.named_bindings(NewPod(NewPodMeta(labels, {NAMED_BINDINGS: annotation})))
    assert (found, len(said)) == (names, warnings)
    assert admission.with_gates([], dict.fromkeys(found)) == ([GATE_PREFIX + name for name in names], [])


@pytest.mark.parametrize(
    ("tags", "refused"),
    [
        ({"team": "shop"}, False),
        ({"elbv2.k8s.aws/cluster": "prod"}, False),
        ({"elbv2.k8s.aws/cluster": "staging"}, True),
        ({"eks:eks-cluster-name": "staging"}, True),
        ({"kubernetes.io/cluster/staging": "owned"}, True),
        ({"kubernetes.io/cluster/staging": "shared", "kubernetes.io/cluster/prod": "shared"}, False),
    ],
)
def test_a_group_that_is_tagged_only_for_other_clusters_is_refused(tags, refused):
    with pytest.raises(Denied, match="the cluster staging") if refused else contextlib.nullcontext():
        admission.check_cluster(tags, "prod")
