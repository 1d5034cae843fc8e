"""One shared view of the account's networks, services, target groups and tags.

Account-wide lists are refreshed by age, not on each reconcile. They lag, so the results of our own writes and
direct reads are overlaid on them. A direct read that is given `since` may reuse one that began then or later.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from netsteady.aws.cache import CachedRead, CachedReads
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import AwsCall, Outcome, Result, Write
from netsteady_lattice.aws import lattice
from netsteady_lattice.aws.acm import list_certificates
from netsteady_lattice.aws.last_reads import LONGEST_REUSE, LastReads
from netsteady_lattice.aws.lattice import PAGE, Reader, group_of, network_of, service_of
from netsteady_lattice.aws.store import IndexedStore
from netsteady_lattice.aws.targets import KnownTargets
from netsteady_lattice.plan.observed import (
    Certificate,
    Network,
    ObservedAssociation,
    ObservedGroup,
    ObservedListener,
    ObservedService,
    Tags,
    TargetStates,
)
from netsteady_lattice.plan.tags import Identity, backend_of, export_of

USUAL_AGE = 60.0  # seconds for which a list is cached; the leader's garbage collector refreshes sooner
SHORT_AGE = 5.0  # the same, for a reconcile that is waiting for something to appear
_TAG_AGE = 600.0


class Inventory:
    def __init__(self, reader: Reader, identity: Identity, only_network: str = "") -> None:
        """With `only_network`, every Gateway stands for that network."""
        self.reader, self.identity = reader, identity
        self.services: IndexedStore[ObservedService] = IndexedStore(self._service_labels)
        self.groups: IndexedStore[ObservedGroup] = IndexedStore(self._group_labels)
        self.networks: IndexedStore[Network] = IndexedStore(lambda network: (network.id, network.name))
        self._only_network = only_network
        self._tags = CachedReads[str, Tags | None](reader.many_tags, max_age=_TAG_AGE, batch=PAGE)
        self.targets = KnownTargets()
        self._last = LastReads()
        self._released: dict[str, float] = {}  # when we saw each group's last rule leave it
        self._term_began = time.monotonic()
        self.groups.on_change(self._note_release)
        self._resource_list = CachedRead(self._list_resources)
        self._network_list, self._shared_list = CachedRead(self._list_networks), CachedRead(self._list_shared)
        self._certificate_list = CachedRead(lambda: list_certificates(reader.aws))

    def _service_labels(self, service: ObservedService) -> Iterable[Hashable]:
        # Lists include what other accounts share with us, and a name is unique only within its account.
        name = self.identity.in_account(service.arn) and service.name
        domain = service.custom_domain and ("domain", service.custom_domain.lower())
        return filter(None, (name, domain, self.identity.route_of(service)))

    def _group_labels(self, group: ObservedGroup) -> Iterable[Hashable]:
        owner, export = self.identity.owner_of(group), export_of(group)
        backend = owner and ("backed by", backend_of(group))
        return filter(None, (owner, backend, export and ("exported as", export)))

    def _note_release(self, old: ObservedGroup | None, new: ObservedGroup | None) -> None:
        if old and new is None:
            self._released.pop(old.id, None)
        elif old and new and old.users and not new.users:
            self._released[old.id] = time.monotonic()

    def recently_used(self, group: ObservedGroup, seconds: float) -> bool:
        """The last leader may have changed a rule just before we took over."""
        return time.monotonic() < max(self._released.get(group.id, 0), self._term_began) + seconds

    def owners_backed_by(self, service: Key) -> list[Key]:
        """The owners of groups for this Service, whether or not they still refer to it."""
        return list(filter(None, map(self.identity.owner_of, self.groups.find(("backed by", service)))))

    def invalidate(self) -> None:
        """Another leader may have written since the last lists."""
        self._term_began, self._last = time.monotonic(), LastReads()
        self._tags.clear()
        for listing in (self._resource_list, self._network_list, self._shared_list):
            listing.invalidate()

    async def refresh(self, max_age: float = USUAL_AGE) -> None:
        """Make `services` and `groups` at most this many seconds old."""
        await self._resource_list.get(max_age)

    def service_for(self, route: Key) -> ObservedService | None:
        """The service that carries our tags for this route."""
        found = self.services.find(route)
        return min(found, key=lambda service: service.status.startswith("DELETE"), default=None)

    def exported_as(self, export: Key) -> list[ObservedGroup]:
        """The groups that any cluster has made for an export of this namespace and name."""
        return self.groups.find(("exported as", export))

    def network_name(self, gateway_name: str) -> str:
        return self._only_network or gateway_name

    async def find_networks(self, name: str, max_age: float = 0) -> list[Network]:
        """Those with this name or id. More than one is a mistake, which the caller reports."""
        await self._network_list.get(max_age := max(max_age, USUAL_AGE))
        if not self.networks.find(name) and not self._shared(name):
            await self._network_list.get(SHORT_AGE)
        if found := self.networks.find(name):
            return found
        await self._shared_list.get(max_age if self._shared(name) else SHORT_AGE)
        return self._shared(name)

    async def certificates(
        self, timeout: float | None = None, then: Callable[[], None] | None = None, max_age: float = 0
    ) -> tuple[Certificate, ...]:
        """See `CachedRead.get`."""
        return await self._certificate_list.get(max(max_age, USUAL_AGE), timeout=timeout, then=then)

    async def tags(self, arns: Sequence[str]) -> dict[str, Tags | None]:
        """Tags up to ten minutes old. Use `read_tags` before deleting or adopting a resource."""
        return await self._tags.get(arns)

    async def read_tags(self, arn: str) -> Tags | None:
        self._tags.put(arn, tags := await self.reader.tags(arn))
        return tags

    async def verified_tags(self, arn: str) -> Tags | None:
        """Tags read from VPC Lattice itself within the last minute, long enough for one deletion."""
        return await self._last.get(("tags", arn), partial(self.read_tags, arn), time.monotonic() - USUAL_AGE)

    async def read_service(self, known: ObservedService, since: float = math.inf) -> ObservedService | None:
        def steady(last: ObservedService) -> object:
            return last == known and last.status == "ACTIVE" and last.domain

        return await self._last.get(known.id, partial(self._read_service, known), since, steady)

    async def _read_service(self, known: ObservedService) -> ObservedService | None:
        service = None
        if reply := await self.reader.get("GetService", known.id):
            going = known.status == reply["status"] == "DELETE_IN_PROGRESS"
            service = service_of(reply, known.tags if going else await self.read_tags(reply["arn"]))
        self.services.learn(known.id, service)
        for group in self.groups.all() if service is None else ():
            if known.arn in group.users:
                self.groups.learn(group.id, replace(group, users=group.users - {known.arn}))
        return service

    async def read_listeners(self, service: str, since: float) -> tuple[ObservedListener, ...]:
        read = partial(self.reader.listeners, service)
        return await self._last.get(("listeners", service), read, since)

    async def read_associations(
        self, service: str, since: float = math.inf
    ) -> tuple[ObservedAssociation, ...]:
        read = partial(self.reader.associations, service)
        return await self._last.get(("associations", service), read, since, lambda links: _active(*links))

    async def read_groups(
        self, groups: Iterable[ObservedGroup], since: float = math.inf
    ) -> list[ObservedGroup]:
        """Those that still exist."""

        async def one(known: ObservedGroup) -> ObservedGroup | None:
            read = partial(self.read_group, known)
            return await self._last.get(known.id, read, since, lambda last: last == known and _active(last))

        return [group for known in groups if (group := await one(known))]

    async def read_external_group(self, arn: str, since: float) -> ObservedGroup | None:
        """None if it does not exist, or we may not read it."""
        read = partial(self.reader.get, "GetTargetGroup", arn)
        try:
            reply = await self._last.get(arn, read, since, lambda last: last["status"] == "ACTIVE")
        except AwsError as error:
            if error.code not in ("AccessDeniedException", "ValidationException"):
                raise
            return None
        return group_of(reply, None) if reply else None

    async def last_targets(self, group: ObservedGroup, since: float) -> TargetStates | None:
        """For a caller that needs the members, and does not wait for their health."""
        last = self.targets.peek(group.id)
        steady = last and last.wrote_at is None and "DRAINING" not in last.targets.values()
        return await self.read_targets(group, time.monotonic() - since if steady else 0)

    async def read_group(self, known: ObservedGroup) -> ObservedGroup | None:
        reply = await self.reader.get("GetTargetGroup", known.id)
        group = group_of(reply, known.tags) if reply else None
        self.groups.learn(known.id, group)
        return group

    async def read_targets(self, group: ObservedGroup, max_age: float = 0) -> TargetStates | None:
        """The group's targets, with our unconfirmed writes applied. None if the group is gone."""

        async def read(age: float) -> TargetStates:
            return (await self.targets.read(group.id, lambda *_: self.reader.targets(group.id), age)).targets

        try:
            return await read(max_age)
        except AwsError as error:
            if error.code != "ResourceNotFoundException":
                raise
        # A new group is not found either, until reads have caught up with it.
        return await read(0) if await self.read_group(group) else None

    def learn(self, write: Write, outcome: Outcome) -> None:
        """Take in the outcome of any write that was sent. Every reconciler that writes to AWS calls this."""
        if not isinstance(write.call, AwsCall):
            return
        operation, params, reply = write.call.operation, write.call.params, outcome.reply
        if operation in ("RegisterTargets", "DeregisterTargets"):
            self.targets.learn(write.call, outcome)
        if outcome.result in (Result.APPLIED, Result.UNKNOWN):
            self._update_last_reads(write.call, write.owners, reply)
        if outcome.result is not Result.APPLIED:
            return
        self.reader.recent.learn(operation, params, reply)
        if operation.startswith("Create") and "arn" in reply:
            self._tags.put(reply["arn"], params.get("tags", {}))
        match operation:
            case "CreateService":
                self.services.learn(reply["id"], service_of(reply, params["tags"]))
            case "CreateTargetGroup":
                self.groups.learn(reply["id"], group_of(reply, params["tags"]))
            case "CreateServiceNetwork":
                self.networks.learn(reply["id"], Network(reply["id"], reply["arn"], reply["name"]))
            case "DeleteService" if service := self.services.get(params["serviceIdentifier"]):
                self.services.learn(service.id, replace(service, status="DELETE_IN_PROGRESS"))
            case "DeleteTargetGroup" if group := self.groups.get(params["targetGroupIdentifier"]):
                self.groups.learn(group.id, replace(group, status="DELETE_IN_PROGRESS"))
            case "DeleteServiceNetwork":
                self.networks.learn(params["serviceNetworkIdentifier"].rpartition("/")[2], None)
            case "TagResource" | "UntagResource":
                self._retagged(params["resourceArn"], params.get("tags", {}), params.get("tagKeys", ()))

    def _update_last_reads(self, call: AwsCall, owners: Sequence[Key], reply: lattice.Json) -> None:
        """The reply to a create shows the whole resource. What any other write leaves must be read."""
        operation, params, last = call.operation, call.params, self._last
        service, group = params.get("serviceIdentifier"), params.get("targetGroupIdentifier")
        listeners = "listeners", service
        if reply and operation == "CreateService":
            last.put(("listeners", reply["id"]), ())
        elif reply and operation == "CreateListener":
            new = lattice.listener_of({**params, **reply})
            last.amend(listeners, lambda old: tuple(sorted((*old, new), key=lambda one: one.port)))
        elif reply and operation == "CreateRule":
            id_, rule = params["listenerIdentifier"], lattice.rule_of({**params, **reply})
            last.amend(
                listeners,
                lambda old: tuple(lattice.with_rules(one, rule) if one.id == id_ else one for one in old),
            )
        elif operation.endswith(("Listener", "Rule")):
            last.put(listeners, None)
        elif operation.endswith("ServiceAssociation"):  # a deletion does not name the service
            for owned in filter(None, map(self.service_for, owners)):
                last.put(("associations", owned.id), None)
        elif not operation.endswith("Targets"):
            last.put(service or group or params.get("resourceArn", "").rpartition("/")[2], None)

    def _retagged(self, arn: str, added: Tags, removed: Sequence[str]) -> None:
        self._last.put(("tags", arn), None)
        if arn not in self._tags:
            return
        merged = {**(self._tags.peek(arn) or {}), **added}
        self._tags.put(arn, tags := {key: value for key, value in merged.items() if key not in removed})
        id_ = arn.rpartition("/")[2]
        if service := self.services.get(id_):
            self.services.learn(id_, replace(service, tags=tags))
        if group := self.groups.get(id_):
            self.groups.learn(id_, replace(group, tags=tags))

    async def _list_resources(self) -> None:
        self.targets.prune(LONGEST_REUSE)
        self._last.prune()
        began = time.monotonic()
        services = await self.reader.items("ListServices")
        groups = await self.reader.items("ListTargetGroups")
        tags = await self.tags([item["arn"] for item in (*services, *groups)])
        # Every reconcile waits for a term's first list, so reporting that list as drift would repeat them.
        first = self._resource_list.age == math.inf
        self.services.take_list((service_of(s, tags[s["arn"]]) for s in services), began, first=first)
        self.groups.take_list((group_of(g, tags[g["arn"]]) for g in groups), began, first=first)

    async def _list_networks(self) -> None:
        began, found = time.monotonic(), await self.reader.items("ListServiceNetworks")
        self.networks.take_list((Network(item["id"], item["arn"], item["name"]) for item in found), began)

    async def _list_shared(self) -> list[Network]:
        """A network that another account shares may show only in our VPC's association with it."""
        found = await self.reader.vpc_associations(self.identity.vpc)
        return [network_of(association) for association in found if association["status"] == "ACTIVE"]

    def _shared(self, name: str) -> list[Network]:
        return [network for network in self._shared_list.last or () if name in (network.id, network.name)]


def _active(*resources: ObservedGroup | ObservedAssociation) -> bool:
    return all(resource.status == "ACTIVE" for resource in resources)
