"""Who is running: netsteady, the controller that it replaces, both or neither."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from netsteady.model.resources import LEASES
from netsteady_cli import kinds
from netsteady_cli.deployed.replicas import component_of
from netsteady_cli.doctor.survey import REQUIRED_CRDS, Finding, Item, Survey
from netsteady_cli.objects import Container, Pod

LATTICE_CONTROLLER = "application-networking.k8s.aws/gateway-api-controller"
# Beyond the Lease's own duration, since this machine's clock is not the holder's.
_CLOCK_SKEW = timedelta(seconds=30)
_OUR_IDENTITY = re.compile(r".*_[0-9a-f]{12}")


class Predecessor(NamedTuple):
    name: str
    images: tuple[str, ...]
    lease: str
    clash: str  # what happens beside netsteady


PREDECESSORS = {
    "readiness": Predecessor(
        "aws-load-balancer-controller",
        ("aws-load-balancer-controller",),
        "aws-load-balancer-controller-leader",
        "readiness holds its writes while the other's Lease is renewed, or else both handle each binding",
    ),
    "lattice": Predecessor(
        "aws-application-networking-k8s",
        ("aws-gateway-controller",),
        "amazon-vpc-lattice.io",
        "even its standbys delete target groups that they take for unused",
    ),
    "coordinator": Predecessor(
        "spiderpool-controller", ("spiderpool-controller",), "", "each reverts the other's status"
    ),
    "ipam": Predecessor(
        "node-ipam-controller",
        ("node-ipam-controller",),
        "node-ipam-controller",
        "its patches are unconditional, so two nodes can get one CIDR",
    ),
}


def flag_value(pod: Pod, name: str) -> str | None:
    """A flag that is followed by no value reads as "true"."""
    words = [word for each in pod.spec.containers for word in (*each.command, *each.args)]
    value = None
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith(f"{name}="):
            value = word.partition("=")[2]
        elif word == name:
            value = "true" if following.startswith("-") else following
    return value


def is_set(pod: Pod, name: str) -> bool:
    return (flag_value(pod, name) or "").lower() in ("true", "t", "1")


def our_pods(survey: Survey, component: str) -> list[Pod]:
    return [pod for pod in survey.pods if component_of(pod) == component]


def we_write(survey: Survey, service: str) -> bool:
    pods = our_pods(survey, service)
    return any(pod.status.phase == "Running" and not is_set(pod, "--dry-run") for pod in pods)


def old_pods(survey: Survey, service: str) -> list[Pod]:
    images = PREDECESSORS[service].images
    return [
        pod
        for pod in survey.pods
        if any(_image_name(each) in images and _is_active(survey, each) for each in pod.spec.containers)
    ]


def old_leases(survey: Survey, service: str) -> list[Item]:
    """They show a controller that runs under another image's name, or outside the cluster."""
    leases = () if LEASES in survey.unreadable else survey.all(LEASES)
    return [
        lease
        for lease in leases
        if lease.metadata.name == PREDECESSORS[service].lease and _is_renewed(lease, survey.now)
        if not _OUR_IDENTITY.fullmatch(lease.spec["holderIdentity"])
    ]


def old_one_runs(survey: Survey, service: str) -> bool:
    return bool(old_pods(survey, service) or old_leases(survey, service))


def in_use(survey: Survey, service: str) -> bool:
    """Whether this cluster has anything to do with the service."""
    objects = survey.lists.get(REQUIRED_CRDS[service][0], ())
    if service == "lattice":  # other controllers use the Gateway API too
        objects = [each for each in objects if each.spec.get("controllerName") == LATTICE_CONTROLLER]
    return bool(objects or our_pods(survey, service)) or old_one_runs(survey, service)


def old_controller(survey: Survey, service: str) -> Iterator[Finding]:
    old, both = PREDECESSORS[service], we_write(survey, service)
    workloads = dict.fromkeys(pod.workload for pod in old_pods(survey, service))
    fixes = {str(key): _how_to_stop(service, *key) for key in workloads} or {
        str(LEASES.key(lease.metadata.name, lease.metadata.namespace)): (
            f"Stop {lease.spec['holderIdentity']}, which holds this Lease."
        )
        for lease in old_leases(survey, service)
    }
    for subject, fix in fixes.items():
        if both:
            problem = f"{old.name} is running beside netsteady's {service}: {old.clash}."
        else:
            problem = (
                f"{old.name} is running. That suits a plan or a shadow, but it must stop for the switch."
            )
        yield Finding("old-controller", service, "error" if both else "warning", subject, problem, fix)
    for pod in survey.pods if service == "ipam" else ():
        if pod.metadata.namespace == "kube-system" and is_set(pod, "--allocate-node-cidrs"):
            yield Finding(
                "old-controller",
                service,
                "error" if both else "warning",
                str(pod.workload),
                "It gives nodes CIDRs too, and knows nothing of ClusterCIDRs, so two nodes can get one CIDR.",
                "Run it with --allocate-node-cidrs=false.",
            )


def missing_crds(survey: Survey, service: str) -> Iterator[Finding]:
    for resource in REQUIRED_CRDS[service]:
        survey.all(resource)  # a refusal to list says nothing of whether it is served
        if resource in survey.not_served:
            yield Finding(
                "crds",
                service,
                "error",
                f"CustomResourceDefinition/{resource}",
                f"The cluster does not serve {resource.kind} in {resource.api_version()}.",
                f"Install that CRD from its project's release; see docs/{service}.md.",
            )


def _how_to_stop(service: str, kind: str, namespace: str, name: str) -> str:
    if service == "coordinator":
        return "Set its SPIDERPOOL_COORDINATOR_DEAFULT_NAME (sic) to a name that no SpiderCoordinator has."
    scalable = kind in ("Deployment", "StatefulSet", "ReplicaSet")
    verb = "scale --replicas=0" if scalable else "delete"
    fix = f"`kubectl {verb} {kind.lower()}/{name} -n {namespace}`"
    if service == "readiness":
        return f"{fix}, unless it also keeps Ingresses or Services here; then see docs/migrate.md."
    return fix


def _image_name(container: Container) -> str:
    return re.split("[:@]", container.image.partition("@")[0].rpartition("/")[2])[0]


def _is_active(survey: Survey, container: Container) -> bool:
    """spiderpool's controller has other work, and stays. It is a rival only while it keeps a coordinator."""
    if _image_name(container) not in PREDECESSORS["coordinator"].images:
        return True
    env = {each.name: each.value for each in container.env}
    kept = env.get("SPIDERPOOL_COORDINATOR_DEAFULT_NAME") or "default"
    existing = {each.metadata.name for each in survey.lists.get(kinds.COORDINATORS, ())}
    return env.get("SPIDERPOOL_COORDINATOR_ENABLED", "").lower() == "true" and kept in existing


def _is_renewed(lease: Item, now: datetime) -> bool:
    spec = lease.spec
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    lasts = timedelta(seconds=spec.get("leaseDurationSeconds", 0)) + _CLOCK_SKEW
    return now - datetime.fromisoformat(spec["renewTime"]) < lasts
