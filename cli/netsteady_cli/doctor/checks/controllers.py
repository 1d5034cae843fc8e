"""Who is running: netsteady, the controller that it replaces, both or neither."""

import re
from collections.abc import Iterator

from netsteady.model.resources import LEASES
from netsteady_cli.backends import is_lattice
from netsteady_cli.components import descriptor
from netsteady_cli.deployed.pods import component_of, pod_settings
from netsteady_cli.doctor.snapshot import Fault, Snapshot
from netsteady_cli.objects import Container, Item, Pod, is_renewed
from netsteady_coordinator.model import COORDINATORS
from netsteady_lattice.model import TLS_ROUTES

_SPLIT = (
    "a split by namespace cuts traffic, since it revokes our security-group rules, "
    "and its webhook refuses pods in the namespaces that it does not watch"
)
_OLD_TLS_ROUTES = (
    "First bring aws-application-networking-k8s to 2.1 or later: before that it needs v1alpha2, which the "
    "standard CRDs no longer serve, so it would crash, and they cannot be downgraded. "
)
_OUR_IDENTITY = re.compile(r".*_[0-9a-f]{12}")
_ALLOCATING = {"--allocate-node-cidrs", "--allocate-node-cidrs=true"}


def our_pods(snapshot: Snapshot, component: str) -> list[Pod]:
    return [pod for pod in snapshot.pods if component_of(pod) == component]


def we_write(snapshot: Snapshot, service: str) -> bool:
    pods = our_pods(snapshot, service)
    return any(pod.status.phase == "Running" and not pod_settings(pod).dry_run for pod in pods)


def beside_upstream(snapshot: Snapshot, service: str) -> list[Pod]:
    """Our pods that run with that flag."""
    pods = our_pods(snapshot, service)
    return [pod for pod in pods if getattr(pod_settings(pod), "beside_upstream", False)]


def old_pods(snapshot: Snapshot, service: str) -> list[Pod]:
    images = old.images if (old := descriptor(service).predecessor) else ()

    def is_old(container: Container) -> bool:
        return _image_name(container) in images and _is_active(snapshot, container)

    return [pod for pod in snapshot.pods if any(map(is_old, pod.spec.containers))]


def old_leases(snapshot: Snapshot, service: str) -> list[Item]:
    """They show a controller that runs under another image's name, or outside the cluster."""
    old = descriptor(service).predecessor
    return [
        lease
        for lease in snapshot.lists.get(LEASES, ())
        if old and lease.metadata.name == old.lease and is_renewed(lease, snapshot.now)
        if (holder := lease.spec.get("holderIdentity")) and not _OUR_IDENTITY.fullmatch(holder)
    ]


def old_one_runs(snapshot: Snapshot, service: str) -> bool:
    return bool(old_pods(snapshot, service) or old_leases(snapshot, service))


def in_use(snapshot: Snapshot, service: str) -> bool:
    """Whether this cluster has anything to do with the service."""
    objects = snapshot.lists.get(descriptor(service).kinds[0].resource, ())
    if service == "lattice":  # other controllers use the Gateway API too
        objects = [obj for obj in objects if is_lattice(obj.spec)]
    return bool(objects or our_pods(snapshot, service)) or old_one_runs(snapshot, service)


def old_controller(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    old, both = descriptor(service).predecessor, we_write(snapshot, service)
    ours = our_pods(snapshot, service)
    if not old or beside_upstream(snapshot, service):
        return
    clash = _SPLIT if any(getattr(pod_settings(pod), "namespace", "") for pod in ours) else old.clash
    problem = f"{old.name} is running. That suits a plan or a shadow, but it must stop for the switch."
    if both:
        problem = f"{old.name} is running beside netsteady's {service}: {clash}."
    workloads = dict.fromkeys(pod.workload for pod in old_pods(snapshot, service))
    for workload in workloads:
        yield Fault(workload, problem, old.stop.format(kubectl=_removal(*workload)), harms_now=both)
    for lease in () if workloads else old_leases(snapshot, service):
        fix = f"Stop {lease.spec['holderIdentity']}, which holds this Lease."
        yield Fault(lease.key(LEASES), problem, fix, harms_now=both)
    problem = "It gives nodes CIDRs too, and knows nothing of ClusterCIDRs, so two nodes can get one CIDR."
    for pod in snapshot.pods if service == "ipam" else ():
        words = {word for container in pod.spec.containers for word in (*container.command, *container.args)}
        if pod.metadata.namespace == "kube-system" and words & _ALLOCATING:
            yield Fault(pod.workload, problem, "Run it with --allocate-node-cidrs=false.", harms_now=both)


def missing_crds(snapshot: Snapshot, service: str) -> Iterator[Fault]:
    for resource in descriptor(service).required_crds:
        snapshot.all(resource)  # a refusal to list says nothing of whether it is served
        if resource in snapshot.not_served:
            first = _OLD_TLS_ROUTES if resource == TLS_ROUTES and old_one_runs(snapshot, service) else ""
            problem = f"The cluster does not serve {resource.kind} in {resource.api_version()}."
            fix = f"{first}Install that CRD from its project's release; see docs/install.md."
            yield Fault(f"CustomResourceDefinition/{resource}", problem, fix, harms_now=True)


def _removal(kind: str, namespace: str, name: str) -> str:
    verb = "scale --replicas=0" if kind in ("Deployment", "StatefulSet", "ReplicaSet") else "delete"
    return f"`kubectl {verb} {kind.lower()}/{name} -n {namespace}`"


def _image_name(container: Container) -> str:
    return re.split("[:@]", container.image.partition("@")[0].rpartition("/")[2])[0]


def _is_active(snapshot: Snapshot, container: Container) -> bool:
    """spiderpool's controller has other work, and stays. It is a rival only while it keeps a coordinator."""
    if _image_name(container) != "spiderpool-controller":
        return True
    env = {variable.name: variable.value for variable in container.env}
    kept = env.get("SPIDERPOOL_COORDINATOR_DEAFULT_NAME") or "default"
    existing = {coordinator.metadata.name for coordinator in snapshot.lists.get(COORDINATORS, ())}
    return env.get("SPIDERPOOL_COORDINATOR_ENABLED", "").lower() == "true" and kept in existing
