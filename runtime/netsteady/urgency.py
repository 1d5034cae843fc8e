"""How soon work should get a worker, and its AWS calls a token."""

from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum


class Priority(IntEnum):
    URGENT = 0  # traffic is going to the wrong place
    CHANGE = 1  # an input changed
    POLL = 2  # waiting for something that sends no event
    BACKGROUND = 3  # start-up and drift checks: probably nothing to do


@dataclass(slots=True)
class Urgency:
    """Mutable, so that a background pass is hurried when an urgent change queues up behind it."""

    priority: Priority


_current: ContextVar[Urgency] = ContextVar("urgency")


def current_urgency() -> Urgency:
    """That of the running pass. Callers outside any pass, such as webhooks, have somebody waiting."""
    return _current.get(None) or Urgency(Priority.CHANGE)


def set_urgency(urgency: Urgency) -> None:
    _current.set(urgency)
