"""What a Lattice rule matches and does, in a form that compares by meaning."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from netsteady.model.objects import Json
from netsteady.plan import Ref

GroupId = str | Ref  # a Ref while the group is still to be created
MAX_TEXT = 200  # of a path, or a header's value


@dataclass(frozen=True, slots=True)
class Request:
    path: str = "/"
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case


@dataclass(frozen=True, slots=True, order=True)
class Text:
    """A test of a path or a header's value. Build one with `of`."""

    style: str  # exact, prefix or contains
    value: str  # in lower case, unless case matters
    case_sensitive: bool
    spelling: str = field(compare=False)

    @classmethod
    def of(cls, style: str, value: str, *, case_sensitive: bool) -> "Text":
        return cls(style, value if case_sensitive else value.lower(), case_sensitive, value)

    @classmethod
    def from_api(cls, condition: Json) -> "Text":
        ((style, value),) = condition["match"].items()
        return cls.of(style, value, case_sensitive=condition.get("caseSensitive", False))

    def to_api(self) -> Json:
        return {"match": {self.style: self.spelling}, "caseSensitive": self.case_sensitive}

    def fits(self, text: str | None) -> bool:
        if text is None:
            return False
        text = text if self.case_sensitive else text.lower()
        if self.style == "exact":
            return text == self.value
        return text.startswith(self.value) if self.style == "prefix" else self.value in text

    def overlaps(self, other: "Text") -> bool:
        """False only if no text fits both."""
        if "contains" in (self.style, other.style):
            return True
        one, two = self.value, other.value
        if self.case_sensitive != other.case_sensitive:
            one, two = one.lower(), two.lower()
        return (
            one == two
            or (self.style == "prefix" and two.startswith(one))
            or (other.style == "prefix" and one.startswith(two))
        )


ANY_PATH = Text.of("prefix", "/", case_sensitive=True)


@dataclass(frozen=True, slots=True)
class Match:
    path: Text = ANY_PATH
    method: str = ""
    headers: tuple[tuple[str, Text], ...] = ()  # sorted; names in lower case
    # The header names as the route spells and orders them. The upstream controller identifies rules by that.
    spelling: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_api(cls, match: Json) -> "Match":
        http = match.get("httpMatch", {})
        headers = http.get("headerMatches", ())
        tests = sorted((header["name"].lower(), Text.from_api(header)) for header in headers)
        path = Text.from_api(http["pathMatch"]) if "pathMatch" in http else ANY_PATH
        return cls(path, http.get("method", ""), tuple(tests), tuple(header["name"] for header in headers))

    def to_api(self) -> Json:
        spelt = {name.lower(): (position, name) for position, name in enumerate(self.spelling)}
        ordered = sorted((spelt.get(name, (0, name)), test) for name, test in self.headers)
        headers = [{"name": name} | test.to_api() for (_, name), test in ordered]
        parts = {"pathMatch": self.path.to_api(), "method": self.method, "headerMatches": headers}
        return {"httpMatch": {name: part for name, part in parts.items() if part}}

    def __str__(self) -> str:
        path = self.path.spelling + ("*" if self.path.style == "prefix" else "")
        signs = {"exact": "=", "prefix": "^=", "contains": "*="}
        headers = (f"[{name}{signs[test.style]}{test.spelling}]" for name, test in self.headers)
        return " ".join(filter(None, (self.method, path, *headers)))

    def halves(self) -> list["Match"]:
        """A Gateway API prefix ends where a path segment does. In Lattice that takes two rules: /a and /a/*.

        Empty if this match needs no splitting.
        """
        stem = self.path.value.rstrip("/")
        if self.path.style == "exact" or not stem or len(stem) == MAX_TEXT:
            return []
        paths = ("exact", stem), ("prefix", f"{stem}/")
        return [replace(self, path=Text.of(style, value, case_sensitive=True)) for style, value in paths]

    def fits(self, request: Request) -> bool:
        return (
            self.method in ("", request.method)
            and self.path.fits(request.path)
            and all(test.fits(request.headers.get(name)) for name, test in self.headers)
        )

    def overlaps(self, other: "Match") -> bool:
        """Whether some request may fit both, so that their order matters."""
        if self.method and other.method and self.method != other.method:
            return False
        for name, test in self.headers:
            for same, other_test in other.headers:
                if name == same and not test.overlaps(other_test):
                    return False
        return self.path.overlaps(other.path)


def plainest_request(matches: Iterable[Match]) -> Request:
    """A request that fits all these overlapping matches, and as few other matches as possible."""
    matches = list(matches)
    path = max((match.path for match in matches), key=lambda text: (text.style == "exact", len(text.value)))
    return Request(
        path.value if path.style == "exact" else f"{path.value}\0",
        max(match.method for match in matches),
        {name: test.value for match in matches for name, test in match.headers},
    )


@dataclass(frozen=True, slots=True)
class Action:
    """Forward by weight or, with no groups, answer with `status`."""

    weights: frozenset[tuple[GroupId, int]] = frozenset()
    status: int = 0

    @classmethod
    def from_api(cls, action: Json) -> "Action":
        if "fixedResponse" in action:
            return cls(status=action["fixedResponse"]["statusCode"])
        # The API takes an ARN or an id, and lets a lone group go without a weight.
        entries = action["forward"]["targetGroups"]
        return cls(
            frozenset((e["targetGroupIdentifier"].rpartition("/")[2], e.get("weight", 100)) for e in entries)
        )

    def to_api(self) -> Json:
        if not self.weights:
            return {"fixedResponse": {"statusCode": self.status}}
        entries = [{"targetGroupIdentifier": group, "weight": weight} for group, weight in self.shares]
        return {"forward": {"targetGroups": entries}}

    @property
    def shares(self) -> list[tuple[GroupId, int]]:
        return sorted(self.weights, key=str)

    def spelt(self, names: Mapping[GroupId, str]) -> str:
        return ", ".join(f"{names.get(group, group)} (weight {weight})" for group, weight in self.shares)

    @property
    def groups(self) -> set[GroupId]:
        return {group for group, _ in self.weights}

    @property
    def receiving(self) -> set[GroupId]:
        """The groups that get any requests."""
        return {group for group, weight in self.weights if weight}


NOT_FOUND = Action(status=404)
