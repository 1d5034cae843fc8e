"""Every call that netsteady makes, to Kubernetes or AWS, passes through here: oracles outside and inside,
and the faults of the moment between them."""

import contextlib
import functools
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from netsteady_sandbox.aws import Hangup
from tests.faults.scenes.base import BROKEN

# A write that passed its last check just before a takeover or a pause may take this long to arrive.
IN_FLIGHT = 2.0


@dataclass(frozen=True)
class Call:
    process: str
    to_aws: bool
    what: str  # such as "PATCH pods/status" or "CreateRule"
    is_write: bool  # Leases apart
    raw: Any  # the proxy's Request, or the stand-ins' Call

    @property
    def service(self):
        return self.process.partition("-")[0]

    @property
    def is_lease(self):
        return self.what.endswith(" leases")

    @property
    def is_reminder(self):
        """The Event that sums up an object's problems is repeated for as long as it has any."""
        return self.what.endswith(" events") and "targets are healthy" in str(self.raw.body)

    @property
    def about_broken_object(self):
        return BROKEN in (str(self.raw.params) if self.to_aws else f"{self.raw.path} {self.raw.body}")


class Traffic:
    def __init__(self, proxy, aws, scenes):
        self.violations = []
        self.writes = []  # each attempt
        self.landed_at = {}  # when each process's latest write took effect
        self.leaders = {}  # by service: the process that last wrote its Lease, and when
        self.excused_from = defaultdict(lambda: -math.inf)  # when each was deposed, or woke from a pause
        self._layers, self._scenes = [], scenes
        proxy.intercept, aws.intercept = self._from_proxy, self._from_aws
        aws.lattice.after_write = self._check_aws_write  # under its lock, so no state goes unseen

    @contextlib.contextmanager
    def disturbed(self, layer):
        """Meanwhile `layer(call, proceed)` stands in the way of every call."""
        self._layers.append(layer)
        try:
            yield
        finally:
            self._layers.remove(layer)

    def _from_proxy(self, request, proceed):
        is_write = request.method != "GET" and request.resource != "leases"
        call = Call(request.client, False, f"{request.method} {request.resource}", is_write, request)
        return self._arrive(call, functools.partial(self._to_kubernetes, call, proceed))

    def _from_aws(self, raw, proceed):
        call = Call(raw.key, True, raw.operation, raw.mutates, raw)
        return self._arrive(call, functools.partial(self._to_aws, call, proceed))

    def _arrive(self, call, proceed):
        if call.is_write:
            self.writes.append(call)
            self._check_leadership(call)
        for layer in self._layers.copy():
            proceed = functools.partial(layer, call, proceed)
        return proceed()

    def _check_leadership(self, call):
        leader, _ = self.leaders.get(call.service, (call.process, 0))
        if leader == call.process:
            return
        if time.monotonic() - self.excused_from[call.process] > IN_FLIGHT:
            self.violations.append(
                f"deposed leader wrote: {call.process} sent {call.what} while {leader} led"
            )
        elif call.to_aws:
            # Nothing can fence an AWS call. One that landed now would stand until the next drift check.
            raise Hangup

    def _to_kubernetes(self, call, proceed):
        reply = proceed()
        if call.raw.method == "GET" or reply.status >= 300:
            return reply
        stored = reply.json()
        if call.is_write:
            self.landed_at[call.process] = time.monotonic()
            self._judge(call.what, lambda scene: scene.check_kubernetes_write(call.raw.resource, stored))
        elif stored["spec"]["holderIdentity"]:
            before, _ = self.leaders.get(call.service, (call.process, 0))
            if before != call.process:
                self.excused_from[before] = max(self.excused_from[before], time.monotonic())
            self.leaders[call.service] = call.process, time.monotonic()
        return reply

    def _to_aws(self, call, proceed):
        reply = proceed()
        if not call.is_write:
            self._judge(call.what, lambda scene: scene.note_aws_read(call.raw, reply) or ())
            return reply
        self.landed_at[call.process] = time.monotonic()
        if call.raw.service not in ("vpc-lattice", "tagging"):
            self._check_aws_write(call.raw)
        return reply

    def _check_aws_write(self, raw):
        self._judge(raw.operation, lambda scene: scene.check_aws_write(raw))

    def _judge(self, what, check):
        for scene in self._scenes:
            try:
                self.violations += [f"{problem} (after {what})" for problem in check(scene)]
            except OSError:
                continue  # The API server has just been killed. The next write is checked again.
            except Exception as error:  # raised in this thread, it would only look like one more fault
                self.violations.append(f"an oracle failed after {what}: {error!r}")
