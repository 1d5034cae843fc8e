"""What the commands know of coordinator."""

from netsteady.model.descriptor import Descriptor, Predecessor, Watched
from netsteady_coordinator.model import COORDINATORS

DESCRIPTOR = Descriptor(
    name="coordinator",
    summary="keep SpiderCoordinator status",
    lease="netsteady-coordinator",
    kinds=(Watched(COORDINATORS, ("scc",), required=True, explained=True, status=True),),
    while_frozen="The status keeps its ranges, so new pods get no route to a range that is added meanwhile.",
    predecessor=Predecessor(
        name="spiderpool-controller",
        images=("spiderpool-controller",),
        lease="",
        clash="each reverts the other's status",
        stop="Upgrade spiderpool's chart with `--reuse-values --set coordinator.name=unused`, which sets "
        "SPIDERPOOL_COORDINATOR_DEAFULT_NAME (sic). See docs/migrate.md first.",
        webhooks=".spidernet.io",
    ),
)
