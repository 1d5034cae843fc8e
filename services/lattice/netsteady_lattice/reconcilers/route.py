"""Reconciles routes.

A route that waits is planned from its earlier reads of AWS, so a poll reads only what the route waits for.
If such a plan has a write for AWS that nothing holds, the route is read and planned afresh first.
"""

import contextlib
import time
from dataclasses import replace
from http import HTTPStatus

from netsteady.base.priority import current_priority
from netsteady.controller.holds import find_holds
from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import AwsCall, Plan
from netsteady.writes.safeguards import Hold, HoldKind
from netsteady_lattice.aws.last_reads import LONGEST_REUSE
from netsteady_lattice.cache import Cache, granted_by, named
from netsteady_lattice.model.gateways import Gateway, GatewayClass, Namespace
from netsteady_lattice.model.routes import Route, RouteObject
from netsteady_lattice.plan.names import service_name
from netsteady_lattice.plan.observed import ObservedGroup
from netsteady_lattice.plan.parents import attachments
from netsteady_lattice.plan.route import RouteNote, plan_foreign_route, plan_refused_read, plan_route
from netsteady_lattice.plan.route.associations import JOIN
from netsteady_lattice.plan.route.publishing import users_annotations
from netsteady_lattice.plan.route.snapshot import RouteSnapshot
from netsteady_lattice.plan.tags import export_of
from netsteady_lattice.reconcilers.owner import OwnerReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler
from netsteady_lattice.snapshots import Freshness
from netsteady_lattice.snapshots.route import RouteSnapshots

_ACM_TIMEOUT_TO_EXPLAIN = 10


