"""The three admission webhooks."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterator, Mapping

import msgspec
from prometheus_client import Counter

from netsteady.controller.runtime import Runtime
from netsteady.model.admission import AdmissionRequest, AdmissionResponse, Webhook
from netsteady.model.errors import RemoteError
from netsteady.model.keys import Key
from netsteady.model.objects import Meta, Model
from netsteady.model.pods import NewPod
from netsteady.plan.drain import ALB_DELAY
from netsteady.plan.formatting import some_of
from netsteady.plan.gates import GroupHealth
from netsteady.targets.health import AWS_TIMEOUT, HealthReads
from netsteady.targets.webhook import PodWebhook, Protection
from netsteady_readiness import metrics
from netsteady_readiness.aws.account import Account
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.model import BINDINGS, GATE_PREFIX, INJECT_LABEL, Binding, BindingMeta, BindingSpec
from netsteady_readiness.plan import admission
from netsteady_readiness.plan.admission import Denied, GroupFacts
from netsteady_readiness.settings import Settings

_BINDING_PATH = "elbv2-k8s-aws-v1beta1-targetgroupbinding"


class _Submitted(Model, frozen=True):
    """A binding under admission, whose other fields the API server may not have filled in yet."""

    metadata: Meta
    spec: BindingSpec = BindingSpec()


class Injector(PodWebhook):
    def __init__(self, runtime: Runtime, settings: Settings, cache: Cache, account: Account) -> None:
        needs = cache.bindings, cache.services
        super().__init__(runtime, settings, label=INJECT_LABEL, services=cache.services, needs=needs)
        self._cache, self._elbv2 = cache, account.elbv2
        self._health = HealthReads(self._read_health)

    def refuse(self, cause: str) -> AdmissionResponse:
        raise Denied("podReadinessGateInjector", f"unable to determine targetHealth readinessGates: {cause}")

    async def protection(self, pod: NewPod, namespace: str, services: list[Key], asked: bool) -> Protection:
        cache, (names, typos) = self._cache, admission.named_bindings(pod)
        own = [gate.removeprefix(GATE_PREFIX) for gate in pod.gates if gate.startswith(GATE_PREFIX)]
        named = {name: cache.bindings.get(BINDINGS.key(name, namespace)) for name in (*names, *own)}
        selecting = [binding for key in services for binding in cache.by_service.objects(key)]
        behind = [binding for binding in (*selecting, *named.values()) if binding and not binding.deleting]

        async def gets_gate(binding: Binding) -> bool:
            requested = asked or binding.metadata.name in named
            return admission.registers_pods(binding) and (requested or await self._serves(binding))

        gated, delays = await asyncio.gather(
            asyncio.gather(*map(gets_gate, selecting)), asyncio.gather(*map(self._delay_behind, behind))
        )
        added = {name: named[name] for name in names}
        added |= {binding.metadata.name: binding for binding in itertools.compress(selecting, gated)}
        gates, warnings = admission.with_gates(pod.gates, added)
        # The binding of a gate that the pod asked for may not exist yet.
        has_gate = any(gate.startswith(GATE_PREFIX) for gate in gates)
        return Protection(gates, max(delays, default=ALB_DELAY if has_gate else 0), [*typos, *warnings])

    async def _delay_behind(self, binding: Binding) -> int:
        """The binding's drain delay. AWS is asked if an older binding lacks `targetGroupProtocol`."""
        if not (protocol := binding.spec.target_group_protocol):
            facts = await self._elbv2.facts(binding.spec, AWS_TIMEOUT)
            protocol = facts.protocol if facts else ""
        return admission.drain_delay(binding, self._cache.services.get(binding.service_key), protocol)

    async def _serves(self, binding: Binding) -> bool:
        health = await self._health.get(binding.key, lambda: self._cache.slices(binding.service_key))
        return health is GroupHealth.SERVING

    async def _read_health(self, key: Key) -> GroupHealth:
        binding = self._cache.bindings.get(key)
        listed = (await self._elbv2.targets(binding.spec)).targets if binding and binding.spec.arn else {}
        return admission.group_health(listed.values())


