"""What the commands know of readiness."""

from netsteady.model.descriptor import Descriptor, Gate, Predecessor, Watched
from netsteady.model.resources import ENDPOINT_SLICES, NODES, PODS, SERVICES
from netsteady_readiness.model import BINDINGS, FINALIZER, GATE_PREFIX, INJECT_LABEL, OWN_FINALIZER

DESCRIPTOR = Descriptor(
    name="readiness",
    summary="keep ELBv2 targets and pod readiness gates",
    lease="netsteady-readiness",
    kinds=(
        Watched(
            BINDINGS,
            ("tgb",),
            required=True,
            explained=True,
            finalizer=FINALIZER,
            own_finalizer=OWN_FINALIZER,
            status=True,
        ),
        Watched(SERVICES),
        Watched(ENDPOINT_SLICES),
        Watched(PODS, status=True),
        Watched(NODES),
    ),
    while_frozen="New pods still get their gates, which stay closed, so rollouts wait.",
    gate=Gate(GATE_PREFIX, INJECT_LABEL),
    predecessor=Predecessor(
        name="aws-load-balancer-controller",
        images=("aws-load-balancer-controller",),
        lease="aws-load-balancer-controller-leader",
        clash="readiness holds its writes while the other's Lease is renewed, or else they fight over gates",
        stop="{kubectl}. If it also keeps Ingresses or Services here, run readiness with --beside-upstream "
        "instead; see docs/migrate.md.",
        webhooks=".elbv2.k8s.aws",
    ),
    uses_aws=True,
)
