"""coordinator: the cluster moves between CNIs, always setting the next one up before naming it.

So at no instant is a needed source missing. NotReady is right only on a new object, which has no status to
keep, while a source cannot be read.
"""

import itertools

from netsteady_sandbox.api import manifest
from tests.faults.scenes.base import Scene

CONFIG_MAPS = {"cilium": "cilium-config", "cluster": "kubeadm-config"}


class Ranges(Scene):
    def __init__(self, objects, random):
        self._objects, self._random = objects, random
        self._numbers = itertools.count()
        self._type = "cilium"
        self._synced = set()  # UIDs
        self.provoke()
        self._name(self._type)

    def step(self):
        actions = {self.provoke: 3, self._move: 4, self._misspell_and_roll_back: 1}
        self._random.choices(list(actions), list(actions.values()))[0]()

    def provoke(self):
        self._range = f"100.{64 + next(self._numbers) % 64}.0.0/16"
        data = {
            "cilium": {"ipam": "cluster-pool", "cluster-pool-ipv4-cidr": self._range},
            "cluster": {"ClusterConfiguration": f"networking:\n  podSubnet: {self._range}\n"},
        }
        name = CONFIG_MAPS[self._type]
        self._objects.put(manifest("v1", "ConfigMap", name, "kube-system", data=data[self._type]))

    def _move(self):
        old, self._type = self._type, next(other for other in CONFIG_MAPS if other != self._type)
        self.provoke()
        self._name(self._type)
        self._objects.delete("ConfigMap", CONFIG_MAPS[old])

    def _misspell_and_roll_back(self):
        # On an object that has no phase yet, NotReady would be the right answer.
        stored = self._objects.cluster.get("SpiderCoordinator", "default")
        if stored and "status" in stored:
            self._objects.put_malformed(_coordinator("cillium"))
            self._name(self._type)

    def _name(self, kind):
        self._objects.put(_coordinator(kind))

    def check_kubernetes_write(self, resource, stored):
        if resource != "spidercoordinators/status":
            return
        uid, status = stored["metadata"]["uid"], stored["status"]
        if status["phase"] == "Synced":
            self._synced.add(uid)
        elif uid in self._synced or not status["reason"].startswith("cannot read"):
            yield f"wrongly NotReady: {status}"

    def _status(self):
        return self._objects.cluster.read("SpiderCoordinator", "default").get("status", {})

    def desired(self):
        return {"coordinator": ("Synced", [self._range])}

    def actual(self):
        status = self._status()
        return {"coordinator": (status.get("phase"), status.get("overlayPodCIDR"))}

    def details(self):
        return {"coordinator's status": self._status()}


def _coordinator(kind):
    return manifest(
        "spiderpool.spidernet.io/v2beta1", "SpiderCoordinator", "default", spec={"podCIDRType": kind}
    )
