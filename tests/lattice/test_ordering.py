"""No gap: after every single write, each request goes where the old or the new rules would send it."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsteady_lattice.plan.matches import NOT_FOUND, Action, Match, Request, Text
from netsteady_lattice.plan.observed import ObservedRule
from netsteady_lattice.plan.route.ordering import Arranger, Goal

from .cases import forward, listener, path

PATHS = [("prefix", "/"), ("prefix", "/a"), ("prefix", "/a/b"), ("prefix", "/c"), ("exact", "/a")]
HEADERS = [(), ("x1",), ("x2",), ("y1",), ("x1", "y1")]
MATCHES = [
    Match(
        Text.of(style, value, case_sensitive=True),
        method,
        tuple((name, Text.of("exact", text, case_sensitive=False)) for name, text in headers),
    )
    for (style, value), method, headers in itertools.product(PATHS, ("", "GET", "PUT"), HEADERS)
]
# One of every kind that these matches can tell apart.
REQUESTS = [
    Request(where, method, {name: value for name, value in (("x", x), ("y", y)) if value})
    for where in ("/", "/a", "/a/z", "/a/b", "/c")
    for method in ("GET", "PUT", "POST")
    for x in ("", "1", "2")
    for y in ("", "1")
]
FITTING = {match: [match.fits(request) for request in REQUESTS] for match in MATCHES}
ACTIONS = st.sampled_from([*map(forward, "abcdef"), NOT_FOUND])


@st.composite
def edits(draw):
    """Live rules, and goals that keep, drop, add, reorder and redirect some of them."""
    pool = draw(st.lists(st.sampled_from(MATCHES), min_size=1, max_size=12, unique=True))

    def numbers(count):
        lowest = draw(st.sampled_from([1, 1, 88, 1986]))
        return sorted(draw(st.permutations(range(lowest, lowest + 15)))[:count])

    old = draw(st.lists(st.sampled_from(pool), max_size=10))  # somebody may have repeated a match by hand
    observed = [
        ObservedRule(id=f"rule-{number}", priority=number, match=match, action=draw(ACTIONS))
        for match, number in zip(old, numbers(len(old)), strict=True)
    ]
    new = draw(st.permutations(pool))[: draw(st.integers(0, 10))]
    fixed = numbers(len(new)) if draw(st.booleans()) else [None] * len(new)
    return observed, [Goal(match, draw(ACTIONS), number) for match, number in zip(new, fixed, strict=True)]


def answers(rules):
    return [next((r.action for r in rules if FITTING[r.match][n]), NOT_FOUND) for n in range(len(REQUESTS))]


def steps_for(observed, goals, **options):
    arranger = Arranger(observed)
    arranger.reach(goals, **options)
    return arranger.steps


def replay(observed, steps, order=None):
    """The listener after each step, checked as AWS would check it."""
    rules = {rule.id: rule for rule in observed}
    for position in range(len(steps)) if order is None else order:
        step = steps[position]
        if step.old:
            del rules[step.rule]
        if new := step.new:
            assert 1 <= new.priority <= 2000
            assert all(rule.priority != new.priority for rule in rules.values())
            rules[step.rule] = ObservedRule(
                id=step.rule, priority=new.priority, match=new.match, action=new.action
            )
        yield sorted(rules.values(), key=lambda rule: rule.priority)


def has_gap(states, observed, goals):
    allowed = list(zip(answers(observed), answers(goals), strict=True))
    return any(
        now not in either for state in states for now, either in zip(answers(state), allowed, strict=True)
    )


@settings(max_examples=500)
@given(edits())
def test_no_write_leaves_a_gap_and_the_last_one_leaves_the_goals(edit):
    observed, goals = edit
    states = [observed, *replay(observed, steps_for(observed, goals))]
    assert not has_gap(states, observed, goals)
    assert answers(states[-1]) == answers(goals)
    assert {(r.match, r.action) for r in states[-1]} == {(g.match, g.action) for g in goals}
    assert len(states[-1]) == len(goals)
    if goals and goals[0].number:
        assert [(r.match, r.priority) for r in states[-1]] == [(g.match, g.number) for g in goals]
    assert steps_for(states[-1], goals) == []


@settings(max_examples=300)
@given(edits(), st.randoms(use_true_random=False))
def test_failed_writes_and_a_new_plan_leave_no_gap_either(edit, random):
    observed, goals = edit
    steps, landed = steps_for(observed, goals), []
    untried = list(range(len(steps)))
    while ready := [index for index in untried if set(steps[index].after) <= set(landed)]:
        untried.remove(position := random.choice(ready))
        landed += [position] if random.random() < 0.8 else []
    states = [observed, *replay(observed, steps, landed)]
    halfway = [replace(rule, id=f"kept-{rule.id}") for rule in states[-1]]
    states += replay(halfway, steps_for(halfway, goals))
    assert not has_gap(states, observed, goals)
    assert answers(states[-1]) == answers(goals)


@settings(max_examples=300)
@given(edits())
def test_at_the_quota_no_rule_is_added_and_any_gap_is_declared(edit):
    observed, goals = edit
    goals = goals[: len(observed)]
    steps = steps_for(observed, goals, full=True)
    states = [observed, *replay(observed, steps)]
    assert max(map(len, states)) == len(observed)
    assert answers(states[-1]) == answers(goals)
    assert any(step.gap for step in steps) or not has_gap(states, observed, goals)


@given(edits())
def test_a_rule_whose_match_is_still_wanted_keeps_its_id(edit):
    observed, goals = edit
    final = [observed, *replay(observed, steps_for(observed, goals))][-1]
    first_ids = {rule.match: rule.id for rule in reversed(observed)}
    assert all(rule.id == first_ids[rule.match] for rule in final if rule.match in first_ids)


@pytest.mark.parametrize(("one", "other"), [(MATCHES[n], MATCHES) for n in range(0, len(MATCHES), 7)])
def test_two_matches_overlap_exactly_when_some_request_fits_both(one, other):
    for match in other:
        assert one.overlaps(match) == any(map(all, zip(FITTING[one], FITTING[match], strict=True)))


A, B, C = map(forward, "abc")
COSTS = {
    "a new listener is numbered from 1": ([], [("/a", A), ("/b", B), ("/", C)], [(0, 1), (0, 2), (0, 3)]),
    "a new action is one update": ([("/a", A), ("/", B)], [("/a", C), ("/", B)], [(1, 1)]),
    "rules that do not overlap may be in any order": ([("/a", A), ("/b", B)], [("/b", B), ("/a", A)], []),
    "a new rule moves only what it overlaps": (
        [("/a", A), ("/b", B), ("/", C)],
        [("/new", A), ("/a", A), ("/b", B), ("/", C)],
        [(3, 4), (0, 3)],
    ),
    "leftovers go last first": ([("/a/b", A), ("/a", B), ("/", C)], [("/", C)], [(2, 0), (1, 0)]),
}


@pytest.mark.parametrize(("old", "new", "expected"), COSTS.values(), ids=list(COSTS))
def test_the_steps_as_priorities_before_and_after(old, new, expected):
    steps = steps_for(listener(*old).rules, [Goal(path(where), action) for where, action in new])
    assert [tuple(side.priority if side else 0 for side in (s.old, s.new)) for s in steps] == expected


def test_reversing_ten_overlapping_rules_takes_two_writes_for_each_at_most():
    observed = listener(*(("/" + "a" * n, Action(status=n)) for n in range(10))).rules
    assert len(steps_for(observed, [Goal(rule.match, rule.action) for rule in reversed(observed)])) <= 20


def test_priorities_stay_within_100_however_many_edits_push_them_up():
    rules = [ObservedRule(id="first", priority=1, match=Match(method="M0"), action=A)]
    for edit in range(1, 300):
        header = ((f"x-{edit}", Text.of("exact", "1", case_sensitive=False)),)
        goals = [Goal(rules[-1].match, A), Goal(Match(headers=header), B)]
        *_, rules = replay(rules, steps_for(rules, goals))
        rules = [replace(rule, id=f"rule-{rule.priority}") for rule in rules]
        assert rules[-1].priority <= 100


@pytest.mark.parametrize(("fallback", "gap"), [(C, False), (A, True)])
def test_reusing_a_rule_leaves_a_gap_only_if_what_is_behind_it_must_change_too(fallback, gap):
    observed = listener(("/a", B), ("/", C)).rules
    steps = steps_for(observed, [Goal(path("/c"), B), Goal(path("/"), fallback)], full=True)
    assert any(step.gap for step in steps) == gap


@pytest.mark.parametrize("count", [30, 60, 95, 128])
def test_steps_and_their_prerequisites_grow_no_faster_than_the_rules(count):
    observed = listener(*(("/" + "a" * n, Action(status=n)) for n in range(count))).rules
    steps = steps_for(observed, [Goal(rule.match, rule.action) for rule in reversed(observed)])
    *_, final = replay(observed, steps)
    assert [rule.match for rule in final] == [rule.match for rule in reversed(observed)]
    assert sum(1 + len(step.after) for step in steps) <= 8 * count
    assert final[-1].priority <= 100 or count > 100