class RouteReconciler(OwnerReconciler):
    """Reconciles the routes of one kind."""

    def __init__(self, kind: str, runtime: Runtime, targets: TargetsReconciler, cache: Cache) -> None:
        super().__init__(cache.routes[kind], cache.needs, targets, cache)
        self.notes: dict[Key, RouteNote] = {}  # of each route's latest plan
        self._changed: dict[Key, float] = {}  # when an input of each last did; no older read is reused
        self._runtime, self._snapshots, inventory = runtime, RouteSnapshots(cache), cache.inventory
        cache.classes.on_change(self._class_changed)
        cache.gateways.on_change(self._gateway_changed)
        for store in cache.routes.values():
            store.on_change(self._route_changed)
        cache.namespaces.on_change(self._namespace_changed)
        cache.imports.on_change(lambda change: self.enqueue_all(cache.routes_with(change.key)))
        cache.grants.on_change(
            lambda change: self.enqueue_all(cache.routes_with(granted_by(change.key.namespace)))
        )
        cache.dns.on_change(lambda change: self._record_changed(change.key))
        inventory.services.on_drift(
            lambda service: self.enqueue_drifted([inventory.identity.route_of(service)])
        )
        inventory.groups.on_drift(self._export_drifted)
        inventory.networks.on_change(lambda *_: self.hurry_waiting())

    def enqueue_change(self, key: Key, priority: Priority = Priority.CHANGE) -> None:
        if key in self.notes:
            self._changed[key] = time.monotonic()
        super().enqueue_change(key, priority)

    def _class_changed(self, change: Change[GatewayClass]) -> None:
        if not (change.old and change.new and change.old.spec == change.new.spec):
            for gateway in self.cache.gateways_by_class.keys(change.key.name):
                self.enqueue_all(self.cache.routes_with(gateway))

    def _gateway_changed(self, change: Change[Gateway]) -> None:
        old, new = (obj and (obj.spec, obj.metadata.note("standalone")) for obj in (change.old, change.new))
        if old != new:
            self.enqueue_all(self.cache.routes_with(change.key))

    def _namespace_changed(self, change: Change[Namespace]) -> None:
        """Its labels decide only which listeners admit its routes."""
        labels = [version.metadata.labels if version else {} for version in (change.old, change.new)]
        for route in self.cache.read_routes_with(change.key):
            before, after = (attachments(route, self.cache.our_parents(route), one) for one in labels)
            if before != after:
                self.enqueue_all([route.key])

    def _route_changed(self, change: Change[RouteObject]) -> None:
        if change.key.kind == self.kind:
            old, new = (o and (o.spec, users_annotations(o.metadata)) for o in (change.old, change.new))
            if old == new:  # a change of status is usually our own, and no reason to retry what AWS refused
                self.enqueue(change.key)
            else:
                edited = old and new and old[0] != new[0]  # that moves requests, so it goes first
                self.enqueue_change(change.key, Priority.URGENT if edited else Priority.CHANGE)
        if change.old and change.new is None:
            name = service_name(Route.of(change.key.kind, change.old))
            self.enqueue_all(self.cache.routes_with(named(name)))

    def _record_changed(self, record: Key) -> None:
        if (key := Key(self.kind, record.namespace, record.name.removesuffix("-dns"))) in self.store:
            super().enqueue_change(key)  # no reason to read AWS again

    def dns_available(self) -> None:
        self.enqueue_each(key for key, note in self.notes.items() if note.awaits_dns)

    def _export_drifted(self, group: ObservedGroup) -> None:
        if export := export_of(group):
            self.enqueue_drifted(self.cache.routes_with(export._replace(kind="ServiceImport")))

    async def plan(self, key: Key) -> Plan:
        strict = Freshness.strict(self.list_age(key))
        if cached := self._cached(key, strict):
            plan = await self._plan(key, cached)
            if (due := self._due(key, plan)) == {JOIN}:  # that changes no rule, so the rules are not read
                plan = await self._plan(key, strict._replace(listeners_since=cached.since))
                due = self._due(key, plan) - {JOIN}
            if not due:
                return plan
        return await self._plan(key, strict)

    async def plan_afresh(self, key: Key) -> Plan:
        if (route := self.cache.route(key)) and self.cache.desired(route).certificate is None:
            with contextlib.suppress(AwsError):  # the plan gets the same error, and reports it
                await self.inventory.certificates(_ACM_TIMEOUT_TO_EXPLAIN)
        return await self._plan(key, Freshness.strict(self.list_age(key)))

    def _cached(self, key: Key, strict: Freshness) -> Freshness | None:
        """None for a drift check, a deletion, and the first reconcile since an input changed."""
        note, changed, sure_at = self.notes.get(key), self._changed.get(key, 0), self._runtime.unsure_until
        if not note or note.read_at < changed or current_priority().priority is Priority.BACKGROUND:
            return None
        if not (stored := self.store.get(key)) or stored.metadata.deletion_timestamp:
            return None
        since = max(changed, strict.began - LONGEST_REUSE, sure_at if sure_at <= strict.began else 0)
        list_age = strict.list_age if note.awaits_lists else LONGEST_REUSE
        # The targets reconciler polls the same groups, and any read since our last poll is as good as ours.
        return Freshness(strict.began, since, since, list_age, self.polling.get(key, 0))

    def _due(self, key: Key, plan: Plan) -> set[str]:
        """The actions of the AWS writes that this reconcile might send."""
        holds = zip(plan.writes, find_holds(self._runtime, key, plan.writes), strict=True)
        return {write.action for write, hold in holds if isinstance(write.call, AwsCall) and not _lasts(hold)}

    async def _plan(self, key: Key, freshness: Freshness) -> Plan:
        route = self.cache.route(key)
        if route is None or not self.cache.is_our_duty(route):
            plan = await self.plan_leftovers(key)
            return plan_foreign_route(route, plan) if route else plan
        try:
            plan = plan_route(await self.snapshot(route, freshness))
        except AwsError as error:
            if error.status != HTTPStatus.FORBIDDEN or not (route := self.cache.route(key)):
                raise
            parents = self.cache.desired(route).parents
            return plan_refused_read(route, parents, str(error), time.time(), self.poll(key))
        if (route := self.cache.route(key)) and not self.cache.is_our_duty(route):  # since the reads began
            return plan_foreign_route(route, plan)
        return replace(plan, note=replace(plan.note, read_at=freshness.began))

    def begin(self, key: Key, plan: Plan) -> None:
        """Sending may take long, and the targets reconciler must know which groups get requests."""
        if plan.note and plan.note.idle is not None:
            self.targets.note_idle(key, plan.note.idle)

    def finished(self, key: Key, plan: Plan) -> None:
        super().finished(key, plan)
        self.begin(key, plan)  # which the runtime leaves out if nothing is sent
        if plan.note:
            self.notes[key] = plan.note
        else:
            self.notes.pop(key, None)
            self._changed.pop(key, None)

    def forget_all(self) -> None:
        super().forget_all()
        self.notes.clear()
        self._changed.clear()

    async def snapshot(self, route: Route, freshness: Freshness | None = None) -> RouteSnapshot:
        key = route.key
        if route.metadata.deletion_timestamp:
            snapshot = await self._snapshots.take_for_deletion(route, key in self.refusal_memory)
        else:
            freshness = freshness or Freshness.strict(self.list_age(key))
            snapshot = await self._snapshots.take(route, freshness, lambda: self.enqueue(key))
        return replace(
            snapshot,
            changing_pods={s for s in route.backend_keys() if self.targets.is_changing_pods(key, s)},
            refusals=self.refusal_memory.of(key),
            target_failures=self.targets.failures(key),
            poll=self.poll(key),
        )


def _lasts(hold: Hold | None) -> bool:
    """Whether the runtime's review of this plan will keep the hold.

    The review obeys approvals, which raise a reconcile's priority, and may end the brake's count.
    """
    if hold and hold.kind in (HoldKind.HANDOVER, HoldKind.BRAKE):
        counting = hold.kind is HoldKind.BRAKE and hold.until
        return current_priority().priority is Priority.POLL and not counting
    return hold is not None and hold.kind is not HoldKind.SECOND_WRITER
