"""A route's rules as Lattice rules: one for each match, in the order in which they must be tried."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from netsteady.model.selectors import int64
from netsteady_lattice.model import BackendRef, GrpcMethod, Route, RouteMatch, RouteRule
from netsteady_lattice.plan.matches import Match, Text
from netsteady_lattice.plan.route.backends import Backend

MAX_PRIORITY = 2000
MAX_GROUPS = 10  # in a rule, and by default in a service
_MAX_HEADERS, _MAX_HEADER_NAME, _MAX_TEXT = 5, 100, 200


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


def rules_of(
    route: Route,
    resolve: Callable[[BackendRef], Backend],
    conformant: bool = False,
    inherited: Mapping[Match, Set[str]] | None = None,
) -> Rules:
    """`inherited` has the backends that each rule forwards to, of those that the old controller wrote."""
    found: list[DesiredRule] = []
    backends: list[Backend] = []
    dropped, warnings = [], []
    for index, rule in enumerate(route.spec.rules):
        try:
            matches = _matches(route.kind, rule)
        except Unsupported as cause:
            dropped.append(f"Dropped Rule {index}: {cause}.")
            continue
        if rule.filters or rule.timeouts or any(ref.filters for ref in rule.backend_refs):
            warnings.append(f"Rule {index} has filters or timeouts, which VPC Lattice cannot apply.")
        resolved = tuple(map(resolve, rule.backend_refs))
        backends += resolved
        found += [DesiredRule(index, match, resolved) for match in matches]

    numbers, failures = _numbers(route)
    if numbers:
        found.sort(key=lambda rule: numbers[rule.index])
    else:
        found.sort(key=_grpc_precedence if route.kind == "GRPCRoute" else _http_precedence)
    if conformant:
        found = [
            replace(rule, match=match) for rule in found for match in _as_specified(rule.match, route.kind)
        ]
    firsts: dict[Match, DesiredRule] = {}
    adopted = []
    for candidate in found:
        first = firsts.setdefault(candidate.match, candidate)
        # Of equal matches, the controller that we replace lets the last win. A switch must not undo that.
        serving = None if conformant else (inherited or {}).get(candidate.match)
        if _names(first) != serving and _names(candidate) == serving:
            firsts[candidate.match] = candidate
            adopted.append(candidate)
            warnings.append(
                f"Rule {candidate.index} repeats a match of rule {first.index}, and keeps its requests."
            )
    ordered = _numbered(list(firsts.values()), numbers) if numbers else firsts.values()
    repeated = (
        candidate
        for candidate in found
        if candidate is not firsts[candidate.match] and _names(candidate) != _names(firsts[candidate.match])
    )
    warnings += [*failures, *(warning for backend in backends for warning in backend.warnings)]
    return Rules(
        (*ordered,), (*backends,), (*dropped,), (*dict.fromkeys(warnings),), (*repeated,), (*adopted,)
    )


def _names(rule: DesiredRule) -> set[str]:
    return {backend.name for backend in rule.backends}


def _as_specified(match: Match, kind: str) -> list[Match]:
    """Header values are compared with their case, and a prefix ends where a path segment does."""
    headers = (
        (name, Text.of(test.style, test.spelling, case_sensitive=True)) for name, test in match.headers
    )
    match, stem = replace(match, headers=tuple(headers)), match.path.value.rstrip("/")
    if kind == "GRPCRoute" or match.path.style == "exact" or not stem or len(stem) == _MAX_TEXT:
        return [match]
    return [replace(match, path=_path(*path)) for path in (("exact", stem), ("prefix", f"{stem}/"))]


def _matches(kind: str, rule: RouteRule) -> list[Match]:
    if len({(r.kind, r.namespace, r.name, r.port) for r in rule.backend_refs}) > MAX_GROUPS:
        raise Unsupported(f"a rule can have at most {MAX_GROUPS} backends")
    translate = _grpc_match if kind == "GRPCRoute" else _http_match
    return [translate(match) for match in rule.matches or (RouteMatch(),)]


def _http_match(match: RouteMatch) -> Match:
    if match.query_params:
        raise Unsupported("VPC Lattice cannot match query parameters")
    if match.path.type not in ("Exact", "PathPrefix"):
        raise Unsupported(f"VPC Lattice has no path match of type {match.path.type}")
    if not isinstance(match.method, str):
        raise Unsupported("an HTTP method must be a string")
    path = _path("exact" if match.path.type == "Exact" else "prefix", match.path.value)
    return _with_headers(path, match.method, match)


def _grpc_match(match: RouteMatch) -> Match:
    called = match.method or GrpcMethod()
    if isinstance(called, str) or called.type != "Exact":
        raise Unsupported("VPC Lattice can match a gRPC method only exactly")
    if called.method and not called.service:
        raise Unsupported("VPC Lattice cannot match a gRPC method without its service")
    path = f"/{called.service}/{called.method}" if called.service else "/"
    return _with_headers(_path("exact" if called.method else "prefix", path), "POST", match)


def _path(style: str, value: str) -> Text:
    if len(value) > _MAX_TEXT or not re.fullmatch(r"/[a-zA-Z0-9@:%_+.~#?&/=-]*", value):
        limits = f"at most {_MAX_TEXT} letters, digits and @:%_+.~#?&/=-"
        raise Unsupported(f"the path {value[:60]!r} must start with / and have {limits}")
    return Text.of(style, value, case_sensitive=True)


def _with_headers(path: Text, method: str, match: RouteMatch) -> Match:
    tests: dict[str, Text] = {}
    spelling = []
    for header in match.headers:
        if header.type != "Exact":
            raise Unsupported(f"VPC Lattice has no header match of type {header.type}")
        if not 0 < len(header.name) <= _MAX_HEADER_NAME or not 0 < len(header.value) <= _MAX_TEXT:
            raise Unsupported(
                f"a header's name has 1 to {_MAX_HEADER_NAME} characters, and its value 1 to 200"
            )
        if header.name.lower() not in tests:
            tests[header.name.lower()] = Text.of("exact", header.value, case_sensitive=False)
            spelling.append(header.name)
    if len(tests) > _MAX_HEADERS:
        raise Unsupported(f"a match can have at most {_MAX_HEADERS} headers")
    return Match(path, method, tuple(sorted(tests.items())), tuple(spelling))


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
