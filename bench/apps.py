"""Applications behind bindings. They play the Deployment and EndpointSlice controllers and the kubelet."""

import functools
import itertools
import time

from netsteady_sandbox.api import Object, manifest
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.polling import eventually

_LOOK = 0.2  # seconds between looks at the new pods' gates
_PATIENCE = 120


def binding(name: str, namespace: str, group_arn: str) -> Object:
    spec = {"serviceRef": {"name": name, "port": 80}, "targetGroupARN": group_arn, "targetType": "ip"}
    return manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", name, namespace, spec=spec)


class App:
    def __init__(self, cluster: Cluster, namespace: str, number: int, replicas: int) -> None:
        """Creates its Service and pods, which are Ready."""
        self.name, self._cluster, self._namespace = f"app-{number}", cluster, namespace
        self._subnet, self._serials = f"10.0.{number}", itertools.count(10)
        ports = [{"name": "http", "port": 80, "targetPort": 8080}]
        spec = {"selector": {"app": self.name}, "ports": ports}
        cluster.apply(manifest("v1", "Service", self.name, namespace, spec=spec))
        self._pods = [self._start_pod() for _ in range(replicas)]
        self._leaving: list[Object] = []
        self._publish(self._pods, [])

    def roll(self) -> None:
        """Replace every pod, with a surge of a quarter and none unavailable. Old ones stay terminating."""
        old, ready, waiting = self._pods, list[Object](), list[Object]()
        replicas, surge = len(old), max(1, len(old) // 4)
        while old:
            count = min(surge - len(waiting), replicas - len(ready) - len(waiting))
            waiting += [self._start_pod() for _ in range(count)]
            self._publish(old + ready, waiting)
            opened = eventually(functools.partial(self._opened, waiting), _PATIENCE, "an open gate")
            ready, waiting = ready + opened, [pod for pod in waiting if pod not in opened]
            for pod in old[: len(opened)]:
                self._cluster.delete("Pod", pod["metadata"]["name"], self._namespace, grace=_PATIENCE)
                self._leaving.append(pod)
            old = old[len(opened) :]
        self._pods = ready
        self._publish(ready, [])

    def end_old_pods(self) -> None:
        for pod in self._leaving:
            self._cluster.delete("Pod", pod["metadata"]["name"], self._namespace)
        self._leaving = []
        self._publish(self._pods, [])

    def renew(self) -> None:
        """Replace every pod at once. With no webhook running, that leaves none with a gate."""
        self._leaving, self._pods = self._pods, [self._start_pod() for _ in self._pods]
        self.end_old_pods()

    def _start_pod(self) -> Object:
        serial = next(self._serials)
        name = f"{self.name}-{serial}"
        labels = {"labels": {"app": self.name, "pod": name}}
        containers = [{"name": "app", "image": "app", "ports": [{"containerPort": 8080}]}]
        status = {
            "phase": "Running",
            "podIP": f"{self._subnet}.{serial}",
            "conditions": [{"type": "ContainersReady", "status": "True"}],
        }
        body: Object = {"spec": {"nodeName": "node", "containers": containers}, "status": status}
        return self._cluster.apply(manifest("v1", "Pod", name, self._namespace, metadata=labels, **body))

    def _opened(self, pods: list[Object]) -> list[Object]:
        assert all("readinessGates" in pod["spec"] for pod in pods), "the webhook added no gate"
        time.sleep(_LOOK)
        wanted = ",".join(pod["metadata"]["name"] for pod in pods)
        url = self._cluster.path("Pod", "", self._namespace)
        params = {"labelSelector": f"pod in ({wanted})", "resourceVersion": "0"}
        listed = self._cluster.http.get(url, params=params).json()["items"]
        names = {pod["metadata"]["name"] for pod in listed if _gate_is_open(pod)}
        return [pod for pod in pods if pod["metadata"]["name"] in names]

    def _publish(self, ready: list[Object], waiting: list[Object]) -> None:
        leaving = self._leaving
        states = (ready, True, True, False), (waiting, False, False, False), (leaving, False, True, True)
        endpoints = [
            {
                "addresses": [pod["status"]["podIP"]],
                "conditions": dict(zip(("ready", "serving", "terminating"), conditions, strict=True)),
                "nodeName": "node",
                "targetRef": {"kind": "Pod"} | {k: pod["metadata"][k] for k in ("namespace", "name", "uid")},
            }
            for pods, *conditions in states
            for pod in pods
        ]
        body: Object = {
            "metadata": {"labels": {"kubernetes.io/service-name": self.name}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": endpoints,
        }
        self._cluster.apply(
            manifest("discovery.k8s.io/v1", "EndpointSlice", self.name, self._namespace, **body)
        )


def _gate_is_open(pod: Object) -> bool:
    true = {found["type"] for found in pod["status"].get("conditions", ()) if found["status"] == "True"}
    return all(gate["conditionType"] in true for gate in pod["spec"].get("readinessGates", ()))
