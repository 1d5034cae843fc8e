"""Targets that are being registered, or have just been, and that no read of their group has listed yet."""

import time
from collections.abc import Container, Iterable


class Unlisted:
    """Shared by the reconcilers, since it must outlive a binding that is deleted as soon as it is made."""

    def __init__(self) -> None:
        self._until: dict[str, dict[str, float]] = {}  # by the group's ARN and the target's name

    def expect(self, arn: str, names: Iterable[str], seconds: float) -> None:
        now = time.monotonic()
        self._until = {
            group: deadlines for group, deadlines in self._until.items() if max(deadlines.values()) > now
        }
        if expected := dict.fromkeys(names, now + seconds):
            self._until[arn] = self._until.get(arn, {}) | expected

    def saw(self, arn: str, listed: Container[str]) -> None:
        if rest := {name: at for name, at in self._until.pop(arn, {}).items() if name not in listed}:
            self._until[arn] = rest

    def of(self, arn: str) -> set[str]:
        now = time.monotonic()
        return {name for name, until in self._until.get(arn, {}).items() if until > now}
