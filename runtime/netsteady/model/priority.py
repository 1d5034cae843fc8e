"""How soon work should get a worker, and its AWS calls a token."""

from enum import IntEnum


class Priority(IntEnum):
    URGENT = 0  # traffic is going to the wrong place
    CHANGE = 1  # an input changed
    POLL = 2  # waiting for something that sends no event
    BACKGROUND = 3  # start-up and drift checks: probably nothing to do
