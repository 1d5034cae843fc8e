"""One kind's OpenAPI schema, as the API server publishes it: defaults, list keys and plain mistakes. Pure."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from netsteady.model.objects import Json

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
}


@dataclass(frozen=True, slots=True)
class Schema:
    """An empty one allows anything."""

    node: Mapping[str, Any]
    definitions: Mapping[str, Any]

    @classmethod
    def of_kind(cls, document: Json, kind: str) -> "Schema | None":
        definitions = document.get("components", {}).get("schemas", {})
        for node in definitions.values():
            if any(declared["kind"] == kind for declared in node.get("x-kubernetes-group-version-kind", ())):
                return cls(node, definitions)
        return None

    def field(self, name: str) -> "Schema":
        others = self.node.get("additionalProperties")
        return self._resolved(self.node.get("properties", {}).get(name, others))

    @property
    def items(self) -> "Schema":
        return self._resolved(self.node.get("items"))

    @property
    def merge_key(self) -> str:
        """For a list of a built-in kind whose items are merged, the field that pairs them up."""
        return str(self.node.get("x-kubernetes-patch-merge-key", ""))

    def with_defaults(self, value: Any, *, built_in: bool) -> Any:
        if isinstance(value, list):
            return [self.items.with_defaults(item, built_in=built_in) for item in value]
        if not isinstance(value, dict):
            return value
        defaults = {
            name: copy.deepcopy(node["default"])
            for name, node in self.node.get("properties", {}).items()
            # Built-in kinds publish Go's zero values as defaults, and the server stores none of them.
            if "default" in node and name not in value and (node["default"] or not built_in)
        }
        fields = (value | defaults).items()
        return {name: self.field(name).with_defaults(inner, built_in=built_in) for name, inner in fields}

    def mistakes(self, value: Any, path: str = "") -> Iterator[str]:
        """What would make the server refuse it, short of patterns, bounds and CEL rules."""
        node, desired = self.node, self.node.get("type", "")
        if value is None:  # Go writes an empty list or an unset time so
            return
        if desired in _TYPES and type(value) not in _TYPES[desired]:
            yield f"{path} must be of type {desired}, and is {str(value)[:60]!r}"
        elif "enum" in node and value not in node["enum"]:
            yield f"{path} cannot be {str(value)[:60]!r}; use {', '.join(map(str, node['enum']))}"
        elif isinstance(value, list):
            for position, item in enumerate(value):
                yield from self.items.mistakes(item, f"{path}[{position}]")
        elif isinstance(value, dict):
            prefix = f"{path}." if path else ""
            is_open = "additionalProperties" in node or node.get("x-kubernetes-preserve-unknown-fields")
            for name, inner in value.items():
                if "properties" in node and name not in node["properties"] and not is_open:
                    yield f"there is no field {prefix}{name[:100]}"
                else:
                    yield from self.field(name).mistakes(inner, prefix + name)
            missing = (name for name in node.get("required", ()) if name not in value)
            yield from (f"{prefix}{name} is required" for name in missing)

    def _resolved(self, node: Any) -> "Schema":
        node = node if isinstance(node, dict) else {}
        reference = (node.get("allOf") or [node])[0].get("$ref", "")
        return Schema(self.definitions.get(reference.rpartition("/")[2], {}) | node, self.definitions)
