"""What the three webhooks answer. The messages are those that tools already match on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from netsteady.model.admission import AdmissionResponse
from netsteady.model.pods import NewPod
from netsteady.model.selectors import is_qualified_name
from netsteady.plan.drain import elb_delay
from netsteady.plan.formatting import some_of
from netsteady.plan.gates import GroupHealth, names_in
from netsteady_readiness.model import (
    GATE_PREFIX,
    NAMED_BINDINGS,
    QUIC_PROTOCOLS,
    Binding,
    BindingSpec,
    Service,
)
from netsteady_readiness.plan.group import Listed
from netsteady_readiness.plan.security_groups.needs import tagged_clusters

_LEGACY_GATE_PREFIX = "target-health.alb.ingress.k8s.aws"
_MOST_NAMED = 32
_NODE_CHECKS = 45  # seconds: two health checks 15 s apart, then the handover
_VPC_ID = re.compile(r"vpc-([0-9a-f]{8}|[0-9a-f]{17}|[0-9a-f]{32})")
_CLUSTER_TAGS = ("elbv2.k8s.aws/cluster", "eks:eks-cluster-name")


class Denied(Exception):
    """`check` is the `error_category` under which the denial is counted."""

    def __init__(self, check: str, message: str) -> None:
        super().__init__(message)
        self.check = check


@dataclass(frozen=True, slots=True)
class GroupFacts:
    arn: str
    target_type: str
    ip_address_type: str
    vpc_id: str
    protocol: str
    checks_take: float | None = None  # seconds that a new target needs to pass its health checks


def named_bindings(pod: NewPod) -> tuple[list[str], list[str]]:
    """The bindings whose gates a pod asks for, which need not exist yet, and warnings."""
    names, warnings = names_in(pod, NAMED_BINDINGS)
    if len(names) > _MOST_NAMED:
        return [], [f"{NAMED_BINDINGS} is ignored: it may name at most {_MOST_NAMED} bindings"]
    return names, warnings


def registers_pods(binding: Binding) -> bool:
    return binding.spec.target_type == "ip" and not binding.deleting


def drain_delay(binding: Binding, service: Service | None, protocol: str) -> int:
    """The preStop sleep that the binding's pods need.

    Longer for instance targets under `externalTrafficPolicy: Local`: the old pod's node stays registered
    until the new pod's node is healthy.
    """
    waits = binding.spec.target_type == "instance" and service and service.spec.checks_local_pods
    return elb_delay(protocol) + (_NODE_CHECKS if waits else 0)


def group_health(targets: Iterable[Listed]) -> GroupHealth:
    states = {target.health.state for target in targets}
    if "healthy" in states:
        return GroupHealth.SERVING
    if states - {"initial", "draining", "unused"}:
        return GroupHealth.FAILING
    return GroupHealth.UNUSED if "unused" in states else GroupHealth.EMPTY


def with_gates(present: Sequence[str], bindings: Mapping[str, Binding | None]) -> tuple[list[str], list[str]]:
    """A pod's gates once those of `bindings`, by name, are added, and a warning for each that cannot be."""
    gates, warnings = [], []
    for name, binding in bindings.items():
        gate = GATE_PREFIX + name
        if binding and not registers_pods(binding):
            why = "is being deleted" if binding.deleting else "does not register pods"
            warnings.append(f"no readiness gate {gate} was added: its TargetGroupBinding {why}")
        elif not is_qualified_name(gate):
            why = "a TargetGroupBinding's name must fit in 63 characters"
            warnings.append(f"no readiness gate {gate} was added: {why}")
        else:
            gates.append(gate)
    kept = [gate for gate in present if not (gates and gate.startswith(_LEGACY_GATE_PREFIX))]
    return kept + [gate for gate in gates if gate not in kept], warnings


def is_complete(spec: BindingSpec) -> bool:
    """Whether there is nothing to fill in from AWS."""
    if not spec.arn and not spec.target_group_name:
        raise Denied("checkTargetGroupArnOrName", "must provide either TargetGroupARN or TargetGroupName")
    return all((spec.arn, spec.target_type, spec.ip_address_type, spec.vpc_id, spec.target_group_protocol))


def fill_in(spec: BindingSpec, group: GroupFacts) -> AdmissionResponse:
    if not spec.target_type and group.target_type not in ("ip", "instance"):
        raise Denied("defaultingTargetType", f"unsupported TargetType: {group.target_type}")
    fields = {
        "targetGroupARN": (spec.arn, group.arn),
        "targetType": (spec.target_type, group.target_type),
        "ipAddressType": (spec.ip_address_type, group.ip_address_type),
        "vpcID": (spec.vpc_id, group.vpc_id),
        "targetGroupProtocol": (spec.target_group_protocol, group.protocol),
    }
    unset = {name: found for name, (given, found) in fields.items() if found and not given}
    return AdmissionResponse(
        patch=[{"op": "add", "path": f"/spec/{name}", "value": v} for name, v in unset.items()]
    )


