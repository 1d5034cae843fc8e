import contextlib

from netsteady_sandbox.api import Refused
from netsteady_sandbox.polling import eventually

PATIENCE = 120
BROKEN = "broken"  # starts the name of each object that is meant to fail for the whole run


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

    def listed(self, kind):
        """By name, without the broken ones."""
        found = {each["metadata"]["name"]: each for each in self.cluster.list(kind)}
        return {name: each for name, each in found.items() if not name.startswith(BROKEN)}

    def remove_crds(self, *kinds):
        self._away.update(kinds)
        self.cluster.remove_crds(*kinds)

    def restore_crds(self):
        kinds, self._away = self._away, set()
        self.cluster.install_crds(*kinds)
        for manifest in [each for each in self._manifests.values() if each["kind"] in kinds]:
            self.put(manifest)


class Scene:
    def step(self):
        """Make one change."""

    def provoke(self):
        """Make a change that this scene's service must answer with a write."""

    def tend(self):
        """Do what Kubernetes would in answer to netsteady's writes."""

    def check_kubernetes_write(self, resource, stored):
        """Yield what is wrong, now that this write has landed and before its sender knows."""
        return ()

    def check_aws_write(self, call):
        """The same for AWS."""
        return ()

    def wanted(self):
        """What the specs ask for, worked out from the model alone."""
        return {}

    def actual(self):
        """The same keys as `wanted`, read from the cluster and AWS."""
        return {}

    def details(self):
        """All else that netsteady leaves behind, less times and generated ids."""
        return {}


def conditions(holder, generation=None):
    """By type, with no times. An observed generation is reduced to whether it is the current one."""
    return {
        each["type"]: (
            each["status"],
            each.get("reason"),
            each.get("observedGeneration") == generation,
        )
        for each in holder.get("conditions", ())
    }
