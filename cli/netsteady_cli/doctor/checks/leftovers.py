"""What one controller leaves behind for the next: webhooks, finalizers, gates and checkpoints."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from netsteady.model.keys import Key
from netsteady.model.resources import ENDPOINT_SLICES
from netsteady.model.selectors import int64
from netsteady_cli import kinds
from netsteady_cli.components import descriptor
from netsteady_cli.doctor.checks.controllers import beside_upstream, old_one_runs, we_write
from netsteady_cli.doctor.snapshot import Finding, Snapshot, kubectl
from netsteady_cli.terminal import count
from netsteady_readiness.model import BINDINGS, GATE_PREFIX

_CHECKPOINT = "elbv2.k8s.aws/checkpoint"
_LEGACY_GATE = "target-health.alb.ingress.k8s.aws/"
# Longer than the default time for which AWS drains a target.
_SLOW_DELETION = timedelta(minutes=10)


def dead_webhooks(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    """A hook that has a URL is not dialled, so nothing is said of it."""
    if not (old := descriptor(service).predecessor) or not old.webhooks:
        return
    answering = {
        (endpoint_slice.metadata.namespace, endpoint_slice.metadata.labels.get("kubernetes.io/service-name"))
        for endpoint_slice in snapshot.all(ENDPOINT_SLICES)
        if any(
            endpoint.get("conditions", {}).get("ready") is not False
            for endpoint in endpoint_slice.endpoints or ()
        )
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
            guarded = {
                kind for hook in failing for rule in hook.get("rules", ()) for kind in rule["resources"]
            }
            harm = f"the {', '.join(sorted(guarded))} that it selects are refused"
            yield Finding(
                "webhooks",
                service,
                "error" if failing else "warning",
                str(resource.key(configuration.metadata.name)),
                f"Service {behind} has no ready endpoint, so "
                f"{harm if failing else 'its hooks are skipped, and new pods get no readiness gate'}.",
                "Start the controller behind it or, if that has gone for good, "
                f"{kubectl('delete', resource, configuration.metadata)}.",
            )


def finalizers(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    kinds = descriptor(service).finalized
    shared = ((kind.resource, kind.finalizer, _attended(snapshot, service)) for kind in kinds)
    own = ((kind.resource, kind.own_finalizer, we_write(snapshot, service)) for kind in kinds)
    for resource, finalizer, attended in (*shared, *own):
        holders = [
            obj.metadata for obj in snapshot.examined(resource) if finalizer in obj.metadata.finalizers
        ]
        for meta in holders:
            if not meta.deletion_timestamp:
                continue
            if attended and snapshot.now - datetime.fromisoformat(meta.deletion_timestamp) < _SLOW_DELETION:
                continue
            key = resource.key(meta.name, meta.namespace)
            # The test keeps the patch from removing another finalizer, should the list have changed.
            path = f"/metadata/finalizers/{meta.finalizers.index(finalizer)}"
            patch = (
                f'[{{"op":"test","path":"{path}","value":"{finalizer}"}},{{"op":"remove","path":"{path}"}}]'
            )
            strip = kubectl("patch", resource, meta, f"--type=json -p '{patch}'")
            yield Finding(
                "finalizers",
                service,
                "warning" if attended else "error",
                str(key),
                f"It has been held by {finalizer} since it was deleted at {meta.deletion_timestamp}"
                f"{'.' if attended else ', and no controller is running to release it.'}",
                f"`netsteady plan {service}` shows what it waits for."
                if attended
                else f"Start {service}. Or leave behind whatever it would have cleaned up: {strip}.",
            )
        if not attended and (living := [meta for meta in holders if not meta.deletion_timestamp]):
            yield Finding(
                "finalizers",
                service,
                "warning",
                str(resource),
                f"No controller is running to remove {finalizer} from {count(len(living), resource.kind)}, "
                f"such as {living[0].name}. Deleting one, or its namespace, will hang.",
                f"Start {service}, or remove that finalizer."
                if _attended(snapshot, service)
                else f"Start {service} or the controller that it replaces.",
            )


def gates(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    """Closed gates that nobody is going to open."""
    if service not in kinds.GATES:
        return
    attended = _attended(snapshot, service)
    bindings = snapshot.all(BINDINGS) if service == "readiness" else ()
    existing = {(binding.metadata.namespace, GATE_PREFIX + binding.metadata.name) for binding in bindings}
    stuck: dict[tuple[Key, str, str], int] = defaultdict(int)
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
                stuck[pod.workload, gate, ""] += 1
    for (workload, gate, cause), pods in sorted(stuck.items()):
        yield Finding(
            "gates",
            service,
            "error",
            str(workload),
            f"The gate {gate} keeps {count(pods, 'pod')} from being Ready: "
            f"{cause or 'no controller is running'}.",
            "Take the gate out of the pod template, if it is written there, and replace the pods."
            if cause
            else f"Start {service} or the controller that it replaces.",
        )


def checkpoints(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    """The old controller skips a binding whose endpoints and spec hash to what it noted last."""
    if service != "readiness" or (old_one_runs(snapshot, service) and not we_write(snapshot, service)):
        return
    marked: dict[str, int] = defaultdict(int)
    for binding in snapshot.examined(BINDINGS):
        marked[binding.metadata.namespace] += _CHECKPOINT in binding.metadata.annotations
    for namespace, number in sorted(marked.items()):
        if number:
            yield Finding(
                "checkpoints",
                service,
                "warning",
                f"Namespace/{namespace}",
                f"aws-load-balancer-controller left its checkpoint on {count(number, 'TargetGroupBinding')}. "
                "After a rollback it would skip any that still matches, whatever the target group holds.",
                f"Before rolling back: `kubectl annotate {BINDINGS} --all -n {namespace} "
                f"{_CHECKPOINT}- {_CHECKPOINT}-timestamp-`.",
            )


def upstream_writes(snapshot: Snapshot, service: str) -> Iterator[Finding]:
    """It stamps a checkpoint only at the end of a reconcile, which the Deny keeps it from reaching."""
    beside = beside_upstream(snapshot, service)
    if not beside or not we_write(snapshot, service):
        return
    began = min(datetime.fromisoformat(pod.metadata.creation_timestamp) for pod in beside)
    for meta in (binding.metadata for binding in snapshot.examined(BINDINGS)):
        stamp = int64(meta.annotations.get(f"{_CHECKPOINT}-timestamp", ""))
        if meta.annotations.get(_CHECKPOINT) and stamp and stamp > began.timestamp():
            yield Finding(
                "upstream",
                service,
                "error",
                str(BINDINGS.key(meta.name, meta.namespace)),
                "aws-load-balancer-controller has reconciled it since readiness began to write.",
                "Attach `netsteady iam-policy readiness --deny-upstream` to its role, and restart it. Then "
                f"{kubectl('annotate', BINDINGS, meta, f'{_CHECKPOINT}- {_CHECKPOINT}-timestamp-')}.",
            )


def _attended(snapshot: Snapshot, service: str) -> bool:
    return we_write(snapshot, service) or old_one_runs(snapshot, service)
