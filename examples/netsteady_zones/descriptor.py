"""What the commands know of it. It could also name finalizers, a gate, CRDs and a controller it replaces."""

from netsteady.model.descriptor import Descriptor, Watched
from netsteady.model.resources import NODES

DESCRIPTOR = Descriptor(
    name="zones",
    summary="annotate nodes with their zones",
    lease="netsteady-zones",
    kinds=(Watched(NODES, patched=True),),
    while_frozen="New nodes are not annotated.",
)
