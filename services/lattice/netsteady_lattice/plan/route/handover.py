"""Make before break for rules: requests that are being served move only to groups that can serve them.

Lattice checks a group's targets only while a rule uses it. So a new group first joins the rule that it
will take requests from, at weight 0, and the writes that would move those requests wait until it has a
healthy target.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from netsteady.plan import BoundedWait, Ref
from netsteady.plan.handover import handover
from netsteady_lattice.plan.matches import Action, GroupId, Match
from netsteady_lattice.plan.observed import ObservedRule, TargetStates, can_serve
from netsteady_lattice.plan.route.ordering import Goal
from netsteady_lattice.plan.route.rules import MAX_GROUPS


@dataclass(slots=True)
class Staging:
    """For one listener."""

    additions: dict[str, set[GroupId]] = field(default_factory=dict)  # to join each rule at weight 0, by id
    waits: dict[Match, BoundedWait] = field(default_factory=dict)  # for writes to the rule with that match


@dataclass(slots=True, kw_only=True)
class Handover:
    """For one service."""

    health: Mapping[GroupId, TargetStates] = field(default_factory=dict)
    limit: float = 0
    in_use: set[GroupId] = field(default_factory=set)  # by any rule, also after the additions so far
    names: Mapping[GroupId, str] = field(default_factory=dict)
    unborn: Set[GroupId] = frozenset()  # AWS will not create them, so no rule can take them

    def stage(self, observed: Sequence[ObservedRule], goals: Sequence[Goal]) -> Staging:
        staging = Staging()
        positions = {goal.match: position for position, goal in enumerate(goals)}
        holders = {rule.match: rule for rule in reversed(observed)}
        serving = (
            [rule for rule in observed if any(map(self._worth_keeping, rule.action.receiving))]
            if self.limit
            else []
        )
        for position, goal in enumerate(goals):
            cold = {group for group in goal.action.receiving if not self._can_serve(group)}
            holder = holders.get(goal.match)
            # The rule with the same match comes first, as the best place for the new groups.
            for rule in sorted(serving, key=lambda other: other is not holder) if cold else ():
                new = cold - rule.action.receiving
                stays_ahead = positions.get(rule.match, position) < position
                shadowed = holder and holder.priority < rule.priority  # so none of these requests reach it
                if not new or stays_ahead or shadowed or not rule.match.overlaps(goal.match):
                    continue
                if wait := self._wait(goal.action.receiving - rule.action.receiving, new):
                    staging.waits.setdefault(goal.match, wait)
                    hosting = self._add(staging, rule, new)
                    # Its removal would let requests fall through, and its update would undo the addition.
                    if rule.match not in positions or hosting:
                        staging.waits.setdefault(rule.match, wait)
        return staging

    def _add(self, staging: Staging, rule: ObservedRule, groups: Set[GroupId]) -> bool:
        """Returns whether the rule is what keeps any of these groups in use."""
        added = staging.additions.get(rule.id, set())
        room = MAX_GROUPS - len(rule.action.groups | added)
        if joining := sorted(groups - self.in_use - self.unborn, key=str)[:room]:
            staging.additions[rule.id] = added = added | {*joining}
            self.in_use.update(joining)
        return not groups.isdisjoint(rule.action.groups | added)

    def _wait(self, incoming: Set[GroupId], cold: Set[GroupId]) -> BoundedWait | None:
        # Named after all the incoming groups, so that it does not begin again as each turns healthy.
        name, what = f"rules to {self._spell(incoming)}", f"a healthy target in {self._spell(cold)}"
        return handover(
            name, what, self.limit, serving=True, replacement_desired=True, replacement_healthy=False
        )

    def _can_serve(self, group: GroupId) -> bool:
        """One whose targets we may not read gets the benefit of the doubt."""
        return not isinstance(group, Ref) and (group not in self.health or can_serve(self.health[group]))

    def _worth_keeping(self, group: GroupId) -> bool:
        """That its pods are being replaced is no reason to leave it for one that has never served."""
        return self._can_serve(group) or "INITIAL" in self.health.get(group, {}).values()

    def _spell(self, groups: Iterable[GroupId]) -> str:
        return " and ".join(sorted(self.names.get(group, str(group)) for group in groups))


def keep_standby(goal: Goal, observed: Action | None, stranded: Set[GroupId]) -> Goal:
    """The goal, with those of the `stranded` groups that its rule has at weight 0. The rule that should take
    them is refused. Let go, they would no longer be checked, and would join and leave for ever."""
    if observed is None or not goal.action.weights:
        return goal
    kept = sorted((observed.groups - observed.receiving - goal.action.groups) & stranded, key=str)
    return replace(goal, action=with_standby(goal.action, kept[: MAX_GROUPS - len(goal.action.groups)]))


def with_standby(action: Action, groups: Iterable[GroupId]) -> Action:
    return Action(action.weights | {(group, 0) for group in groups})
