"""ReadinessService: why a pod is not Ready, and what a binding's group holds."""

from datetime import UTC, datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from netsteady.base.paging import page
from netsteady.controller.runtime import Runtime
from netsteady.model.keys import Key
from netsteady.model.resources import PODS, Resource
from netsteady.v1 import readiness_pb2 as messages
from netsteady.v1.readiness_pb2_grpc import ReadinessServiceServicer
from netsteady_readiness.cache import Cache
from netsteady_readiness.explain import Explainer, GateAccount
from netsteady_readiness.model import BINDINGS, Binding, Pod
from netsteady_readiness.plan.desired import Member
from netsteady_readiness.plan.group import Observed
from netsteady_readiness.reconcilers.binding import BindingReconciler, Finding


class Api(ReadinessServiceServicer):
    def __init__(
        self, runtime: Runtime, cache: Cache, bindings: BindingReconciler, explainer: Explainer
    ) -> None:
        self._runtime, self._cache, self._bindings, self._explainer = runtime, cache, bindings, explainer

    async def ExplainPod(
        self, request: messages.ExplainPodRequest, context: Any
    ) -> messages.ExplainPodResponse:
        key = _key(PODS, request.namespace, request.name)
        self._runtime.require_synced()
        account = await self._explainer.pod(key)
        return messages.ExplainPodResponse(
            ready=account.pod.has("Ready"),
            containers_ready=account.pod.has("ContainersReady"),
            gates=[_gate(account.pod, gate) for gate in account.gates],
            explanation=account.plan.sentences,
            remedies=account.plan.remedies,
        )

    async def ListBindings(
        self, request: messages.ListBindingsRequest, context: Any
    ) -> messages.ListBindingsResponse:
        self._runtime.require_synced()
        store = self._cache.bindings
        keys = self._cache.by_namespace.keys(request.namespace) if request.namespace else store.keys()
        found, token = page(keys, str, request.page_size, request.page_token)
        return messages.ListBindingsResponse(
            bindings=[self._summary(store[k]) for k in found], next_page_token=token
        )

    async def ListBindingTargets(
        self, request: messages.ListBindingTargetsRequest, context: Any
    ) -> messages.ListBindingTargetsResponse:
        key = _key(BINDINGS, request.namespace, request.name)
        self._runtime.require_synced()
        finding = await self._bindings.examine(key)
        members, observed = finding.snapshot.desired.by_name, finding.snapshot.group
        listed = observed.listed if observed else {}
        names, token = page(members.keys() | listed.keys(), str, request.page_size, request.page_token)
        return messages.ListBindingTargetsResponse(
            targets=[_target(name, members.get(name), finding) for name in names],
            next_page_token=token,
            read_time=_read_time(finding),
            problems=[problem.text for problem in finding.decision.problems],
        )

    def _summary(self, binding: Binding) -> messages.BindingSummary:
        ready = binding.status.condition("Ready")
        return messages.BindingSummary(
            key=str(binding.key),
            target_group_arn=binding.spec.arn,
            target_type=binding.spec.target_type,
            service=f"{binding.spec.service_ref.name}:{binding.spec.service_ref.port}",
            ready=ready.get("status") == "True",
            reason=str(ready.get("reason", "")),
            message=str(ready.get("message", "")),
            gates_waiting=len(self._cache.waiting.keys(binding.key)),
        )


def _key(resource: Resource, namespace: str, name: str) -> Key:
    return Key.parse(f"{resource.kind}/{namespace or 'default'}/{name}")


def _stamp(moment: datetime) -> Timestamp:
    stamp = Timestamp()
    stamp.FromDatetime(moment)
    return stamp


def _read_time(finding: Finding | None) -> Timestamp | None:
    if finding is None or not isinstance(finding.snapshot.observed, Observed):
        return None
    return _stamp(datetime.fromtimestamp(finding.read_time, UTC))


def _gate(pod: Pod, account: GateAccount) -> messages.PodGate:
    condition, finding = pod.condition(account.gate), account.finding
    members = finding.snapshot.desired.members if finding else ()
    own = {member.target.name: member for member in members if member.pod and member.pod.key == pod.key}
    since = condition.last_transition_time
    return messages.PodGate(
        condition_type=account.gate,
        binding=str(pod.binding_of(account.gate)),
        binding_exists=finding is not None,
        status=condition.status,
        reason=condition.reason,
        message=condition.message,
        transition_time=_stamp(datetime.fromisoformat(since)) if since else None,
        targets=[_target(name, own[name], finding) for name in sorted(own)] if finding else [],
        read_time=_read_time(finding),
        why=account.why,
        next=account.following,
    )


def _target(name: str, member: Member | None, finding: Finding) -> messages.BindingTarget:
    observed, decision = finding.snapshot.group, finding.decision
    target = messages.BindingTarget(name=name, wanted=member is not None)
    if member:
        target.pod, target.node = member.pod.metadata.name if member.pod else "", member.node
    if observed and (listed := observed.listed.get(name)):
        target.registered, target.zone = listed.present, listed.zone
        target.state, target.reason, target.description = listed.health
    if name in decision.added.names or name in decision.removed.names:
        target.pending = "RegisterTargets" if member else "DeregisterTargets"
    if refusal := decision.added.blocked.get(name) or decision.removed.blocked.get(name):
        target.refusal = str(refusal)
    return target
