"""What the stand-ins have in common."""

import copy
import threading
from collections.abc import Callable

from botocore import xform_name

from .calls import Call, Json, Refusal


class Backend:
    """Serves an operation such as GetRule with the method `_get_rule`.

    The method gets its own copy of parameters that have passed the model's checks. It may return more
    than AWS would: the reply is cut down to the model's output before `lock` is released.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._call: Call  # the one being served, valid while `lock` is held

    def perform(self, call: Call) -> Json:
        handler: Callable[[Json], Json | None] | None = getattr(self, f"_{xform_name(call.operation)}", None)
        if handler is None:
            raise Refusal("AccessDenied", f"the sandbox does not implement {call.operation}", 403)
        self._call = call
        reply = handler(copy.deepcopy(call.params)) or {}
        call.applied = True
        return reply
