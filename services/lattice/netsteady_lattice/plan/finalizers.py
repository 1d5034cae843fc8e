"""Two finalizers that guard nothing in AWS, kept for compatibility with the upstream controller.

Every ServiceImport has one, and Services may have one from that controller's old releases.
"""

from netsteady.model.objects import LifecycleMeta
from netsteady.model.resources import Resource
from netsteady.plan import Plan
from netsteady.plan.patches import add_finalizer, remove_finalizer
from netsteady_lattice.model import FINALIZERS, SERVICE_IMPORTS


def plan_finalizer(resource: Resource, meta: LifecycleMeta) -> Plan:
    finalizer = FINALIZERS[resource.kind]
    if meta.deletion_timestamp and finalizer in meta.finalizers:
        return Plan((remove_finalizer(resource, meta, finalizer, "it has nothing in AWS"),))
    if resource == SERVICE_IMPORTS and not meta.deletion_timestamp and finalizer not in meta.finalizers:
        return Plan((add_finalizer(resource, meta, finalizer, "every ServiceImport has it"),))
    return Plan(explanation=("An import changes nothing by itself: see the routes that refer to it.",))
