"""Proof that the holder of a Lease is dead, so that nobody need wait for the Lease to expire.

The only proof is the kubelet's report that the holder's container has ended. A pod that is missing, not
ready or silent proves nothing: it may have been deleted by force, or be cut off, and still be writing.
"""

import os
from datetime import UTC, datetime

import msgspec

from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError
from netsteady.model.objects import Json
from netsteady.model.resources import PODS
from netsteady.model.workloads import DescribedPod, Terminated

# "IDENTITY NAMESPACE/POD". It includes the identity, since other holders keep unknown annotations.
HOLDER_POD = "netsteady.io/holder-pod"
_TIMEOUT = 1
_NEVER = datetime.min.replace(tzinfo=UTC)


def own_pod(identity: str) -> str:
    """The annotation's value for this process; empty outside a pod."""
    namespace, name = os.environ.get("POD_NAMESPACE"), os.environ.get("POD_NAME")
    return f"{identity} {namespace}/{name}" if namespace and name else ""


async def holder_is_dead(kube: Kube, lease: Json) -> bool:
    """False for any doubt, which includes having no permission to read the pod."""
    spec = lease.get("spec", {})
    identity, _, pod = lease["metadata"].get("annotations", {}).get(HOLDER_POD, "").rpartition(" ")
    namespace, _, name = pod.partition("/")
    if not name or identity != spec.get("holderIdentity"):
        return False
    try:
        found = await kube.request("GET", PODS.path(namespace, name), timeout=_TIMEOUT)
        containers = msgspec.json.decode(found, type=DescribedPod).status.container_statuses
        acquired, renewed = (datetime.fromisoformat(spec[field]) for field in ("acquireTime", "renewTime"))
    except (KubeError, KeyError, ValueError):
        return False
    # Every container, since a sidecar's end says nothing of the holder.
    return bool(containers) and all(
        any(_held_it(run.terminated, acquired, renewed) for run in (container.state, container.last_state))
        for container in containers
    )


def _held_it(run: Terminated, acquired: datetime, renewed: datetime) -> bool:
    """Whether this run of a container, and no earlier or later one, is the one that took the Lease.

    All four times come from the clock of the holder's node. The kubelet's are cut to whole seconds.
    """
    started, finished = run.started_at or _NEVER, run.finished_at or _NEVER
    return _NEVER < started <= acquired < finished and renewed.replace(microsecond=0) <= finished
