"""The targets that a binding's group should hold, and what is not known about them."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from netsteady.model.keys import Key
from netsteady_readiness.model import Pod, ServicePort
from netsteady_readiness.plan.group import Target


class Identity(NamedTuple):
    """All that decides which network interface a member has."""

    target: str
    node: str
    pod: tuple[str, str] | None  # its UID, and its pod-eni annotation


class Member(NamedTuple):
    target: Target
    pod: Pod | None = None  # None for a node, and for a pod that the cache does not hold yet
    node: str = ""

    @property
    def identity(self) -> Identity:
        pod = (self.pod.metadata.uid, self.pod.metadata.annotations.branch_interfaces) if self.pod else None
        return Identity(self.target.name, self.node, pod)


@dataclass
class Desired:
    """The desired targets of a binding, or of one part: one EndpointSlice, or some nodes."""

    members: list[Member] = field(default_factory=list)  # several pods may share one target
    missing_backend: str = ""  # what does not exist; the group is then to be emptied
    invalid: str = ""  # why the binding cannot be served; the group is then left as it is
    failing_open: bool = False
    left_out: dict[Key, str] = field(default_factory=dict)  # pods that are listed but not desired, and why
    notices: list[str] = field(default_factory=list)
    # Whatever is not known, and so must not lead to a removal.
    undecided: set[tuple[str, int]] = field(default_factory=set)  # ids and ports
    removals_blocked: str = ""  # why no target at all may be removed
    # What the caller may need to read before it relies on this result.
    unknown_pods: bool = False
    absent_nodes: set[str] = field(default_factory=set)
    unread_pods: list[Pod] = field(default_factory=list)  # their QUIC server ids are needed
    absences: tuple[Key, ...] = ()  # the missing objects that explain why there is no target
    needs_protocol: bool = False  # the Service has the port twice, and the group's protocol is not known
    # What else bears on the plan.
    standby: str = ""  # the Service's annotation
    starting: bool = False  # some pod's containers are not ready yet
    passed_over: ServicePort | None = None  # the first with the port's number, if another fits the protocol
    publishes_unready: bool = False
    keeps_tainted: bool = False
    emptying: Set[str] = frozenset()  # nodes left out because their last local pod is terminating
    # Set only on a part.
    reserve: list[Member] = field(default_factory=list)
    tainted: list[Member] = field(default_factory=list)  # Ready nodes that are tainted for removal
    skipped: set[str] = field(default_factory=set)
    listed: set[Key] = field(default_factory=set)  # every pod that the part depends on
    # Set only on a whole whose members all come from these parts. Its properties then reuse theirs.
    parts: Sequence["Desired"] = field(default=(), compare=False, repr=False)

    @cached_property
    def by_name(self) -> dict[str, Member]:
        found = {} if self.parts else {member.target.name: member for member in self.members}
        for part in self.parts:
            found |= part.by_name
        return found

    @cached_property
    def names(self) -> set[str]:
        return set(self.by_name)

    @cached_property
    def gated(self) -> list[Member]:
        """The members whose pod has any gate that is not True, or that has a reason or message."""
        if self.parts:
            return [backend for part in self.parts for backend in part.gated]
        return [member for member in self.members if member.pod and not _is_plainly_open(member.pod)]

    @cached_property
    def by_identity(self) -> dict[Identity, Member]:
        found = {} if self.parts else {member.identity: member for member in self.members}
        for part in self.parts:
            found |= part.by_identity
        return found

    def named(self, names: Set[str]) -> list[Member]:
        holding = (part for part in self.parts or [self] if not part.names.isdisjoint(names))
        return [member for part in holding for member in part.members if member.target.name in names]


def pod_targets(members: Iterable[Member]) -> frozenset[tuple[str, str]]:
    return frozenset((member.pod.metadata.uid, member.target.name) for member in members if member.pod)


def _is_plainly_open(pod: Pod) -> bool:
    gates = map(pod.condition, pod.gates)
    return all(gate.status == "True" and not (gate.reason or gate.message) for gate in gates)
