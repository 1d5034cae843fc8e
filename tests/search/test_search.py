"""A seeded sample of the search, and proof that it notices the faults that it was built after."""

import random

import pytest

from netsteady.controller import absences
from netsteady.plan import removals
from netsteady_readiness.cache import claims
from netsteady_readiness.plan import pod_gate

from .runner import ESTATES, search


def violations(results):
    return {result.case: result.violations for result in results if result.violations}


@pytest.mark.parametrize("service", ESTATES)
def test_a_sample_of_the_mistakes_does_no_harm(service):
    chance = random.Random(2027)
    results = list(
        search(
            service,
            lambda names: chance.sample(names, min(len(names), 30)),
            lambda writes: [chance.randint(1, writes)] if writes else [],
        )
    )
    assert (len(results) > 10, violations(results)) == (True, {})


async def never(*_):
    return False


def first_healthy_takes_all(old, wanted, *_):
    return set() if removals.State.HEALTHY in wanted.values() else old


BOTH = ("readiness", "lattice")
TYPO = {"readiness": "web", "lattice": "menu"}
FAULTS = {
    "closing the last gates": (
        ["readiness"], "a mistyped health check", (pod_gate, "_is_served_by_others", lambda *_: True), ()),
    "no brake for one selector": (
        BOTH, "Service/default/{} spec.selector.app mistyped", None, ["--brake-hold=0"]),
    "a handover that times out": (
        BOTH, "Service/default/{} spec.ports.0.targetPort mistyped", None, ["--handover-timeout=5m"]),
    "the first healthy target takes all": (
        BOTH, "a swap of selector", (removals, "_to_keep", first_healthy_takes_all), ()),
    "a deleted CRD counts as approval": (
        ["lattice"], "the CRD of HTTPRoute deleted", (absences, "_crd_is_going", never), ()),
    "a new leader forgets the old port": (
        ["readiness"], "a change of port", (claims, "rules_anywhere", lambda _: set()), ()),
}  # fmt: skip


@pytest.mark.parametrize(
    ("fault", "service"),
    [(fault, service) for fault, (services, *_) in FAULTS.items() for service in services],
)
def test_the_search_catches(fault, service, monkeypatch):
    _, name, patch, flags = FAULTS[fault]

    def found(*flags):
        changes = range(1, 5) if "leader" in fault else ()
        return violations(search(service, lambda _: [name.format(TYPO[service])], lambda _: changes, flags))

    assert found() == {}
    if patch:
        monkeypatch.setattr(*patch)
    assert any(1 in checks for checks in found(*flags).values())