class Webhooks:
    def __init__(self, runtime: Runtime, cache: Cache, backends: Backends, account: Account) -> None:
        self._cache, self._backends, self._account, settings = cache, backends, account, account.settings
        self.injector = Injector(runtime, settings, cache, account) if settings.inject_gates else None

    def by_path(self) -> Mapping[str, Webhook]:
        hooks = (
            ("/mutate-v1-pod", self._mutate_pod, metrics.MUTATION_FAILURES),
            (f"/mutate-{_BINDING_PATH}", self._mutate_binding, metrics.MUTATION_FAILURES),
            (f"/validate-{_BINDING_PATH}", self._validate_binding, metrics.VALIDATION_FAILURES),
        )
        return {path: _counting_denials(path, hook, counter) for path, hook, counter in hooks}

    async def _mutate_pod(self, request: AdmissionRequest) -> AdmissionResponse:
        return await self.injector(request) if self.injector else AdmissionResponse()

    async def _mutate_binding(self, request: AdmissionRequest) -> AdmissionResponse:
        if request.operation != "CREATE":
            return AdmissionResponse()
        spec = msgspec.convert(request.object, _Submitted).spec
        if admission.is_complete(spec):
            return AdmissionResponse()
        return admission.fill_in(spec, await self._group(spec, fresh=True))

    async def _validate_binding(self, request: AdmissionRequest) -> AdmissionResponse:
        if request.operation not in ("CREATE", "UPDATE"):
            return AdmissionResponse()
        submitted = msgspec.convert(request.object, _Submitted)
        binding = Binding(BindingMeta(submitted.metadata.name, request.namespace), submitted.spec)
        old = msgspec.convert(request.old_object, _Submitted).spec if request.operation == "UPDATE" else None
        if binding.spec != old and not self._cache.bindings.ever_settled:
            raise Denied("checkExistingTargetGroups", "the other TargetGroupBindings have not been read yet")
        same_group = self._cache.by_group.objects(binding.spec.arn)
        if old is None:
            admission.check_new(binding, same_group)
            admission.check_against_group(binding.spec, await self._group(binding.spec, fresh=False))
            if binding.spec.arn and not binding.spec.shared:
                with _needed_for("checkCluster", f"read the tags of {binding.spec.arn}"):
                    tags = await self._account.elbv2.tags(binding.spec)
                admission.check_cluster(tags, self._account.settings.cluster_name)
        else:
            admission.check_update(binding, old, same_group, self._account.settings.vpc_id)
            if old.shared and not binding.spec.shared:
                await self._check_unshared(binding)
        return AdmissionResponse()

    async def _check_unshared(self, binding: Binding) -> None:
        """Deny unsharing a group that holds others' targets, since the binding would remove them."""
        with _needed_for("checkOthersTargets", "tell whose targets the group holds"):
            listed = (await self._account.elbv2.targets(binding.spec)).targets
            ours = ledger.names if (ledger := await self._backends.ledger(binding)) else frozenset()
        if others := {name for name, entry in listed.items() if entry.present} - ours:
            message = "multiClusterTargetGroup cannot be turned off while the group holds others' targets: "
            raise Denied("checkOthersTargets", message + some_of(others))

    async def _group(self, spec: BindingSpec, *, fresh: bool) -> GroupFacts:
        with _needed_for("describeTargetGroup", f"describe TargetGroup {spec.arn or spec.target_group_name}"):
            return await self._account.elbv2.group(spec, fresh=fresh)


@contextlib.contextmanager
def _needed_for(check: str, read: str) -> Iterator[None]:
    """Deny the request if a read fails, since the check cannot be made without it."""
    try:
        yield
    except RemoteError as error:
        raise Denied(check, f"unable to {read}: {error}") from None


def _counting_denials(path: str, hook: Webhook, counter: Counter) -> Webhook:
    async def answer(request: AdmissionRequest) -> AdmissionResponse:
        try:
            return await hook(request)
        except Denied as denial:
            counter.labels(path, denial.check).inc()
            return AdmissionResponse(denial=str(denial))

    return answer
