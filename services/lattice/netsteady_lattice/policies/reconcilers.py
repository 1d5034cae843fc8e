"""One reconciler for each policy kind: it gathers a policy's case, reads AWS, and calls the planner."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic

from netsteady.feed.store import Change
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady_lattice.aws import service_of
from netsteady_lattice.inventory import Inventory
from netsteady_lattice.mirror import Mirror
from netsteady_lattice.model import Gateway
from netsteady_lattice.passes import AwsReconciler
from netsteady_lattice.plan.live import LiveService, Network
from netsteady_lattice.plan.script import Script
from netsteady_lattice.policies.aws import read_auth, read_links, read_subscriptions
from netsteady_lattice.policies.catalogue import Contest, Policies, is_edit, network_slot
from netsteady_lattice.policies.model import AuthPolicy, LogPolicy, TargetGroupPolicy, VpcPolicy
from netsteady_lattice.policies.networks import Networks
from netsteady_lattice.policies.places import Places, network_place, service_place
from netsteady_lattice.policies.plan.auth import RESOURCE_ID, Auth, plan_auth
from netsteady_lattice.policies.plan.contest import Case, P, Place, Verdict, judge
from netsteady_lattice.policies.plan.groups import plan_group_policy
from netsteady_lattice.policies.plan.logs import SUBSCRIPTION, plan_logs
from netsteady_lattice.policies.plan.report import conclude
from netsteady_lattice.policies.plan.vpc import RESOURCE_ARN, plan_vpc


def policy_reconcilers(
    policies: Policies, mirror: Mirror, inventory: Inventory, resync: float
) -> list[AwsReconciler]:
    shared = policies, mirror, inventory, resync
    return [
        GroupPolicies(policies.groups, *shared),
        AuthPolicies(policies.auth, *shared),
        VpcPolicies(policies.vpc, *shared),
        LogPolicies(policies.logs, *shared),
        Networks(policies.networks, mirror, inventory, resync),
    ]


class PolicyReconciler(AwsReconciler, Generic[P]):
    """It has one worker, so a policy that leaves a place never writes beside the one that takes it."""

    def __init__(
        self, contest: Contest[P], policies: Policies, mirror: Mirror, inventory: Inventory, resync: float
    ) -> None:
        self.contest, self.places = contest, Places(mirror, inventory, policies)
        store, kind = contest.store, contest.store.resource.kind
        targets = [self.places.target_stores[each] for each in contest.model.attaches_to]
        needs = [store, *targets, mirror.classes, mirror.gateways, policies.networks]
        super().__init__(kind.lower(), inventory, needs=needs, kinds=[kind], resync=resync)
        store.on_change(self._policy_changed)
        for each in targets:
            each.on_change(self._target_changed)
        mirror.classes.on_change(lambda _: self._plan_again(self.keys()))
        policies.networks.on_change(lambda change: self._plan_slots([change.key]))
        inventory.networks.on_change(self._network_changed)
        inventory.services.on_change(self._service_changed)

    @abstractmethod
    async def write(self, script: Script, case: Case[P]) -> None:
        """Read what the planner needs of AWS, and call it."""

    def keys(self) -> Iterable[Key]:
        return self.contest.store.keys()

    async def plan(self, key: Key) -> Plan:
        policy = self.contest.store.get(key)
        if policy is None or key in self.contest.store.unknown or (policy.deleting and not policy.finalized):
            return Plan()
        script, case = self.script(key), await self.places.case(self.contest, policy)
        try:
            await self.write(script, case)
        except AwsError as error:
            if error.code != "AccessDeniedException" or policy.deleting:
                raise
            denied = Verdict("Invalid", f"AWS refused a read: {error}", "Grant the IAM permission.")
            script.waiting = True
            conclude(script, case, denied if (verdict := judge(case)).accepted else verdict)
        return script.plan(self.poll(key))

    def _policy_changed(self, change: Change[P]) -> None:
        if is_edit(change):
            # What AWS said of the old spec must not be reported of the new one.
            self.forget(change.key)
        self.enqueue(change.key)
        for policy in change.versions:
            self._plan_slots(self.contest.slots_of(policy))

    def _target_changed(self, change: Change[Any]) -> None:
        old, new = change.old, change.new
        # A Gateway's status changes with every route that comes or goes.
        if not (
            isinstance(old, Gateway) and new and (old.spec, old.metadata.uid) == (new.spec, new.metadata.uid)
        ):
            self._plan_slots([self.contest.slot(change.key)])

    def _network_changed(self, *versions: Network | None) -> None:
        self._plan_slots(network_slot(name) for each in versions if each for name in (each.name, each.id))

    def _service_changed(self, *versions: LiveService | None) -> None:
        self._plan_slots(filter(None, (self.inventory.identity.route_of(each) for each in versions if each)))

    def _plan_slots(self, slots: Iterable[Key]) -> None:
        self._plan_again(self.contest.keys(self.places.with_aliases(slots)))

    def _plan_again(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.enqueue(key)


class GroupPolicies(PolicyReconciler[TargetGroupPolicy]):
    async def write(self, script: Script, case: Case[TargetGroupPolicy]) -> None:
        plan_group_policy(script, case)


class AuthPolicies(PolicyReconciler[AuthPolicy]):
    async def write(self, script: Script, case: Case[AuthPolicy]) -> None:
        policy, place = case.policy, case.place
        current = await self._read(policy, place) if place and place.id else None
        if place and place.id and current is None:
            case = replace(case, place=None, missing=f"The {place} is gone, or has another owner.")
            script.waiting = True
        recorded_id = policy.metadata.note(RESOURCE_ID) or ""
        if place and place.id == recorded_id:
            recorded = current
        else:
            former = await self._recorded_place(policy, recorded_id) if recorded_id else None
            recorded = await self._read(policy, former) if former else None
        plan_auth(script, case, current, recorded)

    async def _read(self, policy: AuthPolicy, place: Place) -> Auth | None:
        service = self.inventory.services.get(place.id)
        # Another cluster may have taken the service over since its tags were listed.
        if service and not self.inventory.identity.manages(await self.inventory.read_tags(service.arn)):
            return None
        live = await read_auth(self.inventory.reader, place)
        return live and replace(live, heir=await self.places.heir(self.contest, policy, place))

    async def _recorded_place(self, policy: AuthPolicy, id_: str) -> Place | None:
        """A policy's author can edit its annotation, and must not open another team's service that way."""
        if id_.startswith("sn-"):
            return next((network_place(each) for each in await self.inventory.find_networks(id_)), None)
        if not re.fullmatch(r"svc-[0-9a-z]{17}", id_):
            return None
        # Lists lag, and a service that we lost sight of would stay closed for ever.
        reply = await self.inventory.reader.get("GetService", serviceIdentifier=id_)
        service = await self.inventory.read_service(service_of(reply, None)) if reply else None
        route = service and self.inventory.identity.route_of(service)
        return (
            service_place(service) if service and route and route.namespace == policy.key.namespace else None
        )


class VpcPolicies(PolicyReconciler[VpcPolicy]):
    async def write(self, script: Script, case: Case[VpcPolicy]) -> None:
        policy, identity = case.policy, self.inventory.identity
        found = await read_links(
            self.inventory.reader, identity.vpc, policy.metadata.note(RESOURCE_ARN) or ""
        )
        links = [
            replace(each, heir=await self.places.heir(self.contest, policy, each.network)) for each in found
        ]
        plan_vpc(script, case, links, identity)


class LogPolicies(PolicyReconciler[LogPolicy]):
    async def write(self, script: Script, case: Case[LogPolicy]) -> None:
        recorded = case.policy.metadata.note(SUBSCRIPTION) or ""
        live = await read_subscriptions(self.inventory.reader, case.place, recorded)
        plan_logs(script, case, live, self.inventory.identity)
