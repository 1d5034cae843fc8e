"""The reconciler of security-group rules. It has one key, since every binding may share every group."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from netsteady.controller.service import Reconciler
from netsteady.model.errors import AwsError, KubeError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady_readiness.aws.ec2 import Ec2
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Version
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.security_groups.needs import Rule
from netsteady_readiness.plan.security_groups.planner import (
    OURS,
    OVER_QUOTA,
    REVOKE,
    Claim,
    Refusal,
    RulesDecision,
    RulesSnapshot,
    SecurityGroup,
    decide_rules,
)
from netsteady_readiness.reconcilers.claims import Claims
from netsteady_readiness.settings import Settings

KEY = Key("SecurityGroups", "", "cluster")
_RACES = ("InvalidPermission.Duplicate", "InvalidPermission.NotFound")
_EC2_LAG = 10


@dataclass(frozen=True, slots=True)
class _Pass:
    decision: RulesDecision
    versions: Mapping[Key, Version]


class RuleReconciler(Reconciler):
    def __init__(self, settings: Settings, mirror: Cache, ec2: Ec2, claims: Claims) -> None:
        super().__init__(
            "securityGroups",
            needs=mirror.stores,
            kinds=(KEY.kind,),
            parallel_writes=1,  # on a full group, revocations must go first
            resync=settings.sync_period,
            max_backoff=settings.retry_interval,
        )
        self._settings, self._mirror, self._ec2, self._claims = settings, mirror, ec2, claims
        self._groups: dict[str, SecurityGroup] = {}
        self._read_at = float("-inf")
        self._used: set[str] = set()  # groups that hold rules of ours, or are about to
        self._refusals: dict[tuple[str, Rule], Refusal] = {}
        self._raced: set[tuple[str, Rule]] = set()
        self._lagging: dict[tuple[str, Rule], float] = {}  # until when EC2 may still show the old state
        self._progress: dict[Key, tuple[Version, RuleProgress]] = {}
        self._latest = RulesDecision((), {}, ())
        self.on_progress: list[Callable[[Key], None]] = []
        claims.on_outdated.append(lambda: self.enqueue(KEY))

    def keys(self) -> Iterable[Key]:
        return [KEY]

    def urgency(self, key: Key) -> Priority:
        return Priority.CHANGE

    def forget_all(self) -> None:
        self._read_at, self._refusals, self._progress = float("-inf"), {}, {}

    def progress(self, binding: Binding) -> RuleProgress:
        if not binding.spec.ingress:
            return RuleProgress()
        version, progress = self._progress.get(binding.key, (None, RuleProgress()))
        return progress if version == binding.version else RuleProgress(pending=True)

    def writes_for(self, key: Key) -> list[Write]:
        """Those of the latest pass that a binding is waiting for."""
        return [step.write for step in self._latest.steps if key in step.bindings]

    async def plan(self, key: Key) -> Plan:
        traced = await self._claims.current()
        claims, versions = [claim for _, claim in traced], {b.key: b.version for b, _ in traced}
        try:
            decision = await self._decide(claims, versions)
        except AwsError as error:
            if error.transient and not claims:
                raise
            problem = RuleProgress(problems=(f"security groups cannot be read: {error}",))
            decision = RulesDecision((), dict.fromkeys(versions, problem), [f"EC2 cannot be read: {error}"])
        problems = (f"{key}: {text}." for key, each in decision.progress.items() for text in each.problems)
        return Plan(
            writes=tuple(step.write for step in decision.steps),
            explanation=(f"{len(claims)} of the bindings ask for rules.", *problems, *decision.explanation),
            recheck_after=self._pause(claims, decision),
            note=_Pass(decision, versions),
        )

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        this: _Pass = plan.note
        step = next(each for each in this.decision.steps if each.write.id == write.id)
        place, error = (step.group, step.rule), outcome.error
        self._read_at = float("-inf")
        if outcome.result is Result.APPLIED:
            self._refusals.pop(place, None)
            self._lagging[place] = time.monotonic() + _EC2_LAG
            if write.action == REVOKE:
                self._retry_now(step.group)
        if error is None:
            return False
        if error.code in _RACES and (place not in self._raced or place in self._lagging):
            self._raced.add(place)
        else:
            self._refusals[place] = Refusal(error, time.monotonic() + self._settings.retry_interval)
        return not error.outcome_unknown

    def finished(self, key: Key, plan: Plan) -> None:
        this: _Pass = plan.note
        self._latest = decision = this.decision
        places = {(step.group, step.rule) for step in decision.steps}
        self._refusals = {place: each for place, each in self._refusals.items() if place in places}
        self._raced &= places
        self._lagging = {place: until for place, until in self._lagging.items() if until > time.monotonic()}
        old = self._progress
        self._progress = {key: (this.versions[key], each) for key, each in decision.progress.items()}
        for each, now in self._progress.items():
            if old.get(each) != now and not self._already_says_so(each, now[1]):
                for listener in self.on_progress:
                    listener(each)

    def _pause(self, claims: Sequence[Claim], decision: RulesDecision) -> float | None:
        if not claims and not self._used:
            return None  # an install without `networking` may well lack the permission to look
        troubled = any(each.problems for each in decision.progress.values())
        untraced = not all(claim.needs.complete for claim in claims)
        kept = decision.explanation and not self._settings.namespace
        unfinished = decision.steps or troubled or untraced or kept
        return self._settings.retry_interval if unfinished else self._settings.drift_period

    def _already_says_so(self, key: Key, progress: RuleProgress) -> bool:
        """Spares a thousand settled bindings a second pass after each restart."""
        binding = self._mirror.bindings.get(key)
        if binding is None:
            return True
        ready = binding.status.ready
        current = ready.get("observedGeneration") == binding.metadata.generation
        return current and ready.get("status") == "True" and not progress.problems and not binding.deleting

    def _retry_now(self, group: str) -> None:
        for place, refusal in self._refusals.items():
            if place[0] == group and refusal.error.code == OVER_QUOTA:
                self._refusals[place] = replace(refusal, retry_at=0)

    async def _decide(self, claims: Sequence[Claim], versions: Mapping[Key, Version]) -> RulesDecision:
        in_use = self._claims.security_groups()
        snapshot = RulesSnapshot(
            claims=claims,
            groups=self._groups,
            refusals=self._refusals,
            clock=time.monotonic(),
            collapse=not self._settings.separate_rules,
            keep_all=self._blind_spot(),
        )
        # A recent look is enough to see that nothing is to be done, which is what most pod changes come to.
        recent = snapshot.clock - self._read_at < 0.9 * self._settings.drift_period
        if recent and in_use <= self._groups.keys():
            decision = decide_rules(snapshot)
            if not decision.steps:
                return decision
        snapshot = replace(snapshot, groups=await self._read_groups(in_use))
        decision = decide_rules(snapshot)
        revoking = any(step.write.action == REVOKE for step in decision.steps)
        if revoking and (doubt := await self._doubt(versions)):
            held = decide_rules(replace(snapshot, keep_all=doubt))
            # The bindings that are leaving still wait for these revocations.
            return replace(held, progress=decision.progress)
        return decision

    async def _read_groups(self, in_use: set[str]) -> dict[str, SecurityGroup]:
        began, self._used = time.monotonic(), self._used | in_use
        groups = (
            {}
            if self._settings.namespace
            else await self._ec2.cluster_security_groups(self._settings.cluster_name)
        )
        groups |= await self._ec2.security_groups(self._used - groups.keys())
        self._used = in_use | {name for name, group in groups.items() if OURS in group.rules.values()}
        self._groups, self._read_at = groups, began
        return groups

    def _blind_spot(self) -> str:
        if self._settings.namespace:
            return "--watch-namespace hides the bindings of other namespaces"
        return next((f"{key} cannot be decoded" for key in sorted(self._mirror.bindings.unknown)), "")

    async def _doubt(self, planned: Mapping[Key, Version]) -> str:
        """Why the union may be incomplete, going by the API server and not by the mirror."""
        try:
            listed = await self._mirror.bindings.read_all()
        except (KubeError, Unavailable) as error:
            return f"the bindings cannot be listed: {error}"
        if listed is None:
            return "the TargetGroupBinding API is not served"
        claiming = (each for each in listed if each.spec.ingress and not each.deleting)
        return next((f"{b.key} has just changed" for b in claiming if planned.get(b.key) != b.version), "")
