"""The lattice service in the simulated world, for tests in which time passes only in `run`."""

import asyncio
import contextlib
import dataclasses
import time
from collections import Counter
from unittest import mock

from netsteady.feed.interest import State
from netsteady.model.admission import AdmissionRequest
from netsteady.model.keys import Key
from netsteady_lattice.controller import Lattice
from netsteady_lattice.model.pods import GATE
from netsteady_sandbox.aws.dataplane.table import snapshot
from netsteady_sandbox.aws.lattice.traffic import matches
from tests import world as simulated
from tests.world import key_of, now

from .scene import Scene


class Cluster:
    """The API server in memory, with the methods of the sandbox's cluster that a scene calls."""

    def __init__(self, api):
        self._api, self.stored, self.process = api, api.objects, None

    @property
    def late(self):
        return self._api.late

    @late.setter
    def late(self, kinds):
        self._api.late = kinds

    @property
    def events(self):
        return [(event.get("type"), event["message"]) for event in self._api.recorded]

    @property
    def stores(self):
        return self.process.runtime.stores

    def apply(self, obj):
        meta = obj["metadata"]
        key = _key(obj["kind"], meta["name"], meta.get("namespace", "default"))
        if key.kind == "Service" and key not in self.stored:
            obj = simulated.merged({"spec": {"ipFamilies": ["IPv4"]}}, obj)
        return self._api.put(key, **obj)

    def get(self, kind, name, namespace="default"):
        return self.stored.get(_key(kind, name, namespace))

    def patch(self, kind, name, body, namespace="default"):
        return self._api.put(_key(kind, name, namespace), **body)

    def delete(self, kind, name, namespace="default"):
        self._api.delete(_key(kind, name, namespace))

    def feed(self, key):
        self.process.feed.deliver(key)


def _key(kind, name, namespace):
    return key_of({"kind": kind, "metadata": {"name": name, "namespace": namespace}})


class World(Scene):
    def __init__(self, aws, loop, *listeners):
        self.world = world = simulated.World(aws)
        self.aws, self.cluster, self.account, self._loop = world.aws, Cluster(world.api), world.account, loop
        self.aws.client, self.account.latency = self.account.client, 0.01
        self.aws.lattice.page = self.aws.lattice.target_page = 100
        super().__init__(self, *listeners)
        self.process = None

    def start(self, seconds=30, syncing=(), **options):
        """Also a restart: the new process remembers nothing. The kinds in `syncing` never sync."""
        self.stop()
        settings = dataclasses.replace(self.world.settings(Lattice), **{"rule_settle_time": 15} | options)
        self.process = self.cluster.process = self.world.start(Lattice, settings)
        self.manager, self.service = self.process.manager, self.process.service
        self.process.feed.states = dict.fromkeys(syncing, State.SYNCING)
        self.run(0.002 + seconds)

    def stop(self):
        if self.process:
            self._loop.run_until_complete(self.process.kill())
            self.process = None

    def run(self, seconds):
        """Returns the writes that AWS took meanwhile."""
        mark = len(self.lattice.log)
        self._loop.run_until_complete(asyncio.sleep(seconds))
        assert not self.process.task.done(), self.process.task.exception()
        return self.lattice.writes(mark)

    def calls(self, seconds):
        """Runs, and counts the calls to AWS by operation."""
        mark = len(self.lattice.log)
        self.run(seconds)
        return Counter(call.operation for call in self.lattice.log[mark:])

    def plan(self, name, kind="HTTPRoute"):
        return self._loop.run_until_complete(self.manager.explain(Key(kind, "default", name)))

    def problems(self):
        return {(problem.key.name, problem.problem.reason) for problem in self.manager.problems()}

    def admit(self, pod):
        request = AdmissionRequest("uid", "CREATE", "default", pod)
        return self._loop.run_until_complete(self.service.webhooks()["/mutate-pod"](request))

    def pod(self, name, address, *, gated=False, ready=True):
        """Returns its endpoint. With `ready`, its containers are."""
        conditions = [{"type": "ContainersReady", "status": str(ready), "lastTransitionTime": now()}]
        status = {"phase": "Running", "podIPs": [{"ip": address}], "conditions": conditions}
        spec = {"readinessGates": [{"conditionType": GATE}] if gated else []}
        uid = self.apply("Pod", name, "v1", spec=spec, status=status)["metadata"]["uid"]
        reference = {"kind": "Pod", "name": name, "uid": uid}
        return {"addresses": [address], "conditions": {"ready": ready and not gated}, "targetRef": reference}

    def gate(self, pod):
        conditions = self.cluster.get("Pod", pod)["status"]["conditions"]
        return next((condition["reason"] for condition in conditions if condition["type"] == GATE), None)

    def conditions(self, name, kind="HTTPRoute", namespace="default"):
        parents = self.cluster.get(kind, name, namespace)["status"]["parents"]
        return {
            condition["type"]: condition["reason"] for parent in parents for condition in parent["conditions"]
        }

    def reached(self, route="shop", path="/", port=80, method="GET"):
        """The targets that may get this request, or the status with which some such request fails."""
        table = snapshot((), self.aws.ec2, self.lattice)
        found = (
            listener
            for (host, at), listener in table.listeners.items()
            if at == port and host.startswith(f"{route}-")
        )
        if (listener := next(found, None)) is None:
            return 404
        action = next(rule["action"] for rule in listener.rules if matches(rule, method, path, {}))
        if "fixedResponse" in action:
            return action["fixedResponse"]["statusCode"]
        groups = [
            table.groups[e["targetGroupIdentifier"]] for e in action["forward"]["targetGroups"] if e["weight"]
        ]
        return {f"{host}:{at}" for group in groups for host, at in group} if all(groups) else 503

    def watch(self, *arguments, **request):
        """A list that gets what `reached` says after each write from now on."""
        answers, earlier = [], self.lattice.after_write
        self.lattice.after_write = lambda call: (
            earlier(call),
            answers.append(self.reached(*arguments, **request)),
        )
        return answers


@contextlib.contextmanager
def simulation(aws, *listeners):
    with (
        simulated.simulation(time.time() // 1 - 86_400) as loop,  # a real data plane finds all in the past
        mock.patch.object(asyncio, "get_running_loop", lambda: loop),  # a test's edits set timers too
    ):
        world = World(aws, loop, *listeners)
        try:
            yield world
        finally:
            world.stop()
    assert [log for log in loop.logs if log["log_level"] == "error"] == []
