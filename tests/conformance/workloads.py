"""Does for the suite's Deployments what the controller-manager and a kubelet would."""

import itertools
import json
from functools import partial

from aiohttp import web

from netsteady_sandbox.api import manifest

ECHO_PORT = 3000
READY = [{"type": kind, "status": "True"} for kind in ("ContainersReady", "Ready")]


async def echo(pod, namespace, request):
    """What the suite's own echo server answers."""
    seen = {"path": request.raw_path, "host": request.host, "method": request.method, "proto": "HTTP/1.1"}
    headers = {name: request.headers.getall(name) for name in request.headers}
    body = json.dumps({"pod": pod, "namespace": namespace, "headers": headers, **seen})
    return web.Response(body=body.encode(), content_type="application/json")  # it takes no charset


class Workloads:
    """Each Deployment gets one pod, with an echo server at its address, and each Service a slice."""

    def __init__(self, cluster, plane):
        self._cluster, self._plane = cluster, plane
        self._addresses = (f"10.1.0.{number}" for number in itertools.count(1))
        self._pods, self._services = {}, set()

    def catch_up(self):
        services = self._cluster.list("Service")  # first, so that none is newer than its Deployment's pod
        for deployment in self._cluster.list("Deployment"):
            if (uid := deployment["metadata"]["uid"]) not in self._pods:
                self._pods[uid] = self._start(deployment)
        for service in services:
            selector, meta = service["spec"].get("selector", {}), service["metadata"]
            selected = [
                pod
                for pod in self._pods.values()
                if pod["metadata"]["namespace"] == meta["namespace"]
                and selector.items() <= pod["metadata"]["labels"].items()
            ]
            if selector and selected and meta["uid"] not in self._services:
                self._services.add(meta["uid"])
                self._publish(service, selected)

    def _start(self, deployment):
        meta, template, address = (
            deployment["metadata"],
            deployment["spec"]["template"],
            next(self._addresses),
        )
        name = f"{meta['name']}-0-0"  # the suite finds a Deployment's name by dropping two parts
        self._plane.add_pod(f"{address}:{ECHO_PORT}", name, partial(echo, name, meta["namespace"]))
        status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": READY}
        spec = template["spec"] | {"nodeName": "node"}
        labels = {"labels": template["metadata"]["labels"]}
        return self._cluster.apply(
            manifest("v1", "Pod", name, meta["namespace"], metadata=labels, spec=spec, status=status)
        )

    def _publish(self, service, pods):
        name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
        ports = [
            {"name": port.get("name", ""), "protocol": port["protocol"], "port": ECHO_PORT}
            for port in service["spec"]["ports"]
        ]
        endpoints = [
            {
                "addresses": [pod["status"]["podIP"]],
                "conditions": {"ready": True},
                "targetRef": {"kind": "Pod"}
                | {key: pod["metadata"][key] for key in ("namespace", "name", "uid")},
            }
            for pod in pods
        ]
        body = {"addressType": "IPv4", "ports": ports, "endpoints": endpoints}
        labels = {"labels": {"kubernetes.io/service-name": name}}
        self._cluster.apply(
            manifest("discovery.k8s.io/v1", "EndpointSlice", name, namespace, metadata=labels, **body)
        )
