"""The plan for all security groups. Bindings share rules, so only their union says what may go."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from netsteady.model.keys import Key
from netsteady.plan import AwsCall, Write
from netsteady.plan.formatting import some_of
from netsteady.plan.refusals import Refusal
from netsteady_readiness.model import BINDINGS
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.security_groups.needs import Needs, Rule

OURS = "elbv2.k8s.aws/targetGroupBinding=shared"
AUTHORIZE, REVOKE = "AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress"
OVER_QUOTA = "RulesPerSecurityGroupLimitExceeded"


@dataclass(frozen=True, slots=True)
class SecurityGroup:
    tags: Mapping[str, str]
    rules: Mapping[Rule, str]  # each with its description


@dataclass(frozen=True, slots=True)
class Claim:
    """One binding that has `networking`."""

    key: Key
    peers: frozenset[str]
    needs: Needs
    finalized: bool = True
    leaving: bool = False  # it is being deleted, and needs nothing any more


@dataclass(frozen=True, slots=True, kw_only=True)
class RulesSnapshot:
    claims: Sequence[Claim]
    groups: Mapping[str, SecurityGroup]  # those in use, once in use, or tagged for the cluster
    refusals: Mapping[tuple[str, Rule], Refusal] = field(default_factory=dict)
    collapse: bool = True
    one_namespace: bool = False
    undecodable: Collection[Key] = ()  # bindings

    @property
    def keep_all(self) -> str:
        """Why nothing may be revoked."""
        if self.one_namespace:
            return "--watch-namespace hides the bindings of other namespaces"
        return f"{min(self.undecodable)} cannot be decoded" if self.undecodable else ""


@dataclass(frozen=True, slots=True)
class Step:
    group: str
    rule: Rule
    write: Write
    bindings: frozenset[Key]  # those that are not done until it is


@dataclass(frozen=True, slots=True)
class RulesDecision:
    steps: Sequence[Step]
    progress: Mapping[Key, RuleProgress]
    explanation: Sequence[str]
    unfinished: bool = False  # worth another look before the next drift check


def decide_rules(snapshot: RulesSnapshot) -> RulesDecision:
    union = _union(snapshot.claims, snapshot.collapse)
    steps: list[Step] = []
    explanation: list[str] = []
    for group in sorted(snapshot.groups):
        steps += _steps(snapshot, group, union.get(group, {}), explanation)
    pending, problems = set[Key](), defaultdict(set)
    for step in steps:
        if (refusal := snapshot.refusals.get((step.group, step.rule))) and refusal.standing:
            verb = "authorize" if step.write.action == AUTHORIZE else "revoke"
            for key in step.bindings:
                problems[key].add(f"cannot {verb} {step.rule} on {step.group}: {refusal}")
        else:
            pending |= step.bindings
    for group in union.keys() - snapshot.groups.keys():
        for claim in (claim for claims in union[group].values() for claim in claims):
            problems[claim.key].add(f"security group {group} cannot be found")
    progress = {}
    for claim in snapshot.claims:
        found = problems[claim.key] | claim.needs.problems
        progress[claim.key] = RuleProgress(claim.key in pending, (some_of(found, "; "),) if found else ())
    troubled = any(progress[claim.key].problems or not claim.needs.complete for claim in snapshot.claims)
    kept = explanation and not snapshot.one_namespace
    return RulesDecision(steps, progress, explanation, bool(steps or troubled or kept))


def _union(claims: Iterable[Claim], collapse: bool) -> dict[str, dict[Rule, list[Claim]]]:
    """By security group: each rule that it should have, and who needs it."""
    alike: dict[tuple[str, Rule], list[tuple[Rule, Claim]]] = defaultdict(list)
    for claim in claims:
        for group, rule in claim.needs.rules:
            kind = rule._replace(low=0, high=0) if collapse and rule.from_group else rule
            alike[group, kind].append((rule, claim))
    union: dict[str, dict[Rule, list[Claim]]] = defaultdict(dict)
    for (group, kind), asked in alike.items():
        low, high = min(rule.low for rule, _ in asked), max(rule.high for rule, _ in asked)
        union[group][kind._replace(low=low, high=high)] = [claim for _, claim in asked]
    return union


def _steps(
    snapshot: RulesSnapshot, group: str, needed: Mapping[Rule, list[Claim]], explanation: list[str]
) -> list[Step]:
    """One call per rule, so that a bad source group fails only the bindings that name it."""
    present = snapshot.groups[group].rules
    adds = [_authorize(group, rule, needed[rule]) for rule in sorted(needed.keys() - present.keys())]
    refused = {
        rule: each.code for (at, rule), each in snapshot.refusals.items() if at == group and each.standing
    }
    crowded = OVER_QUOTA in refused.values()
    drops = []
    for rule in sorted(rule for rule, text in present.items() if text == OURS and rule not in needed):
        concerned = [claim for claim in snapshot.claims if rule.peer in claim.peers]
        leaving = frozenset(claim.key for claim in concerned if claim.leaving)
        # A rule for the same ports may be this one with its source edited, unless this one's owner is going.
        successors = [s for s in adds if s.rule.peer == rule.peer or (not leaving and _overlap(s.rule, rule))]
        if why := snapshot.keep_all or _reason_to_keep(concerned, successors, refused):
            explanation.append(f"The unneeded rule {rule} stays on {group} while {why}.")
            continue
        write = replace(
            _write(REVOKE, group, rule, f"no binding needs {rule} any more"),
            after=() if crowded else tuple(step.write.id for step in successors),
            owners=tuple(claim.key for claim in concerned),
            rests_on=(BINDINGS.key(""),),  # no binding that the cache has yet to hear of needs it
        )
        drops.append(Step(group, rule, write, leaving))
    return [_resting(step, snapshot) for step in (drops + adds if crowded else adds + drops)]


def _reason_to_keep(concerned: list[Claim], successors: list[Step], refused: Mapping[Rule, str]) -> str:
    if unsure := [str(claim.key) for claim in concerned if not claim.needs.complete]:
        return f"not every backend of {some_of(unsure)} has been traced to a security group"
    # A replacement that was refused for lack of room can only succeed once the old rule has gone.
    stuck = [
        str(s.rule) for s in successors if s.write.waits_for or refused.get(s.rule, OVER_QUOTA) != OVER_QUOTA
    ]
    return f"{some_of(stuck)}, which may be its replacement, is not in place" if stuck else ""


def _overlap(one: Rule, other: Rule) -> bool:
    return one.protocol == other.protocol and one.low <= other.high and other.low <= one.high


def _authorize(group: str, rule: Rule, claims: list[Claim]) -> Step:
    keys = frozenset(claim.key for claim in claims)
    write = replace(
        _write(AUTHORIZE, group, rule, f"{rule} is needed by {some_of([str(key) for key in keys])}"),
        waits_for="" if any(claim.finalized for claim in claims) else "the binding's finalizer",
        owners=tuple(sorted(keys)),
    )
    return Step(group, rule, write, keys)


def _resting(step: Step, snapshot: RulesSnapshot) -> Step:
    refusal = snapshot.refusals.get((step.group, step.rule))
    if refusal and not refusal.due:
        return replace(step, write=replace(step.write, waits_for="the next retry"))
    return step


def _write(action: str, group: str, rule: Rule, reason: str) -> Write:
    if rule.from_group:
        peers, member = "UserIdGroupPairs", "GroupId"
    else:
        peers, member = ("Ipv6Ranges", "CidrIpv6") if ":" in rule.peer else ("IpRanges", "CidrIp")
    permission: dict[str, Any] = {"IpProtocol": rule.protocol, "FromPort": rule.low, "ToPort": rule.high}
    permission[peers] = [{member: rule.peer, "Description": OURS}]
    call = AwsCall("ec2", action, {"GroupId": group, "IpPermissions": [permission]})
    return Write(call=call, action=action, reason=reason, subject=group, traffic=True, id=f"{group} {rule}")
