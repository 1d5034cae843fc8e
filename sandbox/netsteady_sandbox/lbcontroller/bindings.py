"""The binding controller."""

import hashlib
import json
import time
import uuid

from botocore.exceptions import ClientError

from ..api import Object
from .context import AWS_ERRORS, BINDING, GATE_PREFIX, Context, View, condition, name_of, now
from .endpoints import Endpoint, resolve
from .rules import Rules
from .targets import Targets

FINALIZER = "elbv2.k8s.aws/resources"
_CHECKPOINT = "elbv2.k8s.aws/checkpoint"
_REGISTERING = {"Reason": "Elb.RegistrationInProgress", "Description": "Target registration is in progress"}
_RELEASED = {"State": "healthy", "Description": "Target Group Binding is deleted"}


def checkpoint(binding: Object, view: View) -> str:
    endpoints = resolve(binding, view)
    state = endpoints is None, [(endpoint.id, endpoint.port) for endpoint in endpoints or ()], binding["spec"]
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()


class Bindings:
    def __init__(self, context: Context, cluster_name: str) -> None:
        self._context = context
        self._targets, self._rules = Targets(context), Rules(context, cluster_name)

    def reconcile(self, binding: Object, view: View) -> bool:
        """Returns whether it is done, and raises whatever stopped it."""
        context, deleted = self._context, "deletionTimestamp" in binding["metadata"]
        try:
            return self._delete(binding, view) if deleted else self._keep(binding, view)
        except AWS_ERRORS as error:
            step = "cleanup" if deleted else "reconcile"
            context.event(BINDING, binding, f"Failed{step.title()}", f"Failed {step} due to {error}")
            if deleted:
                # The request's id makes each text new, so each failure wakes it again.
                message = f"{error}, RequestID: {uuid.uuid4()}"
                failed = {"type": "Ready", "status": "False", "reason": "FailedCleanup", "message": message}
                conditions = [failed | {"lastTransitionTime": now()}]
                context.patch(BINDING, binding, {"status": {"conditions": conditions}}, "status")
            raise

    def _delete(self, binding: Object, view: View) -> bool:
        if FINALIZER in binding["metadata"].get("finalizers", ()):
            self._clean_up(binding, view)
            self._context.hold(BINDING, binding, FINALIZER, False)
        return True

    def _keep(self, binding: Object, view: View) -> bool:
        context = self._context
        context.hold(BINDING, binding, FINALIZER, True)
        endpoints, reached = resolve(binding, view), checkpoint(binding, view)
        if endpoints is None:
            context.event(BINDING, binding, "BackendNotFound", "backend not found")
            self._clean_up(binding, view)
        elif binding["metadata"].get("annotations", {}).get(_CHECKPOINT) == reached:
            return True  # without a look at AWS, whatever has happened there since
        elif not self._converge(binding, endpoints, view):
            return False
        self._mark(binding, "" if endpoints is None else reached)
        if binding.get("status", {}).get("observedGeneration") != (
            latest := binding["metadata"]["generation"]
        ):
            context.patch(BINDING, binding, {"status": {"observedGeneration": latest}}, "status")
        context.event(BINDING, binding, "SuccessfullyReconciled", "Successfully reconciled")
        return True

    def _converge(self, binding: Object, endpoints: list[Endpoint], view: View) -> bool:
        """The first step reads health, so a Deny of that stops all the rest, unless the cache answers."""
        spec, done = binding["spec"], True
        live = {key: it for key, it in self._targets.health(spec).items() if "draining" not in it["State"]}
        try:
            self._rules.reconcile(binding, endpoints, view)
        except AWS_ERRORS as error:
            self._context.event(BINDING, binding, "FailedNetworkReconcile", str(error))
            done = False
        wanted = {(endpoint.id, endpoint.port) for endpoint in endpoints}
        if wanted != live.keys() or not done:
            self._mark(binding, "")
        self._targets.change(spec, "deregister_targets", live.keys() - wanted)
        self._targets.change(spec, "register_targets", wanted - live.keys())
        for endpoint in endpoints:
            if endpoint.pod:
                done &= self._set_gate(
                    binding, endpoint.pod, live.get((endpoint.id, endpoint.port), _REGISTERING)
                )
        return done

    def _clean_up(self, binding: Object, view: View) -> None:
        try:
            self._targets.change(binding["spec"], "deregister_targets", self._targets.health(binding["spec"]))
        except ClientError as error:
            if error.response["Error"]["Code"] not in ("TargetGroupNotFound", "ValidationError"):
                raise
        self._rules.reconcile(binding, (), view)
        for (namespace, _), pod in view.pods.items():
            if namespace == name_of(binding)[0]:
                self._set_gate(binding, pod, _RELEASED)

    def _mark(self, binding: Object, reached: str) -> None:
        if binding["metadata"].get("annotations", {}).get(_CHECKPOINT, "") != reached:
            annotations = {_CHECKPOINT: reached, f"{_CHECKPOINT}-timestamp": str(int(time.time()))}
            self._context.patch(BINDING, binding, {"metadata": {"annotations": annotations}})

    def _set_gate(self, binding: Object, pod: Object, health: Object) -> bool:
        """Returns whether the pod has nothing more to wait for."""
        gate, healthy = GATE_PREFIX + name_of(binding)[1], health.get("State") == "healthy"
        if {"conditionType": gate} not in pod["spec"].get("readinessGates", ()):
            return True
        present = condition(pod, gate)
        wanted = {
            "status": str(healthy),
            "reason": health.get("Reason"),
            "message": health.get("Description"),
        }
        if any(present.get(member) != value for member, value in wanted.items()):
            since = present.get("lastTransitionTime") if present.get("status") == str(healthy) else now()
            conditions = [{"type": gate, "lastTransitionTime": since, **wanted}]
            body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"conditions": conditions}}
            self._context.patch("Pod", pod, body, "status", "strategic-merge")
        return healthy
