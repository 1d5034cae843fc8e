"""The scenarios. Each is a function of a `Run`.

If one has a `yield`, what comes before it only starts workloads, and is done early, beside the first wave.
"""

from tests.e2e.runner import name_of

from . import (
    canaries,
    disruptions,
    docs,
    endurance,
    installation,
    mistakes,
    outages,
    problems,
    rehearsals,
    rollouts,
    safeguards,
    switching,
)

# The scenarios of a wave run at the same time, so none may disturb what another needs. The next wave begins
# when they have only the load balancers' lag left to wait for.
WAVES = (
    (
        canaries.argo_abort,
        canaries.argo_promotion,
        canaries.flagger,
        mistakes.health_check_typo,
        rollouts.statefulset_rollout,
        rollouts.binding_rollout,
        rollouts.route_rollout,
        rollouts.own_short_sleep,
        rollouts.behind_both_services,
        rollouts.scale_in,
        rollouts.eviction,
        rollouts.local_instances,
        rollouts.unprotected,
        safeguards.selector_swap,
        safeguards.backend_change,
        mistakes.listener_typo,
        mistakes.selector_typo,
        mistakes.swap_to_unhealthy,
        rehearsals.rehearse,
        rehearsals.rehearse_slow,
        installation.scrape,
    ),
    (disruptions.second_apply,),
    (disruptions.ca_replaced,),
    (docs.docs, safeguards.rollout_in_freeze, rollouts.timeline),
    (outages.outages,),
    (disruptions.leader_killed,),
    (disruptions.port_change,),
    (disruptions.readiness_down,),
    (problems.problems,),
    (endurance.hundred_rollouts, endurance.local_nlb),
    (disruptions.node_cut_off,),
    # These leave netsteady's pods on one node, then readiness in dry run, and then install it afresh.
    (safeguards.node_drain,),
    (switching.switch_and_back,),
    (disruptions.upgrade,),
)
LONG = (endurance.hundred_rollouts, endurance.local_nlb)
ALL = (installation.install, *(scenario for wave in WAVES for scenario in wave))


def waves(names):
    """The installation, and then the named scenarios, or else all but the long ones."""
    names = names or [name_of(scenario) for scenario in ALL if scenario not in LONG]
    chosen = ([scenario for scenario in wave if name_of(scenario) in names] for wave in WAVES)
    return [[installation.install], *filter(None, chosen)]
