"""The priority of the running reconcile, which its AWS calls inherit."""

from contextvars import ContextVar
from dataclasses import dataclass

from netsteady.model.priority import Priority


@dataclass(slots=True)
class CurrentPriority:
    """Mutable, so that a background reconcile is hurried when an urgent change queues up behind it."""

    priority: Priority


_current: ContextVar[CurrentPriority] = ContextVar("priority")


def current_priority() -> CurrentPriority:
    """The running reconcile's priority. Callers outside one, such as webhooks, have a client waiting."""
    return _current.get(None) or CurrentPriority(Priority.CHANGE)


def set_priority(priority: CurrentPriority) -> None:
    _current.set(priority)
