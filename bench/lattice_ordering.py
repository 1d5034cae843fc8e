"""Prints the CPU milliseconds that lattice takes to plan a route whose N overlapping rules were reversed.

`bench/lattice.py` runs this once for each version, so it imports by the paths that the last release had.
"""

import importlib
import signal
import sys
import time
from typing import Any

import msgspec

LONGEST = 5  # CPU seconds


def old(path: str) -> Any:
    module, name = path.split(":")
    return getattr(importlib.import_module(f"netsteady_lattice.{module}"), name)


def snapshot(count: int) -> Any:
    """Each rule matches a header of its own, so that every pair overlaps."""
    model = importlib.import_module("netsteady_lattice.model")

    def decoded(kind: Any, name: str, spec: object) -> Any:
        return msgspec.convert({"metadata": {"name": name, "namespace": "default"}, "spec": spec}, kind)

    rules = [{"matches": [{"headers": [{"name": f"x-{number}", "value": "1"}]}]} for number in range(count)]
    stored = decoded(model.RouteObject, "shop", {"parentRefs": [{"name": "town"}], "rules": rules})
    route = model.Route.of("HTTPRoute", stored)
    gateway = decoded(model.Gateway, "town", {"listeners": [{"protocol": "HTTP", "port": 80}]})
    desired = old("plan.wanted:wanted_for")(
        route, old("plan.backends:Surroundings")(gateways={gateway.key: gateway})
    )
    action = old("plan.matches:Action")(status=404)
    observed = tuple(
        old("plan.live:LiveRule")(id=f"rule-{number}", priority=number, match=rule.match, action=action)
        for number, rule in enumerate(reversed(desired.rules.ordered), 1)
    )
    listener = old("plan.live:LiveListener")(
        id="listener", port=80, protocol="HTTP", default=action, rules=observed
    )
    return old("plan.snapshot:RouteSnapshot")(
        route=route,
        desired=desired,
        claim=old("plan.claim:Claim")(old("plan.live:LiveService")(id="svc", arn="arn", name="shop-default")),
        parts=old("plan.live:Parts")((listener,)),
        identity=old("plan.tags:Identity")("123456789012", "east", "vpc"),
    )


def _give_up(*_: object) -> None:
    print(f"over {LONGEST} s")
    sys.exit()


def main() -> None:
    plan_route, given = old("plan.route:plan_route"), snapshot(int(sys.argv[1]))
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST)
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        began, plan = time.process_time(), plan_route(given)
        times.append(time.process_time() - began)
    print(f"{min(times) * 1000:.1f} ms, {sum(write.action == 'UpdateRule' for write in plan.writes)} writes")


if __name__ == "__main__":
    main()
