"""Make before break for rules: requests that are being served move only to groups that can serve them.

Lattice checks a group's targets only while a rule uses it. So a new group first joins the rule that it
will take requests from, at weight 0, and the writes that would move those requests wait until its targets
can take them over.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from netsteady.plan import Ref, Wait
from netsteady.plan.removals import takes_over
from netsteady_lattice.plan.groups import Made
from netsteady_lattice.plan.matches import Action, GroupId, Match
from netsteady_lattice.plan.observed import ObservedRule, Target, TargetStates, can_serve, state_of
from netsteady_lattice.plan.route.ordering import Goal
from netsteady_lattice.plan.route.rules import MAX_GROUPS
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.targets import surplus

_TOGETHER = 5  # seconds; rules created this close together do not replace each other
_TRUSTED: TargetStates = {Target("", 0): "HEALTHY"}  # assumed for a group whose targets we may not read


@dataclass(slots=True)
class Staging:
    """For one listener."""

    additions: dict[str, set[GroupId]] = field(default_factory=dict)  # to join each rule at weight 0, by id
    waits: dict[Match, Wait] = field(default_factory=dict)  # for writes to the rule with that match


class Handover:
    """For one service."""

    def __init__(self, snapshot: RouteSnapshot, made: Made) -> None:
        self._snapshot, self._made, self._limit = snapshot, made, snapshot.handover_timeout
        self._in_use = snapshot.parts.groups()  # by any rule, counting the additions so far
        # These may still send requests to deselected pods.
        self._unsettled = {
            group
            for spec, group in made.ids.items()
            if spec.service in snapshot.changing_pods
            or surplus(snapshot.groups.endpoints[spec], snapshot.health.get(group, {}))
        }
        # These are so new that their targets may not have reached every client.
        self._young = {
            g.id for g in snapshot.groups.groups if snapshot.now < g.created + snapshot.settle_time
        }

    def stage(self, observed: Sequence[ObservedRule], goals: Sequence[Goal]) -> Staging:
        staging = Staging()
        if not self._limit:
            return staging
        positions = {goal.match: position for position, goal in enumerate(goals)}
        holders = {rule.match: rule for rule in reversed(observed)}
        serving = [rule for rule in observed if any(map(self._worth_keeping, rule.action.receiving))]
        for position, goal in enumerate(goals):
            holder = holders.get(goal.match)
            if holder and (rising := _rising(holder.action, goal.action) & self._unsettled):
                what = f"the old pods to leave {self._spell(rising)}"
                staging.waits[goal.match] = Wait(f"rules to {self._spell(rising)}", what, self._limit)
            cold = {group for group in goal.action.receiving if not self._can_serve(group)}
            # Try the rule with the same match first, as the best place to add the new groups.
            for rule in sorted(serving, key=lambda other: other is not holder) if cold else ():
                failing_open = self._statuses(rule.action.receiving) == {"UNHEALTHY"}
                incoming = goal.action.receiving - rule.action.receiving
                new = {group for group in cold & incoming if not self._can_serve(group, failing_open)}
                stays_ahead = positions.get(rule.match, position) < position
                shadowed = holder and holder.priority < rule.priority  # so none of these requests reach it
                if not new or stays_ahead or shadowed or not rule.match.overlaps(goal.match):
                    continue
                wait = self._wait(incoming, new)
                staging.waits.setdefault(goal.match, wait)
                hosting = self._add(staging, rule, new)
                # Deleting this rule would send its requests to the next, and updating it would drop the
                # group at weight 0.
                if rule.match not in positions or hosting:
                    staging.waits.setdefault(rule.match, wait)
        return staging

    def is_being_replaced(
        self, leftover: str | int, observed: Sequence[ObservedRule], goals: Sequence[Goal]
    ) -> bool:
        """Whether a rule that takes over its requests is so new that some clients may not have it yet."""
        now, settle_time = self._snapshot.now, self._snapshot.settle_time
        created = {rule.match: rule.created for rule in observed}
        return bool(settle_time) and any(
            created.get(goal.match, now) > max(now - settle_time, old.created + _TOGETHER)
            for old in observed
            for goal in goals
            if old.id == leftover and goal.match.overlaps(old.match)
        )

    def _add(self, staging: Staging, rule: ObservedRule, groups: Set[GroupId]) -> bool:
        """Returns whether the rule is what keeps any of these groups in use."""
        added = staging.additions.get(rule.id, set())
        room = MAX_GROUPS - len(rule.action.groups | added)
        if joining := sorted(groups - self._in_use - self._made.refused, key=str)[:room]:
            staging.additions[rule.id] = added = added | {*joining}
            self._in_use.update(joining)
        return not groups.isdisjoint(rule.action.groups | added)

    def _wait(self, incoming: Set[GroupId], cold: Set[GroupId]) -> Wait:
        # Named after all the incoming groups, so that the timeout does not restart as each turns healthy.
        what = "the old pods to leave" if cold <= self._unsettled else "healthy targets in"
        return Wait(f"rules to {self._spell(incoming)}", f"{what} {self._spell(cold)}", self._limit)

    def _can_serve(self, group: GroupId, failing_open: bool = False) -> bool:
        """With `failing_open`, the requests would come from groups that have no healthy target either."""
        if isinstance(group, Ref) or group in self._unsettled:
            return False
        states = self._snapshot.health.get(group, _TRUSTED)
        unproven = group in self._young and "UNAVAILABLE" in states.values()
        return not unproven and _takes_over(states, failing_open)

    def _worth_keeping(self, group: GroupId) -> bool:
        """Whether the group has targets in use. Even in a rollout, it beats one that never served."""
        return bool(self._statuses([group]) - {"UNUSED"})

    def _statuses(self, groups: Iterable[GroupId]) -> set[str]:
        return {
            status for group in groups for status in self._snapshot.health.get(group, _TRUSTED).values()
        } - {"DRAINING"}

    def _spell(self, groups: Iterable[GroupId]) -> str:
        return " and ".join(sorted(self._made.names.get(group, str(group)) for group in groups))


def awaited_health(health: Mapping[GroupId, TargetStates]) -> list[GroupId]:
    """The groups whose health checks can end a wait, and which a poll must therefore read."""
    cold = [group for group, states in health.items() if not _takes_over(states, failing_open=False)]
    # A group with a few healthy targets takes over if the old groups begin to fail open.
    return list(health) if any(can_serve(health[group]) for group in cold) else cold


def _takes_over(states: TargetStates, failing_open: bool) -> bool:
    return takes_over([state_of(status) for status in states.values() if status != "DRAINING"], failing_open)


def _rising(old: Action, new: Action) -> set[GroupId]:
    """The groups that get some of a rule's requests, and are to get a larger share."""
    before, after = dict(old.weights), dict(new.weights)
    total, new_total = sum(before.values()), sum(after.values())
    return {g for g in old.receiving if after.get(g, 0) * total > before[g] * new_total}


def keep_standby(goal: Goal, observed: Action | None, stranded: Set[GroupId]) -> Goal:
    """The goal, plus the `stranded` groups that its rule already has at weight 0.

    AWS refuses the rule meant for them. If dropped, they would lose their health checks, and be added and
    dropped for ever.
    """
    if observed is None or not goal.action.weights:
        return goal
    kept = sorted((observed.groups - observed.receiving - goal.action.groups) & stranded, key=str)
    return replace(goal, action=with_standby(goal.action, kept[: MAX_GROUPS - len(goal.action.groups)]))


def with_standby(action: Action, groups: Iterable[GroupId]) -> Action:
    return Action(action.weights | {(group, 0) for group in groups})
