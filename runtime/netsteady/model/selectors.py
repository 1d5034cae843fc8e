"""Label selectors and node selector requirements."""

import re
from collections.abc import Mapping

from netsteady.model.objects import Model

_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DNS_PART = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_MAX_PREFIX = 253


def is_qualified_name(text: str) -> bool:
    """Whether this is legal as a label key or a condition type."""
    prefix, slash, name = text.rpartition("/")
    if slash and (len(prefix) > _MAX_PREFIX or not re.fullmatch(rf"{_DNS_PART}(\.{_DNS_PART})*", prefix)):
        return False
    return bool(re.fullmatch(_NAME, name))


def is_label_value(text: str) -> bool:
    return not text or bool(re.fullmatch(_NAME, text))


def int64(text: str) -> int | None:
    """Go's ParseInt in base 10, which is stricter than `int`."""
    found = re.fullmatch(r"([+-]?)0*([0-9]{1,19})", text)
    number = int(found[1] + found[2]) if found else None
    return number if number is not None and -(2**63) <= number < 2**63 else None


class Requirement(Model, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None

    def problem(self, *, ordering: bool = False) -> str:
        """Why this is invalid, if it is. Only node selectors allow `ordering`: Gt and Lt."""
        values = self.values or ()
        if not is_qualified_name(self.key):
            return f"{self.key!r} is not a legal label key"
        if self.operator in ("In", "NotIn"):
            if not values:
                return f"{self.operator} on {self.key} needs at least one value"
        elif self.operator in ("Exists", "DoesNotExist"):
            if values:
                return f"{self.operator} on {self.key} takes no values"
        elif ordering and self.operator in ("Gt", "Lt"):
            if len(values) != 1 or int64(values[0]) is None:
                return f"{self.operator} on {self.key} needs exactly one integer"
        else:
            return f"{self.operator!r} is not a selector operator"
        return next((f"{v!r} is not a legal label value" for v in values if not is_label_value(v)), "")

    def matches(self, labels: Mapping[str, str]) -> bool:
        value, values = labels.get(self.key), self.values or ()
        match self.operator:
            case "In":
                return value in values
            case "NotIn":
                return value not in values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and values:
                have, bound = int64(value), int64(values[0])
                if have is not None and bound is not None:
                    return have > bound if self.operator == "Gt" else have < bound
        return False


class LabelSelector(Model, frozen=True):
    """An empty one matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def problem(self) -> str:
        return next(filter(None, (expression.problem() for expression in self.match_expressions)), "")

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            expression.matches(labels) for expression in self.match_expressions
        )
