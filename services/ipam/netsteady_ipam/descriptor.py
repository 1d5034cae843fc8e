"""What the commands know of ipam."""

from netsteady.model.descriptor import Descriptor, Predecessor, Watched
from netsteady.model.resources import NODES
from netsteady_ipam.model import CLUSTER_CIDRS, FINALIZER

DESCRIPTOR = Descriptor(
    name="ipam",
    summary="give nodes pod CIDRs from ClusterCIDRs",
    lease="node-ipam-controller",
    kinds=(
        Watched(CLUSTER_CIDRS, ("cc",), required=True, explained=True, finalizer=FINALIZER),
        Watched(NODES, ("no",), explained=True, patched=True),
    ),
    while_frozen="New nodes get no pod CIDR, so they stay NotReady.",
    predecessor=Predecessor(
        name="node-ipam-controller",
        images=("node-ipam-controller",),
        lease="node-ipam-controller",
        clash="its patches are unconditional, so two nodes can get one CIDR",
    ),
)
