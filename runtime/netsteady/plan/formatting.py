"""Phrases that several planners share."""

from collections.abc import Collection

_SHOWN = 3


def some_of(names: Collection[str], separator: str = ", ") -> str:
    """Short enough for a condition's message, and the same for the same set."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - _SHOWN} more" if len(ordered) > _SHOWN else ""
    return separator.join(ordered[:_SHOWN]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."
