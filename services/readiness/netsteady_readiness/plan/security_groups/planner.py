"""The plan for all security groups. Bindings share rules, so only their union says what may go."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from netsteady.model.keys import Key
from netsteady.plan import AwsCall, Difference, Harm, Problem, Write
from netsteady.plan.formatting import some_of
from netsteady.plan.refusals import Refusal
from netsteady_readiness.model import BINDINGS, Version
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.security_groups.needs import Needs, Rule, tagged_clusters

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
    ports: frozenset[tuple[str, int]] = frozenset()  # its targets' ports, each with its security group
    version: Version | None = None


_Needed = dict[Rule, list[Claim]]  # one security group's rules, and who needs each


@dataclass(frozen=True, slots=True, kw_only=True)
class RulesSnapshot:
    claims: Sequence[Claim]
    groups: Mapping[str, SecurityGroup]  # those in use, once in use, or tagged for the cluster
    refusals: Mapping[tuple[str, Rule], Refusal] = field(default_factory=dict)
    collapse: bool = True
    one_namespace: bool = False
    undecodable: Collection[Key] = ()  # bindings
    paused: Container[Key] = ()
    # By binding: rules that targets on their way out may need. The group is empty where it is not known.
    draining: Mapping[Key, Set[tuple[str, Rule]]] = field(default_factory=dict)
    cluster: str
    used: Container[str]  # the groups that our nodes or pods are known to have had

    @property
    def keep_all(self) -> str:
        """Why no rule may be revoked, or ""."""
        if self.one_namespace:
            return "--watch-namespace hides the bindings of other namespaces"
        return f"{min(self.undecodable)} cannot be decoded" if self.undecodable else ""


@dataclass(frozen=True, slots=True)
class Step:
    group: str
    rule: Rule
    write: Write
    bindings: frozenset[Key]  # the bindings that wait for this write


@dataclass(slots=True)
class RulesDecision:
    steps: list[Step] = field(default_factory=list)
    progress: dict[Key, RuleProgress] = field(default_factory=dict)
    explanation: list[str] = field(default_factory=list)  # why unneeded rules stay on our own groups
    unfinished: bool = False  # reconcile again before the next drift check
    draining: set[Key] = field(default_factory=set)  # the bindings whose old targets keep a rule
    foreign: dict[str, str] = field(default_factory=dict)  # groups that keep unneeded rules, and why
    too_wide: Sequence[str] = ()

    @property
    def differences(self) -> list[Difference]:
        theirs = "aws-load-balancer-controller may revoke them."
        return [Difference(f"{text} {theirs}", when="rollback") for text in self.foreign.values()]

    @property
    def problems(self) -> list[Problem]:
        fix = "Check --cluster-name. If no other cluster needs those rules, remove them by hand."
        narrow = "Once the group has room for a rule for each port, set --disable-restricted-sg-rules."
        return [
            *(Problem("ForeignSecurityGroup", text, fix) for text in self.foreign.values()),
            *(Problem("RuleTooWide", text, narrow) for text in self.too_wide),
        ]


def decide_rules(snapshot: RulesSnapshot) -> RulesDecision:
    union, too_wide = _union(snapshot)
    decision = RulesDecision(too_wide=too_wide)
    for group in sorted(snapshot.groups):
        _decide_group(snapshot, group, union.get(group, {}), decision)
    pending, problems = set[Key](), defaultdict(set)
    for step in decision.steps:
        if (refusal := snapshot.refusals.get((step.group, step.rule))) and refusal.standing:
            verb = "authorize" if step.write.action == AUTHORIZE else "revoke"
            for key in step.bindings:
                problems[key].add(f"cannot {verb} {step.rule} on {step.group}: {refusal}")
        else:
            pending |= step.bindings
    for group in union.keys() - snapshot.groups.keys():
        for claim in (claim for claims in union[group].values() for claim in claims):
            problems[claim.key].add(f"security group {group} cannot be found")
    decision.unfinished = bool(decision.steps or (decision.explanation and not snapshot.one_namespace))
    for claim in snapshot.claims:
        found = problems[claim.key] | claim.needs.problems
        said = (some_of(found, "; "),) if found else ()
        decision.progress[claim.key] = RuleProgress(claim.key in pending, said, claim.version)
        decision.unfinished |= bool(found) or not claim.needs.complete
    return decision


def _union(snapshot: RulesSnapshot) -> tuple[dict[str, _Needed], list[str]]:
    """Each security group's needed rules with their claims, and a message for each rule that is too wide.

    A source group's ports are merged into one range only if that range exists already, or the group is full.
    """
    alike: dict[tuple[str, Rule], _Needed] = defaultdict(lambda: defaultdict(list))
    for claim in snapshot.claims:
        for group, rule in claim.needs.rules:
            alike[group, rule._replace(low=0, high=0) if rule.from_group else rule][rule].append(claim)
    full = {at for (at, _), refusal in snapshot.refusals.items() if refusal.code == OVER_QUOTA}
    union: dict[str, _Needed] = defaultdict(dict)
    too_wide = []
    for (group, kind), asked in alike.items():
        span = kind._replace(low=min(rule.low for rule in asked), high=max(rule.high for rule in asked))
        present = snapshot.groups[group].rules if group in snapshot.groups else {}
        crowded = group in full and not asked.keys() <= present.keys()
        if not snapshot.collapse or not (crowded or present.get(span) == OURS):
            union[group] |= asked
            continue
        union[group][span] = [claim for claims in asked.values() for claim in claims]
        if _has_gap(sorted(asked)):
            ports = some_of([str(rule).split()[1] for rule in asked])
            too_wide.append(f"{group} admits {span}, though bindings ask only for {ports}.")
    return union, too_wide


def _has_gap(rules: Sequence[Rule]) -> bool:
    highest = itertools.accumulate((rule.high for rule in rules), max)
    return any(rule.low > high + 1 for high, rule in zip(highest, rules[1:], strict=False))


def _decide_group(snapshot: RulesSnapshot, group: str, needed: _Needed, decision: RulesDecision) -> None:
    """One call per rule, so that a bad source group fails only the bindings that name it."""
    present = snapshot.groups[group].rules
    missing = sorted(needed.keys() - present.keys())
    adds = [_authorize(group, rule, needed[rule], snapshot.paused) for rule in missing]
    refusals = {rule: refusal for (at, rule), refusal in snapshot.refusals.items() if at == group}
    refused = {rule: refusal.code for rule, refusal in refusals.items() if refusal.standing}
    crowded = OVER_QUOTA in refused.values()
    unneeded = sorted(rule for rule, text in present.items() if text == OURS and rule not in needed)
    if unneeded and not snapshot.keep_all and (why := _foreign(snapshot, group)):
        rules = some_of([str(rule) for rule in unneeded])
        decision.foreign[group] = f"{group} keeps rules that no binding here needs ({rules}): {why}."
        unneeded = []
    drops = []
    for rule in unneeded:
        concerned = [claim for claim in snapshot.claims if rule.peer in claim.peers]
        leaving = frozenset(claim.key for claim in concerned if claim.leaving)
        # A new rule for the same ports may replace this one (its source was edited), unless this rule's
        # binding is being deleted.
        successors = [s for s in adds if s.rule.peer == rule.peer or (not leaving and s.rule.overlaps(rule))]
        why = snapshot.keep_all or _reason_to_keep(concerned, successors, refused)
        if not why and (draining := _draining_behind(snapshot, group, rule, needed)):
            decision.draining |= draining
            why = f"old targets of {some_of([str(key) for key in draining])} drain"
        if why:
            decision.explanation.append(f"The unneeded rule {rule} stays on {group} while {why}.")
            continue
        write = replace(
            _write(REVOKE, group, rule, f"no binding needs {rule} any more"),
            after=() if crowded else tuple(step.write.id for step in successors),
            owners=tuple(claim.key for claim in concerned),
            rests_on=(BINDINGS.key(""),),  # a binding not yet in the cache may need the rule
            harm=_harm(group, rule, concerned, needed),
        )
        drops.append(Step(group, rule, write, leaving))
    resting = {rule for rule, refusal in refusals.items() if not refusal.due}
    # A full group refuses every rule, so only one probes for room.
    roomless = [rule for rule, code in refused.items() if code == OVER_QUOTA and rule in missing]
    resting.update(roomless[1:] if resting.isdisjoint(roomless) else roomless)
    decision.steps += [
        replace(step, write=replace(step.write, waits_for="the next retry")) if step.rule in resting else step
        for step in (drops + adds if crowded else adds + drops)
    ]


def _foreign(snapshot: RulesSnapshot, group: str) -> str:
    """Why the group's rules may be another cluster's, or "". All clusters use the same description."""
    if others := tagged_clusters(snapshot.groups[group].tags) - {snapshot.cluster}:
        return f"it is tagged for the cluster {some_of(others)}"
    return "" if group in snapshot.used else "no node or pod of this cluster is known to have used it"


def _draining_behind(snapshot: RulesSnapshot, group: str, rule: Rule, needed: Collection[Rule]) -> set[Key]:
    def relies(old: Rule) -> bool:
        return old.peer == rule.peer and old.overlaps(rule) and not any(need.covers(old) for need in needed)

    waits = snapshot.draining.items()
    return {key for key, rules in waits if any(at in (group, "") and relies(old) for at, old in rules)}


def _harm(group: str, rule: Rule, concerned: list[Claim], needed: Collection[Rule]) -> Harm | None:
    """The harm of revoking the rule. None if no target relies on it, or other rules admit the traffic."""
    ports = {port for claim in concerned if not claim.leaving for at, port in claim.ports if at == group}
    in_use = (rule._replace(low=port, high=port) for port in ports if rule.low <= port <= rule.high)
    cut_off = any(not any(need.covers(one) for need in needed) for one in in_use)
    return Harm(f"{group} no longer admits {rule}.") if cut_off or not concerned else None


def _reason_to_keep(concerned: list[Claim], successors: list[Step], refused: Mapping[Rule, str]) -> str:
    if unsure := [str(claim.key) for claim in concerned if not claim.needs.complete]:
        return f"not every backend of {some_of(unsure)} has been traced to a security group"
    # A replacement that was refused for lack of room can only succeed once the old rule has gone.
    stuck = [
        str(s.rule) for s in successors if s.write.waits_for or refused.get(s.rule, OVER_QUOTA) != OVER_QUOTA
    ]
    return f"{some_of(stuck)}, which may be its replacement, is not in place" if stuck else ""


def _authorize(group: str, rule: Rule, claims: list[Claim], paused: Container[Key]) -> Step:
    keys = frozenset(claim.key for claim in claims)
    write = replace(
        _write(AUTHORIZE, group, rule, f"{rule} is needed by {some_of([str(key) for key in keys])}"),
        waits_for="" if any(claim.finalized for claim in claims) else "the binding's finalizer",
        # A write is held if any owner is paused, so list only the unpaused owners, if there are any.
        owners=tuple(sorted([key for key in keys if key not in paused] or keys)),
    )
    return Step(group, rule, write, keys)


def _write(action: str, group: str, rule: Rule, reason: str) -> Write:
    if rule.from_group:
        peers, member = "UserIdGroupPairs", "GroupId"
    else:
        peers, member = ("Ipv6Ranges", "CidrIpv6") if ":" in rule.peer else ("IpRanges", "CidrIp")
    permission: dict[str, Any] = {"IpProtocol": rule.protocol, "FromPort": rule.low, "ToPort": rule.high}
    permission[peers] = [{member: rule.peer, "Description": OURS}]
    call = AwsCall("ec2", action, {"GroupId": group, "IpPermissions": [permission]})
    return Write(call=call, action=action, reason=reason, subject=group, traffic=True, id=f"{group} {rule}")
