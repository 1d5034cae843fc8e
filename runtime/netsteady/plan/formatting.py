"""Phrases that several planners share."""

from collections.abc import Collection
from heapq import nsmallest


def some_of(names: Collection[str], separator: str = ", ", shown: int = 3) -> str:
    """Short enough for a condition's message, and the same for the same set."""
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return separator.join(nsmallest(shown, names)) + rest


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."
