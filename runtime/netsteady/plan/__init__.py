"""A plan is data: planners return one, and the runtime applies it, counts it or shows it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from netsteady.model.errors import RemoteError
from netsteady.model.keys import Key
from netsteady.model.objects import Meta
from netsteady.model.priority import Priority
from netsteady.model.resources import Resource


@dataclass(frozen=True, slots=True)
class Ref:
    """A placeholder, in a call's body or parameters, for a value in an earlier write's reply.

    The write that holds it comes after that one without having to say so.
    """

    write: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return f"<{'.'.join(self.path)} from {self.write}>"


@dataclass(frozen=True, slots=True)
class KubeCall:
    """Calls to one object go out in plan order, and a resourceVersion in a later body follows
    the earlier calls, so a planner just uses the version that it saw."""

    verb: Literal["merge", "strategic-merge", "create", "delete"]
    resource: Resource
    key: Key
    body: Mapping[str, Any]  # for "delete", the DeleteOptions
    subresource: str = ""


@dataclass(frozen=True, slots=True)
class Role:
    arn: str
    external_id: str = field(default="", repr=False)  # a shared secret of sorts: keep it out of logs


@dataclass(frozen=True, slots=True)
class AwsCall:
    service: str  # boto3's name, such as "elbv2"
    operation: str  # the API's name, such as "RegisterTargets"
    params: Mapping[str, Any]
    role: Role | None = None


@dataclass(frozen=True, slots=True)
class Harm:
    """Marks a write after which requests would fail."""

    what: str  # one sentence: what would stop being served
    # A cause outside the planned object, as a clause, and in the same words for every object that it hits.
    # The brake counts objects by it. An object's own edit or deletion has none, and is never braked.
    cause: str = ""
    at_once: bool = False  # the brake holds it even if only one object is affected
    limit: float = math.inf  # seconds for which the brake may hold it: a revoked permission must take effect


@dataclass(frozen=True, slots=True)
class Wait:
    """Holds a write for as long as plans ask for it, unless a person approves it or `limit` seconds pass."""

    name: str  # unique among the key's waits. A plan without it ends the wait, and a new name starts anew
    what: str  # completes "waits for ..."
    limit: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Write:
    call: KubeCall | AwsCall
    action: str  # a metric label, so one of a fixed few: "AddFinalizer", "RegisterTargets"
    reason: str  # for people: why this write is needed
    subject: str = ""  # what an AWS call changes: a name or an ARN
    traffic: bool = False  # can move traffic, as opposed to bookkeeping
    id: str = ""  # for other writes and events to refer to; several writes may share one
    after: tuple[str, ...] = ()  # ids of earlier writes in the plan, which must be applied first
    waits_for: str = ""  # if set, what must happen first; it is shown and counted, but not sent
    owners: tuple[Key, ...] = ()  # pausing one holds the write, as does pausing the planned key
    priority: Priority | None = None  # for its AWS token, if not that of the reconcile
    # For an AWS update: the present values of the parameters that it changes, which diffs show.
    before: Mapping[str, Any] | None = field(default=None, compare=False)
    after_failure: bool = False  # deletes a resource that failed after AWS accepted it; repeats back off
    harm: Harm | None = None
    wait: Wait | None = None
    # Objects whose absence justifies it, which the runtime confirms at the API server. A key with no name
    # stands for "none of this kind in this namespace fits".
    rests_on: tuple[Key, ...] = ()
    pods: tuple[Key, ...] = field(default=(), compare=False)  # the pods that it concerns, for the history
    departed: bool = False  # it only deregisters `pods`, which have gone or are terminating
    repeatable: bool = False  # having to send it again and again is no sign of a second writer

    @property
    def target(self) -> str:
        return str(self.call.key) if isinstance(self.call, KubeCall) else self.subject

    @property
    def system(self) -> str:
        return "kubernetes" if isinstance(self.call, KubeCall) else "aws"


@dataclass(frozen=True, slots=True)
class Event:
    """Without `after`, a standing condition: list it in every plan while it holds, and it goes
    out once per leader term. With `after`, it goes out whenever all those writes were applied."""

    resource: Resource
    about: Meta = field(compare=False)
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    after: tuple[str, ...] = ()
    is_state: bool = False  # readers take the latest as true, so it is never dropped or merged


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong that our writes cannot fix."""

    reason: str  # one of a fixed few, in CamelCase: a metric label, and often a condition's reason
    message: str
    remedy: str = ""
    cause: str = ""  # more detail, where the message is a condition's fixed text
    about: Key | None = None  # if not the planned key
    grace: float = 0  # seconds for which it must last before it is listed

    def __str__(self) -> str:
        return self.cause or self.message


@dataclass(frozen=True, slots=True)
class Difference:
    """Where the controller that this service replaces would treat the planned object differently."""

    what: str
    remedy: str = ""
    # The move that it matters for. "kept" is something live that stays in an old form.
    when: Literal["switch", "rollback", "kept"] = "switch"


@dataclass(frozen=True, slots=True)
class Plan:
    writes: tuple[Write, ...] = ()  # each after those that it depends on
    explanation: tuple[str, ...] = ()  # sentences: why things are as they are. Problems speak for themselves
    advice: tuple[str, ...] = ()  # sentences: what a person could do, where nothing counts as a problem
    events: tuple[Event, ...] = ()
    recheck_after: float | None = None  # seconds; also caps the back-off after a failure
    recheck_priority: Priority = Priority.POLL
    note: Any = field(default=None, compare=False)  # the reconciler's own, handed back to its hooks
    problems: tuple[Problem, ...] = ()
    differences: tuple[Difference, ...] = ()

    @property
    def sentences(self) -> tuple[str, ...]:
        """The explanation, then each problem that the explanation does not already state."""
        said = " ".join(self.explanation).lower()
        messages = (str(problem).rstrip(".") for problem in self.problems)
        return (
            *self.explanation,
            *dict.fromkeys(f"{text}." for text in messages if text.lower() not in said),
        )

    @property
    def remedies(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(filter(None, (*(problem.remedy for problem in self.problems), *self.advice)))
        )


class Result(StrEnum):
    APPLIED = "applied"
    OUTDATED = "outdated"  # the Kubernetes object changed or went, and has been read again
    REFUSED = "refused"  # certainly had no effect
    UNKNOWN = "unknown"  # may have taken effect, or may yet
    SKIPPED = "skipped"  # never sent


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    reply: Mapping[str, Any] = field(default_factory=dict)
    error: RemoteError | None = None


def references(value: Any) -> set[str]:
    """The ids of the writes that the `Ref`s inside a value point at."""
    if isinstance(value, Ref):
        return {value.write}
    if isinstance(value, Mapping):
        value = list(value.values())
    return set().union(*map(references, value)) if isinstance(value, list | tuple) else set()


def resolve(value: Any, lookup: Callable[[Ref], Any]) -> Any:
    """A copy of a value with each `Ref` replaced."""
    if isinstance(value, Ref):
        return lookup(value)
    if isinstance(value, Mapping):
        return {key: resolve(inner, lookup) for key, inner in value.items()}
    return [resolve(inner, lookup) for inner in value] if isinstance(value, list | tuple) else value


def payload(write: Write) -> Mapping[str, Any]:
    return write.call.body if isinstance(write.call, KubeCall) else write.call.params


def prerequisites(write: Write) -> set[str]:
    return {*write.after, *references(payload(write))}
