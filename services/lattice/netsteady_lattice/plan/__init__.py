"""The decisions, as pure functions. Each kind has a module or a package:

    route/   policy/   export   gateway   service_network   targets   pod_gate   finalizers   gc

The other modules are shared: `observed` and `matches` model what Lattice holds, `specs` and `groups`
are about target groups, `tags` and `parents` say what is ours, and `builder` collects a plan.
"""
