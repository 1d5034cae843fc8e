"""The `Filters` parameter of EC2's Describe calls."""

from collections.abc import Iterable, Mapping
from typing import Any


def filters(values: Mapping[str, Iterable[str]]) -> dict[str, Any]:
    return {"Filters": [{"Name": name, "Values": list(allowed)} for name, allowed in values.items()]}
