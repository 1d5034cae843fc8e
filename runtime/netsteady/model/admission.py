"""What an admission webhook is asked, and what it answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from netsteady.model.objects import Model


class AdmissionRequest(Model, frozen=True):
    uid: str
    operation: str = ""
    namespace: str = ""  # the object itself may have neither namespace nor name yet
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class AdmissionResponse:
    denial: str = ""  # empty admits the object
    patch: Sequence[dict[str, Any]] = ()
    warnings: Sequence[str] = ()


class Undecided(Exception):
    """The webhook cannot answer yet, so the API server applies the hook's failure policy."""


# May raise msgspec.ValidationError for an object of the wrong shape, which is answered with a 400.
Webhook = Callable[[AdmissionRequest], Awaitable[AdmissionResponse]]
