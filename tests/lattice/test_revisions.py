"""Pods of Argo Rollouts, which no Service selects until they are Ready."""

import pytest

from netsteady.plan.drain import LATTICE_DELAY

from .cases import rule

HASH = "rollouts-pod-template-hash"
SLEEP = [{"preStop": {"sleep": {"seconds": LATTICE_DELAY}}}, LATTICE_DELAY + 30]


@pytest.mark.parametrize(
    ("labels", "added"),
    [({"app": "cart", HASH: "new"}, SLEEP), ({"app": "till", HASH: "new"}, []), ({"app": "cart"}, [])],
)
def test_a_pod_of_a_later_revision_gets_the_delay_and_no_gate(world, labels, added):
    world.backend("cart")
    world.cluster.patch("Service", "cart", {"spec": {"selector": {"app": "cart", HASH: "old"}}})
    world.route("shop", rule("/", "cart"))
    world.start(95)
    answer = world.admit({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app"}]}})
    assert [step["value"] for step in answer.patch] == added
