"""The scenes together: one seeded sequence of steps, and how far the cluster and AWS are from it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

from netsteady_sandbox.api import manifest
from tests.faults.scenes.apps import Apps
from tests.faults.scenes.balancers import Balancers
from tests.faults.scenes.base import BROKEN, MOMENT, Objects
from tests.faults.scenes.fleet import Fleet
from tests.faults.scenes.mesh import Mesh
from tests.faults.scenes.nodes import Nodes
from tests.faults.scenes.ranges import Ranges
from tests.faults.scenes.routes import Routes

_PAUSE, _TEND_EVERY = 0.1, 5


class World:
    def __init__(self, cluster, aws, seed, services):
        self.script = []  # each change so far, as a function of the world, so that a second run can repeat it
        self.lock = threading.Lock()  # held for each step, and by a fault that no step could survive
        self.objects = objects = Objects(cluster)
        self._random = random = Random(f"churn {seed}")
        self.scenes, self._turns = [], []
        aws.elb.read_lag = aws.ec2.read_lag = aws.lattice.read_lag = MOMENT
        aws.lattice.delay = aws.lattice.first_check = MOMENT
        objects.put(manifest("v1", "Namespace", BROKEN))
        if "ipam" in services:
            self._add(Nodes(objects, random), turns=2)
        if "coordinator" in services:
            self.ranges = self._add(Ranges(objects, random), turns=1)
        if {"readiness", "lattice"} & set(services):
            self.apps = apps = Apps(objects, random)
            security_group = aws.ec2.add_security_group()
            self._add(apps, turns=4)
            if "readiness" in services:
                self._add(Balancers(objects, apps, aws, security_group), turns=0)
                self._add(Fleet(objects, aws, random), turns=1)
            if "lattice" in services:
                self.routes = self._add(Routes(objects, apps, aws, random), turns=1)
                self.mesh = self._add(Mesh(objects, aws, random), turns=1)
            apps.begin(aws.ec2.add_instance("10.0.0.4", "10.0.0.0/16", groups=[security_group]))

    def _add(self, scene, turns):
        self.scenes.append(scene)
        self._turns += [scene] * turns
        return scene

    @property
    def steps(self):
        return len(self.script)

    def step(self):
        self.change(lambda world: world._random.choice(world._turns).step())

    def change(self, change):
        with self.lock:
            change(self)
            self.script.append(change)
        if self.steps % _TEND_EVERY == 0:
            self.tend()

    def tend(self):
        with self.lock:
            for scene in self.scenes:
                scene.tend()

    @contextlib.contextmanager
    def churning(self):
        done = threading.Event()

        def churn():
            while not done.wait(_PAUSE):
                self.step()

        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(churn)
            try:
                yield
            finally:
                done.set()
                running.result()

    def unmet(self):
        """Each way in which the cluster and AWS differ from the specs, leaks included."""
        return differences(self._gather("desired"), self._gather("actual"))

    def state(self):
        return self._gather("actual") | self._gather("details")

    def _gather(self, view):
        return {name: value for scene in self.scenes for name, value in getattr(scene, view)().items()}


def differences(expected, found, where=""):
    if expected == found:
        return []
    if isinstance(expected, dict) and isinstance(found, dict):
        keys = expected | found
        return [line for k in keys for line in differences(expected.get(k), found.get(k), f"{where}{k}: ")]
    if isinstance(expected, list) and isinstance(found, list):
        missing, extra = [x for x in expected if x not in found], [x for x in found if x not in expected]
        if missing or extra:
            return [f"{where}lacks {missing} and has {extra}"]
    return [f"{where}expected {expected}, found {found}"]
