"""The long scenarios, which have time for an NLB's lag."""

from tests.e2e.apps import App
from tests.e2e.scenarios.rollouts import behind_local_nodes, move_to_the_other_node, roll
from tests.e2e.spaces import serving
from tests.e2e.waiting import together

KINDS = 4 * ["alb", "lattice"] + 2 * ["nlb"]
ROUNDS = 10


def hundred_rollouts(run):
    """Each rollout replaces both of its pods at once."""
    space = run.space()

    def start(number):
        kind = KINDS[number]
        app = App(space, f"{kind}-{number}", surge=2)
        return serving(
            space.route(app) if kind == "lattice" else space.bind(app, "TCP" if kind == "nlb" else "HTTP")
        )

    fronts = together(start, range(len(KINDS)))
    with run.traffic(*fronts):
        together(lambda front: [roll(front) for _ in range(ROUNDS)], fronts)
    run.notes.append(f"{len(KINDS) * ROUNDS} rollouts, {KINDS.count('nlb') * ROUNDS} of them behind an NLB")


def local_nlb(run):
    """As `local-instances`, behind an NLB that checks the Service's healthCheckNodePort."""
    run.need_own_nodes()
    move_to_the_other_node(run, behind_local_nodes(run, run.space(), "LoadBalancer", "TCP"))
