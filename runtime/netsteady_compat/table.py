"""Where each released module or name is now.

An old module maps to the module, or the modules, that hold its names. `module:name` maps one name that
was renamed, or that only a wrapper still offers.
"""

MOVED: dict[str, str | tuple[str, ...]] = {
    # The runtime
    "netsteady.apply": "netsteady.writes.applier",
    "netsteady.apply:Application": "netsteady.writes.applier:Applier",
    "netsteady.backoff": "netsteady.base.backoff",
    "netsteady.engine": "netsteady.controller.manager",
    "netsteady.engine:Engine": "netsteady.controller.manager:Manager",
    "netsteady.errors": "netsteady.model.errors",
    "netsteady.events": "netsteady.writes.events",
    "netsteady.flags": "netsteady.base.flags",
    "netsteady.host": "netsteady.serve.host",
    "netsteady.journal": "netsteady.writes.journal",
    "netsteady.keys": "netsteady.model.keys",
    "netsteady.kube.admission": "netsteady.model.admission",
    "netsteady.kube.admission:Verdict": "netsteady.model.admission:AdmissionResponse",
    "netsteady.kube.endpoints": "netsteady.model.endpoints",
    "netsteady.kube.gates": ("netsteady.model.gates", "netsteady.plan.gates"),
    "netsteady.kube.model": "netsteady.model.objects",
    "netsteady.kube.resources": "netsteady.model.resources",
    "netsteady.kube.selectors": "netsteady.model.selectors",
    "netsteady.kube.writes": "netsteady.plan.patches",
    "netsteady.logs": "netsteady.base.logs",
    "netsteady.metrics": "netsteady.base.metrics",
    "netsteady.paging": "netsteady.base.paging",
    "netsteady.passes": "netsteady.controller.controller",
    "netsteady.passes:Driver": "netsteady.controller.controller:Controller",
    "netsteady.process": "netsteady.serve.process",
    "netsteady.runtime": "netsteady.controller.runtime",
    "netsteady.service": "netsteady.controller.service",
    "netsteady.settings": "netsteady.base.settings",
    "netsteady.text": "netsteady.model.text",
    "netsteady.urgency": ("netsteady.model.priority", "netsteady.base.priority"),
    "netsteady.urgency:Urgency": "netsteady.base.priority:CurrentPriority",
    "netsteady.urgency:current_urgency": "netsteady.base.priority:current_priority",
    "netsteady.urgency:set_urgency": "netsteady.base.priority:set_priority",
    "netsteady.workqueue": "netsteady.controller.workqueue",
    "netsteady.writer": "netsteady.writes.sender",
    #
    # The gateway
    #
    # coordinator
    "netsteady_coordinator.cni": "netsteady_coordinator.cache",
    "netsteady_coordinator.mirror": "netsteady_coordinator.cache",
    "netsteady_coordinator.mirror:Mirror": "netsteady_coordinator.cache:Cache",
    "netsteady_coordinator.plan": "netsteady_coordinator.plan.coordinator",
    "netsteady_coordinator.plan:Verdict": "netsteady_coordinator.plan.coordinator:StatusResult",
    "netsteady_coordinator.reconciler": "netsteady_coordinator.reconcilers.coordinator",
    #
    # ipam
    "netsteady_ipam.controller:Addresses": "netsteady_ipam.reconcilers.addresses:AddressReconciler",
    "netsteady_ipam.plan.catalogue:Catalogue": "netsteady_ipam.plan.pool_index:PoolIndex",
    "netsteady_ipam.plan.lifecycle": "netsteady_ipam.plan.cluster_cidr",
    "netsteady_ipam.plan.members:Member": "netsteady_ipam.plan.node_info:NodeInfo",
    "netsteady_ipam.plan.members:read_member": "netsteady_ipam.plan.node_info:read_node",
    "netsteady_ipam.plan.nodes": "netsteady_ipam.plan.node",
    "netsteady_ipam.plan.verdicts": "netsteady_ipam.plan.matches",
    "netsteady_ipam.plan.verdicts:Verdict": "netsteady_ipam.plan.matches:Match",
    "netsteady_ipam.plan.verdicts:verdicts": "netsteady_ipam.plan.matches:matches",
    #
    # lattice
    #
    # readiness
    "netsteady_readiness.aws": "netsteady_readiness.aws.account",
    "netsteady_readiness.backends": "netsteady_readiness.reconcilers.backends",
    "netsteady_readiness.bindings": "netsteady_readiness.reconcilers.binding",
    "netsteady_readiness.claims": "netsteady_readiness.reconcilers.claims",
    "netsteady_readiness.ec2": "netsteady_readiness.aws.ec2",
    "netsteady_readiness.explain": "netsteady_readiness.reconcilers.explain",
    "netsteady_readiness.gates": "netsteady_readiness.reconcilers.pod_gate",
    "netsteady_readiness.mirror": "netsteady_readiness.cache",
    "netsteady_readiness.mirror:Mirror": "netsteady_readiness.cache:Cache",
    "netsteady_readiness.networking": "netsteady_readiness.reconcilers.security_groups",
    "netsteady_readiness.plan.advice": "netsteady_readiness.plan.binding.advice",
    "netsteady_readiness.plan.binding": "netsteady_readiness.plan.binding.planner",
    "netsteady_readiness.plan.gates": "netsteady_readiness.plan.pod_gate",
    "netsteady_readiness.plan.gates:Ruling": "netsteady_readiness.plan.pod_gate:DesiredCondition",
    "netsteady_readiness.plan.group:Reading": "netsteady_readiness.plan.group:Observed",
    "netsteady_readiness.plan.ledger": "netsteady_readiness.plan.binding.ledger",
    "netsteady_readiness.plan.needs": "netsteady_readiness.plan.security_groups.needs",
    "netsteady_readiness.plan.security_groups": "netsteady_readiness.plan.security_groups.planner",
    "netsteady_readiness.plan.setbacks": "netsteady_readiness.plan.binding.failures",
    "netsteady_readiness.plan.setbacks:Setbacks": "netsteady_readiness.plan.binding.failures:Failures",
    "netsteady_readiness.plan.snapshot": "netsteady_readiness.plan.binding.snapshot",
    "netsteady_readiness.plan.status": "netsteady_readiness.plan.binding.status",
    "netsteady_readiness.plan.status:Problem": "netsteady_readiness.plan.binding.status:NotReady",
    "netsteady_readiness.plan.targets": "netsteady_readiness.plan.binding.targets",
    "netsteady_readiness.plan.wanted": "netsteady_readiness.plan.desired",
    "netsteady_readiness.plan.wanted:Wanted": "netsteady_readiness.plan.desired:Desired",
    "netsteady_readiness.rulings:Rulings": "netsteady_readiness.reconcilers.pod_gate:DesiredConditions",
    "netsteady_readiness.survey": "netsteady_readiness.reconcilers.binding_snapshot",
    "netsteady_readiness.survey:Surveyor": "netsteady_readiness.reconcilers.binding_snapshot:Snapshots",
    "netsteady_readiness.upstream": "netsteady_readiness.reconcilers.upstream",
    #
    # The command
    #
    # The sandbox
}
