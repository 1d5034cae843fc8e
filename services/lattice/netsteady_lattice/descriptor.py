"""What the commands know of lattice."""

from functools import partial

from netsteady.model.descriptor import Descriptor, Gate, Predecessor, Watched
from netsteady.model.resources import ENDPOINT_SLICES, NAMESPACES, PODS, SERVICES
from netsteady_lattice import model
from netsteady_lattice.model import FINALIZERS, policies
from netsteady_lattice.model.pods import GATE, INJECT_LABEL

_REPORTED: dict[str, type[policies.Reported]] = {
    "sn": policies.ServiceNetwork,
    "alp": policies.LogPolicy,
    "iap": policies.AuthPolicy,
    "tgp": policies.TargetGroupPolicy,
    "vap": policies.VpcPolicy,
}
_SERVED = partial(Watched, required=True, explained=True, status=True)  # the Gateway API's kinds

DESCRIPTOR = Descriptor(
    name="lattice",
    summary="turn Gateway API routes into VPC Lattice rules",
    lease="amazon-vpc-lattice.io",
    kinds=(
        _SERVED(model.GATEWAY_CLASSES, ("gc",)),
        _SERVED(model.GATEWAYS, ("gtw",), finalizer=FINALIZERS["Gateway"]),
        *(_SERVED(route, finalizer=FINALIZERS[kind]) for kind, route in model.ROUTES.items()),
        Watched(model.SERVICE_EXPORTS, explained=True, finalizer=FINALIZERS["ServiceExport"]),
        Watched(model.SERVICE_IMPORTS, explained=True, finalizer=FINALIZERS["ServiceImport"]),
        *(
            Watched(kind.resource, (short,), explained=True, finalizer=kind.finalizer, status=True)
            for short, kind in _REPORTED.items()
        ),
        Watched(model.REFERENCE_GRANTS),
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
