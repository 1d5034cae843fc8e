"""The calls that bring a group from the targets it has to those that are desired."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace

from netsteady.model.endpoints import parse_address
from netsteady.model.errors import RemoteError
from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.priority import Priority
from netsteady.model.resources import NODES
from netsteady.plan import AwsCall, Harm, Write
from netsteady.plan.formatting import some_of
from netsteady.plan.refusals import Refusal
from netsteady.plan.removals import NO_PODS_SELECTED, Reason, Removals
from netsteady_readiness.model import Binding
from netsteady_readiness.plan.binding.failures import BATCH, DEREGISTER, REGISTER
from netsteady_readiness.plan.binding.holds import holds
from netsteady_readiness.plan.binding.snapshot import Snapshot, Subnets
from netsteady_readiness.plan.desired import Desired, Member
from netsteady_readiness.plan.group import Observed


@dataclass(slots=True)
class Changes:
    """The registrations, or the deregistrations, of one plan. Targets go by name."""

    names: set[str] = field(default_factory=set)  # all that need changing
    calls: list[Write] = field(default_factory=list)  # expected to succeed
    retries: list[Write] = field(default_factory=list)  # for blocked targets, whether due or not
    blocked: dict[str, Refusal] = field(default_factory=dict)
    postponed: bool = False  # some are neither blocked nor in a call; the next plan has them
    holds: Removals[str] = field(default_factory=Removals)
    held: list[Write] = field(default_factory=list)  # delayed by `holds`; the runtime decides for how long


def surplus(binding: Binding, desired: Desired, observed: Observed, recorded: Set[str]) -> set[str]:
    """The targets that are there, are not desired, and are ours to remove."""
    names = observed.present - desired.names
    if binding.spec.shared:
        names &= recorded
    return {name for name in names if observed.listed[name].target[:2] not in desired.undecided}


def removals(snapshot: Snapshot, observed: Observed, added: Changes) -> Changes:
    binding, desired, failures = snapshot.binding, snapshot.desired, snapshot.failures
    names = surplus(binding, desired, observed, snapshot.recorded)
    if desired.removals_blocked:
        names = {name for name in names if snapshot.departure(name).reason is Reason.GONE}
    kept = holds(snapshot, observed, names, added.blocked.keys())
    names -= kept.stay
    if binding.deleting:
        why = "the binding is being deleted"
    else:
        why = desired.missing_backend or f"no longer among the backends of Service {binding.service_name}"

    def call(batch: Sequence[str]) -> Write:
        listed, departures = (observed.listed[name] for name in batch), list(map(snapshot.departure, batch))
        described = [entry.target.description(entry.zone) for entry in listed]
        urgent = any(departure.reason is not Reason.DESELECTED for departure in departures)
        absences = dict.fromkeys(key for name in batch for key in _absences(snapshot, name))
        return replace(
            _write(binding, DEREGISTER, batch, described, why),
            priority=Priority.URGENT if urgent else Priority.CHANGE,
            rests_on=(*absences, *(kept.pods if batch[0] in kept.unconfirmed else ())),
            pods=tuple(dict.fromkeys(departure.pod for departure in departures if departure.pod)),
            departed=all(departure.pod and departure.reason is Reason.GONE for departure in departures),
            harm=_harm(snapshot, observed, names, braked=batch[0] in kept.braked),
            wait=kept.wait if batch[0] in kept.waiting else None,
        )

    def batches(some: Set[str]) -> list[list[str]]:
        """Batch targets by what can delay them, so that none waits because of another."""
        alike = defaultdict(list)
        for name in sorted(some):
            departure = snapshot.departure(name)
            departed = departure.pod and departure.reason is Reason.GONE
            alike[name in kept.unconfirmed, bool(_absences(snapshot, name)), not departed].append(name)
        return [batch for kind in sorted(alike) for batch in failures.batches(DEREGISTER, alike[kind])]

    held = names & kept.kept
    blocked = {name: error for name, error in failures.alone(DEREGISTER).items() if name in names - held}
    free = batches(names - blocked.keys() - held)
    return Changes(
        names=names,
        calls=[call(batch) for batch in free],
        retries=_retries(call, failures.due(DEREGISTER, blocked), blocked),
        blocked=blocked,
        postponed=sum(map(len, free)) + len(blocked) + len(held) < len(names),
        holds=kept,
        held=[call(batch) for batch in batches(held)],
    )


def additions(snapshot: Snapshot, observed: Observed) -> Changes:
    binding, failures = snapshot.binding, snapshot.failures
    members, names = snapshot.desired.by_name, snapshot.desired.names - observed.present
    subnets = () if binding.spec.target_type == "instance" else snapshot.subnets
    if not names or subnets is None or isinstance(subnets, RemoteError) or snapshot.ledger_error:
        return Changes(names=names, postponed=bool(names))

    def call(batch: Sequence[str]) -> Write:
        described = [members[n].target.description(_zone(members[n], subnets, snapshot)) for n in batch]
        why = f"among the backends of Service {binding.service_name}, but not in the group"
        pods = tuple(dict.fromkeys(pod.key for name in batch if (pod := members[name].pod)))
        return replace(_write(binding, REGISTER, batch, described, why), pods=pods)

    blocked = {name: error for name, error in failures.alone(REGISTER).items() if name in names}
    due = failures.due(REGISTER, names)
    # A draining target has its slot already, so neither the cap nor the quota stands in its way.
    returning = sorted(name for name in names - blocked.keys() if name in observed.listed)
    new = sorted(name for name in names - blocked.keys() if name not in observed.listed)
    if snapshot.max_targets:
        free = max(0, snapshot.max_targets - len(observed.listed))
        message = f"the group is at its cap of {snapshot.max_targets} (--max-targets-per-target-group)"
        blocked |= dict.fromkeys(new[free:], Refusal("TooManyTargets", message))
        new, due = new[:free], due[: max(0, free - len(new))]
    if failures.full:
        blocked |= dict.fromkeys(new, failures.full)
        new, due = [], (due + new[:1] if failures.full.due else [])
    batches = failures.batches(REGISTER, sorted(returning + new[: failures.room]))
    turn = "" if snapshot.may_register else "the AWS write rate limit"
    return Changes(
        names=names,
        calls=[replace(call(batch), waits_for=turn) for batch in batches],
        retries=_retries(call, due, blocked),
        blocked=blocked,
        postponed=sum(map(len, batches)) + len(blocked) < len(names),
    )


def _harm(snapshot: Snapshot, observed: Observed, leaving: Set[str], *, braked: bool) -> Harm | None:
    """The harm of deregistering the `leaving` targets, if that empties the group."""
    binding, desired = snapshot.binding, snapshot.desired
    emptied = observed.present <= leaving
    if desired.names or desired.undecided or not (emptied or braked):
        return None
    left = "no target, so its requests fail" if emptied else "no target of this binding"
    what = f"Target group {binding.spec.group_name} is left with {left}."
    if not braked:
        return Harm(what)
    if desired.missing_backend and binding.taking_over:
        return Harm(what, "it names a Service or port that does not exist", at_once=True)
    if binding.service_key in desired.absences:
        return Harm(what)
    if desired.missing_backend:
        return Harm(what, "their Services no longer have the ports that they name")
    if binding.spec.target_type == "instance":
        return Harm(what, "no Ready node has the labels that they need any more", at_once=binding.taking_over)
    return Harm(what, NO_PODS_SELECTED, at_once=True)


def _absences(snapshot: Snapshot, name: str) -> tuple[Key, ...]:
    """The objects that must really be missing for this target to be removed."""
    reason, desired = snapshot.departure(name).reason, snapshot.desired
    if reason is Reason.GONE:
        return ()
    if snapshot.cleaning_up or snapshot.binding.spec.target_type == "ip":
        return (*desired.absences, *map(NODES.key, sorted(filter(None, desired.absent_nodes))))
    return (NODES.key(""),) if reason is Reason.UNKNOWN else ()


def _zone(member: Member, subnets: Subnets, snapshot: Snapshot) -> str:
    if (address := parse_address(member.target.id)) is None:
        return ""  # an instance; or else AWS will refuse it, and that is reported like any other refusal
    # AWS works out the zone of an address in the VPC, and rejects `all` for it.
    return "" if any(address in subnet for subnet in subnets) else snapshot.zones.get(member.node) or "all"


def _retries(call: Callable[[Sequence[str]], Write], due: list[str], blocked: Iterable[str]) -> list[Write]:
    writes = [replace(call([name]), priority=Priority.POLL) for name in due]
    if resting := sorted(set(blocked) - set(due)):
        writes.append(replace(call(resting[:BATCH]), waits_for="the next retry, or room in the group"))
    return writes


def _write(binding: Binding, action: str, names: Sequence[str], described: list[Json], why: str) -> Write:
    spec = binding.spec
    return Write(
        call=AwsCall("elbv2", action, {"TargetGroupArn": spec.arn, "Targets": described}, spec.role),
        action=action,
        reason=f"{some_of(names)}: {why}",
        subject=spec.arn,
        traffic=True,
        id=f"{action} {names[0]}",
        priority=Priority.CHANGE,
    )
