"""What the commands know of lattice."""

from netsteady.model.descriptor import Descriptor, Gate, Predecessor, Watched
from netsteady.model.resources import ENDPOINT_SLICES, NAMESPACES, PODS, SERVICES
from netsteady_lattice.model import (
    FINALIZERS,
    GATEWAY_CLASSES,
    GATEWAYS,
    REFERENCE_GRANTS,
    ROUTES,
    SERVICE_EXPORTS,
    SERVICE_IMPORTS,
)
from netsteady_lattice.model.pods import GATE, INJECT_LABEL
from netsteady_lattice.model.policies import (
    AuthPolicy,
    LogPolicy,
    Reported,
    ServiceNetwork,
    TargetGroupPolicy,
    VpcPolicy,
)

_REPORTED: dict[str, type[Reported]] = {
    "sn": ServiceNetwork,
    "alp": LogPolicy,
    "iap": AuthPolicy,
    "tgp": TargetGroupPolicy,
    "vap": VpcPolicy,
}

DESCRIPTOR = Descriptor(
    name="lattice",
    summary="turn Gateway API routes into VPC Lattice rules",
    lease="amazon-vpc-lattice.io",
    kinds=(
        Watched(GATEWAY_CLASSES, ("gc",), required=True, explained=True, status=True),
        Watched(
            GATEWAYS, ("gtw",), required=True, explained=True, finalizer=FINALIZERS["Gateway"], status=True
        ),
        *(
            Watched(route, required=True, explained=True, finalizer=FINALIZERS[kind], status=True)
            for kind, route in ROUTES.items()
        ),
        Watched(SERVICE_EXPORTS, explained=True, finalizer=FINALIZERS["ServiceExport"]),
        Watched(SERVICE_IMPORTS, explained=True, finalizer=FINALIZERS["ServiceImport"]),
        *(
            Watched(model.resource, (short,), explained=True, finalizer=model.finalizer, status=True)
            for short, model in _REPORTED.items()
        ),
        Watched(REFERENCE_GRANTS),
        Watched(SERVICES, finalizer=FINALIZERS["Service"]),
        Watched(ENDPOINT_SLICES),
        Watched(NAMESPACES),
        Watched(PODS, status=True),
    ),
    while_frozen="New pods still get their gates, which stay closed, so rollouts wait, as do edits.",
    gate=Gate(GATE, INJECT_LABEL),
    predecessor=Predecessor(
        name="aws-application-networking-k8s",
        images=("aws-gateway-controller",),
        lease="amazon-vpc-lattice.io",
        clash="even its standbys delete target groups that they take for unused",
        webhooks=".gwc.k8s.aws",
    ),
    uses_aws=True,
)
