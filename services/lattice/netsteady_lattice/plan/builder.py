"""Collects one object's writes, in order, and knows which of them AWS has refused before."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from netsteady.model.keys import Key
from netsteady.model.objects import LifecycleMeta, Meta
from netsteady.model.resources import Resource
from netsteady.plan import AwsCall, Event, Plan, Write, prerequisites
from netsteady.plan.patches import add_finalizer
from netsteady.plan.refusals import Refusal
from netsteady_lattice.plan.observed import Tags
from netsteady_lattice.plan.tags import UserTags

LATTICE = "vpc-lattice"


Refusals = Mapping[tuple[str, str], Refusal]  # by a write's action and target


class PlanBuilder:
    def __init__(self, owner: Key, refusals: Refusals) -> None:
        self.owner, self.refusals = owner, refusals
        self.writes: list[Write] = []
        self.explanation: list[str] = []
        self.remedies: list[str] = []
        self.events: list[Event] = []
        self.waiting = False  # for something in AWS, which sends no event
        self._first: tuple[str, ...] = ()  # ids that every further AWS write comes after
        self._waits_for = ""

    def hold(self, resource: Resource, meta: LifecycleMeta, finalizer: str) -> None:
        """Add the finalizer if it is missing, ahead of every later AWS write."""
        if finalizer in meta.finalizers:
            return
        reason = f"so that this {resource.kind} outlives what depends on it"
        write = add_finalizer(resource, meta, finalizer, reason)
        self.writes.append(write)
        self._first = (write.id,)
        if refusal := self.refused(write.action, write.target):
            self.warn(resource, meta, "FailedAddFinalizer", refusal.message)

    def aws(
        self,
        operation: str,
        params: Mapping[str, Any],
        subject: str,
        reason: str,
        *,
        traffic: bool = False,
        after: Iterable[str] = (),
        waits_for: str = "",
        before: Mapping[str, Any] | None = None,
    ) -> str:
        """Add a call to VPC Lattice, and return its id. `before` has the values that an update replaces."""
        waits_for = waits_for or self._waits_for
        refusal = self.refusals.get((operation, subject))
        if refusal and not refusal.due:
            waits_for = waits_for or f"the next try, since AWS answered {refusal.code}"
        write = Write(
            call=AwsCall(LATTICE, operation, params),
            action=operation,
            reason=reason,
            subject=subject,
            traffic=traffic,
            id=f"{operation}-{len(self.writes) + 1}",
            after=tuple(dict.fromkeys((*self._first, *after))),
            waits_for=waits_for,
            owners=(self.owner,),
            before=before,
        )
        self.writes.append(write)
        self.waiting |= bool(waits_for)
        return write.id

    def retag(
        self, arn: str, live: Tags, user: UserTags, ours: Tags, reason: str = "", after: Iterable[str] = ()
    ) -> list[str]:
        """Bring one resource's tags in line. `reason` says why, if some of `ours` are missing."""
        changed, stray = user.difference(live)
        claimed = {key: value for key, value in ours.items() if live.get(key) != value}
        asked = f"the tags annotation of {self.owner} says so"
        ids = []
        if changed or claimed:
            params: dict[str, Any] = {"resourceArn": arn, "tags": changed | claimed}
            ids.append(self.aws("TagResource", params, arn, reason if claimed else asked, after=after))
        if stray:
            params = {"resourceArn": arn, "tagKeys": stray}
            self.aws("UntagResource", params, arn, asked, after=(*after, *ids))
        return ids

    @contextmanager
    def behind(self, after: Iterable[str] = (), waits_for: str = "") -> Iterator[None]:
        """Put every AWS write of the block behind these writes, or behind something in progress."""
        outer = self._first, self._waits_for
        self._first, self._waits_for = (*self._first, *after), self._waits_for or waits_for
        yield
        self._first, self._waits_for = outer

    def unhindered(self) -> list[str]:
        """The ids of the AWS writes so far that neither wait nor were refused, nor follow one such."""
        hindered: set[str] = set()
        for write in self.writes:
            if write.waits_for or self.refused(write.action, write.target) or prerequisites(write) & hindered:
                hindered.add(write.id)
        return [write.id for write in self.aws_writes() if write.id not in hindered]

    def refused(self, action: str, target: str) -> Refusal | None:
        refusal = self.refusals.get((action, target))
        return refusal if refusal and refusal.standing else None

    def aws_writes(self) -> list[Write]:
        return [write for write in self.writes if isinstance(write.call, AwsCall)]

    def complaints(self) -> list[str]:
        """A sentence for each refusal that still stands in the way."""
        planned = dict.fromkeys((write.action, write.target) for write in self.aws_writes())
        return [
            f"AWS refused {action} for {target}: {refusal.code}: {refusal.message}"
            for action, target in planned
            if (refusal := self.refused(action, target))
        ]

    def wait(self, sentence: str, remedy: str = "") -> None:
        self.waiting = True
        self.explanation.append(sentence)
        self.remedies += filter(None, [remedy])

    def warn(self, resource: Resource, meta: Meta, reason: str, message: str, *after: str) -> None:
        self.events.append(Event(resource, meta, "Warning", reason, message, after))

    def announce(self, resource: Resource, meta: Meta, message: str) -> None:
        """A Normal event, once the AWS writes that can be sent now have all been applied."""
        if sent := tuple(self.unhindered()):
            self.events.append(Event(resource, meta, "Normal", "DeploySucceed", message, sent))

    def add(self, write: Write, **changes: Any) -> None:
        self.writes.append(replace(write, **changes))

    def plan(self, poll: float) -> Plan:
        """`poll` is the seconds until the next look, should anything in AWS be awaited."""
        complaints = self.complaints()
        remedies = ["Mend what AWS names: the quota, the IAM permission or the value."] if complaints else []
        return Plan(
            writes=tuple(self.writes),
            explanation=tuple(dict.fromkeys((*self.explanation, *complaints))),
            remedies=tuple(dict.fromkeys((*self.remedies, *remedies))),
            events=tuple(self.events),
            recheck_after=poll if self.waiting else None,
        )
