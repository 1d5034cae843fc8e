"""Stand-ins for the CRDs that the services read, and loading the real ones from a folder.

A stand-in has the real names, scope, versions and status subresource, and the defaults that a controller
can count on. It validates nothing and keeps every field.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from netsteady.model.errors import StartupError

from .api import Object, documents, manifest

CRD = "CustomResourceDefinition"


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    group: str
    plural: str
    versions: tuple[str, ...]  # The first is the stored one.
    short_name: str = ""
    namespaced: bool = True
    status: bool = True
    # Dotted paths, where "[]" steps into the items of a list.
    defaults: Mapping[str, Any] = field(default_factory=dict)


def _pending(*types: str) -> Object:
    waiting = {"status": "Unknown", "reason": "Pending", "message": "Waiting for controller"}
    since = {"lastTransitionTime": "1970-01-01T00:00:00Z"}
    return {"status": {"conditions": [{"type": name} | waiting | since for name in types]}}


_GATEWAY_API, _LATTICE = "gateway.networking.k8s.io", "application-networking.k8s.aws"
_ALPHA, _V1_AND_BETA = ("v1alpha1",), ("v1", "v1beta1")
_ROUTE = {
    "spec.parentRefs[].group": _GATEWAY_API,
    "spec.parentRefs[].kind": "Gateway",
    "spec.rules[].backendRefs[].group": "",
    "spec.rules[].backendRefs[].kind": "Service",
    "spec.rules[].backendRefs[].weight": 1,
    "status.parents[].parentRef.group": _GATEWAY_API,
    "status.parents[].parentRef.kind": "Gateway",
}
_GRPC_ROUTE = _ROUTE | {
    "spec.rules[].matches[].headers[].type": "Exact",
    "spec.rules[].matches[].method.type": "Exact",
}
_HTTP_ROUTE = _ROUTE | {
    "spec.rules": [{}],
    "spec.rules[].matches": [{}],
    "spec.rules[].matches[].path": {},
    "spec.rules[].matches[].path.type": "PathPrefix",
    "spec.rules[].matches[].path.value": "/",
    "spec.rules[].matches[].headers[].type": "Exact",
    "spec.rules[].matches[].queryParams[].type": "Exact",
}
_GATEWAY = _pending("Accepted", "Programmed") | {
    "spec.listeners[].allowedRoutes": {},
    "spec.listeners[].allowedRoutes.namespaces": {},
    "spec.listeners[].allowedRoutes.namespaces.from": "Same",
    "spec.listeners[].allowedRoutes.kinds[].group": _GATEWAY_API,
    "spec.listeners[].tls.mode": "Terminate",
    "spec.listeners[].tls.certificateRefs[].group": "",
    "spec.listeners[].tls.certificateRefs[].kind": "Secret",
    "status.addresses[].type": "IPAddress",
    "status.listeners[].supportedKinds[].group": _GATEWAY_API,
}

KINDS = (
    Kind("TargetGroupBinding", "elbv2.k8s.aws", "targetgroupbindings", ("v1beta1", "v1alpha1")),
    Kind(
        "GatewayClass",
        _GATEWAY_API,
        "gatewayclasses",
        _V1_AND_BETA,
        "gc",
        False,
        defaults=_pending("Accepted"),
    ),
    Kind("Gateway", _GATEWAY_API, "gateways", _V1_AND_BETA, "gtw", defaults=_GATEWAY),
    Kind("HTTPRoute", _GATEWAY_API, "httproutes", _V1_AND_BETA, defaults=_HTTP_ROUTE),
    Kind("GRPCRoute", _GATEWAY_API, "grpcroutes", ("v1",), defaults=_GRPC_ROUTE),
    Kind("TLSRoute", _GATEWAY_API, "tlsroutes", ("v1",), defaults=_ROUTE),
    Kind("ReferenceGrant", _GATEWAY_API, "referencegrants", ("v1beta1", "v1"), "refgrant", status=False),
    Kind("AccessLogPolicy", _LATTICE, "accesslogpolicies", _ALPHA, "alp"),
    Kind("IAMAuthPolicy", _LATTICE, "iamauthpolicies", _ALPHA, "iap"),
    Kind("ServiceExport", _LATTICE, "serviceexports", _ALPHA, status=False),
    Kind("ServiceImport", _LATTICE, "serviceimports", _ALPHA, status=False),
    Kind("ServiceNetwork", _LATTICE, "servicenetworks", _ALPHA, "sn", namespaced=False),
    Kind("TargetGroupPolicy", _LATTICE, "targetgrouppolicies", _ALPHA, "tgp"),
    Kind("VpcAssociationPolicy", _LATTICE, "vpcassociationpolicies", _ALPHA, "vap"),
    Kind("DNSEndpoint", "externaldns.k8s.io", "dnsendpoints", _ALPHA),
    Kind("SpiderCoordinator", "spiderpool.spidernet.io", "spidercoordinators", ("v2beta1",), "scc", False),
    Kind("IPPool", "crd.projectcalico.org", "ippools", ("v1",), namespaced=False, status=False),
    Kind("CiliumPodIPPool", "cilium.io", "ciliumpodippools", ("v2alpha1",), "cpip", False, status=False),
    Kind("ClusterCIDR", "networking.x-k8s.io", "clustercidrs", ("v1",), namespaced=False, status=False),
)


def catalogue(folder: Path | None = None) -> dict[str, Object]:
    """A CRD for each kind: the real one if `folder` holds it, else the stand-in."""
    return {kind.name: stand_in(kind) for kind in KINDS} | (real_crds(folder) if folder else {})


def stand_in(kind: Kind) -> Object:
    common = {"served": True, "schema": {"openAPIV3Schema": _schema(kind.defaults)}}
    if kind.status:
        common["subresources"] = {"status": {}}
    names = {"kind": kind.name, "plural": kind.plural, "shortNames": kind.short_name.split()}
    return manifest(
        "apiextensions.k8s.io/v1",
        CRD,
        f"{kind.plural}.{kind.group}",
        # The API server takes a CRD in a k8s.io group only with this annotation.
        metadata={"annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}},
        spec={
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [
                {"name": name, "storage": name == kind.versions[0]} | common for name in kind.versions
            ],
        },
    )


def _schema(defaults: Mapping[str, Any]) -> Object:
    """The least schema that applies `defaults` and prunes nothing."""

    def anything() -> Object:
        return {"x-kubernetes-preserve-unknown-fields": True}

    root: Object = anything() | {"type": "object"}
    for path, value in defaults.items():
        node = root
        for step in path.replace("[]", ".[]").split("."):
            if step == "[]":
                node["type"] = "array"
                node = node.setdefault("items", anything())
            else:
                node["type"] = "object"
                node = node.setdefault("properties", {}).setdefault(step, anything())
        node["default"] = value
    return root


def real_crds(folder: Path) -> dict[str, Object]:
    """The CRDs, by kind, in the YAML and JSON files under `folder`. Other objects are passed over."""
    found: dict[str, Object] = {}
    for file in sorted(path for path in folder.rglob("*") if path.suffix in (".yaml", ".yml", ".json")):
        try:
            for document in documents(file.read_bytes()):
                items = document.get("items") or [document] if isinstance(document, dict) else []
                for crd in (item for item in items if item.get("kind") == CRD):
                    metadata = {key: crd["metadata"].get(key) for key in ("name", "labels", "annotations")}
                    kind = crd["spec"]["names"]["kind"]
                    found[kind] = manifest(crd["apiVersion"], CRD, "", metadata=metadata, spec=crd["spec"])
        except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
            cause = f"a CRD lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise StartupError(f"cannot read CRDs from {file} ({cause}); mend or remove that file") from error
    if not found:
        raise StartupError(f"found no {CRD} under {folder}; name a folder of CRD manifests")
    return found
