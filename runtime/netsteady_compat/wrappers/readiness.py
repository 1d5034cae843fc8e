"""readiness's released names, where a merge changed what they take or offer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from netsteady.controller.runtime import Runtime
from netsteady.model.errors import AwsError, RemoteError
from netsteady.model.priority import Priority
from netsteady.model.resources import ENDPOINT_SLICES, NODES
from netsteady.plan import refusals
from netsteady_readiness.aws import account
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import ENDPOINTS, Binding, BindingSpec
from netsteady_readiness.plan.admission import GroupFacts
from netsteady_readiness.plan.binding.snapshot import Subnets
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import Listed
from netsteady_readiness.plan.security_groups import planner
from netsteady_readiness.plan.security_groups.needs import Rule
from netsteady_readiness.reconcilers.handlers import Handlers, visible_priority
from netsteady_readiness.settings import Settings


class Account(account.Account):
    async def targets(self, spec: BindingSpec) -> dict[str, Listed]:
        return await self.elbv2.targets(spec)

    async def group(self, spec: BindingSpec) -> GroupFacts:
        return await self.elbv2.group(spec)

    async def subnets(self, spec: BindingSpec, patience: float | None = None) -> Subnets | AwsError | None:
        return await self.ec2.subnets(spec, patience)

    def doubt_subnets(self, spec: BindingSpec) -> None:
        self.ec2.expire_subnets(spec, self.settings.retry_interval)


class Mirror(Cache):
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        super().__init__(runtime, settings)
        self._kube = runtime.kube
        Handlers(self)

    def visible_urgency(self, binding: Binding) -> Priority:
        return visible_priority(self, binding)

    async def reread_backend(self, binding: Binding) -> None:
        await self.services.read(binding.service_key)
        if not self._settings.use_slices:
            await self.backends.read(ENDPOINTS.key(*reversed(binding.service)))

    async def doubt_about(self, binding: Binding, wanted: Desired, leaving: Iterable[str]) -> str:
        if binding.spec.target_type == "instance":
            unexplained = set(leaving) - {each.instance for each in self.nodes.values()}
            listed = await self.nodes.read_all() if unexplained else None
            names = [each.metadata.name for each in listed or () if each.instance in unexplained]
        else:
            names = [n for n in sorted(wanted.absent_nodes) if n and await self.nodes.read(NODES.key(n))]
        if names:
            return f"Node {names[0]} has yet to reach the cache"
        namespace, name = binding.service
        if ENDPOINT_SLICES.key("", namespace) in wanted.absences:
            selector = {"labelSelector": f"kubernetes.io/service-name={name}"}
            if await self._kube.read_all(ENDPOINT_SLICES, bytes, namespace, selector):
                return "the Service's EndpointSlices have yet to reach the cache"
        return ""


@dataclass(frozen=True, slots=True)
class Refusal:
    error: RemoteError
    retry_at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class RulesSnapshot:
    claims: Sequence[planner.Claim]
    groups: Mapping[str, planner.SecurityGroup]
    refusals: Mapping[tuple[str, Rule], Refusal] = field(default_factory=dict)
    clock: float = 0
    collapse: bool = True
    keep_all: str = ""


def decide_rules(snapshot: RulesSnapshot) -> planner.RulesDecision:
    class Converted(planner.RulesSnapshot):
        keep_all = snapshot.keep_all

    refused = {
        place: refusals.Refusal(each.error.code, each.error.message, due=each.retry_at <= snapshot.clock)
        for place, each in snapshot.refusals.items()
    }
    return planner.decide_rules(
        Converted(
            claims=snapshot.claims, groups=snapshot.groups, refusals=refused, collapse=snapshot.collapse
        )
    )
