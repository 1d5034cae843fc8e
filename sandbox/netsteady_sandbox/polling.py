"""Waiting for a state, without guessing how long it takes."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
PATIENCE = 30.0


def eventually(check: Callable[[], T | None], timeout: float = PATIENCE, what: str = "") -> T:
    """Poll until `check` returns something true, and return that.

    A failed assertion, a refused connection or a missing key inside `check` counts as "not yet".
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := check():
                return result
            last = repr(result)
        except AssertionError as error:
            last = str(error)
        except (OSError, LookupError) as error:
            last = repr(error)
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {timeout:g} s: {what or 'the condition'}; last saw {last}")
        time.sleep(0.05)


def settles(read: Callable[[], object], expected: object, timeout: float = PATIENCE) -> None:
    """Poll until `read()` equals `expected`, and show both if it never does."""
    __tracebackhide__ = True

    def equal() -> bool:
        if (actual := read()) != expected:
            raise AssertionError(repr(actual))
        return True

    eventually(equal, timeout, f"expected {expected!r}")


def stays(read: Callable[[], object], expected: object, seconds: float = 2) -> None:
    """Fail if `read()` differs from `expected` at any look during `seconds`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        if (actual := read()) != expected:
            raise AssertionError(f"expected {expected!r} to last, but saw {actual!r}")
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)
