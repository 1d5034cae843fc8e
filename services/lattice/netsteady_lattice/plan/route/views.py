"""A route's desired and observed listeners in one shape, and what each would do with a request."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from netsteady.plan import Ref
from netsteady_lattice.plan.matches import NOT_FOUND, Action, GroupId, Match, Request
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.snapshot import RouteSnapshot


@dataclass(frozen=True, slots=True)
class RuleView:
    match: Match | None  # None for the default rule
    action: Action
    priority: int = 0
    id: str = ""
    index: int | None = None  # of the route's rule with this match


@dataclass(frozen=True, slots=True)
class ListenerView:
    protocol: str
    rules: Sequence[RuleView]  # the default is last

    def handler(self, request: Request) -> RuleView:
        return next(rule for rule in self.rules if rule.match is None or rule.match.fits(request))


class Views:
    def __init__(self, snapshot: RouteSnapshot) -> None:
        self._snapshot, binding = snapshot, Binding.of(snapshot)
        unborn = {spec: Ref(f"{spec} {spec.version}", ()) for spec in snapshot.desired.groups}
        self.binding = replace(binding, own={**unborn, **binding.own})
        self.backend_names: Mapping[GroupId, str] = {
            group: backend.name
            for backend in snapshot.desired.rules.backends
            for group in self.binding.groups(backend)
        }

    def desired(self) -> dict[int, ListenerView]:
        desired, action = self._snapshot.desired, self.binding.action
        views = [
            RuleView(r.match, action(r.backends), r.number or 0, "", r.index) for r in desired.rules.ordered
        ]
        defaults = {(one.port, one.protocol): one.default for one in self._snapshot.parts.listeners}
        found = {}
        for port, protocol in sorted(self.binding.listeners(desired).items()):
            if protocol != "TLS_PASSTHROUGH":
                default = RuleView(None, defaults.get((port, protocol), NOT_FOUND))
                found[port] = ListenerView(protocol, [*views, default])
            else:
                found[port] = ListenerView(protocol, [replace(views[0], match=None)])
        return found

    def observed(self) -> dict[int, ListenerView]:
        indexes = {rule.match: rule.index for rule in self._snapshot.desired.rules.ordered}
        found = {}
        for listener in self._snapshot.parts.listeners:
            rules = (
                RuleView(r.match, r.action, r.priority, r.id, indexes.get(r.match)) for r in listener.rules
            )
            found[listener.port] = ListenerView(listener.protocol, [*rules, RuleView(None, listener.default)])
        return found

    def groups_in_motion(self) -> set[str]:
        """The groups whose health decides when requests may move. Empty if no requests are to move."""
        observed, desired = self.observed(), self.desired()
        pairs = ((observed[port].rules, desired[port].rules) for port in observed.keys() & desired.keys())
        moving = (rule for old, new in pairs if not _same_routing(old, new) for rule in (*old, *new))
        return {group for rule in moving for group in rule.action.receiving if isinstance(group, str)}

    def exports_joining(self) -> set[str]:
        """The groups of imports from several clusters that get no requests yet."""
        spread = {id_ for ids in self.binding.imports.spread.values() for id_ in ids}
        return spread - self._snapshot.parts.receiving()

    def trace(self, port: int, request: Request) -> tuple[RuleView | None, RuleView | None, list[str]]:
        """The observed and the desired handler, and why. Port 0 stands for the lowest."""
        models = self.observed(), self.desired()
        port = port or min(models[0] or models[1], default=80)
        observed, desired = (model[port].handler(request) if port in model else None for model in models)
        said = [self._describe(observed, port)]
        if (observed and (observed.match, observed.action)) != (desired and (desired.match, desired.action)):
            said.append(f"The route asks for something else. {self._describe(desired, port)}")
        rule, sources = desired or observed, self._snapshot.desired.rules.ordered
        backends = next((source.backends for source in sources if rule and source.match == rule.match), ())
        said += [f"Left out: {problem}." for problem in self.binding.problems(backends)]
        path = observed.match.path if observed and observed.match else None
        if path and not path.value.endswith("/") and request.path[len(path.value) :][:1] not in ("", "/"):
            said.append("That assumes that a prefix can end inside a path segment. AWS does not say.")
        if observed and not any(link.status == "ACTIVE" for link in self._snapshot.parts.associations):
            said.append("The service is in no service network, so no client can reach it.")
        return observed, desired, said

    def _describe(self, rule: RuleView | None, port: int) -> str:
        if rule is None:
            return f"Nothing listens on port {port}."
        source = "not in the route" if rule.index is None else f"rule {rule.index} of the route"
        handler = (
            f"It fits {rule.match} ({source}), which" if rule.match else "It fits no rule, so the listener"
        )
        if rule.action.weights:
            return f"{handler} forwards to {rule.action.spelt(self.backend_names)}."
        cause = "" if rule.index is None else " for want of a valid backend with any weight"
        return f"{handler} answers {rule.action.status}{cause}."


def _same_routing(observed: Sequence[RuleView], desired: Sequence[RuleView]) -> bool:
    old, new = ({rule.match: rule.action.receiving for rule in rules} for rules in (observed, desired))
    if len(observed) != len(desired) or old != new:
        return False
    rank = {rule.match: position for position, rule in enumerate(desired)}
    matches = [rule.match for rule in observed if rule.match]
    return not any(rank[a] > rank[b] and a.overlaps(b) for a, b in itertools.combinations(matches, 2))
