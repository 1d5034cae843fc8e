"""IAM's policy language: what a set of documents says about one action on one resource."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from ..calls import Json

Decision = Literal["allowed", "explicitDeny", "implicitDeny"]

ALLOW_ALL: Json = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}],
}

_MEMBERS = {"Sid", "Effect", "Action", "NotAction", "Resource", "NotResource", "Condition"}
# Each comparison, and whether the operator holds when it does not.
_OPERATORS: dict[str, tuple[Callable[[str, str], bool], bool]] = {
    "StringEquals": (operator.eq, False),
    "StringNotEquals": (operator.eq, True),
    "StringLike": (fnmatchcase, False),
    "StringNotLike": (fnmatchcase, True),
    "ArnEquals": (fnmatchcase, False),
    "ArnLike": (fnmatchcase, False),
}


@dataclass(frozen=True)
class Access:
    action: str  # such as ec2:DescribeSubnets
    resource: str = "*"
    context: Mapping[str, str] = field(default_factory=dict)  # by condition key


def validate(policy: Json) -> None:
    """Raises ValueError for what IAM would refuse, and for what `decide` could not judge."""
    for statement in listed(policy.get("Statement", {})):
        if unknown := statement.keys() - _MEMBERS:
            raise ValueError(f"a statement of an identity policy has no member {min(unknown)}")
        if statement.get("Effect") not in ("Allow", "Deny"):
            raise ValueError("a statement's Effect is Allow or Deny")
        for member in ("Action", "Resource"):
            if bool(statement.get(member)) == bool(statement.get(f"Not{member}")):
                raise ValueError(f"a statement needs either {member} or Not{member}")
        for name in statement.get("Condition", {}):
            if name != "Null" and name.removesuffix("IfExists") not in _OPERATORS:
                raise ValueError(f"the sandbox does not implement the condition {name}")


def decide(policies: Iterable[Json], access: Access) -> Decision:
    statements = (statement for policy in policies for statement in listed(policy["Statement"]))
    effects = {statement["Effect"] for statement in statements if _applies(statement, access)}
    return "explicitDeny" if "Deny" in effects else "allowed" if effects else "implicitDeny"


def listed(value: Any) -> list[Any]:
    """Wherever a policy takes a list, it takes one value too."""
    return value if isinstance(value, list) else [value]


def _applies(statement: Json, access: Access) -> bool:
    return (
        _covers(statement, "Action", lambda pattern: fnmatchcase(access.action.lower(), pattern.lower()))
        and _covers(statement, "Resource", lambda pattern: fnmatchcase(access.resource, pattern))
        and all(
            _holds(name, access.context.get(key), listed(values))
            for name, tests in statement.get("Condition", {}).items()
            for key, values in tests.items()
        )
    )


def _covers(statement: Json, member: str, fits: Callable[[str], bool]) -> bool:
    if member in statement:
        return any(map(fits, listed(statement[member])))
    return not any(map(fits, listed(statement[f"Not{member}"])))


def _holds(name: str, value: str | None, wanted: list[Any]) -> bool:
    if name == "Null":
        return (value is None) == (str(wanted[0]).lower() == "true")
    compare, negated = _OPERATORS[name.removesuffix("IfExists")]
    if value is None:
        return negated or name.endswith("IfExists")
    return any(compare(value, expected) for expected in wanted) != negated
