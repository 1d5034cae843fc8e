"""Pages for the list methods of the gRPC APIs."""

import heapq
from collections.abc import Callable, Iterable
from typing import TypeVar

from netsteady.model.errors import InvalidRequest

T = TypeVar("T")

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 100, 1000


def page(items: Iterable[T], name: Callable[[T], str], size: int, token: str) -> tuple[list[T], str]:
    """One page in the order of `name`, which must be unique, and the token for the next.

    The token is the last name given, so items that come or go between calls shift nothing.
    """
    if size < 0:
        raise InvalidRequest("page_size cannot be negative")
    size = min(size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
    found = heapq.nsmallest(size + 1, (item for item in items if name(item) > token), key=name)
    return found[:size], name(found[size - 1]) if len(found) > size else ""
