"""Ways to make one API hang, slow down, fail or deny, each until it is ended."""

import re
import threading
from collections.abc import Callable
from typing import Self

from .calls import Call, Hangup
from .services import denied, require_service, server_error

Effect = Callable[[Call, threading.Event], object]


class Fault:
    """In force from the moment it is made until `end`, or the end of a `with` block."""

    def __init__(self, service: str, operations: str, key: str, effect: Effect) -> None:
        require_service(service)
        self.struck: list[Call] = []
        self.ended = threading.Event()
        self._service, self._operations, self._key, self._effect = service, operations, key, effect

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def end(self) -> None:
        self.ended.set()

    def strike(self, call: Call) -> None:
        named = call.service == self._service and re.match(self._operations, call.operation)
        if named and self._key in ("", call.key) and not self.ended.is_set():
            self.struck.append(call)
            self._effect(call, self.ended)


class Faults:
    """`service` is a signing name, and `operations` a regular expression that their names start with.
    With a `key`, only the calls that carry that access key are struck."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []

    def hang(self, service: str, operations: str = "", *, key: str = "") -> Fault:
        """No reply comes. When the fault ends, the connections close, and none of those calls took effect."""

        def hang(call: Call, ended: threading.Event) -> None:
            ended.wait()
            raise Hangup

        return self._add(Fault(service, operations, key, hang))

    def slow(self, service: str, operations: str = "", *, seconds: float, key: str = "") -> Fault:
        """Each call waits before it takes effect, and takes effect even if its caller has given up."""
        return self._add(Fault(service, operations, key, lambda call, ended: ended.wait(seconds)))

    def deny(self, service: str, operations: str = "", *, key: str = "") -> Fault:
        def deny(call: Call, ended: threading.Event) -> None:
            raise denied(call, f"Not authorized to perform: {call.operation}")

        return self._add(Fault(service, operations, key, deny))

    def fail(self, service: str, operations: str = "", *, key: str = "") -> Fault:
        """Each call gets its service's HTTP 500."""

        def fail(call: Call, ended: threading.Event) -> None:
            raise server_error(call)

        return self._add(Fault(service, operations, key, fail))

    def strike(self, call: Call) -> None:
        for fault in self._faults:
            fault.strike(call)

    def end(self) -> None:
        for fault in self._faults:
            fault.end()

    def _add(self, fault: Fault) -> Fault:
        self._faults = [*(fault for fault in self._faults if not fault.ended.is_set()), fault]
        return fault
