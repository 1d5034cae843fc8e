"""The scenarios. Each is a function of a `Run`.

If one has a `yield`, what comes before it only starts workloads, and is done early, beside the first wave.
"""

from tests.e2e.runner import name_of

from . import disruptions, docs, endurance, installation, problems, rollouts, safeguards, switching

# The waves take turns. The scenarios of one run at the same time, so none may disturb what another needs.
WAVES = (
    (
        rollouts.binding_with_hook,
        rollouts.route_with_hook,
        rollouts.unprotected,
        safeguards.binding_rollout,
        safeguards.route_rollout,
        safeguards.selector_swap,
        safeguards.backend_change,
        safeguards.listener_typo,
        installation.scrape,
        disruptions.ca_replaced,
    ),
    (docs.docs, safeguards.rollout_in_freeze, rollouts.timeline),
    (disruptions.leader_killed,),
    (problems.problems,),
    (endurance.hundred_rollouts,),
    (endurance.hundred_unprotected,),
    # These leave netsteady's pods on one node, then readiness in dry run, and then install it afresh.
    (safeguards.node_drain,),
    (switching.switch_and_back,),
    (disruptions.upgrade,),
)
LONG = (endurance.hundred_rollouts, endurance.hundred_unprotected)
ALL = (installation.install, *(scenario for wave in WAVES for scenario in wave))


def waves(names):
    """The installation, and then the named scenarios, or else all but the long ones."""
    names = names or [name_of(scenario) for scenario in ALL if scenario not in LONG]
    chosen = ([scenario for scenario in wave if name_of(scenario) in names] for wave in WAVES)
    return [[installation.install], *filter(None, chosen)]
