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
    #
    # ipam
    #
    # lattice
    #
    # readiness
    #
    # The command
    #
    # The sandbox
}
