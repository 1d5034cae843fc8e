"""Which object a manifest stands for, and how the API server would treat it."""

import contextlib
import json

from netsteady.base.flags import did_you_mean
from netsteady.kube.client import Kube
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import SERVICES, Resource
from netsteady_cli import objects
from netsteady_cli.manifests.merge import Rules
from netsteady_cli.manifests.read import Manifest
from netsteady_cli.manifests.schema import Schema


def key_of(manifest: Manifest, resource: Resource, namespace: str) -> Key:
    metadata = manifest.body.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(metadata, dict) or not name:
        raise StartupError(f"{manifest.place}: this {resource.kind} has no metadata.name")
    key = resource.key(name, metadata.get("namespace") or namespace)
    if not all(isinstance(part, str) for part in key):
        raise StartupError(f"{manifest.place}: a name or namespace must be text; put it in quotes")
    with contextlib.suppress(ValueError):
        if Key.parse(str(key)) == key:
            return key
    given = "/".join(filter(None, key[1:]))[:320]
    raise StartupError(f"{manifest.place}: {given!r} is no valid name; use a-z, 0-9, '-' and '.'")


class Server:
    """What the API server has, and how it treats each kind."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._documents: dict[str, Json] = {}
        self._rules: dict[tuple[Resource, str], Rules] = {}

    async def rules(self, resource: Resource, version: str, place: str) -> Rules:
        if (resource, version) not in self._rules:
            document = await self._document(f"/openapi/v3{resource.path(version=version).rpartition('/')[0]}")
            schema = Schema.of_kind(document, resource.kind)
            if schema is None or not version:
                raise StartupError(
                    f"{place}: the cluster serves no {resource.kind} in {resource.group}/{version}; "
                    "check the apiVersion, or install the CRD first"
                )
            status = f"/{resource.plural}/{{name}}/status"
            self._rules[resource, version] = Rules(
                schema,
                # Only a built-in kind takes a strategic merge patch.
                built_in="application/strategic-merge-patch+json" in json.dumps(document["paths"]),
                has_status=any(path.endswith(status) for path in document["paths"]),
                service_family=await self._service_family() if resource.kind == "Service" else "",
            )
        return self._rules[resource, version]

    async def require_served(self, manifest: Manifest) -> None:
        api_version, kind = manifest.body["apiVersion"], manifest.body["kind"]
        group, _, version = api_version.rpartition("/")
        listing = await self._document(Resource(kind, group, (version,), "").path())
        served = [resource["kind"] for resource in listing.get("resources", ())]
        if kind not in served:
            hint = did_you_mean(kind, served) or "check both, or install the CRD first"
            raise StartupError(f"{manifest.place}: the cluster serves no {kind} in {api_version}; {hint}")

    async def _document(self, path: str) -> Json:
        if path not in self._documents:
            reply = b"{}"
            with objects.suppress_status(404):
                reply = await self._kube.request("GET", path)
            self._documents[path] = json.loads(reply)
        return self._documents[path]

    async def _service_family(self) -> str:
        """The API server's own Service is always in the first range."""
        with contextlib.suppress(KubeError):  # a kubeconfig for one namespace
            if own := await objects.read(self._kube, SERVICES, SERVICES.key("kubernetes", "default"), Json):
                return str(own["spec"]["ipFamilies"][0])
        return "IPv4"
