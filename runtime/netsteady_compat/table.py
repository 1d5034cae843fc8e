"""Where each released module or name is now.

An old module maps to the module, or the modules, that hold its names. `module:name` maps one name that
was renamed, or that only a wrapper still offers.
"""

MOVED: dict[str, str | tuple[str, ...]] = {
    # The runtime
    "netsteady.apply": ("netsteady.writes.applier", "netsteady.writes.holds"),
    "netsteady.apply:Application": "netsteady.writes.applier:Applier",
    "netsteady.backoff": "netsteady.base.backoff",
    "netsteady.engine": "netsteady.controller.manager",
    "netsteady.engine:Engine": "netsteady.controller.manager:Manager",
    "netsteady.errors": "netsteady.model.errors",
    "netsteady.events": "netsteady.writes.events",
    "netsteady.flags": ("netsteady.base.flags", "netsteady.model.durations"),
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
    "netsteady_coordinator.model:SERVICE_CIDRS": "netsteady.model.resources:SERVICE_CIDRS",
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
    "netsteady_lattice.aws": "netsteady_lattice.aws.lattice",
    "netsteady_lattice.gate.model": "netsteady_lattice.model.pods",
    "netsteady_lattice.gate.plan": "netsteady_lattice.plan.pod_gate",
    "netsteady_lattice.gate.plan:Seat": "netsteady_lattice.plan.pod_gate:PodEndpoint",
    "netsteady_lattice.gate.plan:unready_seats": "netsteady_lattice.plan.pod_gate:unready_endpoints",
    "netsteady_lattice.gate.reconciler": "netsteady_lattice.reconcilers.pod_gate",
    "netsteady_lattice.gate.reconciler:Gates": "netsteady_lattice.reconcilers.pod_gate:PodGateReconciler",
    "netsteady_lattice.gate.webhook": "netsteady_lattice.webhooks",
    "netsteady_lattice.gateways": (
        "netsteady_lattice.reconcilers.gateway",
        "netsteady_lattice.reconcilers.gateway_class",
        "netsteady_lattice.reconcilers.default_network",
        "netsteady_lattice.reconcilers.finalizers",
    ),
    "netsteady_lattice.gateways:Classes": (
        "netsteady_lattice.reconcilers.gateway_class:GatewayClassReconciler"
    ),
    "netsteady_lattice.gateways:DefaultNetwork": (
        "netsteady_lattice.reconcilers.default_network:DefaultNetworkReconciler"
    ),
    "netsteady_lattice.gateways:Gateways": "netsteady_lattice.reconcilers.gateway:GatewayReconciler",
    "netsteady_lattice.gateways:IdleFinalizers": (
        "netsteady_lattice.reconcilers.finalizers:FinalizerReconciler"
    ),
    "netsteady_lattice.inventory": ("netsteady_lattice.aws.inventory", "netsteady_lattice.aws.store"),
    "netsteady_lattice.inventory:Shelf": "netsteady_lattice.aws.store:IndexedStore",
    "netsteady_lattice.mirror": "netsteady_lattice.cache",
    "netsteady_lattice.mirror:Mirror": "netsteady_lattice.cache:Cache",
    "netsteady_lattice.owners": (
        "netsteady_lattice.reconcilers.owner",
        "netsteady_lattice.reconcilers.export",
    ),
    "netsteady_lattice.owners:Exports": "netsteady_compat.wrappers.lattice:Exports",
    "netsteady_lattice.owners:OwnerReconciler": "netsteady_compat.wrappers.lattice:OwnerReconciler",
    "netsteady_lattice.passes": "netsteady_lattice.reconcilers.base",
    "netsteady_lattice.plan.backends": "netsteady_lattice.plan.route.backends",
    "netsteady_lattice.plan.binding": "netsteady_lattice.plan.route.binding",
    "netsteady_lattice.plan.claim": "netsteady_lattice.plan.route.claim",
    "netsteady_lattice.plan.explanation": "netsteady_lattice.plan.route.explanation",
    "netsteady_lattice.plan.listeners": "netsteady_lattice.plan.route.listeners",
    "netsteady_lattice.plan.live": "netsteady_lattice.plan.observed",
    "netsteady_lattice.plan.live:LiveAssociation": "netsteady_lattice.plan.observed:ObservedAssociation",
    "netsteady_lattice.plan.live:LiveGroup": "netsteady_lattice.plan.observed:ObservedGroup",
    "netsteady_lattice.plan.live:LiveListener": "netsteady_lattice.plan.observed:ObservedListener",
    "netsteady_lattice.plan.live:LiveRule": "netsteady_lattice.plan.observed:ObservedRule",
    "netsteady_lattice.plan.live:LiveService": "netsteady_lattice.plan.observed:ObservedService",
    "netsteady_lattice.plan.ordering": "netsteady_lattice.plan.route.ordering",
    "netsteady_lattice.plan.publishing": "netsteady_lattice.plan.route.publishing",
    "netsteady_lattice.plan.rules": "netsteady_lattice.plan.route.rules",
    "netsteady_lattice.plan.rules:WantedRule": "netsteady_lattice.plan.route.rules:DesiredRule",
    "netsteady_lattice.plan.script": "netsteady_lattice.plan.builder",
    "netsteady_lattice.plan.script:Script": "netsteady_lattice.plan.builder:PlanBuilder",
    "netsteady_lattice.plan.service": "netsteady_lattice.plan.route.service",
    "netsteady_lattice.plan.snapshot": "netsteady_lattice.plan.route.snapshot",
    "netsteady_lattice.plan.targets:wanted_targets": "netsteady_lattice.plan.targets:desired_targets",
    "netsteady_lattice.plan.views": "netsteady_lattice.plan.route.views",
    "netsteady_lattice.plan.wanted": "netsteady_lattice.plan.route.desired",
    "netsteady_lattice.plan.wanted:Wanted": "netsteady_lattice.plan.route.desired:Desired",
    "netsteady_lattice.plan.wanted:wanted_for": "netsteady_lattice.plan.route.desired:desired_for",
    "netsteady_lattice.policies.aws": "netsteady_lattice.aws.policies",
    "netsteady_lattice.policies.catalogue": "netsteady_lattice.cache.policies",
    "netsteady_lattice.policies.catalogue:Contest": "netsteady_lattice.cache.policies:PolicyIndex",
    "netsteady_lattice.policies.model": "netsteady_lattice.model.policies",
    "netsteady_lattice.policies.networks": "netsteady_lattice.reconcilers.service_network",
    "netsteady_lattice.policies.networks:Networks": (
        "netsteady_lattice.reconcilers.service_network:ServiceNetworkReconciler"
    ),
    "netsteady_lattice.policies.places": (
        "netsteady_lattice.reconcilers.policy_targets",
        "netsteady_lattice.plan.policy.precedence",
    ),
    "netsteady_lattice.policies.places:Places": "netsteady_lattice.reconcilers.policy_targets:TargetResolver",
    "netsteady_lattice.policies.plan.auth": "netsteady_lattice.plan.policy.auth",
    "netsteady_lattice.policies.plan.contest": "netsteady_lattice.plan.policy.precedence",
    "netsteady_lattice.policies.plan.contest:Case": "netsteady_lattice.plan.policy.precedence:PolicySnapshot",
    "netsteady_lattice.policies.plan.contest:Place": (
        "netsteady_lattice.plan.policy.precedence:ResolvedTarget"
    ),
    "netsteady_lattice.policies.plan.contest:Verdict": (
        "netsteady_lattice.plan.policy.precedence:PolicyCondition"
    ),
    "netsteady_lattice.policies.plan.groups": "netsteady_lattice.plan.policy.target_group",
    "netsteady_lattice.policies.plan.logs": "netsteady_lattice.plan.policy.logs",
    "netsteady_lattice.policies.plan.network": "netsteady_lattice.plan.service_network",
    "netsteady_lattice.policies.plan.network:NetworkCase": (
        "netsteady_lattice.plan.service_network:NetworkSnapshot"
    ),
    "netsteady_lattice.policies.plan.report": "netsteady_lattice.plan.policy.report",
    "netsteady_lattice.policies.plan.vpc": "netsteady_lattice.plan.policy.vpc",
    "netsteady_lattice.policies.reconcilers": (
        "netsteady_lattice.reconcilers.policy",
        "netsteady_lattice.reconcilers.target_group_policy",
        "netsteady_lattice.reconcilers.auth_policy",
        "netsteady_lattice.reconcilers.vpc_policy",
        "netsteady_lattice.reconcilers.log_policy",
        "netsteady_lattice.controller",
    ),
    "netsteady_lattice.policies.reconcilers:AuthPolicies": (
        "netsteady_lattice.reconcilers.auth_policy:AuthPolicyReconciler"
    ),
    "netsteady_lattice.policies.reconcilers:GroupPolicies": (
        "netsteady_lattice.reconcilers.target_group_policy:TargetGroupPolicyReconciler"
    ),
    "netsteady_lattice.policies.reconcilers:LogPolicies": (
        "netsteady_lattice.reconcilers.log_policy:LogPolicyReconciler"
    ),
    "netsteady_lattice.policies.reconcilers:VpcPolicies": (
        "netsteady_lattice.reconcilers.vpc_policy:VpcPolicyReconciler"
    ),
    "netsteady_lattice.routes": "netsteady_lattice.reconcilers.route",
    "netsteady_lattice.routes:Routes": "netsteady_compat.wrappers.lattice:Routes",
    "netsteady_lattice.sweep": "netsteady_lattice.reconcilers.gc",
    "netsteady_lattice.sweep:Sweep": "netsteady_lattice.reconcilers.gc:GarbageCollector",
    "netsteady_lattice.targets": "netsteady_lattice.reconcilers.targets",
    "netsteady_lattice.targets:Targets": "netsteady_lattice.reconcilers.targets:TargetsReconciler",
    "netsteady_lattice.triggers": "netsteady_compat.wrappers.lattice",
    "netsteady_lattice.plan.status:moment": "netsteady_compat.wrappers.lattice:moment",
    "netsteady_lattice.inventory:Listing": "netsteady_compat.wrappers.lattice:Listing",
    "netsteady_lattice.mirror:PolicyAnswers": "netsteady_compat.wrappers.lattice:PolicyAnswers",
    "netsteady_lattice.plan.problem": "netsteady.plan",
    "netsteady_lattice.plan.script:Refusal": "netsteady.plan.refusals:Refusal",
    #
    # readiness
    "netsteady_readiness.aws": "netsteady_readiness.aws.account",
    "netsteady_readiness.aws:Account": "netsteady_compat.wrappers.readiness:Account",
    "netsteady_readiness.backends": "netsteady_readiness.reconcilers.backends",
    "netsteady_readiness.bindings": "netsteady_readiness.reconcilers.binding",
    "netsteady_readiness.claims": "netsteady_readiness.reconcilers.claims",
    "netsteady_readiness.ec2": "netsteady_readiness.aws.ec2",
    "netsteady_readiness.explain": "netsteady_readiness.reconcilers.explain",
    "netsteady_readiness.gates": "netsteady_readiness.reconcilers.pod_gate",
    "netsteady_readiness.mirror": "netsteady_readiness.cache",
    "netsteady_readiness.mirror:Mirror": "netsteady_compat.wrappers.readiness:Mirror",
    "netsteady_readiness.networking": "netsteady_readiness.reconcilers.security_groups",
    "netsteady_readiness.plan.binding": "netsteady_readiness.plan.binding.planner",
    "netsteady_readiness.plan.gates": "netsteady_readiness.plan.pod_gate",
    "netsteady_readiness.plan.gates:Ruling": "netsteady_readiness.plan.pod_gate:DesiredCondition",
    "netsteady_readiness.plan.group:Reading": "netsteady_readiness.plan.group:Observed",
    "netsteady_readiness.plan.ledger": "netsteady_readiness.plan.binding.ledger",
    "netsteady_readiness.plan.needs": "netsteady_readiness.plan.security_groups.needs",
    "netsteady_readiness.plan.security_groups": (
        "netsteady_compat.wrappers.readiness",
        "netsteady_readiness.plan.security_groups.planner",
    ),
    "netsteady_readiness.plan.setbacks": "netsteady_readiness.plan.binding.failures",
    "netsteady_readiness.plan.setbacks:Setbacks": "netsteady_readiness.plan.binding.failures:Failures",
    "netsteady_readiness.plan.snapshot": "netsteady_readiness.plan.binding.snapshot",
    "netsteady_readiness.plan.status": "netsteady_readiness.plan.binding.status",
    "netsteady_readiness.plan.status:Problem": "netsteady_readiness.plan.binding.status:NotReady",
    "netsteady_readiness.plan.targets": "netsteady_readiness.plan.binding.targets",
    "netsteady_readiness.plan.wanted": (
        "netsteady_readiness.plan.desired",
        "netsteady_readiness.plan.selection",
    ),
    "netsteady_readiness.plan.wanted:Wanted": "netsteady_readiness.plan.desired:Desired",
    "netsteady_readiness.plan.words": "netsteady.plan.formatting",
    "netsteady_readiness.rulings:Rulings": "netsteady_readiness.reconcilers.pod_gate:DesiredConditions",
    "netsteady_readiness.survey": "netsteady_readiness.reconcilers.memory",
    "netsteady_readiness.survey:Surveyor": "netsteady_readiness.reconcilers.binding_snapshot:Snapshots",
    "netsteady_readiness.upstream": "netsteady_readiness.reconcilers.upstream",
    #
    # The command
    "netsteady_cli.components": "netsteady_compat.wrappers.cli",
    "netsteady_cli.deployed.replicas": "netsteady_cli.deployed.pods",
    "netsteady_cli.doctor.controllers:flag_value": "netsteady_cli.deployed.pods:flag_value",
    "netsteady_cli.doctor.controllers": (
        "netsteady_compat.wrappers.cli",
        "netsteady_cli.doctor.checks.controllers",
    ),
    "netsteady_cli.doctor.controllers:Predecessor": "netsteady.model.descriptor:Predecessor",
    "netsteady_cli.doctor.leftovers": "netsteady_compat.wrappers.cli",
    "netsteady_cli.doctor.permissions": (
        "netsteady_compat.wrappers.cli",
        "netsteady_cli.doctor.checks.permissions",
    ),
    "netsteady_cli.doctor.report": "netsteady_compat.wrappers.cli",
    "netsteady_cli.doctor.rollouts": (
        "netsteady_compat.wrappers.cli",
        "netsteady_cli.doctor.checks.rollouts",
    ),
    "netsteady_cli.doctor.survey": "netsteady_cli.doctor.snapshot",
    "netsteady_cli.doctor.survey:Survey": "netsteady_cli.doctor.snapshot:Snapshot",
    "netsteady_cli.local:mirrored": "netsteady_cli.local:synced_manager",
    #
    # The sandbox
}
