"""Collects one object's writes, in order, and knows which of them AWS has refused before."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.plan import AwsCall, Difference, Event, Harm, Plan, Problem, Write, prerequisites
from netsteady.plan.patches import add_finalizer, guarded_patch, remove_finalizer
from netsteady.plan.refusals import Refusal
from netsteady_lattice.model import Managed
from netsteady_lattice.model.routes import Route
from netsteady_lattice.plan.names import identifying_member
from netsteady_lattice.plan.observed import Tags
from netsteady_lattice.plan.tags import UserTags

LATTICE = "vpc-lattice"
_REVOCATION = 600  # seconds for which the brake may keep a withdrawn permission from taking effect


Refusals = Mapping[tuple[str, str], Refusal]  # by a write's action and target


@dataclass(frozen=True, slots=True)
class RemovalCause:
    """Why something is removed, as far as that lies outside the planned object."""

    cause: str = ""  # for the brake: the same text for every object with this cause
    absent: tuple[Key, ...] = ()  # objects that the cache lacks, which the runtime then reads to be sure
    revoked: bool = False  # somebody has withdrawn a permission

    def removal(self, what: str, otherwise: str = "") -> dict[str, Any]:
        """The arguments for a write after which `what` happens. `otherwise` is a cause to fall back on."""
        harm = Harm(what, self.cause or otherwise, limit=_REVOCATION if self.revoked else math.inf)
        return {"traffic": True, "harm": harm, "rests_on": self.absent}


class Edit(NamedTuple):
    member: str
    old: object
    new: object


class PlanBuilder:
    def __init__(self, owner: Key, refusals: Refusals) -> None:
        self.owner, self.refusals = owner, refusals
        self.writes: list[Write] = []
        self.explanation: list[str] = []
        self.advice: list[str] = []
        self.events: list[Event] = []
        self.problems: list[Problem] = []
        self.differences: list[Difference] = []
        self.removal = RemovalCause()  # why the planned object loses all that it has in AWS
        self.creating = False  # something that may yet end in CREATE_FAILED
        self._failures: dict[str, str] = {}  # a sentence, by the subject of the deletion
        self.waiting = False  # for something in AWS, which sends no event
        self._first: tuple[str, ...] = ()  # ids that every further AWS write comes after
        self._waits_for = ""

    def add_finalizer(self, obj: Managed | Route) -> None:
        """Add the finalizer if it is missing, ahead of every later AWS write."""
        if obj.finalizer in obj.metadata.finalizers:
            return
        reason = f"so that this {obj.resource.kind} outlives what depends on it"
        write = add_finalizer(obj.resource, obj.metadata, obj.finalizer, reason)
        self.writes.append(write)
        self._first = (write.id,)
        if refusal := self.refused(write.action, write.target):
            self.warn(obj, "FailedAddFinalizer", refusal.message)

    def remove_finalizer(self, obj: Managed | Route, reason: str, **more: Any) -> None:
        write = remove_finalizer(obj.resource, obj.metadata, obj.finalizer, reason)
        self.writes.append(replace(write, **more))

    def set_status(self, obj: Managed | Route, status: Json, reason: str, **more: Any) -> None:
        call = guarded_patch(obj.resource, obj.metadata, {"status": status}, "status")
        self.writes.append(Write(call=call, action="UpdateStatus", reason=reason, **more))

    def annotate(self, obj: Managed | Route, notes: Mapping[str, object], reason: str, **more: Any) -> None:
        """Write the annotations, if any of them differs. None removes one."""
        if any(obj.metadata.annotations.get(name) != value for name, value in notes.items()):
            call = guarded_patch(obj.resource, obj.metadata, {"metadata": {"annotations": notes}})
            self.writes.append(Write(call=call, action="Annotate", reason=reason, **more))

    def aws(
        self,
        operation: str,
        params: Mapping[str, Any],
        subject: str,
        reason: str,
        *,
        after: Iterable[str] = (),
        waits_for: str = "",
        **more: Any,
    ) -> str:
        """Add a call to VPC Lattice, and return its id. `more` has further fields of the Write."""
        waits_for = waits_for or self._waits_for
        refusal = self.refusals.get((operation, subject))
        if refusal and not refusal.due:
            answer = "failed at it last time" if refusal.accepted else f"answered {refusal.code}"
            waits_for = waits_for or f"the next try, since AWS {answer}"
        write = Write(
            call=AwsCall(LATTICE, operation, params),
            action=operation,
            reason=reason,
            subject=subject,
            id=f"{operation}-{len(self.writes) + 1}",
            after=tuple(dict.fromkeys((*self._first, *after))),
            waits_for=waits_for,
            owners=(self.owner,),
            after_failure=subject in self._failures,
            **more,
        )
        self.writes.append(write)
        self.waiting |= bool(waits_for or write.wait)
        return write.id

    def update(self, operation: str, id_: str, edit: Edit, subject: str, reason: str, **more: Any) -> str:
        params = {identifying_member(operation): id_, edit.member: edit.new}
        more.setdefault("traffic", True)
        return self.aws(operation, params, subject, reason, before={edit.member: edit.old}, **more)

    def delete(self, operation: str, id_: str, subject: str, reason: str, **more: Any) -> str:
        return self.aws(operation, {identifying_member(operation): id_}, subject, reason, **more)

    def deleting(self, what: str, name: str, status: str, failure: str = "") -> str:
        """The subject of a delete call. Deleting a failed resource is reported, and backs off if repeated."""
        if not status.endswith("_FAILED"):
            return name
        self.waiting = True
        subject = f"{name} ({status})"
        self._failures[subject] = f"The {what} {name} is {status}" + (f": {failure}" if failure else ".")
        return subject

    def retag(self, arn: str, observed: Tags, user: UserTags, ours: Tags, reason: str = "") -> list[str]:
        """Bring one resource's tags in line. `reason` says why, if some of `ours` are missing."""
        changed, stray = user.difference(observed)
        claimed = {key: value for key, value in ours.items() if observed.get(key) != value}
        asked = f"the tags annotation of {self.owner} says so"
        ids = []
        if changed or claimed:
            params: dict[str, Any] = {"resourceArn": arn, "tags": changed | claimed}
            ids.append(self.aws("TagResource", params, arn, reason if claimed else asked))
        if stray:
            self.aws("UntagResource", {"resourceArn": arn, "tagKeys": stray}, arn, asked, after=ids)
        return ids

    @contextmanager
    def behind(self, after: Iterable[str] = (), waits_for: str = "") -> Iterator[None]:
        """Make every AWS write in the block wait for these writes, or for something in progress."""
        outer = self._first, self._waits_for
        self._first, self._waits_for = (*self._first, *after), self._waits_for or waits_for
        yield
        self._first, self._waits_for = outer

    def unhindered(self) -> list[str]:
        """The ids of the AWS writes so far that no hold or refusal can block, even indirectly."""
        hindered: set[str] = set()
        for write in self.writes:
            held = write.waits_for or write.wait or (write.harm and write.harm.cause)
            refused = self.refused(write.action, write.target)
            if held or refused or (hindered and prerequisites(write) & hindered):
                hindered.add(write.id)
        return [id_ for id_ in self.aws_ids() if id_ not in hindered]

    def refused(self, action: str, target: str) -> Refusal | None:
        refusal = self.refusals.get((action, target))
        return refusal if refusal and refusal.standing else None

    def aws_writes(self) -> list[Write]:
        return [write for write in self.writes if isinstance(write.call, AwsCall)]

    def aws_ids(self) -> tuple[str, ...]:
        return tuple(write.id for write in self.aws_writes())

    def failures(self) -> list[str]:
        """A sentence for each refusal or failure that still stands in the way."""
        return [*self._failures.values(), *(problem.message for problem in self._refusal_problems())]

    def _refusal_problems(self) -> Iterator[Problem]:
        for action, target in dict.fromkeys((write.action, write.target) for write in self.aws_writes()):
            if refusal := self.refused(action, target):
                message = f"AWS refused {action} for {target}: {refusal}"
                yield Problem("AwsRefused", message, _remedy(action, refusal), about=self.owner)

    def problem(self, reason: str, message: str, remedy: str = "", grace: float = 0) -> None:
        self.problems.append(Problem(reason, message, remedy, grace=grace))

    def denied(self, cause: str) -> str:
        """Report a read that AWS refused. Returns the sentence."""
        self.waiting, sentence = True, f"AWS refused a read: {cause}"
        self.problem("AwsAccessDenied", sentence, "Check the AWS credentials, and grant the IAM permission.")
        return sentence

    def wait(self, sentence: str, remedy: str = "") -> None:
        self.waiting = True
        self.explanation.append(sentence)
        self.advice += filter(None, [remedy])

    def warn(self, obj: Managed | Route, reason: str, message: str, *after: str) -> None:
        self.events.append(Event(obj.resource, obj.metadata, "Warning", reason, message, after))

    def announce(self, obj: Managed | Route, message: str) -> None:
        """A Normal event, once the AWS writes that can be sent now have all been applied."""
        if sent := tuple(self.unhindered()):
            self.events.append(Event(obj.resource, obj.metadata, "Normal", "DeploySucceed", message, sent))

    def plan(self, poll: float) -> Plan:
        """Build the plan. `poll` is the requeue delay in seconds, if it waits for anything in AWS."""
        retried = "It is deleted and made again, less and less often. If this lasts, ask AWS Support."
        troubles = [
            *(Problem("AwsFailed", failure, retried) for failure in self._failures.values()),
            *self._refusal_problems(),
        ]
        return Plan(
            writes=tuple(self.writes),
            explanation=tuple(dict.fromkeys(self.explanation)),
            advice=tuple(self.advice),
            events=tuple(self.events),
            recheck_after=poll if self.waiting else None,
            problems=tuple(dict.fromkeys((*self.problems, *troubles))),
            differences=tuple(dict.fromkeys(self.differences)),
        )


def _remedy(action: str, refusal: Refusal) -> str:
    if refusal.over_quota:
        return "Raise the VPC Lattice quota that AWS names, or remove something that counts towards it."
    if refusal.code.startswith("AccessDenied"):
        return f"Allow vpc-lattice:{action} in the controller's IAM role."
    if refusal.code == "ConflictException":
        return "Remove what AWS names as being in the way."
    return "Correct the value that AWS names."