def check_new(binding: Binding, same_group: Sequence[Binding]) -> None:
    """The checks that come before `check_against_group`, and need no call to AWS."""
    _check_required(binding.spec)
    _check_selector(binding.spec)
    _check_sole_owner(binding, same_group)


def check_against_group(spec: BindingSpec, group: GroupFacts) -> None:
    if (spec.ip_address_type or "ipv4") != group.ip_address_type:
        message = f"invalid IP address type {group.ip_address_type} for TargetGroup {group.arn}"
        raise Denied("checkTargetGroupIPAddressType", message)
    if spec.vpc_id and not _VPC_ID.fullmatch(spec.vpc_id):
        raise Denied(
            "checkTargetGroupVpcID",
            f"ValidationError: vpcID {spec.vpc_id} failed to satisfy constraint: "
            "use vpc- and 8, 17 or 32 lower-case hexadecimal digits",
        )
    if spec.vpc_id not in ("", group.vpc_id):
        message = f"invalid VpcID {spec.vpc_id} doesnt match VpcID from TargetGroup {group.arn}"
        raise Denied("checkTargetGroupVpcID", message)
    _check_role(spec)
    protocol = spec.target_group_protocol
    if protocol not in ("", group.protocol):
        message = f"TargetGroup {group.arn} protocol differs (got {protocol}, expected {group.protocol})"
        raise Denied("checkTargetGroupProtocol", message)
    if protocol in QUIC_PROTOCOLS and spec.target_type == "instance":
        raise Denied("checkTargetGroupProtocol", "QUIC protocol is not supported for Instance target types.")


def check_cluster(tags: Mapping[str, str], cluster: str) -> None:
    """Deny an unshared binding for another cluster's group: it would remove that cluster's targets."""
    owners = tagged_clusters(tags) | {tags[key] for key in _CLUSTER_TAGS if tags.get(key)}
    if owners and cluster not in owners:
        remedy = "set multiClusterTargetGroup: true to share it, or change its tags"
        raise Denied(
            "checkCluster", f"the target group is tagged for the cluster {some_of(owners)}: {remedy}"
        )


def check_update(binding: Binding, old: BindingSpec, same_group: Sequence[Binding], cluster_vpc: str) -> None:
    spec = binding.spec
    if spec == old:
        return  # otherwise a binding that has become invalid could never lose its finalizer
    _check_required(spec)
    # The third value is the field's default. Setting an unset field to that is allowed.
    immutable = {
        "spec.targetGroupARN": (old.arn, spec.arn, ""),
        "spec.targetGroupName": (old.target_group_name, spec.target_group_name, ""),
        "spec.targetType": (old.target_type, spec.target_type, ""),
        "spec.ipAddressType": (old.ip_address_type, spec.ip_address_type, "ipv4"),
        "spec.vpcID": (old.vpc_id, spec.vpc_id, cluster_vpc),
    }
    if changed := [name for name, (was, now, meant) in immutable.items() if now not in (was, was or meant)]:
        message = f"TargetGroupBinding update may not change these immutable fields: {','.join(changed)}"
        raise Denied("checkImmutableFields", message)
    _check_selector(spec)
    _check_role(spec)
    _check_sole_owner(binding, same_group)


def _check_required(spec: BindingSpec) -> None:
    given = {
        "either TargetGroupARN or TargetGroupName": spec.arn or spec.target_group_name,
        "spec.targetType": spec.target_type,
    }
    if missing := [name for name, value in given.items() if not value]:
        raise Denied(
            "checkRequiredFields", f"TargetGroupBinding must specify these fields: {','.join(missing)}"
        )


def _check_selector(spec: BindingSpec) -> None:
    if spec.target_type == "ip" and spec.node_selector is not None:
        raise Denied("checkNodeSelector", "TargetGroupBinding cannot set NodeSelector when TargetType is ip")


def _check_role(spec: BindingSpec) -> None:
    if spec.role and spec.target_type == "instance":
        raise Denied("checkAssumeRoleConfig", "Unable to use instance target type while using assume role")


def _check_sole_owner(binding: Binding, same_group: Sequence[Binding]) -> None:
    # By key, not UID: the cache may still show a deleted binding that this one replaces.
    others = [other for other in same_group if other.key != binding.key]
    if others and not all(sharer.spec.shared for sharer in (binding, *others)):
        names = " ".join(f"{other.metadata.namespace}/{other.metadata.name}" for other in others)
        raise Denied(
            "checkExistingTargetGroups",
            f"TargetGroup {binding.spec.arn} is already bound to following TargetGroupBindings [{names}]. "
            "To share it, set multiClusterTargetGroup on all of them",
        )
