"""The reconciler of security-group rules. It has one key, since every binding may share every group."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from netsteady.base.backoff import doubling
from netsteady.controller.service import Reconciler
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Result, Write
from netsteady.plan.refusals import Refusal
from netsteady.writes.safeguards import Safeguards
from netsteady_readiness.aws.account import Account
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.cache.claims import Claims
from netsteady_readiness.cache.inputs import Inputs
from netsteady_readiness.cache.security_groups import SecurityGroups
from netsteady_readiness.plan.binding.snapshot import RuleProgress
from netsteady_readiness.plan.binding.timing import is_outage
from netsteady_readiness.plan.security_groups.planner import (
    OURS,
    REVOKE,
    Claim,
    RulesDecision,
    RulesSnapshot,
    decide_rules,
)

KEY = Key("SecurityGroups", "", "cluster")
_RACES = ("InvalidPermission.Duplicate", "InvalidPermission.NotFound")
_RACE_TRIES = 2
_LONGEST_PAUSE = 8  # retry intervals
_LAG_POLL = 2


class RuleReconciler(Reconciler):
    def __init__(
        self, safeguards: Safeguards, cache: Cache, inputs: Inputs, backends: Backends, account: Account
    ) -> None:
        settings = account.settings
        super().__init__(
            "securityGroups",
            needs=cache.stores,
            kinds=(KEY.kind,),
            parallel_writes=1,  # on a full group, revocations must go first
            resync=settings.sync_period,
            max_backoff=settings.retry_interval,
        )
        self._settings, self._cache, self._safeguards = settings, cache, safeguards
        self._claims, self._groups = Claims(cache, backends, account), SecurityGroups(settings, account.ec2)
        self._failing_since: float | None = None
        inputs.on_change(lambda key, _: self.enqueue(KEY) if self._claims.invalidate(key) else None)

    def keys(self) -> Iterable[Key]:
        return [KEY]

    def priority(self, key: Key) -> Priority:
        return Priority.CHANGE

    def forget_all(self) -> None:
        self._groups.invalidate()
        self._cache.rules.publish(RulesDecision())

    async def plan(self, key: Key) -> Plan:
        patient = not is_outage(self._failing_since, time.monotonic())
        claims = await self._claims.current(patient=patient)
        try:
            decision = await self._decide(claims)
        except AwsError as error:
            if error.transient and (patient or not claims):
                raise
            unread = (f"security groups cannot be read: {error}",)
            progress = {claim.key: RuleProgress(False, unread, claim.version) for claim in claims}
            decision = RulesDecision([], progress, [f"EC2 cannot be read: {error}"], unfinished=True)
        said = [f"{len(claims)} of the bindings ask for rules."]
        said += [f"{key}: {text}." for key, rules in decision.progress.items() for text in rules.problems]
        pause = self._settings.retry_interval if decision.unfinished else self._settings.drift_period
        pause = min(pause, self._settings.drift_period, _LAG_POLL if self._groups.lagging else pause)
        return Plan(
            problems=tuple(decision.problems),
            differences=tuple(decision.differences),
            writes=tuple(self._unless_outdated(step.write) for step in decision.steps),
            explanation=(*said, *decision.explanation, *decision.foreign.values()),
            # An install that does not use `networking` may lack the IAM permission to poll.
            recheck_after=pause if claims or self._groups.followed else None,
            note=decision,
        )

    def _unless_outdated(self, write: Write) -> Write:
        """Hold a revocation if one of its bindings changed during the reads, and so may need the rule."""
        if write.action == REVOKE and not self._claims.outdated.isdisjoint(write.owners):
            return replace(write, waits_for="a new look at the bindings that changed")
        return write

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        decision: RulesDecision = plan.note
        step = next(step for step in decision.steps if step.write.id == write.id)
        place, error = (step.group, step.rule), outcome.error
        self._groups.invalidate()
        raced = error is not None and error.code in _RACES and place not in self.refusal_memory.of(KEY)
        if outcome.result is Result.APPLIED or raced:  # either way, EC2 has said what the group holds
            before, after = (OURS, None) if write.action == REVOKE else (None, "" if raced else OURS)
            self._groups.expected[step.group].expect(step.rule, after, before=before)
        if outcome.result is Result.APPLIED and (
            self.refusal_memory.accepted(KEY, place) or write.action == REVOKE
        ):
            self.refusal_memory.retry_now(KEY, lambda at, refusal: at[0] == step.group and refusal.over_quota)
        if error is None:
            return False
        tries, interval = _RACE_TRIES if error.code in _RACES else 1, self._settings.retry_interval
        count = self.refusal_memory.count(KEY, place) + 1
        # A bad rule stays bad until somebody mends it, and there may be hundreds of them.
        pause = 0 if count < tries else doubling(interval, _LONGEST_PAUSE * interval, (count - tries) // 4)
        self.refusal_memory.refused(KEY, place, Refusal(error.code, error.message, count >= tries), pause)
        return not error.outcome_unknown

    def failed(self, key: Key, error: Exception) -> None:
        if isinstance(error, AwsError):
            self._failing_since = self._failing_since or time.monotonic()
        self._note_deleted()

    def finished(self, key: Key, plan: Plan) -> None:
        decision: RulesDecision = plan.note
        if not (decision.unfinished and is_outage(self._failing_since, time.monotonic())):
            self._failing_since = None
        planned = {(step.group, step.rule) for step in decision.steps}
        self.refusal_memory.keep_only(KEY, planned | self._groups.lagging)
        self._note_deleted()  # first, since progress lets a binding's finalizer go
        self._cache.rules.publish(decision)

    def _note_deleted(self) -> None:
        self._claims.draining.load(self._safeguards.notes)
        self._safeguards.notes = self._claims.draining.dump()

    async def _decide(self, claims: Sequence[Claim]) -> RulesDecision:
        settings, draining = self._settings, self._claims.draining
        # This includes the groups of bindings that are being deleted, whose rules are still there.
        in_use = {group for claim in claims for group, _ in claim.ports}
        known, read = self._groups, partial(self._groups.read, in_use, may_be_denied=not claims)
        known.ever_used |= in_use
        draining.load(self._safeguards.notes)

        def decide() -> RulesDecision:
            snapshot = RulesSnapshot(
                claims=claims,
                groups=known.groups,
                refusals=self.refusal_memory.of(KEY),
                collapse=not settings.separate_rules,
                one_namespace=bool(settings.namespace),
                undecodable=self._cache.bindings.unknown.keys(),
                paused=self._cache.bindings.paused,
                draining=draining.rules(),
                cluster=settings.cluster_name,
                used=known.ever_used,
            )
            return decide_rules(snapshot)

        # A recent read is enough to see that nothing is to be sent, which is what most pod changes come to.
        decision, age = decide(), time.monotonic() - known.read_at
        period = _LAG_POLL if known.lagging else settings.retry_interval if decision.steps else math.inf
        recent = age < 0.9 * min(period, settings.drift_period) and in_use <= known.groups.keys()
        if not recent or any(not step.write.waits_for for step in decision.steps):
            await read()
            decision = decide()
            if decision.foreign.keys() - known.ever_used:
                await known.read_users(list(self._cache.nodes_by_instance))
                decision = decide()
        if await draining.check(decision.draining, 0.9 * min(settings.retry_interval, settings.drift_period)):
            await read()
            decision = decide()
        return decision
