"""The decisions, as pure functions. They read in one direction:

    Kubernetes objects   parents, backends, rules   ->  `wanted`: what Lattice should hold
    + the live model     claim, binding             ->  which service and groups that means
    the difference       service, listeners, ordering, groups, targets  ->  writes, in a `script`

`route`, `export` and `gateway` put those together into one object's plan, and `status`, `publishing`
and `explanation` report on a route.
"""
