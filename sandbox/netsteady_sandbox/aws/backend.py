"""What the stand-ins have in common."""

import copy
import threading
from collections.abc import Callable, Mapping

from botocore import xform_name

from .calls import OWN_KEY, Call, Json, Refusal


class Backend:
    """Serves an operation such as GetRule with the method `_get_rule`.

    The method gets its own copy of parameters that have passed the model's checks. It may return more
    than AWS would: the reply is cut down to the model's output before `lock` is released.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.read_lag = 0.0  # seconds for which the product's reads miss a write
        self._call: Call  # the one being served, valid while `lock` is held

    def describe(self, identifier: str) -> tuple[str, Mapping[str, str]]:
        """The ARN and tags of what a call names, for IAM's policies."""
        return identifier, {}

    def perform(self, call: Call) -> Json:
        handler: Callable[[Json], Json | None] | None = getattr(self, f"_{xform_name(call.operation)}", None)
        if handler is None:
            raise Refusal("AccessDenied", f"the sandbox does not implement {call.operation}", 403)
        self._call = call
        reply = handler(copy.deepcopy(call.params)) or {}
        call.applied = True
        return reply

    @property
    def _may_lag(self) -> bool:
        return self._call.key != OWN_KEY
