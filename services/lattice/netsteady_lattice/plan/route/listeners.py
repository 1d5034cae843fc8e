"""The difference between a service's desired and observed listeners, rules included."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from netsteady.plan import Ref
from netsteady_lattice.plan.builder import PlanBuilder
from netsteady_lattice.plan.groups import Made
from netsteady_lattice.plan.matches import NOT_FOUND, Action, GroupId, Match, plainest_request
from netsteady_lattice.plan.names import listener_name, rule_name
from netsteady_lattice.plan.observed import ObservedListener, ObservedRule
from netsteady_lattice.plan.route.backends import DEFAULT_RULE_QUOTA
from netsteady_lattice.plan.route.binding import Binding
from netsteady_lattice.plan.route.handover import Handover, Staging, keep_standby, with_standby
from netsteady_lattice.plan.route.harm import harm_of, removal_cause_of
from netsteady_lattice.plan.route.ordering import Arranger, Goal, Placed, Step
from netsteady_lattice.plan.route.rules import DesiredRule
from netsteady_lattice.plan.route.snapshot import RouteSnapshot

_WHY = {
    "stand by": "VPC Lattice checks a new group's targets only once a rule uses it",
    "make room": "to make room for a rule in front of it",
    "pull forward": "it must stay in front of a rule that is about to move",
    "renumber": "the route's annotations fix its priority",
}


class Listeners:
    """Writes the listeners of one service into a plan."""

    def __init__(
        self, builder: PlanBuilder, snapshot: RouteSnapshot, service: str | Ref, binding: Binding, made: Made
    ) -> None:
        self._handover, self._harm_of = Handover(snapshot, made), partial(harm_of, snapshot, binding)
        self._builder, self._desired, self._binding, self._made = builder, snapshot.desired, binding, made
        self._service, self._name, self._snapshot = service, snapshot.name, snapshot
        self._tls, rules = snapshot.route.kind == "TLSRoute", snapshot.desired.rules
        self._ordered = (DesiredRule(0, Match(), rules.backends),) if self._tls else rules.ordered
        self.releases: dict[GroupId, list[str]] = defaultdict(list)  # writes that take a rule off a group
        self.kept: set[str] = set()  # ids of the observed listeners and rules that stay
        self._rule_names: set[str] = set()  # of the listener that is being written

    def converge(self, observed: Sequence[ObservedListener]) -> None:
        ports = self._binding.listeners(self._desired)
        fitting = {one.port: one for one in observed if ports.get(one.port) == one.protocol}
        surplus = {listener.port: listener for listener in observed if listener.port not in fitting}
        start = len(self._builder.writes)
        for port, protocol in ports.items():
            first = []
            if port not in fitting and (obstacle := self._obstacle(port, surplus)):
                why = f"it stands in the way of the {protocol} listener on port {port}"
                first.append(self.delete(surplus.pop(obstacle.port), why))
            with self._builder.behind(first):
                self._converge(port, protocol, fitting.get(port))
        unhindered = set(self._builder.unhindered())
        replacements = [
            write.id
            for write in self._builder.writes[start:]
            if write.action == "CreateListener" or (write.action == "CreateRule" and write.id in unhindered)
        ]
        with self._builder.behind(replacements):
            for listener in surplus.values():
                self.delete(listener, "the route has nothing to serve on this port")

    def delete(self, listener: ObservedListener, why: str) -> str:
        params = {"serviceIdentifier": self._service, "listenerIdentifier": listener.id}
        desired, port, removal = self._desired, listener.port, self._builder.removal
        deciding = next((parent.gateway.key for parent in desired.parents if parent.listeners), None)
        cause = f"{deciding} has no {listener.protocol} listener for them on port {port}"
        if desired.listeners.get(port) == listener.protocol:  # a TLS listener with nowhere to forward
            removal, cause = (
                removal_cause_of([b for b in desired.rules.backends if self._binding.problem(b)]),
                "",
            )
        harm = f"{self._name} would stop listening on port {port}"
        marks = removal.removal(harm, cause if desired.accepted else "")
        id_ = self._builder.aws("DeleteListener", params, self._subject(port), why, **marks)
        for group in listener.default.groups.union(*(rule.action.groups for rule in listener.rules)):
            self.releases[group].append(id_)
        return id_

    def _obstacle(self, port: int, surplus: dict[int, ObservedListener]) -> ObservedListener | None:
        """An unwanted listener that must go before the one for this port can come."""
        refusal = self._builder.refused("CreateListener", self._subject(port))
        spare = (listener for listener in surplus.values() if listener.port not in self._desired.listeners)
        return surplus.get(port) or (next(spare, None) if refusal and refusal.over_quota else None)

    def _converge(self, port: int, protocol: str, observed: ObservedListener | None) -> None:
        if observed is None:
            default = self._binding.action(self._desired.rules.backends) if self._tls else NOT_FOUND
            name = listener_name(self._desired.route, port, protocol)
            params: dict[str, Any] = {"defaultAction": default.to_api()}
            params |= {"name": name, "protocol": protocol, "port": port, "tags": self._snapshot.part_tags}
            why = f"the Gateway accepts the route on port {port}"
            created = self._write("CreateListener", params, self._subject(port), why, None, default)
            if not self._tls:
                self._rules(port, Ref(created, ("id",)), None)
            return
        self.kept.add(observed.id)
        if not self._tls and observed.default != NOT_FOUND:
            self._builder.explanation.append(
                f"On port {port}, requests that fit no rule {self._describe(observed.default)}. "
                "That was set in AWS, and is left as it is."
            )
        self._rules(port, observed.id, observed)

    def _stage(
        self, port: int, listener: str | Ref, rule: ObservedRule, staging: Staging
    ) -> tuple[ObservedRule, list[str]]:
        """Add groups at weight 0. Returns the rule as it will then be, and the write."""
        if not (groups := staging.additions.get(rule.id)):
            return rule, []
        staged = replace(rule, action=with_standby(rule.action, groups))
        old, new = (Placed(one.match, one.action, one.priority) for one in (rule, staged))
        step = Step(rule.id, old, new, "stand by", ())
        self._write_step(port, listener, step, rule.id, traffic=False)
        write = self._builder.writes[-1]
        # At the quota of groups, AWS refuses this. The change is then sent when its wait times out.
        refused = self._builder.refused(write.action, write.target)
        return (rule, []) if refused else (staged, [write.id])

    def _rules(self, port: int, listener: str | Ref, observed: ObservedListener | None) -> None:
        rules = observed.routing if observed else ()
        present = {rule.match: rule.action for rule in reversed(rules)}
        goals = self._goals(port, present)
        missing = [goal.match for goal in goals if goal.match not in present]
        refusals = (self._builder.refused("CreateRule", self._subject(port, match)) for match in missing)
        full = any(refusal and refusal.over_quota for refusal in refusals)
        leftovers = len(rules) - (len(goals) - len(missing))
        no_room = missing[leftovers:] if full else []

        staging = self._handover.stage(rules, goals)
        staged = [self._stage(port, listener, rule, staging) for rule in rules]
        rules = tuple(rule for rule, _ in staged)
        staged_by: dict[str | int, list[str]] = {rule.id: ids for rule, ids in staged}
        every_staging = [id_ for _, ids in staged for id_ in ids]

        def marks(step: Step) -> dict[str, Any]:
            if step.purpose in ("make room", "renumber"):
                return {"traffic": False, "after": staged_by.get(step.rule, ())}
            matches = [rule.match for rule in (step.new, step.old) if rule]
            wait = next(filter(None, map(staging.waits.get, matches)), None)
            after = every_staging if wait else staged_by.get(step.rule, ())
            replaced = not step.new and self._handover.is_being_replaced(step.rule, rules, goals)
            waits_for = "the rule that replaces it to reach every client" if replaced else ""
            harm = self._harm(port, step, observed, goals) if observed else {}
            return {"wait": wait, "after": after, "waits_for": waits_for} | harm

        # Writes that AWS refused go last, so that they block nothing else.
        arranger = Arranger(rules)
        possible = (
            self._meanwhile(port, r, g, present, full) for r, g in zip(self._ordered, goals, strict=True)
        )
        arranger.reach([goal for goal in possible if goal and goal.match not in no_room], full=full)
        arranger.reach(goals)
        ids: list[str] = []
        self._rule_names = {rule.name for rule in rules}
        for step in arranger.steps:
            id_ = Ref(ids[step.rule], ("id",)) if step.old and isinstance(step.rule, int) else str(step.rule)
            with self._builder.behind(ids[position] for position in step.after):
                ids.append(self._write_step(port, listener, step, id_, **marks(step)))
        self.kept |= {rule.id for rule in rules} - {str(step.rule) for step in arranger.steps if not step.new}
        if missing and leftovers and not full and len(rules) + len(missing) > DEFAULT_RULE_QUOTA:
            self._builder.explanation.append(
                f"To leave no gap, the listener on port {port} holds {len(rules) + len(missing)} rules for a "
                "moment. If its quota is lower, old rules are rewritten instead, which may leave one."
            )

    def _goals(self, port: int, present: Mapping[Match, Action]) -> list[Goal]:
        goals = [Goal(rule.match, self._binding.action(rule.backends), rule.number) for rule in self._ordered]
        stranded: set[GroupId] = set()
        for goal in goals:
            operation = "UpdateRule" if goal.match in present else "CreateRule"
            if self._builder.refused(operation, self._subject(port, goal.match)):
                stranded |= goal.action.receiving
        return [keep_standby(goal, present.get(goal.match), stranded) for goal in goals]

    def _harm(
        self, port: int, step: Step, observed: ObservedListener, goals: Sequence[Goal]
    ) -> dict[str, Any]:
        """Judged by the plainest request for each match whose action the step changes."""
        old, new = step.old, step.new
        if old and new and (old.match, old.action) == (new.match, new.action):
            return {}
        found: dict[str, Any] = {}
        for match in dict.fromkeys(rule.match for rule in (new, old) if rule):
            request = plainest_request([match])
            before = next((r.action for r in observed.routing if r.match.fits(request)), observed.default)
            pairs = zip(goals, self._ordered, strict=True)
            successors = ((goal.action, rule.backends) for goal, rule in pairs if goal.match.fits(request))
            after, backends = next(successors, (observed.default, ()))
            found = self._harm_of(self._subject(port, match), before, after, backends) | found
        return found

    def _meanwhile(
        self, port: int, rule: DesiredRule, goal: Goal, present: Mapping[Match, Action], full: bool
    ) -> Goal | None:
        """The goal, or the nearest thing to it that AWS has not refused."""
        subject = self._subject(port, goal.match)
        if observed := present.get(goal.match):
            hindered = goal.action.groups & self._made.refused or self._builder.refused("UpdateRule", subject)
            return replace(goal, action=observed) if hindered else goal
        if self._builder.refused("CreateRule", subject) and not full:
            return None
        if goal.action.receiving & self._made.refused:
            # That backend's requests are not given to the others: they go where they did, or else get a 500.
            request = plainest_request([goal.match])
            served = any(action.weights and match.fits(request) for match, action in present.items())
            return None if served else replace(goal, action=Action(status=500))
        return replace(goal, action=self._binding.action(rule.backends, without=self._made.refused))

    def _write_step(self, port: int, listener: str | Ref, step: Step, rule: str | Ref, **marks: Any) -> str:
        old, new = _members(step.old), _members(step.new)
        operation, where = "UpdateRule" if new else "DeleteRule", dict[str, Any](ruleIdentifier=rule)
        if not old:
            self._rule_names.add(name := rule_name(self._snapshot.now, new["priority"], self._rule_names))
            operation, where = "CreateRule", {"name": name, "tags": self._snapshot.part_tags}
        elif rule == listener:
            operation, where = "UpdateListener", {}
            old, new = {"defaultAction": old["action"]}, {"defaultAction": new["action"]}
        if step.gap and step.old:
            self._builder.explanation.append(
                f"The listener on port {port} is at its rule quota, so there is a gap: for the next few "
                f"writes, some requests for {step.old.match} go where neither the old nor the new rules "
                "would send them."
            )
            self._builder.advice.append("Raise the quota of rules per listener, to leave no such gap.")
        changed = {name: value for name, value in new.items() if old.get(name) != value}
        subject = self._subject(port, next(one.match for one in (step.new, step.old) if one))
        return self._write(
            operation,
            {"listenerIdentifier": listener} | changed | where,
            subject + (" at weight 0" if step.purpose == "stand by" else ""),
            self._why(step),
            step.old.action if step.old else None,
            step.new.action if step.new else None,
            before={name: old[name] for name in changed if old} or None,
            **marks,
        )

    def _why(self, step: Step) -> str:
        if step.new is None:
            return "the route has no rule with this match"
        if step.purpose in _WHY:
            return _WHY[step.purpose]
        if step.old and step.purpose == "settle" and step.old.action == step.new.action:
            return "it must be tried before a rule that overlaps it"
        why = f"these requests must {self._describe(step.new.action)}"
        if step.old and step.purpose == "reuse":
            why += f"; at the rule quota, the rule for {step.old.match} is reused"
        return why + (", which leaves a gap" if step.gap else "")

    def _write(
        self,
        operation: str,
        params: dict[str, Any],
        subject: str,
        why: str,
        old: Action | None,
        new: Action | None,
        *,
        after: Iterable[str] = (),
        waits_for: str = "",
        **more: Any,
    ) -> str:
        """A write that replaces one action by another, once the groups that it brings in can serve."""
        old_groups, new_groups = (action.groups if action else set() for action in (old, new))
        added = sorted(new_groups - old_groups, key=str)
        starting = [self._made.names[group] for group in added if group in self._made.starting]
        id_ = self._builder.aws(
            operation,
            {"serviceIdentifier": self._service} | params,
            subject,
            why,
            after=[*after, *(write for group in added for write in self._made.filling.get(group, ()))],
            waits_for=f"{starting[0]} to become active" if starting else waits_for,
            **{"traffic": True} | more,
        )
        for group in old_groups - new_groups:
            self.releases[group].append(id_)
        return id_

    def _subject(self, port: int, match: Match | None = None) -> str:
        return f"{self._name}:{port}" + (f" {match}" if match and not self._tls else "")

    def _describe(self, action: Action) -> str:
        if not action.weights:
            return f"get a {action.status}"
        return f"go to {action.spelt(self._made.names)}"


def _members(rule: Placed | None) -> dict[str, Any]:
    if rule is None:
        return {}
    return {"match": rule.match.to_api(), "action": rule.action.to_api(), "priority": rule.priority}
