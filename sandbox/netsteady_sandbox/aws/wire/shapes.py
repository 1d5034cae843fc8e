"""Holds requests and replies to the shapes of the model."""

import re
from datetime import UTC, datetime
from typing import Any

from ..services import Shape
from .messages import Malformed

_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "blob": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float, str),
}


def _check(condition: object, where: str, problem: str) -> None:
    if not condition:
        raise Malformed(f"{where} {problem}")


def validate(value: Any, shape: Shape, where: str) -> None:
    """boto3 checks types and minimums only; AWS also checks maximums, patterns and enums."""
    limits = shape.metadata
    _check(type(value) in _TYPES[shape.type_name], where, f"is not of type {shape.type_name}")
    size = value if isinstance(value, int | float) else len(value)
    _check(size >= limits.get("min", size), where, f"is below the minimum of {limits.get('min')}")
    _check(size <= limits.get("max", size), where, f"is above the maximum of {limits.get('max')}")
    if shape.type_name == "structure":
        _check(not limits.get("union") or size == 1, where, "takes exactly one member")
        for name in shape.required_members:
            _check(name in value, where, f"lacks {name}")
        for name, member in value.items():
            _check(name in shape.members, where, f"has no member {name}")
            validate(member, shape.members[name], f"{where}.{name}")
    elif shape.type_name == "list":
        for item in value:
            validate(item, shape.member, f"{where}[]")
    elif shape.type_name == "map":
        for key, item in value.items():
            validate(key, shape.key, f"a key of {where}")
            validate(item, shape.value, f"{where}[{key}]")
    elif shape.type_name == "string":
        _check(value in limits.get("enum", [value]), where, f"cannot be {value!r}")
        pattern = limits.get("pattern")
        # The patterns are Java's: \w is ASCII there, and Python cannot read its \p{...} classes.
        if pattern and r"\p" not in pattern:
            _check(re.fullmatch(pattern, value, re.ASCII), where, f"cannot be {value!r}")


def project(value: Any, shape: Shape) -> Any:
    """A copy with only what the shape has, so that a summary says no more than AWS's would."""
    if shape.type_name == "structure":
        members = shape.members
        return {k: project(v, members[k]) for k, v in value.items() if v is not None and k in members}
    if shape.type_name == "list":
        return [project(item, shape.member) for item in value]
    if shape.type_name == "map":
        return {key: project(item, shape.value) for key, item in value.items()}
    if shape.type_name == "timestamp":
        return _timestamp(value, shape)
    return value


def _timestamp(seconds: float, shape: Shape) -> float | str:
    if shape.serialization.get("timestampFormat") == "iso8601":
        return iso8601(seconds)
    return seconds


def iso8601(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
