"""A seeded sample of the search, and proof that it notices the faults that it was built after."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import pytest

from netsteady.controller import absences
from netsteady.controller.problems import Problems
from netsteady.plan import removals
from netsteady_cli.plan.report import PlanReport
from netsteady_readiness.cache import claims
from netsteady_readiness.plan import pod_gate
from tests.world import simulate

from .runner import ESTATES, search, serving


def violations(results):
    return {result.case: result.violations for result in results if result.violations}


@pytest.mark.parametrize("estate", ESTATES)
def test_a_sample_of_the_mistakes_does_no_harm(estate):
    chance = random.Random(2027)
    results = list(search(estate, lambda names: chance.sample(names, 12), lambda _: chance.random() < 0.15))
    assert (len(results) >= 12, violations(results)) == (True, {})


def test_the_estates_have_every_kind_that_a_service_reads():
    read, present = set(), set()
    for estate_type in ESTATES.values():
        estate, service = simulate(serving(estate_type)), estate_type.service_type.name
        read |= {(service, store.resource.kind) for store in estate.process.runtime.stores}
        present |= {(service, key.kind) for key in estate.api.objects}
    assert read - present == set()


async def never(*_):
    return False


def first_healthy_takes_all(old, wanted, *_):
    return set() if removals.State.HEALTHY in wanted.values() else old


class Fault(NamedTuple):
    estates: Sequence[str]
    mistake: str
    patch: tuple = ()
    flags: Sequence[str] = ()
    check: int = 1


BOTH, TYPO = ("balancers", "routes"), {"balancers": "web", "routes": "menu"}
SELECTOR, PORT = (
    f"Service/default/{{}} spec.{path} mistyped" for path in ("selector.app", "ports.0.targetPort")
)
FAULTS = {
    "closing the last gates": Fault(
        ["balancers"], "a mistyped health check", (pod_gate, "_is_served_by_others", lambda *_: True)
    ),
    "no brake for one selector": Fault(BOTH, SELECTOR, flags=["--brake-hold=0"]),
    "a handover that times out": Fault(BOTH, PORT, flags=["--handover-timeout=5m"]),
    "the first healthy target takes all": Fault(
        BOTH, "a swap of selector", (removals, "_to_keep", first_healthy_takes_all)
    ),
    "a deleted CRD counts as approval": Fault(
        ["routes"], "the CRD of HTTPRoute deleted", (absences, "_crd_is_going", never)
    ),
    "a new leader forgets the old port": Fault(
        ["balancers"], "a change of port", (claims, "rules_anywhere", lambda _: set())
    ),
    "a hold that no problem shows": Fault(
        ["balancers"], SELECTOR, (Problems, "listed", lambda _: []), check=3
    ),
    "a plan that passes everything": Fault(["balancers"], SELECTOR, (PlanReport, "verdict", "safe"), check=5),
    "a plan that passes nothing": Fault(
        ["flannel"], "podCIDRType set to cluster", (PlanReport, "verdict", "harm"), check=5
    ),
}


@pytest.mark.parametrize(
    ("name", "estate"), [(name, estate) for name, fault in FAULTS.items() for estate in fault.estates]
)
def test_the_search_catches(name, estate, monkeypatch):
    fault, changes = FAULTS[name], range(1, 5) if "leader" in name else ()

    def found(*flags):
        mistake = fault.mistake.format(TYPO.get(estate))
        return violations(search(estate, lambda _: [mistake], changes.__contains__, flags))

    assert found() == {}
    if fault.patch:
        monkeypatch.setattr(*fault.patch)
    assert any(fault.check in checks for checks in found(*fault.flags).values())
