"""The steps that turn one listener's rules into another's with no gap: after each step, every request
is handled as the old rules or the new rules would handle it.

Wanted rules are *settled* one by one, most specific first. Settling gives a rule its final action, and
a place behind the settled rules that it overlaps and in front of the unsettled wanted ones that it
overlaps. A rule only ever changes places by moving forward as it settles, or once it has. So:

- a request that stops at a settled rule has passed every rule that should come first: it is handled anew;
- a request that stops at any other rule stopped there before: it is handled as of old.

Then the leftovers go, last first, so that none uncovers another. Renumbering keeps the order.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from netsteady_lattice.plan.matches import NOT_FOUND, Action, Match, Request, plainest_request
from netsteady_lattice.plan.observed import ObservedRule
from netsteady_lattice.plan.route.rules import MAX_PRIORITY

# The controller that we replace cannot add a rule beside a higher number, which would spoil a switch back.
_PREFERRED_TOP = 100

Purpose = Literal["settle", "make room", "pull forward", "reuse", "remove", "renumber"]


@dataclass(frozen=True, slots=True)
class Goal:
    match: Match
    action: Action
    number: int | None = None  # if the priority is fixed; then it is for every goal


@dataclass(frozen=True, slots=True)
class Placed:
    match: Match
    action: Action
    priority: int


@dataclass(frozen=True, slots=True)
class Step:
    rule: str | int  # a live rule's id, or the position of the step that creates it
    old: Placed | None
    new: Placed | None
    purpose: Purpose
    after: tuple[int, ...]  # positions of the steps without which this one is unsafe or impossible
    gap: Request | None = None  # a request that is mishandled until later steps are done


@dataclass(slots=True, eq=False)
class _Rule:
    id: str | int
    match: Match
    action: Action
    priority: int


class Arranger:
    """A listener's rules, as they will be after `steps`."""

    def __init__(self, live: Iterable[ObservedRule]) -> None:
        self.steps: list[Step] = []
        self._rules = {rule.priority: _Rule(rule.id, rule.match, rule.action, rule.priority) for rule in live}
        self._goals: Sequence[Goal] = ()
        self._holders: dict[Match, _Rule] = {}  # of the goals' matches

    def reach(self, goals: Sequence[Goal], *, full: bool = False) -> None:
        """With `full`, the listener takes no more rules, so leftovers are turned into the missing ones."""
        wanted = {goal.match for goal in goals}
        self._goals = goals
        self._holders = {rule.match: rule for rule in reversed(self._in_order()) if rule.match in wanted}
        for position in range(len(goals)):
            self._settle(position, full)
        for rule in reversed(self._leftovers()):
            self._step(rule, None, "remove")
        pinned = [(self._holders[goal.match], goal.number) for goal in goals if goal.number]
        down = [(rule, number) for rule, number in pinned if number < rule.priority]
        up = [(rule, number) for rule, number in pinned if number > rule.priority]
        for rule, number in (*down, *reversed(up)):
            self._step(rule, Placed(rule.match, rule.action, number), "renumber")

    def _settle(self, position: int, full: bool) -> None:
        goal = self._goals[position]
        rule, first_rival = self._holders.get(goal.match), self._first_rival(position)
        if rule and not (first_rival and first_rival.priority < rule.priority):
            if rule.action != goal.action:
                self._step(rule, Placed(goal.match, goal.action, rule.priority), "settle")
            return
        for earlier in self._stranded(position, first_rival):
            number = self._room(earlier, first_rival)
            settled = self._holders[self._goals[earlier].match]
            self._step(settled, Placed(settled.match, settled.action, number), "pull forward")
        placed = Placed(goal.match, goal.action, self._room(position, first_rival))
        if rule is None and full and (leftovers := self._leftovers()):
            rule = next((each for each in reversed(leftovers) if not self._gap(each, placed)), leftovers[-1])
            self._holders[goal.match] = self._step(rule, placed, "reuse", self._gap(rule, placed))
        else:
            self._holders[goal.match] = self._step(rule, placed, "settle")

    def _ordered(self, one: Goal, other: Goal) -> bool:
        return bool(one.number) or one.match.overlaps(other.match)

    def _first_rival(self, position: int) -> _Rule | None:
        """The foremost live rule that must end up behind this goal."""
        goal = self._goals[position]
        later = (self._holders.get(g.match) for g in self._goals[position + 1 :] if self._ordered(goal, g))
        return min(filter(None, later), key=lambda rule: rule.priority, default=None)

    def _stranded(self, position: int, rival: _Rule | None) -> list[int]:
        """The settled goals that are behind `rival` and must stay ahead of this one, or of each other."""
        needed = [position]
        for earlier in reversed(range(position)):
            goal = self._goals[earlier]
            behind = rival and self._holders[goal.match].priority > rival.priority
            if behind and any(self._ordered(goal, self._goals[each]) for each in needed):
                needed.append(earlier)
        return needed[:0:-1]

    def _room(self, position: int, rival: _Rule | None) -> int:
        """A free number between a goal's predecessors and `rival`. Neighbours shift if there is none."""
        goal = self._goals[position]
        ahead = (self._holders[g.match].priority for g in self._goals[:position] if self._ordered(goal, g))
        low, high = max(ahead, default=0), rival.priority if rival else MAX_PRIORITY + 1
        if goal.number and low < goal.number < high and goal.number not in self._rules:
            return goal.number
        between = self._first_free(range(low + 1, high))
        below, above = self._first_free(range(low, 0, -1)), self._first_free(range(high, MAX_PRIORITY + 1))
        upwards = between or above
        if below and (not upwards or (upwards > _PREFERRED_TOP >= low and not goal.number)):
            for number in range(below + 1, low + 1):
                self._shift(self._rules[number], number - 1)
            return low
        if between:
            return between
        # Make room for all who will need it, or a reversal would shift the same rules again and again.
        extra = sum(map(self._needs_room, range(position + 1, len(self._goals))))
        pushed = self._pushed(high, 1 + extra)
        for rule, number in reversed(pushed if pushed[-1][1] <= _PREFERRED_TOP else self._pushed(high, 1)):
            self._shift(rule, number)
        return high

    def _needs_room(self, position: int) -> bool:
        rule, rival = self._holders.get(self._goals[position].match), self._first_rival(position)
        return rival is not None and (rule is None or rival.priority < rule.priority)

    def _pushed(self, start: int, by: int) -> list[tuple[_Rule, int]]:
        """The new numbers of the rules that must give way to free `by` numbers from `start` on."""
        behind = (rule for rule in self._in_order() if rule.priority >= start)
        moves = zip(behind, itertools.count(start + by))
        return list(itertools.takewhile(lambda move: move[0].priority < move[1], moves))

    def _first_free(self, numbers: range) -> int:
        return next((number for number in numbers if number not in self._rules), 0)

    def _shift(self, rule: _Rule, number: int) -> None:
        self._step(rule, Placed(rule.match, rule.action, number), "make room")

    def _gap(self, leftover: _Rule, placed: Placed) -> Request | None:
        """A request that would get neither its present nor its final answer if `leftover` became `placed`."""
        now = self._in_order()
        others = [Placed(r.match, r.action, r.priority) for r in now if r is not leftover]
        then = sorted([*others, placed], key=lambda rule: rule.priority)
        nearby = [
            [r.match for r in rules if r.match.overlaps(leftover.match)] for rules in (then, self._goals)
        ]
        for one, other in itertools.product(*([leftover.match, *matches] for matches in nearby)):
            request = plainest_request((leftover.match, one, other))
            if _answer(then, request) not in (_answer(now, request), _answer(self._goals, request)):
                return request
        return None

    def _in_order(self) -> list[_Rule]:
        return [self._rules[number] for number in sorted(self._rules)]

    def _leftovers(self) -> list[_Rule]:
        return [rule for rule in self._in_order() if self._holders.get(rule.match) is not rule]

    def _step(
        self, rule: _Rule | None, new: Placed | None, purpose: Purpose, gap: Request | None = None
    ) -> _Rule:
        old = Placed(rule.match, rule.action, rule.priority) if rule else None
        step = Step(rule.id if rule else len(self.steps), old, new, purpose, (), gap)
        after = (position for position, earlier in enumerate(self.steps) if _depends(step, earlier))
        self.steps.append(replace(step, after=tuple(after)))
        if rule:
            del self._rules[rule.priority]
        else:
            rule = _Rule(step.rule, Match(), NOT_FOUND, 0)
        if new:
            rule.match, rule.action, rule.priority = new.match, new.action, new.priority
            self._rules[new.priority] = rule
        return rule


def _depends(step: Step, earlier: Step) -> bool:
    """Steps on rules that no request can both fit commute, unless one takes the other's number."""
    if step.new and earlier.old and step.new.priority == earlier.old.priority:
        return True
    sides = ([each.match for each in (s.old, s.new) if each] for s in (step, earlier))
    return any(one.overlaps(other) for one, other in itertools.product(*sides))


def _answer(rules: Iterable[_Rule | Placed | Goal], request: Request) -> Action:
    return next((rule.action for rule in rules if rule.match.fits(request)), NOT_FOUND)
