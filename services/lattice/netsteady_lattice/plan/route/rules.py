"""A route's rules as Lattice rules: one for each match, in the order in which they must be tried."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from netsteady.model.selectors import int64
from netsteady.plan import Problem
from netsteady_lattice.model.routes import GrpcMethod, HeaderMatch, Route, RouteMatch, RouteRule
from netsteady_lattice.plan.matches import MAX_TEXT, Match, Text
from netsteady_lattice.plan.observed import Parts
from netsteady_lattice.plan.route import filters
from netsteady_lattice.plan.route.backends import REFUSED, Backend, Surroundings, backend_for

MAX_PRIORITY = 2000
MAX_GROUPS = 10  # in a rule, and by default in a service
_MAX_HEADERS, _MAX_HEADER_NAME = 5, 100
_PLAIN_PATTERN = re.compile(r"(\^?)(\.\*)?((?:[^\\.^$*+?()\[\]{}|]|\\\W)+)(\.\*)?(\$?)")


class Unsupported(Exception):
    """Lattice cannot express a rule. The message says which part."""


@dataclass(frozen=True, slots=True)
class DesiredRule:
    index: int  # in the route's spec.rules
    match: Match
    backends: tuple[Backend, ...]
    number: int | None = None  # set only if annotations fix the priorities


@dataclass(frozen=True, slots=True)
class Rules:
    ordered: tuple[DesiredRule, ...] = ()
    backends: tuple[Backend, ...] = ()  # of every rule that was not dropped, in the spec's order
    dropped: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    repeated: tuple[DesiredRule, ...] = ()  # left out, since another rule with other backends has the match
    adopted: tuple[DesiredRule, ...] = ()  # those of `ordered` that keep a match which an earlier rule has
    skipped: tuple[str, ...] = ()  # a sentence for each filter that a rule in the old form skips
    plain: tuple[Match, ...] = ()  # prefixes not split at a path segment, for lack of rule quota


def rules_of(route: Route, around: Surroundings) -> Rules:
    found: list[DesiredRule] = []
    backends: list[Backend] = []
    dropped, warnings, skipped = [], [], []
    for index, rule in enumerate(route.spec.rules):
        matches, causes = _matches(route.kind, rule, around.old_form)
        part = "one of its matches is left out, since " if matches else ""
        dropped += [f"Dropped Rule {index}: {part}{cause}." for cause in causes]
        if not matches:
            continue
        warnings += filters.ignored(index, rule)
        resolved = tuple(backend_for(route, ref, around) for ref in rule.backend_refs)
        backends += resolved
        names = filters.needed(rule)
        for match in matches:
            if not names or (
                around.old_form and filters.already_skipped(route, index, match, names, around.observed)
            ):
                skipped += [filters.skipping(match, name) for name in names]
                found.append(DesiredRule(index, match, resolved))
            else:
                dropped.append(filters.refusing(index, match, names))
                lack = Problem(REFUSED, f"VPC Lattice cannot apply the filter {names[0]}")
                found.append(DesiredRule(index, match, (Backend(names[0], 1, lack),)))

    numbers, failures = _numbers(route)
    if numbers:
        found.sort(key=lambda rule: numbers[rule.index])
    else:
        found.sort(key=_grpc_precedence if route.kind == "GRPCRoute" else _http_precedence)
    firsts: dict[Match, DesiredRule] = {}
    adopted = []
    for candidate in found:
        first = firsts.setdefault(candidate.match, candidate)
        # Among equal matches, the upstream controller lets the last win. A migration must keep that.
        serving = around.inherited_rules.get(candidate.match) if around.old_form else None
        if _names(first) != serving and _names(candidate) == serving:
            firsts[candidate.match] = candidate
            adopted.append(candidate)
            warnings.append(
                f"Rule {candidate.index} repeats a match of rule {first.index}, and keeps its requests."
            )
    ordered, plain = list(firsts.values()), list[Match]()
    if route.kind == "HTTPRoute" and not around.old_form:
        ordered, plain = _by_segments(ordered, around)
    repeated = (candidate for candidate in found if _names(candidate) != _names(firsts[candidate.match]))
    warnings += [*failures, *(warning for backend in backends for warning in backend.warnings)]
    return Rules(
        ordered=tuple(_numbered(ordered, numbers) if numbers else ordered),
        backends=tuple(backends),
        dropped=tuple(dict.fromkeys(dropped)),
        warnings=tuple(dict.fromkeys(warnings)),
        repeated=tuple(repeated),
        adopted=tuple(adopted),
        skipped=tuple(dict.fromkeys(skipped)),
        plain=tuple(plain),
    )


def _names(rule: DesiredRule) -> set[str]:
    return {backend.name for backend in rule.backends}


def _by_segments(rules: Sequence[DesiredRule], around: Surroundings) -> tuple[list[DesiredRule], list[Match]]:
    """The rules with as many prefixes split as the quota allows, and those that had to stay plain."""
    observed = around.observed or Parts()
    present = {rule.match for rule in observed.rules()}
    room = max([around.rule_quota, *(len(listener.rules) for listener in observed.listeners)])
    prefixes = {rule.match: halves for rule in rules if (halves := rule.match.halves())}
    desired, split = {rule.match for rule in rules}, {}
    # A prefix that is already split stays split.
    for match, halves in sorted(prefixes.items(), key=lambda item: not present.issuperset(item[1])):
        then = desired - {match} | {*halves}
        if present.issuperset(halves) or len(then) <= max(room, len(desired)):
            desired, split[match] = then, halves
    firsts: dict[Match, DesiredRule] = {}
    for rule in rules:
        for match in split.get(rule.match, [rule.match]):
            firsts.setdefault(match, replace(rule, match=match))
    return list(firsts.values()), [match for match in prefixes if match not in split]


def _matches(kind: str, rule: RouteRule, old_form: bool) -> tuple[list[Match], list[str]]:
    """The matches that Lattice supports, and why not the others. In the old form, one drops them all."""
    if len({(r.kind, r.namespace, r.name, r.port) for r in rule.backend_refs}) > MAX_GROUPS:
        return [], [f"a rule can have at most {MAX_GROUPS} backends"]
    translate = _grpc_match if kind == "GRPCRoute" else _http_match
    matches, causes = [], []
    for match in rule.matches or (RouteMatch(),):
        try:
            matches.append(_with_headers(translate(match), match.headers, old_form))
        except Unsupported as cause:
            causes.append(str(cause))
    return ([], causes[:1]) if causes and old_form else (matches, causes)


def _http_match(match: RouteMatch) -> Match:
    if match.query_params:
        raise Unsupported("VPC Lattice cannot match query parameters")
    if match.path.type not in ("Exact", "PathPrefix"):
        raise Unsupported(f"VPC Lattice has no path match of type {match.path.type}")
    if not isinstance(match.method, str):
        raise Unsupported("an HTTP method must be a string")
    path = _path("exact" if match.path.type == "Exact" else "prefix", match.path.value)
    return Match(path, match.method)


def _grpc_match(match: RouteMatch) -> Match:
    called = match.method or GrpcMethod()
    if isinstance(called, str) or called.type != "Exact":
        raise Unsupported("VPC Lattice can match a gRPC method only exactly")
    if called.method and not called.service:
        raise Unsupported("VPC Lattice cannot match a gRPC method without its service")
    path = f"/{called.service}/{called.method}" if called.service else "/"
    return Match(_path("exact" if called.method else "prefix", path), "POST")


def _path(style: str, value: str) -> Text:
    if len(value) > MAX_TEXT or not re.fullmatch(r"/[a-zA-Z0-9@:%_+.~#?&/=-]*", value):
        limits = f"at most {MAX_TEXT} letters, digits and @:%_+.~#?&/=-"
        raise Unsupported(f"the path {value[:60]!r} must start with / and have {limits}")
    return Text.of(style, value, case_sensitive=True)


def _with_headers(match: Match, headers: Sequence[HeaderMatch], old_form: bool) -> Match:
    tests: dict[str, Text] = {}
    spelling = []
    for header in headers:
        if header.type == "RegularExpression" and not old_form:
            style, value = _plain_pattern(header.value)
        elif header.type == "Exact":
            style, value = "exact", header.value
        else:
            raise Unsupported(f"VPC Lattice has no header match of type {header.type}")
        if not 0 < len(header.name) <= _MAX_HEADER_NAME or not 0 < len(value) <= MAX_TEXT:
            raise Unsupported(
                f"a header's name has 1 to {_MAX_HEADER_NAME} characters, and its value 1 to 200"
            )
        if header.name.lower() not in tests:
            tests[header.name.lower()] = Text.of(style, value, case_sensitive=not old_form)
            spelling.append(header.name)
    if len(tests) > _MAX_HEADERS:
        raise Unsupported(f"a match can have at most {_MAX_HEADERS} headers")
    return replace(match, headers=tuple(sorted(tests.items())), spelling=tuple(spelling))


def _plain_pattern(pattern: str) -> tuple[str, str]:
    """The style and text of a regular expression that asks only for a value, a prefix or a substring."""
    if parts := _PLAIN_PATTERN.fullmatch(pattern):
        start, before, escaped, after, end = parts.groups()
        text = re.sub(r"\\(.)", r"\1", escaped)
        if not before:
            return "prefix" if after or (start and not end) else "exact", text
        if after:
            return "contains", text
    raise Unsupported(f"the regular expression {pattern[:60]!r} is more than a prefix or a substring")


def _http_precedence(rule: DesiredRule) -> tuple[int, ...]:
    match = rule.match
    return match.path.style != "exact", -len(match.path.value), not match.method, -len(match.headers)


def _grpc_precedence(rule: DesiredRule) -> tuple[int, ...]:
    service, _, method = rule.match.path.value[1:].partition("/")
    return -len(service), -len(method), -len(rule.match.headers)


def _numbers(route: Route) -> tuple[list[int], list[str]]:
    """A number for each of the route's rules if any has a priority annotation, and what was wrong."""
    given: dict[int, int] = {}
    failures = []
    for index in range(len(route.spec.rules)):
        if (text := route.metadata.note(f"rule-{index}-priority")) is None:
            continue
        given[index] = int64(text) or 0
        if not 1 <= given[index] <= MAX_PRIORITY:
            given[index] = index + 1
            wrong = f"rule-{index}-priority is {text[:20]!r}, not a number from 1 to {MAX_PRIORITY}"
            failures.append(f"The annotation {wrong}, so it counts as {index + 1}.")
    if not given:
        return [], []
    others = (index for index in range(len(route.spec.rules)) if index not in given)
    counted = {index: number for number, index in enumerate(others, given[max(given)] + 1)}
    return [number for _, number in sorted((given | counted).items())], failures


def _numbered(rules: Sequence[DesiredRule], numbers: Sequence[int]) -> list[DesiredRule]:
    """Raise each number above the one before it, leaving room at the top for those that follow."""
    numbered, previous = [], 0
    for position, rule in enumerate(rules, 1):
        previous = min(max(numbers[rule.index], previous + 1), MAX_PRIORITY - (len(rules) - position))
        numbered.append(replace(rule, number=previous))
    return numbered
