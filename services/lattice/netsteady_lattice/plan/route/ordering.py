"""The steps that turn one listener's rules into another's with no gap: after each step, every request
is handled as the old rules or the new rules would handle it.

Desired rules are *settled* one by one, most specific first. Settling gives a rule its final action, and
a place behind the settled rules that it overlaps and in front of the unsettled desired ones that it
overlaps. A rule only ever changes places by moving forward as it settles, or once it has. So:

- a request that stops at a settled rule has passed every rule that should come first: it is handled anew;
- a request that stops at any other rule stopped there before: it is handled as of old.

Then the leftovers go, last first, so that none uncovers another. Renumbering keeps the order.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from netsteady_lattice.plan.matches import NOT_FOUND, Action, Match, Request, plainest_request
from netsteady_lattice.plan.observed import ObservedRule
from netsteady_lattice.plan.route.rules import MAX_PRIORITY

# The upstream controller cannot add a rule beside a higher priority than this, which would break a rollback.
_PREFERRED_TOP = 100
_STEPS_PER_RULE = 6  # the most that staying under _PREFERRED_TOP may cost
# Limits on the search for a rule that can be reused without misrouting. The default quota fits both.
_REUSE_TRIES, _GAP_PAIRS = 10, 150
_PRIORITY = operator.attrgetter("priority")

Purpose = Literal["stand by", "settle", "make room", "pull forward", "reuse", "remove", "renumber"]


@dataclass(frozen=True, slots=True)
class Goal:
    match: Match
    action: Action
    number: int | None = None  # a fixed priority; set for all goals or for none


@dataclass(frozen=True, slots=True)
class Placed:
    match: Match
    action: Action
    priority: int


@dataclass(frozen=True, slots=True)
class Step:
    rule: str | int  # an observed rule's id, or the position of the step that creates it
    old: Placed | None
    new: Placed | None
    purpose: Purpose
    after: tuple[int, ...]  # positions of the steps without which this one is unsafe or impossible
    gap: bool = False  # some requests are misrouted until later steps are done


@dataclass(slots=True, eq=False)
class _Rule:
    id: str | int
    match: Match
    action: Action
    priority: int
    key: int  # its match's number in `_Overlaps`


class _Overlaps:
    """Numbers each distinct match, so that each pair is compared once."""

    def __init__(self) -> None:
        self.of: list[set[int]] = []  # the numbers of the matches that overlap each, its own included
        self._keys: dict[Match, int] = {}

    def key(self, match: Match) -> int:
        if (key := self._keys.get(match)) is None:
            key = self._keys[match] = len(self.of)
            self.of.append({number for other, number in self._keys.items() if match.overlaps(other)} | {key})
            for number in self.of[key] - {key}:
                self.of[number].add(key)
        return key


class Arranger:
    """A listener's rules, as they will be after `steps`."""

    def __init__(self, observed: Iterable[ObservedRule]) -> None:
        self.steps: list[Step] = []
        self._overlaps = _Overlaps()
        self._rules = {
            r.priority: _Rule(r.id, r.match, r.action, r.priority, self._overlaps.key(r.match))
            for r in observed
        }
        self._goals: Sequence[Goal] = ()
        self._keys: list[int] = []  # of the goals' matches
        self._holders: list[_Rule | None] = []  # the rule that has each goal's match
        # Bit sets of steps: by the match that they touch, by the number that they free, and each step's
        # predecessors.
        self._touching: defaultdict[int, int] = defaultdict(int)
        self._freeing: defaultdict[int, int] = defaultdict(int)
        self._ancestors: list[int] = []

    def reach(self, goals: Sequence[Goal], *, full: bool = False) -> None:
        """With `full`, the listener takes no more rules, so leftovers are turned into the missing ones."""
        self._goals, self._keys = goals, [self._overlaps.key(goal.match) for goal in goals]
        foremost = {rule.key: rule for rule in reversed(self._in_order())}
        self._holders = [foremost.get(key) for key in self._keys]
        for position in range(len(goals)):
            self._settle(position, full)
        for rule in reversed(self._leftovers()):
            self._step(rule, None, "remove")
        pinned = [(r, goal.number) for r, goal in zip(self._holders, goals, strict=True) if r and goal.number]
        down = [(rule, number) for rule, number in pinned if number < rule.priority]
        up = [(rule, number) for rule, number in pinned if number > rule.priority]
        for rule, number in (*down, *reversed(up)):
            self._step(rule, Placed(rule.match, rule.action, number), "renumber")

    def _settle(self, position: int, full: bool) -> None:
        goal = self._goals[position]
        rule, first_rival = self._holders[position], self._first_rival(position)
        if rule and not (first_rival and first_rival.priority < rule.priority):
            if rule.action != goal.action:
                self._step(rule, Placed(goal.match, goal.action, rule.priority), "settle")
            return
        for earlier, settled in self._stranded(position, first_rival):
            number = self._room(earlier, first_rival)
            self._step(settled, Placed(settled.match, settled.action, number), "pull forward")
        placed = Placed(goal.match, goal.action, self._room(position, first_rival))
        if rule is None and full and (leftovers := self._leftovers()):
            tried = reversed(leftovers[-_REUSE_TRIES:])
            rule = next((attempt for attempt in tried if not self._gap(attempt, placed)), leftovers[-1])
            self._holders[position] = self._step(rule, placed, "reuse", self._gap(rule, placed))
        else:
            self._holders[position] = self._step(rule, placed, "settle")

    def _ordered_with(self, position: int, others: slice) -> list[_Rule]:
        """The rules of those goals whose order relative to this one matters."""
        near, fixed = self._overlaps.of[self._keys[position]], self._goals[position].number
        return [rule for rule in self._holders[others] if rule and (fixed or rule.key in near)]

    def _first_rival(self, position: int) -> _Rule | None:
        """The foremost observed rule that must end up behind this goal."""
        return min(self._ordered_with(position, slice(position + 1, None)), key=_PRIORITY, default=None)

    def _stranded(self, position: int, rival: _Rule | None) -> list[tuple[int, _Rule]]:
        """The settled goals that are behind `rival` and must stay ahead of this one, or of each other."""
        stranded, near = [], set(self._overlaps.of[self._keys[position]])
        for earlier in reversed(range(position)):
            rule = self._holders[earlier]
            behind = rival and rule and rule.priority > rival.priority
            if rule and behind and (self._goals[earlier].number or rule.key in near):
                stranded.append((earlier, rule))
                near |= self._overlaps.of[rule.key]
        return stranded[::-1]

    def _room(self, position: int, rival: _Rule | None) -> int:
        """A free number between a goal's predecessors and `rival`. Neighbours shift if there is none."""
        goal, ahead = self._goals[position], map(_PRIORITY, self._ordered_with(position, slice(position)))
        low, high = max(ahead, default=0), rival.priority if rival else MAX_PRIORITY + 1
        if goal.number and low < goal.number < high and goal.number not in self._rules:
            return goal.number
        between = self._first_free(range(low + 1, high))
        below, above = self._first_free(range(low, 0, -1)), self._first_free(range(high, MAX_PRIORITY + 1))
        upwards = between or above
        # Staying under the preferred top can take a shift of every rule for each one placed.
        frugal = len(self.steps) < _STEPS_PER_RULE * len(self._goals)
        if below and (not upwards or (frugal and upwards > _PREFERRED_TOP >= low and not goal.number)):
            for number in range(below + 1, low + 1):
                self._shift(self._rules[number], number - 1)
            return low
        if between:
            return between
        # Make room for every rule that will need it, or a reversal would shift the same rules repeatedly.
        needed = 1 + sum(map(self._needs_room, range(position + 1, len(self._goals))))
        behind = sum(number >= high for number in self._rules)
        under_top, under_limit = (top + 1 - high - behind for top in (_PREFERRED_TOP, MAX_PRIORITY))
        room = under_top if frugal and under_top >= max(1, needed // _STEPS_PER_RULE) else under_limit
        for rule, number in reversed(self._pushed(high, max(1, min(needed, room)))):
            self._shift(rule, number)
        return high

    def _needs_room(self, position: int) -> bool:
        rule, rival = self._holders[position], self._first_rival(position)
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

    def _gap(self, leftover: _Rule, placed: Placed) -> bool:
        """Whether a request would get neither its old nor its new answer if `leftover` became `placed`."""
        near = self._overlaps.of[leftover.key]
        now = [rule for rule in self._in_order() if rule.key in near]
        goals = [goal for goal, key in zip(self._goals, self._keys, strict=True) if key in near]
        if len(now) * len(goals) > _GAP_PAIRS:
            return True  # too many to rule a gap out
        others = [Placed(r.match, r.action, r.priority) for r in now if r is not leftover]
        then = sorted([*others, placed], key=_PRIORITY)
        nearby = ([leftover.match, *(rule.match for rule in rules)] for rules in (then, goals))
        for one, other in itertools.product(*nearby):
            request = plainest_request((leftover.match, one, other))
            if leftover.match.fits(request):
                before, meanwhile, final = (_answer(rules, request) for rules in (now, then, goals))
                if meanwhile not in (before, final):
                    return True
        return False

    def _in_order(self) -> list[_Rule]:
        return [self._rules[number] for number in sorted(self._rules)]

    def _leftovers(self) -> list[_Rule]:
        holders = set(self._holders)
        return [rule for rule in self._in_order() if rule not in holders]

    def _step(self, rule: _Rule | None, new: Placed | None, purpose: Purpose, gap: bool = False) -> _Rule:
        old = Placed(rule.match, rule.action, rule.priority) if rule else None
        keys = {self._overlaps.key(rule.match) for rule in (old, new) if rule}
        position, after = len(self.steps), self._prerequisites(keys, new)
        self.steps.append(Step(rule.id if rule else position, old, new, purpose, after, gap))
        for key in keys:
            self._touching[key] |= 1 << position
        if rule:
            self._freeing[rule.priority] |= 1 << position
            del self._rules[rule.priority]
        else:
            rule = _Rule(position, Match(), NOT_FOUND, 0, 0)
        if new:
            rule.match, rule.action, rule.priority = new.match, new.action, new.priority
            rule.key, self._rules[new.priority] = self._overlaps.key(new.match), rule
        return rule

    def _prerequisites(self, keys: set[int], new: Placed | None) -> tuple[int, ...]:
        """The steps that must come first: those on overlapping rules, or that free this one's number.

        Steps that are already implied by another prerequisite are left out.
        """
        earlier = self._freeing[new.priority] if new else 0
        for key in set().union(*(self._overlaps.of[key] for key in keys)):
            earlier |= self._touching[key]
        direct, ancestors = [], 0
        while remaining := earlier & ~ancestors:
            direct.append(latest := remaining.bit_length() - 1)
            ancestors |= self._ancestors[latest] | 1 << latest
        self._ancestors.append(ancestors)
        return tuple(reversed(direct))


def _answer(rules: Iterable[_Rule | Placed | Goal], request: Request) -> Action:
    return next((rule.action for rule in rules if rule.match.fits(request)), NOT_FOUND)
