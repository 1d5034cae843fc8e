"""What a service asks the gateway to watch, and how that watch is doing."""

from dataclasses import dataclass
from enum import StrEnum

from netsteady.model.resources import Resource


class State(StrEnum):
    SYNCING = "syncing"
    SYNCED = "synced"
    NOT_SERVED = "not_served"  # there is no such API just now; any objects keep their last values
    FORBIDDEN = "forbidden"
    STALE = "stale"  # the watch failed and has not resumed


@dataclass(frozen=True, slots=True)
class Scope:
    """Which objects: one watch at the gateway, shared by all who ask for the same."""

    resource: Resource
    namespace: str = ""
    name: str = ""
    labels: tuple[tuple[str, str | None], ...] = ()  # a value of None asks only that the label exist

    def __str__(self) -> str:
        where = "/".join(filter(None, (self.namespace, self.name)))
        return " ".join(filter(None, (str(self.resource), where, self.selectors().get("labelSelector"))))

    def selectors(self) -> dict[str, str]:
        """As query parameters."""
        labels = ",".join(key if value is None else f"{key}={value}" for key, value in self.labels)
        name = "".join(f"\\{character}" if character in "\\,=" else character for character in self.name)
        found = {"labelSelector": labels, "fieldSelector": name and f"metadata.name={name}"}
        return {parameter: text for parameter, text in found.items() if text}

    def may_hold(self, namespace: str, name: str) -> bool:
        return self.namespace in ("", namespace) and self.name in ("", name)

    def selects(self, labels: dict[str, str]) -> bool:
        return all(key in labels and value in (None, labels[key]) for key, value in self.labels)
