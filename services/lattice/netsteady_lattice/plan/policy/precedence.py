"""Which policy has effect, and why the others have none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from netsteady.model.keys import Key
from netsteady.plan import Problem
from netsteady_lattice.model.policies import LogPolicy, Policy, TargetGroupPolicy
from netsteady_lattice.plan.policy.targets import ResolvedTarget

P = TypeVar("P", bound=Policy)

_PROTOCOLS, _VERSIONS = ("HTTP", "HTTPS", "TCP"), ("HTTP1", "HTTP2", "GRPC")
_DESTINATION_TYPES = ("s3", "logs", "firehose")


@dataclass(frozen=True, slots=True)
class PolicySnapshot(Generic[P]):
    """One policy, and all that its condition depends on."""

    policy: P
    now: str
    missing: str = ""  # why its target, or the target's Lattice resource, was not found
    target: ResolvedTarget | None = None
    rivals: Sequence[P] = ()  # the policies of its kind whose targets resolve to the same resource


def judge(snapshot: PolicySnapshot[P]) -> Problem | None:
    """Why the policy has no effect: Invalid, TargetNotFound or Conflicted."""
    policy = snapshot.policy
    if cause := flaw(policy):
        return Problem("Invalid", cause, "Correct the policy's spec.")
    if snapshot.missing:
        return Problem("TargetNotFound", snapshot.missing, "Create the target, or correct spec.targetRef.")
    first = winner(rival for rival in (policy, *snapshot.rivals) if _lane(rival) == _lane(policy))
    if first and first.key != policy.key:
        message = f"{first.key} applies to the same target and takes precedence."
        return Problem("Conflicted", message, "Merge the two policies, or delete one.")
    return None


def winner(policies: Iterable[P]) -> P | None:
    """The oldest valid policy that is not being deleted. The lowest name breaks a tie."""
    sound = (policy for policy in policies if not policy.deleting and not flaw(policy))
    return min(sound, key=_precedence, default=None)


def flaw(policy: Policy) -> str:
    """Why a policy is invalid in itself, or "".

    A broken auth document does not count: its policy must still keep auth on for a new service.
    """
    ref = policy.spec.target_ref
    if policy.target is None:
        allowed = ", ".join(f"{kind} in group {group!r}" for kind, group in policy.attaches_to.items())
        return f"targetRef names kind {ref.kind!r} in group {ref.group!r}, but must name one of: {allowed}."
    if isinstance(policy, TargetGroupPolicy):
        return _protocol_flaw(policy.spec.protocol, policy.spec.protocol_version)
    if isinstance(policy, LogPolicy) and policy.names_another_namespace:
        return f"targetRef.namespace is {ref.namespace!r}, but must be the policy's own."
    if isinstance(policy, LogPolicy) and _lane(policy) not in _DESTINATION_TYPES:
        return "destinationArn must name an S3 bucket, a CloudWatch log group or a Firehose stream."
    return ""


def destination_type(arn: str) -> str:
    """The AWS service that an ARN belongs to."""
    return "".join(arn.split(":")[2:3])


def _protocol_flaw(protocol: str, version: str) -> str:
    if protocol not in ("", *_PROTOCOLS):
        return f"protocol is {protocol!r}, but must be one of {', '.join(_PROTOCOLS)}."
    if version not in ("", *_VERSIONS):
        return f"protocolVersion is {version!r}, but must be one of {', '.join(_VERSIONS)}."
    return "protocol TCP takes no protocolVersion." if protocol == "TCP" and version else ""


def _lane(policy: Policy) -> str:
    """Policies conflict only within a lane: a resource can log to one destination of each type."""
    return destination_type(policy.spec.destination_arn) if isinstance(policy, LogPolicy) else ""


def _precedence(policy: Policy) -> tuple[str, str, Key]:
    return policy.metadata.creation_timestamp, policy.metadata.name, policy.key
