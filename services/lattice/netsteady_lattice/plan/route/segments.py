"""A Gateway API prefix ends where a path segment does. In Lattice that takes two rules: /a, and /a/*."""

from collections.abc import Sequence
from dataclasses import replace

from netsteady_lattice.plan.matches import MAX_TEXT, Match, Text
from netsteady_lattice.plan.observed import Parts


def halves(match: Match) -> list[Match]:
    """The two Lattice matches for a prefix, or none if the match needs no splitting."""
    stem = match.path.value.rstrip("/")
    if match.path.style == "exact" or not stem or len(stem) == MAX_TEXT:
        return []
    paths = ("exact", stem), ("prefix", f"{stem}/")
    return [replace(match, path=Text.of(style, value, case_sensitive=True)) for style, value in paths]


def split(matches: Sequence[Match], observed: Parts | None, quota: int) -> dict[Match, list[Match]]:
    """Split as many matches as the rule quota allows. A match that is already split stays split."""
    present = {rule.match for rule in observed.rules()} if observed else set()
    room = max([quota, *(len(listener.rules) for listener in (observed.listeners if observed else ()))])
    prefixes = {match: two for match in matches if (two := halves(match))}
    desired, chosen = set(matches), {}
    for match, two in sorted(prefixes.items(), key=lambda item: not present.issuperset(item[1])):
        then = desired - {match} | {*two}
        if present.issuperset(two) or len(then) <= max(room, len(desired)):
            desired, chosen[match] = then, two
    return chosen
