"""What one controller leaves behind for the next: webhooks, finalizers, gates and checkpoints."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES
from netsteady.model.selectors import int64
from netsteady_cli import kinds
from netsteady_cli.components import descriptor
from netsteady_cli.doctor.checks.controllers import beside_upstream, old_one_runs, we_write
from netsteady_cli.doctor.snapshot import Fault, Snapshot, kubectl
from netsteady_cli.objects import SERVICE_LABEL, FullMeta
from netsteady_cli.terminal import count
from netsteady_readiness.model import BINDINGS, GATE_PREFIX

_CHECKPOINT = "elbv2.k8s.aws/checkpoint"
_UNMARK = f"{_CHECKPOINT}- {_CHECKPOINT}-timestamp-"
_LEGACY_GATE = "target-health.alb.ingress.k8s.aws/"
_UNATTENDED = "no controller is running"
# Longer than the default time for which AWS drains a target.
_SLOW_DELETION = timedelta(minutes=10)


def dead_webhooks(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    """A hook that has a URL is not dialled, so nothing is said of it."""
    if not (old := descriptor(service).predecessor) or not old.webhooks:
        return
    answering = {
        (obj.metadata.namespace, obj.metadata.labels.get(SERVICE_LABEL))
        for obj in snapshot.all(ENDPOINT_SLICES)
        if any(endpoint.get("conditions", {}).get("ready") is not False for endpoint in obj.endpoints or ())
    }
    for resource in kinds.WEBHOOK_CONFIGURATIONS:
        for configuration in snapshot.all(resource):
            dead = [
                (hook, f"{target['namespace']}/{target['name']}")
                for hook in configuration.webhooks or ()
                if hook["name"].endswith(old.webhooks)
                and (target := hook["clientConfig"].get("service"))
                and (target["namespace"], target["name"]) not in answering
            ]
            if not dead:
                continue
            behind = ", ".join(dict.fromkeys(target for _, target in dead))
            failing = [hook for hook, _ in dead if hook.get("failurePolicy") != "Ignore"]
            rules = (rule for hook in failing for rule in hook.get("rules", ()))
            guarded = ", ".join(sorted({kind for rule in rules for kind in rule["resources"]}))
            harm = "its hooks are skipped, and new pods get no readiness gate"
            if failing:
                harm = f"the {guarded} that it selects are refused"
            problem = f"Service {behind} has no ready endpoint, so {harm}."
            delete = kubectl("delete", resource, configuration.metadata)
            fix = f"Start the controller behind it or, if that has gone for good, {delete}."
            yield Fault(configuration.key(resource), problem, fix, harms_now=bool(failing))


def finalizers(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    kinds = descriptor(service).finalized
    shared = ((kind.resource, kind.finalizer, _attended(snapshot, service)) for kind in kinds)
    own = ((kind.resource, kind.own_finalizer, we_write(snapshot, service)) for kind in kinds)
    for resource, finalizer, attended in (*shared, *own):
        living = []
        for obj in (obj for obj in snapshot.examined(resource) if finalizer in obj.metadata.finalizers):
            deleted = obj.metadata.deletion_timestamp
            held = f"It has been held by {finalizer} since it was deleted at {deleted}"
            if not deleted:
                living.append(obj.metadata.name)
            elif not attended:
                problem = f"{held}, and no controller is running to release it."
                strip = kubectl("patch", resource, obj.metadata, _removal(obj.metadata, finalizer))
                fix = f"Start {service}. Or leave behind whatever it would have cleaned up: {strip}."
                yield Fault(obj.key(resource), problem, fix, harms_now=True)
            elif snapshot.now - datetime.fromisoformat(deleted) >= _SLOW_DELETION:
                fix = f"`netsteady plan {service}` shows what it waits for."
                yield Fault(obj.key(resource), f"{held}.", fix)
        if living and not attended:
            yield Fault(
                resource,
                f"No controller is running to remove {finalizer} from {count(len(living), resource.kind)}, "
                f"such as {living[0]}. Deleting one, or its namespace, will hang.",
                f"Start {service}, or remove that finalizer."
                if _attended(snapshot, service)
                else f"Start {service} or the controller that it replaces.",
            )


def _removal(meta: FullMeta, finalizer: str) -> str:
    """The test keeps the patch from removing another finalizer, should the list have changed."""
    path = f"/metadata/finalizers/{meta.finalizers.index(finalizer)}"
    patch = f'[{{"op":"test","path":"{path}","value":"{finalizer}"}},{{"op":"remove","path":"{path}"}}]'
    return f"--type=json -p '{patch}'"


def gates(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    """Closed gates that nobody is going to open."""
    if service not in kinds.GATES:
        return
    attended = _attended(snapshot, service)
    bindings = snapshot.all(BINDINGS) if service == "readiness" else ()
    existing = {(binding.metadata.namespace, GATE_PREFIX + binding.metadata.name) for binding in bindings}
    stuck = Counter[tuple[Key, str, str]]()
    for pod in snapshot.pods:
        meta = pod.metadata
        if meta.deletion_timestamp or not snapshot.covers(meta.namespace):
            continue
        for gate in (gate for gate in pod.gates if not pod.has(gate)):
            ours = kinds.gate_service(gate) == service
            if service == "readiness" and gate.startswith(_LEGACY_GATE):
                stuck[pod.workload, gate, "no current controller sets a gate with that prefix"] += 1
            elif ours and service == "readiness" and (meta.namespace, gate) not in existing:
                stuck[pod.workload, gate, "its TargetGroupBinding does not exist"] += 1
            elif ours and not attended:
                stuck[pod.workload, gate, _UNATTENDED] += 1
    start = f"Start {service} or the controller that it replaces."
    remove = "Take the gate out of the pod template, if it is written there, and replace the pods."
    for (workload, gate, cause), pods in sorted(stuck.items()):
        problem = f"The gate {gate} keeps {count(pods, 'pod')} from being Ready: {cause}."
        yield Fault(workload, problem, start if cause == _UNATTENDED else remove, harms_now=True)


def checkpoints(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    """The old controller skips a binding whose endpoints and spec hash to what it noted last."""
    if service != "readiness" or (old_one_runs(snapshot, service) and not we_write(snapshot, service)):
        return
    metas = (binding.metadata for binding in snapshot.examined(BINDINGS))
    marked = Counter(meta.namespace for meta in metas if _CHECKPOINT in meta.annotations)
    for namespace, number in sorted(marked.items()):
        yield Fault(
            f"Namespace/{namespace}",
            f"aws-load-balancer-controller left its checkpoint on {count(number, 'TargetGroupBinding')}. "
            "After a rollback it would skip any that still matches, whatever the target group holds.",
            f"Before rolling back: `kubectl annotate {BINDINGS} --all -n {namespace} {_UNMARK}`.",
        )


def upstream_writes(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    """It stamps a checkpoint only at the end of a reconcile, which the Deny keeps it from reaching."""
    beside = beside_upstream(snapshot, service)
    if not beside or not we_write(snapshot, service):
        return
    began = min(datetime.fromisoformat(pod.metadata.creation_timestamp) for pod in beside)
    for meta in (binding.metadata for binding in snapshot.examined(BINDINGS)):
        stamp = int64(meta.annotations.get(f"{_CHECKPOINT}-timestamp", ""))
        if meta.annotations.get(_CHECKPOINT) and stamp and stamp > began.timestamp():
            yield Fault(
                BINDINGS.key(meta.name, meta.namespace),
                "aws-load-balancer-controller has reconciled it since readiness began to write.",
                "Attach `netsteady iam-policy readiness --deny-upstream` to its role, and restart it. Then "
                f"{kubectl('annotate', BINDINGS, meta, _UNMARK)}.",
                harms_now=True,
            )


def _attended(snapshot: Snapshot, service: str) -> bool:
    return we_write(snapshot, service) or old_one_runs(snapshot, service)
