"""A hundred rollouts, with netsteady's safeguards and without. No workload has a hook."""

from tests.e2e.scenarios.rollouts import fronts, roll
from tests.e2e.waiting import together

DEPLOYMENTS, ROUNDS = 10, 10


def hundred_rollouts(run):
    _roll_many(run, run.space(drain=True), may_fail=False)


def hundred_unprotected(run):
    """Gates alone, as with the controllers that netsteady replaces."""
    off = {"handoverTimeout": "0s", "brakeHold": "0s"}
    run.release.apply({"readiness": off, "lattice": off})
    run.release.await_pods()
    _roll_many(run, run.space(), may_fail=True)
    assert run.failed, "no request failed, with the safeguards off"
    run.release.apply()
    run.release.await_pods()


def _roll_many(run, space, may_fail):
    """Half of the Deployments are behind bindings, and half behind routes."""
    starts = (space.behind_binding, space.behind_route)
    served = together(lambda number: starts[number % 2](f"app-{number}", surge=2), range(DEPLOYMENTS))
    with run.traffic(*fronts(served), may_fail=may_fail):
        together(lambda served: [roll(*served) for _ in range(ROUNDS)], served)
    run.notes.append(f"{DEPLOYMENTS * ROUNDS} rollouts")
