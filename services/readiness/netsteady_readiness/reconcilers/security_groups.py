"""The reconciler of security-group rules. It has one key, since every binding may share every group."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from netsteady.aws.expectations import Expectations
from netsteady.base.backoff import doubling
from netsteady.controller.service import Reconciler
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady.writes.safeguards import Safeguards
from netsteady_readiness.aws.ec2 import Ec2
from netsteady_readiness.cache import Cache
from netsteady_readiness.model import Binding, Version
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.binding.timing import OUTAGE
from netsteady_readiness.plan.security_groups.needs import Rule
from netsteady_readiness.plan.security_groups.planner import (
    OURS,
    REVOKE,
    Claim,
    RulesDecision,
    RulesSnapshot,
    SecurityGroup,
    decide_rules,
)
from netsteady_readiness.reconcilers.claims import Claims
from netsteady_readiness.settings import Settings

KEY = Key("SecurityGroups", "", "cluster")
_RACES = ("InvalidPermission.Duplicate", "InvalidPermission.NotFound")
_RACE_TRIES = 2
_LONGEST_PAUSE = 8  # retry intervals
_LAG_POLL = 2


@dataclass(frozen=True, slots=True)
class _Reconcile:
    decision: RulesDecision
    versions: Mapping[Key, Version]


class RuleReconciler(Reconciler):
    def __init__(
        self, settings: Settings, cache: Cache, ec2: Ec2, claims: Claims, safeguards: Safeguards
    ) -> None:
        super().__init__(
            "securityGroups",
            needs=cache.stores,
            kinds=(KEY.kind,),
            parallel_writes=1,  # on a full group, revocations must go first
            resync=settings.sync_period,
            max_backoff=settings.retry_interval,
        )
        self._settings, self._cache, self._ec2, self._claims = settings, cache, ec2, claims
        self._safeguards = safeguards
        self._groups: dict[str, SecurityGroup] = {}
        self._read_at = float("-inf")
        self._used: set[str] = set()  # groups that hold rules of ours, or are about to
        self._ever_used: set[str] = set()  # by our nodes or pods
        self._expected: dict[str, Expectations[Rule, str]] = defaultdict(Expectations)  # by group
        self._progress: dict[Key, tuple[Version, RuleProgress]] = {}
        self._latest = RulesDecision((), {}, ())
        self._failing_since: float | None = None
        self.on_progress: list[Callable[[Key], None]] = []
        claims.on_outdated.append(lambda: self.enqueue(KEY))

    def keys(self) -> Iterable[Key]:
        return [KEY]

    def priority(self, key: Key) -> Priority:
        return Priority.CHANGE

    def forget_all(self) -> None:
        self._read_at, self._progress = float("-inf"), {}

    def progress(self, binding: Binding) -> RuleProgress:
        if not binding.spec.ingress:
            return RuleProgress()
        version, progress = self._progress.get(binding.key, (None, RuleProgress()))
        return progress if version == binding.version else RuleProgress(pending=True)

    def writes_for(self, key: Key) -> list[Write]:
        """Those of the latest reconcile that a binding is waiting for."""
        return [step.write for step in self._latest.steps if key in step.bindings]

    async def plan(self, key: Key) -> Plan:
        """An EC2 failure reaches bindings' statuses only after OUTAGE seconds, like an ELB failure."""
        began = time.monotonic()
        patient = began - (self._failing_since or began) <= OUTAGE
        try:
            plan = await self._plan(patient=patient)
        except AwsError:
            self._failing_since = self._failing_since or began
            raise
        self._failing_since = None if patient or not plan.note.decision.unfinished else self._failing_since
        return plan

    async def _plan(self, *, patient: bool) -> Plan:
        traced = await self._claims.current(patient=patient)
        claims, versions = [claim for _, claim in traced], {b.key: b.version for b, _ in traced}
        try:
            decision = await self._decide(claims)
        except AwsError as error:
            if error.transient and (patient or not claims):
                raise
            problem = RuleProgress(problems=(f"security groups cannot be read: {error}",))
            decision = RulesDecision(
                (), dict.fromkeys(versions, problem), [f"EC2 cannot be read: {error}"], True
            )
        problems = (
            f"{key}: {text}." for key, progress in decision.progress.items() for text in progress.problems
        )
        pause = self._settings.retry_interval if decision.unfinished else self._settings.drift_period
        pause = min(pause, self._settings.drift_period, _LAG_POLL if self._lagging else pause)
        return Plan(
            problems=tuple(decision.problems),
            differences=tuple(decision.differences),
            writes=tuple(self._unless_outdated(step.write) for step in decision.steps),
            explanation=(f"{len(claims)} of the bindings ask for rules.", *problems, *decision.explanation),
            # An install that does not use `networking` may lack the IAM permission to poll.
            recheck_after=pause if claims or self._used else None,
            note=_Reconcile(decision, versions),
        )

    def _unless_outdated(self, write: Write) -> Write:
        """Hold a revocation if one of its bindings changed during the reads, and so may need the rule."""
        if write.action == REVOKE and not self._claims.outdated.isdisjoint(write.owners):
            return replace(write, waits_for="a new look at the bindings that changed")
        return write

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        this: _Reconcile = plan.note
        step = next(step for step in this.decision.steps if step.write.id == write.id)
        place, error = (step.group, step.rule), outcome.error
        self._read_at = float("-inf")
        raced = error is not None and error.code in _RACES and place not in self.refusal_memory.of(KEY)
        if outcome.result is Result.APPLIED or raced:  # either way, EC2 has said what the group holds
            before, after = (OURS, None) if write.action == REVOKE else (None, "" if raced else OURS)
            self._expected[step.group].expect(step.rule, after, before=before)
        if outcome.result is Result.APPLIED and (
            self.refusal_memory.accepted(KEY, place) or write.action == REVOKE
        ):
            self.refusal_memory.retry_now(KEY, lambda at, refusal: at[0] == step.group and refusal.over_quota)
        if error is None:
            return False
        tries = _RACE_TRIES if error.code in _RACES else 1

        def pause(count: int) -> float:
            interval = self._settings.retry_interval
            # A bad rule stays bad until somebody mends it, and there may be hundreds of them.
            return (
                doubling(interval, _LONGEST_PAUSE * interval, (count - tries) // 4) if count >= tries else 0
            )

        self.refusal_memory.refused(KEY, place, error.code, error.message, pause, standing_after=tries)
        return not error.outcome_unknown

    def finished(self, key: Key, plan: Plan) -> None:
        this: _Reconcile = plan.note
        self._latest = decision = this.decision
        self.refusal_memory.keep_only(
            KEY, {(step.group, step.rule) for step in decision.steps} | self._lagging
        )
        old = self._progress
        self._progress = {key: (this.versions[key], progress) for key, progress in decision.progress.items()}
        for binding, now in self._progress.items():
            if old.get(binding) != now and not self._already_says_so(binding, now[1]):
                for listener in self.on_progress:
                    listener(binding)

    def _already_says_so(self, key: Key, progress: RuleProgress) -> bool:
        """Whether the status shows this progress already. Saves a reconcile per binding after a restart."""
        binding = self._cache.bindings.get(key)
        if binding is None:
            return True
        ready = binding.status.ready
        current = ready.get("observedGeneration") == binding.metadata.generation
        return current and ready.get("status") == "True" and not progress.problems and not binding.deleting

    @property
    def _lagging(self) -> set[tuple[str, Rule]]:
        """Writes of ours that EC2 has yet to show."""
        return {
            (group, rule)
            for group, expected in self._expected.items()
            if expected
            for rule in expected.pending
        }

    async def _decide(self, claims: Sequence[Claim]) -> RulesDecision:
        settings, draining, in_use = self._settings, self._claims.draining, self._claims.security_groups()
        self._ever_used |= in_use

        def decide() -> RulesDecision:
            self._safeguards.notes = draining.exchange(self._safeguards.notes)
            snapshot = RulesSnapshot(
                claims=claims,
                groups=self._groups,
                refusals=self.refusal_memory.of(KEY),
                collapse=not settings.separate_rules,
                one_namespace=bool(settings.namespace),
                undecodable=self._cache.bindings.unknown.keys(),
                paused=self._cache.bindings.paused,
                draining=draining.rules(),
                cluster=settings.cluster_name,
                used=self._ever_used,
            )
            return decide_rules(snapshot)

        # A recent read is enough to see that nothing is to be sent, which is what most pod changes come to.
        decision, age = decide(), time.monotonic() - self._read_at
        period = _LAG_POLL if self._lagging else settings.retry_interval if decision.steps else math.inf
        recent = age < 0.9 * min(period, settings.drift_period) and in_use <= self._groups.keys()
        if not recent or any(not step.write.waits_for for step in decision.steps):
            await self._read_groups(in_use, desired=bool(claims))
            decision = decide()
            if decision.foreign.keys() - self._ever_used:
                with contextlib.suppress(AwsError):  # they stay foreign, and are reported
                    self._ever_used |= await self._ec2.groups_on(list(self._cache.nodes_by_instance))
                decision = decide()
        if await draining.check(decision.draining, 0.9 * min(settings.retry_interval, settings.drift_period)):
            await self._read_groups(in_use, desired=bool(claims))
            decision = decide()
        return decision

    async def _read_groups(self, in_use: set[str], *, desired: bool) -> None:
        began, self._used, groups = time.monotonic(), self._used | in_use, {}
        if not self._settings.namespace:
            groups = await self._ec2.cluster_security_groups(
                self._settings.cluster_name, may_be_denied=not desired
            )
        groups |= await self._ec2.security_groups(self._used - groups.keys())
        for name in groups.keys() & self._expected.keys():
            groups[name] = replace(
                groups[name], rules=self._expected[name].overlay(groups[name].rules, began)
            )
        self._used = in_use | {name for name, group in groups.items() if OURS in group.rules.values()}
        self._groups, self._read_at = groups, began
