"""Waiting, at a pace that leaves the CPU to the cluster."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

from netsteady_sandbox.polling import eventually

PATIENCE = 240
log = logging.getLogger("e2e")


def until(check, what, timeout=PATIENCE, pause=1):
    """Like `eventually`, with a longer bound and `pause` seconds between looks."""
    first = True

    def look():
        nonlocal first
        time.sleep(0 if first else pause)
        first = False
        return check()

    began = time.monotonic()
    try:
        return eventually(look, timeout, what)
    finally:
        log.info("%5.1f s  %s", time.monotonic() - began, what)


def equal(read, expected, what, **options):
    def check():
        assert (actual := read()) == expected, f"{actual!r}, and not {expected!r}"
        return True

    until(check, what, **options)


def together(function, items, at_once=None):
    """The function's result for each item, all worked on at the same time."""
    items = list(items)
    with ThreadPoolExecutor(at_once or max(len(items), 1)) as pool:
        return list(pool.map(function, items))
