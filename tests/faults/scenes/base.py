import contextlib

from netsteady_sandbox.api import Refused
from netsteady_sandbox.polling import eventually

PATIENCE = 120
BROKEN = "broken"  # starts the name of each object that is meant to fail for the whole run
# Seconds that each of AWS's delays lasts: long enough to be met, and short enough for pods to turn healthy.
MOMENT = 0.3


class Objects:
    """What has been asked for, so that it can be put back after its CRD has been away."""

    def __init__(self, cluster):
        self.cluster = cluster
        self._manifests = {}
        self._away = set()

    def put(self, manifest):
        self._manifests[manifest["kind"], manifest["metadata"]["name"]] = manifest
        if manifest["kind"] in self._away:
            return None
        return eventually(lambda: self.cluster.apply(manifest), PATIENCE)

    def put_malformed(self, manifest):
        with contextlib.suppress(Refused):  # as it is by a published CRD
            self.cluster.apply(manifest)

    def delete(self, kind, name):
        namespace = self._manifests.pop((kind, name))["metadata"].get("namespace", "default")
        if kind not in self._away:
            self.cluster.delete(kind, name, namespace)

    def listed(self, kind, prefix=""):
        """Those whose names start with `prefix`, by name, without the broken ones."""
        found = {obj["metadata"]["name"]: obj for obj in self.cluster.list(kind)}
        return {n: obj for n, obj in found.items() if n.startswith(prefix) and not n.startswith(BROKEN)}

    def remove_crds(self, *kinds):
        self._away.update(kinds)
        self.cluster.remove_crds(*kinds)

    def restore_crds(self):
        kinds, self._away = self._away, set()
        self.cluster.install_crds(*kinds)
        for manifest in [manifest for manifest in self._manifests.values() if manifest["kind"] in kinds]:
            self.put(manifest)


class Scene:
    def step(self):
        """Make one change."""

    def provoke(self):
        """Make a change that this scene's service must answer with a write."""

    def tend(self):
        """Do what Kubernetes would in answer to netsteady's writes."""

    def note_aws_read(self, call, reply):
        """Learn what netsteady has been told."""

    def check_kubernetes_write(self, resource, stored):
        """Yield what is wrong, now that this write has landed and before its sender knows."""
        return ()

    def check_aws_write(self, call):
        """The same for AWS."""
        return ()

    def desired(self):
        """What the specs ask for, worked out from the model alone."""
        return {}

    def actual(self):
        """The same keys as `wanted`, read from the cluster and AWS."""
        return {}

    def details(self):
        """All else that netsteady leaves behind, less times and generated ids."""
        return {}


class Healthy:
    """The targets that netsteady was told were healthy while they were wanted, and has not removed since.

    Reads lag, so it cannot be blamed for removing any other. One of these, while its pod or node still runs,
    must never be the last healthy target to go.
    """

    def __init__(self):
        self._told = set()  # a group, and a target's id

    def told(self, group, ids):
        self._told.update((group, id) for id in ids)

    def check_removal(self, group, removed, running, states):
        """`states` are those of the group's targets now."""
        lost = [id for id in removed if (group, id) in self._told and id in running]
        self._told.difference_update((group, id) for id in removed)
        if lost and "healthy" not in map(str.lower, states.values()):
            yield f"no healthy target left: {lost} still ran, and {group} now has {states}"


def conditions(holder, generation=None):
    """By type, with no times. An observed generation is reduced to whether it is the current one."""
    return {
        condition["type"]: (
            condition["status"],
            condition.get("reason"),
            condition.get("observedGeneration") == generation,
        )
        for condition in holder.get("conditions", ())
    }
