"""The ledger of a shared group: which of its targets are this binding's to remove.

A target is recorded before it is registered, and erased after it is deregistered. So after a crash the ledger
still names every target of ours.
"""

from collections.abc import Set
from dataclasses import replace

from netsteady.model.keys import Key
from netsteady.model.resources import CONFIG_MAPS
from netsteady.plan import KubeCall, Write
from netsteady.plan.patches import guarded_patch
from netsteady_readiness.model import Binding, Ledger
from netsteady_readiness.plan.binding.snapshot import Snapshot
from netsteady_readiness.plan.binding.targets import Changes

ENTER, STRIKE, DELETE = "ExtendLedger", "TrimLedger", "DeleteLedger"


def ledger_key(binding: Binding) -> Key:
    return CONFIG_MAPS.key(f"aws-lbc-targets-{binding.metadata.name}", binding.metadata.namespace)


def ledger_writes(
    snapshot: Snapshot, lingering: Set[str], removals: Changes
) -> tuple[Write | None, Write | None]:
    """The ledger write that precedes registrations, and the one that follows deregistrations.

    `lingering` are the targets that are in the group or may yet turn up there.
    """
    binding, ledger, desired = snapshot.binding, snapshot.ledger, snapshot.desired.names
    if not binding.spec.shared or snapshot.ledger_error:
        return None, None
    if ledger is None:
        names = desired | (snapshot.recalled & lingering)
        return None if snapshot.cleaning_up else _create(binding, names), None
    entered, enter = set(ledger.names), None
    if desired - entered:
        entered = desired | (entered & lingering)
        enter = _patch(ledger, entered, ENTER, "a shared group's targets are recorded before they are added")
    leaving = set() if removals.postponed else removals.names - removals.blocked.keys() - removals.holds.kept
    final = desired | (entered & (lingering - leaving))
    after = tuple(write.id for write in (*removals.calls, enter) if write)
    if snapshot.cleaning_up and not final:
        guard = {"uid": ledger.metadata.uid, "resourceVersion": ledger.metadata.resource_version}
        call = KubeCall("delete", CONFIG_MAPS, ledger_key(binding), {"preconditions": guard})
        reason, absences = "the binding has no targets left to record", snapshot.desired.absences
        return None, Write(call=call, action=DELETE, reason=reason, id=DELETE, after=after, rests_on=absences)
    if final == entered:
        return enter, None
    return enter, replace(_patch(ledger, final, STRIKE, "it names targets that have left"), after=after)


def _data(names: Set[str]) -> dict[str, str]:
    return {"targets": ",".join(sorted(names))}


def _create(binding: Binding, names: Set[str]) -> Write:
    key = ledger_key(binding)
    metadata = {"name": key.name, "namespace": key.namespace}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": _data(names)}
    reason = "a shared group needs a record of which targets are this cluster's"
    return Write(call=KubeCall("create", CONFIG_MAPS, key, body), action=ENTER, reason=reason, id=ENTER)


def _patch(ledger: Ledger, names: Set[str], action: str, reason: str) -> Write:
    call = guarded_patch(CONFIG_MAPS, ledger.metadata, {"data": _data(names)})
    return Write(call=call, action=action, reason=reason, id=action)
