"""Lattice can apply no filter. A rule that needs one answers 500, since the filter may be the login.

The exception is a rule that was already forwarding without its filter. The route's status names those rules,
and its generation shows whether the spec has changed since.
"""

from collections.abc import Sequence

from netsteady_lattice.model.routes import Filter, Route, RouteRule
from netsteady_lattice.plan.matches import Match
from netsteady_lattice.plan.observed import Parts


def needed(rule: RouteRule) -> list[str]:
    """The filters without which a request must not be forwarded. A mirror changes no answer."""
    found = (*rule.filters, *(one for ref in rule.backend_refs if ref.weight > 0 for one in ref.filters))
    return list(dict.fromkeys(_name(one) for one in found if one.type != "RequestMirror"))


def ignored(index: int, rule: RouteRule) -> list[str]:
    found = (*rule.filters, *(one for ref in rule.backend_refs for one in ref.filters))
    if rule.timeouts or any(one.type == "RequestMirror" for one in found):
        return [f"Rule {index} has a mirror or timeouts, which VPC Lattice cannot apply."]
    return []


def skipping(match: Match, name: str) -> str:
    return f"Requests for {match} are forwarded without the filter {name}."


def refusing(index: int, match: Match, names: Sequence[str]) -> str:
    return f"Dropped Rule {index}: requests for {match} get a 500, for want of the filter {', '.join(names)}."


def already_skipped(
    route: Route, index: int, match: Match, names: Sequence[str], observed: Parts | None
) -> bool:
    """For a service in the old form. `observed` is None if its rules have not been read."""
    actions = [rule.action for rule in observed.rules() if rule.match == match] if observed else []
    if observed and not actions:
        return False
    said = " ".join(str(condition.get("message")) for condition in route.all_conditions)
    earlier_release = f"Rule {index} has filters or timeouts"
    if earlier_release in said or all(skipping(match, name) in said for name in names):
        return True
    judged = [c.get("observedGeneration") for c in route.conditions if c.get("status") == "True"]
    unedited = not route.conditions or route.metadata.generation in judged
    forwarding = not observed or any(action.weights for action in actions)
    return unedited and forwarding and refusing(index, match, names) not in said


def _name(one: Filter) -> str:
    return f"{one.extension_ref.kind}/{one.extension_ref.name}" if one.extension_ref else one.type
