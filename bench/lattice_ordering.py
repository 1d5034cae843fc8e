"""The CPU that lattice takes to plan a route whose overlapping rules were reversed."""

import time

from netsteady_lattice.plan.matches import NOT_FOUND
from netsteady_lattice.plan.observed import ObservedListener, ObservedRule
from netsteady_lattice.plan.route import plan_route
from tests.lattice import cases


def reversal(count: int) -> tuple[str, int]:
    """The best time, and the writes. Each rule matches a header of its own, so that every pair overlaps."""
    matches = ({"headers": [{"name": f"x-{number}", "value": "1"}]} for number in range(count))
    route = cases.route(*(cases.rule([match]) for match in matches))
    rules = tuple(
        ObservedRule(id=f"rule-{number}", priority=number, match=rule.match, action=NOT_FOUND)
        for number, rule in enumerate(reversed(cases.serving(route).desired.rules.ordered), 1)
    )
    listener = ObservedListener(id="listener", port=80, protocol="HTTP", default=NOT_FOUND, rules=rules)
    snapshot = cases.serving(route, listeners=[listener], groups=[])
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        began, plan = time.process_time(), plan_route(snapshot)
        times.append(time.process_time() - began)
    return f"{min(times) * 1000:.1f} ms", sum(write.action == "UpdateRule" for write in plan.writes)
