"""Putting a cluster back as it was, which takes a fraction of the time of starting another."""

import signal

from .api import Object, Resource, checked
from .cluster import COMPONENTS, Cluster
from .crds import CRD
from .polling import eventually

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
# These could refuse the other deletions, so they go first.
_ADMISSION = "admissionregistration.k8s.io/"
_KEPT_BY_THE_SERVER = ("APIService", "FlowSchema", "PriorityLevelConfiguration", "IPAddress")
_HANDLED_APART = (CRD, "Namespace")


class Baseline:
    """Remembers the objects that a cluster has now; `restore` deletes all that came later."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept = {obj["uid"] for resource in self._resources() for obj in self._list(resource.kind)}
        self._namespaces = {namespace["name"] for namespace in self._list("Namespace")}
        self._service_cidrs = cluster.list("ServiceCIDR") if "ServiceCIDR" in cluster.discover() else []
        self._crds = self._installed_crds()

    def restore(self) -> None:
        cluster = self._cluster
        for process in (cluster.etcd, cluster.apiserver):
            process.send(signal.SIGCONT)
        cluster.start_apiserver()
        for resource in self._resources():
            self._empty(resource)
        self._restore_namespaces()
        self._restore_service_cidrs()
        self._restore_crds()
        cluster.authorize(*COMPONENTS)
        cluster.audit.forget()

    def _resources(self) -> list[Resource]:
        resources = [
            resource
            for resource in self._cluster.discover().values()
            if {"list", "delete"} <= resource.verbs
            and resource.kind not in (*_KEPT_BY_THE_SERVER, *_HANDLED_APART)
        ]
        return sorted(resources, key=lambda resource: not resource.api_version.startswith(_ADMISSION))

    def _list(self, kind: str, version: str = "") -> list[Object]:
        reply = self._cluster.http.get(self._cluster.path(kind, version=version), headers=_METADATA_ONLY)
        return (
            [] if reply.status_code == 404 else [item["metadata"] for item in checked(reply)["items"] or ()]
        )

    def _empty(self, resource: Resource) -> None:
        cluster, kind = self._cluster, resource.kind

        def emptied() -> bool:
            present = self._list(kind, resource.api_version)
            added = [obj for obj in present if obj["uid"] not in self._kept]
            shared = {obj.get("namespace", "") for obj in present if obj["uid"] in self._kept}
            urls = set()
            for obj in added:
                cluster.release(kind, obj)
                namespace = obj.get("namespace", "")
                wholesale = namespace not in shared and "deletecollection" in resource.verbs
                urls.add(
                    cluster.path(kind, "" if wholesale else obj["name"], namespace, resource.api_version)
                )
            for url in urls:
                # Without a policy, deleting a Job leaves a finalizer for a collector that is not running.
                options: Object = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                checked(cluster.http.delete(url, json=options))
            return not added

        eventually(emptied, 120, f"every {kind} deleted")

    def _restore_namespaces(self) -> None:
        cluster = self._cluster
        for namespace in self._list("Namespace"):
            name = namespace["name"]
            if name not in self._namespaces:
                cluster.release("Namespace", namespace)
                cluster.delete("Namespace", name)
                # The namespace controller would do this once the namespace was empty.
                finalized: Object = cluster.read("Namespace", name) | {"spec": {"finalizers": []}}
                checked(cluster.http.put(f"{cluster.path('Namespace', name)}/finalize", json=finalized))
            elif len(namespace["labels"]) > 1 or namespace.get("annotations"):
                cluster.patch("Namespace", name, {"metadata": {"labels": None, "annotations": None}})

    def _restore_service_cidrs(self) -> None:
        for original in self._service_cidrs:
            name = original["metadata"]["name"]
            current = self._cluster.get("ServiceCIDR", name)
            if current and "deletionTimestamp" in current["metadata"]:
                self._cluster.release("ServiceCIDR", current["metadata"])
                current = None
            if current is None:
                created = self._cluster.apply(
                    original
                    | {
                        "apiVersion": "networking.k8s.io/v1",
                        "kind": "ServiceCIDR",
                        "metadata": {"name": name},
                    }
                )
                self._kept.add(created["metadata"]["uid"])

    def _installed_crds(self) -> dict[str, Object]:
        return {crd["name"]: {"uid": crd["uid"], "generation": crd["generation"]} for crd in self._list(CRD)}

    def _restore_crds(self) -> None:
        cluster, installed = self._cluster, self._installed_crds()
        if installed == self._crds:
            return
        catalogued = {crd["metadata"]["name"]: kind for kind, crd in cluster.catalogue.items()}
        changed = [name for name, identity in installed.items() if self._crds.get(name) != identity]
        cluster.remove_crds(*(cluster.read(CRD, name)["spec"]["names"]["kind"] for name in changed))
        cluster.install_crds(
            *(catalogued[name] for name in self._crds if installed.get(name) != self._crds[name])
        )
        self._crds = self._installed_crds()
