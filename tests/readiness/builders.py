"""Objects and snapshots for the planners' tests. Pod number N is web-N, and the target 10.0.1.N:8080."""

from dataclasses import replace
from ipaddress import ip_network

import msgspec

from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import AwsError
from netsteady.plan.refusals import Refusal
from netsteady_readiness.model import FINALIZER, GATE_PREFIX, Binding, Ledger, Node, Pod, Service
from netsteady_readiness.plan.binding.failures import REGISTER, Failures, Item
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.desired import pod_targets
from netsteady_readiness.plan.group import Health, Listed, Observed, Target
from netsteady_readiness.plan.selection import Cluster, desired_targets, of_nodes, of_slices

ARN = "arn:aws:elasticloadbalancing:us-west-2:123456789012:targetgroup/web/0123456789abcdef"
GATE = GATE_PREFIX + "web"
EARLIER, NOW = "2025-01-01T00:00:00Z", "2025-01-02T00:00:00Z"
HEALTHY = Health("healthy")
READY = {
    "type": "Ready",
    "status": "True",
    "reason": "SuccessfullyReconciled",
    "message": "Successfully reconciled",
    "observedGeneration": 1,
    "lastTransitionTime": EARLIER,
}


def refusal(code, message="refused"):
    return AwsError(400, code, message)


def refused(failures, numbers, code="InvalidTarget", message="refused", action=REGISTER, role=False):
    """The failures after AWS has refused a call for these pods."""
    blamed = failures.blame(action, sorted(names(*numbers)), refusal(code, message), role=role)
    assert blamed
    others = {item: earlier for item, earlier in failures.refusals.items() if item not in blamed}
    return Failures(others | {item: Refusal(code, message, due=False, batch=n) for item, n in blamed.items()})


def rested(failures):
    return Failures({item: replace(earlier, due=True) for item, earlier in failures.refusals.items()})


def failed(action, error):
    return Failures({Item(action): Refusal(error.code, error.message, error=error)})


def binding(name="web", *, meta=None, status=None, **spec):
    """One that has its finalizer and is Ready, unless told otherwise."""
    metadata = {"name": name, "namespace": "shop", "uid": f"{name}-uid", "resourceVersion": "7"}
    metadata |= {"generation": 1, "finalizers": [FINALIZER]} | (meta or {})
    spec = {"serviceRef": {"name": "web", "port": 80}, "targetGroupARN": ARN, "targetType": "ip"} | spec
    status = {"observedGeneration": 1, "conditions": [READY]} if status is None else status
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Binding)


def deleting(**spec):
    return binding(meta={"deletionTimestamp": EARLIER}, **spec)


def service(ports=({"name": "http", "port": 80, "nodePort": 30080},), **spec):
    return msgspec.convert({"spec": {"type": "NodePort", "ports": ports} | spec}, Service)


def pod(number=1, *, gate=None, gates=(GATE,), containers="True", node="node", annotations=None, ports=()):
    """`gate` is the stored condition: its status, then its reason and message."""
    conditions = [{"type": "ContainersReady", "status": containers}]
    if gate:
        stored = dict(zip(("status", "reason", "message"), gate, strict=False))
        conditions.append({"type": GATE, "lastTransitionTime": EARLIER} | stored)
    metadata = {"name": f"web-{number}", "namespace": "shop", "uid": f"uid-{number}"}
    spec = {
        "containers": [{"ports": ports}],
        "nodeName": node,
        "readinessGates": [{"conditionType": gate} for gate in gates],
    }
    whole = {"metadata": metadata | {"annotations": annotations or {}}, "spec": spec}
    return msgspec.convert(whole | {"status": {"conditions": conditions}}, Pod)


def node(name="node", ready="True", *, labels=None, provider="aws:///us-west-2a/i-1", taints=(), address=""):
    status = {
        "conditions": [{"type": "Ready", "status": ready}] if ready else [],
        "addresses": [{"type": "InternalIP", "address": address}] if address else [],
    }
    spec = {"providerID": provider, "taints": taints}
    return msgspec.convert(
        {"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status}, Node
    )


def endpoint(number=1, *, address="", uid="", **conditions):
    reference = {"kind": "Pod", "name": f"web-{number}", "uid": uid or f"uid-{number}"}
    return {"addresses": [address or f"10.0.1.{number}"], "targetRef": reference, "conditions": conditions}


def slice_of(*endpoints, ports=({"name": "http", "port": 8080},), family="IPv4"):
    return msgspec.convert({"addressType": family, "ports": ports, "endpoints": endpoints}, EndpointSlice)


def cluster(*slices, pods=(), nodes=None, **rest):
    nodes = [node()] if nodes is None else nodes

    def parts(of, port, whole):
        if of.spec.target_type == "instance":
            return [of_nodes(of, port, nodes)]
        return [of_slices(of, port, [one], whole) for one in slices]

    usual = {"service": service(), "listed": True, "server_ids": {}, "fail_open": True, "protocol": ""}
    pod_at, node_at = {pod.key: pod for pod in pods}.get, {node.metadata.name: node for node in nodes}.get
    return Cluster(pod=pod_at, node=node_at, parts=parts, endpoints=tuple, **usual | rest)


def names(*numbers):
    return {f"10.0.1.{number}:8080" for number in numbers}


def listing(health_by_number, zone=""):
    listed = (Listed(Target(f"10.0.1.{n}", 8080), health, zone) for n, health in health_by_number.items())
    return {entry.target.name: entry for entry in listed}


def ledger(*numbers):
    metadata = {
        "name": "aws-lbc-targets-web",
        "namespace": "shop",
        "uid": "ledger-uid",
        "resourceVersion": "3",
    }
    return msgspec.convert({"metadata": metadata, "data": {"targets": ",".join(names(*numbers))}}, Ledger)


def snapshot(pods=(), group=None, *, of=None, world=None, **rest):
    """Each of `pods`, given as a pod or as the number of an ungated one, is a wanted target.

    `group` has the health of each listed target by number, read after all those pods had come.
    """
    of = of or binding()
    pods = [pod(member, gates=()) if isinstance(member, int) else member for member in pods]
    endpoints = (endpoint(int(pod.metadata.name.removeprefix("web-"))) for pod in pods)
    world = world or cluster(slice_of(*(() if of.deleting else endpoints)), pods=pods)
    desired = desired_targets(of, world)
    usual = {
        "observed": Observed(listing(group or {}), pod_targets(desired.members)),
        "subnets": [ip_network("10.0.0.0/16")],
        "handover_timeout": 0,
        "handover_overlap": 0,
        "gated": [pod for pod in pods if pod.gates],
    }
    return Snapshot(binding=of, desired=desired, now=NOW, **usual | rest)


def sendable(plan):
    """The writes that the runtime would send, in order."""
    held, writes = set(), []
    for write in plan.writes:
        if write.waits_for or held & set(write.after):
            held.add(write.id)
        else:
            writes.append(write)
    return writes


def actions(plan):
    return [write.action for write in sendable(plan)]


def targets_of(write):
    return [Target.from_description(target).name for target in write.call.params["Targets"]]


def calls(plan, action):
    """The targets of each call that would be sent."""
    return [targets_of(write) for write in sendable(plan) if write.action == action]
