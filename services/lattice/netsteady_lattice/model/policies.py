"""The policy kinds and ServiceNetwork, cut down to the fields that are read."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec import field, to_builtins

from netsteady.model.keys import Key
from netsteady.model.objects import Json, Model
from netsteady.model.resources import Resource
from netsteady_lattice.model import (
    FINALIZERS,
    GATEWAY_API,
    GROUP,
    PREFIX,
    Conditions,
    Managed,
    Reference,
)

_ALPHA = ("v1alpha1",)
_RENAMED = {"intervalSeconds": "healthCheckIntervalSeconds", "timeoutSeconds": "healthCheckTimeoutSeconds"}
_GATEWAY_OR_ROUTE = dict.fromkeys(("Gateway", "HTTPRoute", "GRPCRoute"), GATEWAY_API)


class Reported(Managed, frozen=True):
    """An object whose conditions we write."""

    status: Conditions = Conditions()


class PolicySpec(Model, frozen=True):
    target_ref: Reference = Reference()


class Policy(Reported, frozen=True):
    attaches_to: ClassVar[Mapping[str, str]]  # the group of each kind that it may target

    spec: PolicySpec = PolicySpec()

    @property
    def target(self) -> Key | None:
        """Always in the policy's own namespace. None for a group or kind that it cannot attach to."""
        ref = self.spec.target_ref
        fits = self.attaches_to.get(ref.kind) == ref.group
        return Key(ref.kind, self.metadata.namespace, ref.name) if fits else None

    @property
    def rejected(self) -> bool:
        """Whether its status says that this generation is not accepted."""
        refusal = {"type": "Accepted", "status": "False", "observedGeneration": self.metadata.generation}
        return any(refusal.items() <= condition.items() for condition in self.status.conditions)

    @property
    def names_another_namespace(self) -> bool:
        return self.spec.target_ref.namespace not in ("", self.metadata.namespace)


class HealthCheck(Model, frozen=True, omit_defaults=True):
    enabled: bool | None = None
    protocol: str | None = None
    protocol_version: str | None = None
    port: int | None = None
    path: str | None = None
    status_match: str | None = None
    interval_seconds: int | None = None
    timeout_seconds: int | None = None
    healthy_threshold_count: int | None = None
    unhealthy_threshold_count: int | None = None

    def to_api(self) -> Json:
        """The members that are set, by Lattice's names."""
        given = {_RENAMED.get(name, name): value for name, value in to_builtins(self).items()}
        if codes := given.pop("statusMatch", ""):
            given["matcher"] = {"httpCode": codes}
        return given


class TargetGroupSpec(PolicySpec, frozen=True):
    protocol: str = ""
    protocol_version: str = ""
    health_check: HealthCheck = HealthCheck()


class TargetGroupPolicy(Policy, frozen=True):
    resource = Resource("TargetGroupPolicy", GROUP, _ALPHA, "targetgrouppolicies")
    attaches_to = {"Service": "", "ServiceExport": GROUP}

    spec: TargetGroupSpec = TargetGroupSpec()


class AuthSpec(PolicySpec, frozen=True):
    policy: str = ""


class AuthPolicy(Policy, frozen=True):
    resource = Resource("IAMAuthPolicy", GROUP, _ALPHA, "iamauthpolicies")
    finalizer = FINALIZERS["IAMAuthPolicy"]
    attaches_to = _GATEWAY_OR_ROUTE

    spec: AuthSpec = AuthSpec()


class VpcSpec(PolicySpec, frozen=True):
    associate_with_vpc: bool = True
    security_group_ids: tuple[str, ...] = ()


class VpcPolicy(Policy, frozen=True):
    resource = Resource("VpcAssociationPolicy", GROUP, _ALPHA, "vpcassociationpolicies")
    finalizer = f"vpcassociationpolicies.{PREFIX}resources"
    attaches_to = {"Gateway": GATEWAY_API}

    spec: VpcSpec = VpcSpec()


class LogSpec(PolicySpec, frozen=True):
    destination_arn: str = ""


class LogPolicy(Policy, frozen=True):
    resource = Resource("AccessLogPolicy", GROUP, _ALPHA, "accesslogpolicies")
    finalizer = "accesslogpolicy.k8s.aws/resources"
    attaches_to = _GATEWAY_OR_ROUTE

    spec: LogSpec = LogSpec()


class NetworkStatus(Conditions, frozen=True):
    arn: str = field(default="", name="serviceNetworkARN")
    id: str = field(default="", name="serviceNetworkID")


class ServiceNetwork(Reported, frozen=True):
    resource = Resource("ServiceNetwork", GROUP, _ALPHA, "servicenetworks", namespaced=False)
    finalizer = "servicenetwork.k8s.aws/resources"

    status: NetworkStatus = NetworkStatus()
