"""What can be said of pods and workloads from the objects alone, before any service is asked. Pure."""

from collections.abc import Sequence

from netsteady.model.gates import find_condition
from netsteady.model.keys import Key
from netsteady_cli.kinds import gate_service
from netsteady_cli.objects import ContainerStatus, Pod
from netsteady_cli.terminal import count

PODS_EXPLAINED = 5


def services_of(pod: Pod) -> list[str]:
    return list(dict.fromkeys(filter(None, map(gate_service, pod.gates))))


def choose(pods: Sequence[Pod]) -> list[Pod]:
    """The first few that are not Ready; if all are, one to stand for them."""
    ordered = sorted(pods, key=lambda pod: pod.metadata.name)
    return [pod for pod in ordered if not pod.has("Ready")][:PODS_EXPLAINED] or ordered[:1]


def about_workload(key: Key, pods: Sequence[Pod]) -> tuple[list[str], list[str]]:
    """An explanation, and remedies."""
    if not pods:
        describe = f"kubectl describe {key.kind.lower()} -n {key.namespace} {key.name}"
        hint = f"Unless it is scaled to zero, see `{describe}` and `netsteady doctor`."
        return [f"{key} has no pods."], [hint]
    waiting = sum(not pod.has("Ready") for pod in pods)
    sentences = [f"{key} has {count(len(pods), 'pod')}, {len(pods) - waiting:,} of them Ready."]
    if waiting > PODS_EXPLAINED:
        sentences.append(f"The first {PODS_EXPLAINED} that are not Ready follow.")
    return sentences, []


def about_pod(pod: Pod) -> tuple[list[str], list[str]]:
    """Whatever keeps it from being Ready that is not a gate of ours, and remedies."""
    meta, causes = pod.metadata, []
    scheduled = find_condition(pod.status.conditions, "PodScheduled")
    if meta.deletion_timestamp:
        causes.append("It is being deleted.")
    if pod.finished:
        causes.append(f"It has ended, in phase {pod.status.phase}.")
    elif not pod.spec.node_name:
        why = scheduled and scheduled.message
        causes.append(f"It is on no node: {why}" if why else "It is on no node.")
    elif not pod.has("ContainersReady"):
        waiting = [_container(status) for status in pod.status.container_statuses if not status.ready]
        causes += waiting or ["Its containers are not ready."]
    foreign = (gate for gate in pod.gates if not gate_service(gate) and not pod.has(gate))
    causes += [f"Its gate {gate} is not open, and netsteady does not set that one." for gate in foreign]
    remedies = [f"See `kubectl describe pod -n {meta.namespace} {meta.name}`."] if causes else []
    if services_of(pod):  # the service gives the verdict
        return causes, remedies
    ungated = "It has no gate that netsteady sets, so no load balancer has a say in that."
    return [f"The pod is {'Ready' if pod.has('Ready') else 'not Ready'}.", *causes, ungated], remedies


def _container(status: ContainerStatus) -> str:
    state, details = next(iter(status.state.items()), ("waiting", {}))
    if state == "running":
        return f"Its container {status.name} runs, but has not passed its readiness probe."
    cause = ": ".join(str(details[field]) for field in ("reason", "message") if details.get(field))
    return f"Its container {status.name} is {state}{f' ({cause})' if cause else ''}."
