"""Every decision, with no client and no clock, so a table of cases tests it."""

from netsteady.model.resources import NODES
from netsteady.plan import Plan, Problem, Write
from netsteady.plan.patches import guarded_patch
from netsteady_zones.model import Node

LABEL, ANNOTATION = "topology.kubernetes.io/zone", "example.com/zone"


def plan(node: Node | None) -> Plan:
    if node is None:
        return Plan()
    if not (zone := node.metadata.labels.get(LABEL)):
        return Plan(problems=(Problem("NoZone", "It has no zone.", f"Label it with {LABEL}."),))
    if node.metadata.annotations.get(ANNOTATION) == zone:
        return Plan(explanation=(f"It is annotated with {zone}.",))
    patch = guarded_patch(NODES, node.metadata, {"metadata": {"annotations": {ANNOTATION: zone}}})
    return Plan((Write(call=patch, action="Annotate", reason=f"its zone is {zone}"),))
