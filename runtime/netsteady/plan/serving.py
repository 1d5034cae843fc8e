"""Whether a Service's users are served, and if not, why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from netsteady.model.keys import Key
from netsteady.model.pods import Pod
from netsteady.model.workloads import DescribedPod, Workload
from netsteady.plan import Problem
from netsteady.plan.drain import sleep_seconds
from netsteady.plan.formatting import counted, some_of

GRACE = 30  # seconds for which a backend may be without a target that serves


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    """The state of one Service behind a binding, route or export, as of the latest reconcile."""

    service: Key
    desired: int
    healthy: int  # of the desired targets
    served: bool  # some target gets its requests, or it is meant to get none
    cause: Problem | None = None  # why it is not served; None if the Service has no endpoint
    gate: str = ""  # the readiness gate that its pods should have
    delay: int = 0  # the sleep that its load balancer needs


def not_serving(cause: str, remedy: str, *, silent_node: bool = False) -> Problem:
    """Kubernetes has waited for a `silent_node` for longer than our grace already."""
    message = f"No target serves its requests: {cause.rstrip('.')}"
    return Problem("NotServing", message, remedy, grace=0 if silent_node else GRACE)


def why_no_pod(service: Key, selector: Mapping[str, str], pods: Sequence[DescribedPod]) -> Problem | None:
    """Why none of the selected `pods` is a target, or None if none of them is meant to run."""
    if not selector:
        return not_serving(
            f"{service} has no selector and no ready endpoint", "Check what writes its slices."
        )
    if not (living := [pod for pod in pods if pod.running]):
        return None
    first = min(living, key=lambda pod: (not pod.trouble, pod.metadata.name))
    if not first.trouble:
        cause = f"{service} selects {counted(len(living), 'ready pod')}, but lists none on that port"
        return not_serving(cause, "Check the Service's targetPort, and that the pods' nodes are Ready.")
    others = f", and none of the other {len(living) - 1} is a target" if living[1:] else ""
    remedy = f"Run `kubectl describe pod {first.metadata.name} -n {service.namespace}`."
    return not_serving(f"pod {first.metadata.name} {first.trouble}{others}", remedy)


def why_no_workload(
    service: Key, selector: Mapping[str, str], workloads: Mapping[str, Workload]
) -> Problem | None:
    """For a Service that selects no pod. None if that is because its workloads are scaled to zero."""
    matching = {name: found for name, found in workloads.items() if selector.items() <= found.labels.items()}
    if podless := [name for name, found in matching.items() if found.spec.replicas]:
        return not_serving(f"{some_of(podless)} has created no pod", "See the workload's Events.")
    if matching:
        return None
    spelt = ",".join(f"{name}={value}" for name, value in sorted(selector.items()))
    cause = f"the selector {spelt} of {service} matches no pod and no workload"
    if alike := {name: found for name, found in workloads.items() if found.labels.keys() & selector.keys()}:
        name = max(sorted(alike), key=lambda name: _likeness(selector, alike[name].labels))
        label = next(label for label in sorted(selector) if alike[name].labels.get(label) != selector[label])
        has = alike[name].labels.get(label)
        cause += f"; the pods of {name} have " + (f"no label {label}" if has is None else f"{label}={has}")
    return not_serving(cause, "Correct the selector, or deploy the workload.")


def _likeness(selector: Mapping[str, str], labels: Mapping[str, str]) -> float:
    return sum(SequenceMatcher(a=value, b=labels.get(name, "")).ratio() for name, value in selector.items())


def is_protected(pod: Pod, gate: str, delay: int) -> bool:
    """Whether the pod has the readiness gate, and a preStop sleep of at least `delay`."""
    sleeps = (sleep_seconds(container.lifecycle.pre_stop) or 0 for container in pod.spec.containers)
    return min(sleeps, default=delay) >= delay and gate in ("", *pod.all_gates)


def missed_by_webhook(pods: Sequence[str]) -> Problem:
    return Problem(
        "PodsUnprotected",
        f"The pod webhook was not reached when {some_of(pods)} started, so stopping them loses requests",
        "Let the API server reach the webhook's port, and then replace those pods.",
    )
