"""The three admission webhooks."""

from collections.abc import Mapping

import msgspec
from prometheus_client import Counter

from netsteady.controller.drain import DrainDelay
from netsteady.model.admission import AdmissionRequest, AdmissionResponse, Webhook
from netsteady.model.errors import AwsError
from netsteady.model.gates import ReadinessGate
from netsteady.model.objects import Meta, Model
from netsteady_readiness import metrics
from netsteady_readiness.aws.account import Account
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import (
    GATE_PREFIX,
    NAMED_BINDINGS,
    Binding,
    BindingMeta,
    BindingSpec,
    LabelledMeta,
)
from netsteady_readiness.plan import admission
from netsteady_readiness.plan.admission import Denied, GroupFacts

_BINDING_PATH = "elbv2-k8s-aws-v1beta1-targetgroupbinding"


class _NewPodSpec(Model, frozen=True):
    readiness_gates: tuple[ReadinessGate, ...] | None = None


class _NewPodMeta(LabelledMeta, frozen=True):
    annotations: dict[str, str] | None = None


class _NewPod(Model, frozen=True):
    metadata: _NewPodMeta
    spec: _NewPodSpec = _NewPodSpec()


class _Submitted(Model, frozen=True):
    """A binding under admission, whose other fields the API server may not have filled in yet."""

    metadata: Meta
    spec: BindingSpec = BindingSpec()


class Webhooks:
    def __init__(
        self, cache: Cache, account: Account, *, inject_gates: bool, drain: DrainDelay | None = None
    ) -> None:
        self._drain = drain
        self._cache, self._account, self._inject_gates = cache, account, inject_gates

    def by_path(self) -> Mapping[str, Webhook]:
        hooks = (
            ("/mutate-v1-pod", self._mutate_pod, metrics.MUTATION_FAILURES),
            (f"/mutate-{_BINDING_PATH}", self._mutate_binding, metrics.MUTATION_FAILURES),
            (f"/validate-{_BINDING_PATH}", self._validate_binding, metrics.VALIDATION_FAILURES),
        )
        return {path: _counting_denials(path, hook, counter) for path, hook, counter in hooks}

    async def _mutate_pod(self, request: AdmissionRequest) -> AdmissionResponse:
        if not self._inject_gates or request.operation != "CREATE":
            return AdmissionResponse()
        pod, cache = msgspec.convert(request.object, _NewPod), self._cache
        for store in (cache.bindings, cache.services):
            if not store.ever_settled:
                message = f"unable to determine targetHealth readinessGates: {store.scope} is {store.state}"
                raise Denied("podReadinessGateInjector", message)
        present = [gate.condition_type for gate in pod.spec.readiness_gates or ()]
        bindings = (
            (binding, cache.service(binding)) for binding in cache.by_namespace.objects(request.namespace)
        )
        named = (pod.metadata.annotations or {}).get(NAMED_BINDINGS, "")
        response = admission.inject_gates(pod.metadata.labels, present, bindings, named)
        gated = response.patch or any(gate.startswith(GATE_PREFIX) for gate in present)
        return await self._drain.add_to(response, request) if gated and self._drain else response

    async def _mutate_binding(self, request: AdmissionRequest) -> AdmissionResponse:
        if request.operation != "CREATE":
            return AdmissionResponse()
        spec = msgspec.convert(request.object, _Submitted).spec
        return (
            AdmissionResponse()
            if admission.is_complete(spec)
            else admission.fill_in(spec, await self._group(spec))
        )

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
            admission.check_against_group(binding.spec, await self._group(binding.spec))
        else:
            admission.check_update(binding, old, same_group, self._account.vpc)
        return AdmissionResponse()

    async def _group(self, spec: BindingSpec) -> GroupFacts:
        try:
            return await self._account.elbv2.group(spec)
        except AwsError as error:
            message = f"unable to describe TargetGroup {spec.arn or spec.target_group_name}: {error}"
            raise Denied("describeTargetGroup", message) from None


def _counting_denials(path: str, hook: Webhook, counter: Counter) -> Webhook:
    async def answer(request: AdmissionRequest) -> AdmissionResponse:
        try:
            return await hook(request)
        except Denied as denial:
            counter.labels(path, denial.check).inc()
            return AdmissionResponse(denial=str(denial))

    return answer
