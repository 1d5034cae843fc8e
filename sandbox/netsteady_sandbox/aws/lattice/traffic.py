"""What a listener does with a request."""

from dataclasses import dataclass, field

from ..calls import Json


@dataclass(frozen=True, order=True)
class Share:
    """One group of a forward action. Group ids are arbitrary, so comparisons leave them out."""

    weight: int
    targets: tuple[str, ...]  # "address:port", sorted; draining ones are left out
    group: str = field(default="", compare=False, repr=False)


Answer = int | list[Share] | None  # a fixed status, a forward, or nothing listening


def matches(rule: Json, method: str, path: str, headers: dict[str, str]) -> bool:
    wanted = rule.get("match", {}).get("httpMatch", {})
    sent = {name.lower(): value for name, value in headers.items()}
    return (
        wanted.get("method", method) == method
        and ("pathMatch" not in wanted or _fits(wanted["pathMatch"], path))
        and all(_fits(h, sent.get(h["name"].lower())) for h in wanted.get("headerMatches", ()))
    )


def _fits(condition: Json, text: str | None) -> bool:
    ((style, value),) = condition["match"].items()
    if text is None:
        return False
    if not condition["caseSensitive"]:
        text, value = text.lower(), value.lower()
    outcomes = {"exact": text == value, "prefix": text.startswith(value), "contains": value in text}
    return bool(outcomes[style])
