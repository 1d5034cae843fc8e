"""HTTP messages, and what a wire format does with them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from email.message import Message
from typing import Any

from ..calls import Json, Refusal
from ..services import Operation


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


class Malformed(ValueError):
    """The request does not fit the service's model."""


class Protocol(ABC):
    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def parse(self, request: Request) -> tuple[Operation, Json]:
        """The operation and its parameters, not yet validated. Raises ValueError if there are none."""

    @abstractmethod
    def reply(self, operation: Operation, result: Json) -> Response: ...

    @abstractmethod
    def error(self, refusal: Refusal) -> Response: ...

    def code(self, refusal: Refusal) -> str:
        return refusal.code

    def _status(self, refusal: Refusal) -> int:
        shape = self.model.shape_for_error_code(self.code(refusal))
        modelled: int = shape.metadata.get("error", {}).get("httpStatusCode", 400) if shape else 400
        return refusal.status or modelled

    def _operation(self, name: str) -> Operation:
        if name not in self.model.operation_names:
            raise Malformed(f"there is no operation {name!r}")
        return self.model.operation_model(name)
