"""Builds the lattice service from its parts."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import asdict

import grpc
from prometheus_client import Metric

from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.feed.interest import State
from netsteady.model.admission import Webhook
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Problem
from netsteady.targets.serving import Serving
from netsteady.v1.lattice_pb2_grpc import add_LatticeServiceServicer_to_server
from netsteady_lattice.api import Api
from netsteady_lattice.aws import complete, connect
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.aws.lattice import Reader
from netsteady_lattice.cache import Cache
from netsteady_lattice.metrics import route_gauges
from netsteady_lattice.plan.tags import Identity
from netsteady_lattice.reconcilers import policy
from netsteady_lattice.reconcilers.base import AwsReconciler
from netsteady_lattice.reconcilers.default_network import DefaultNetworkReconciler
from netsteady_lattice.reconcilers.export import ExportReconciler
from netsteady_lattice.reconcilers.finalizers import FinalizerReconciler
from netsteady_lattice.reconcilers.gateway import GatewayClassReconciler, GatewayReconciler
from netsteady_lattice.reconcilers.gc import GarbageCollector
from netsteady_lattice.reconcilers.owner import OwnerReconciler
from netsteady_lattice.reconcilers.pod_gate import PodGateReconciler
from netsteady_lattice.reconcilers.route import RouteReconciler
from netsteady_lattice.reconcilers.service_network import ServiceNetworkReconciler
from netsteady_lattice.reconcilers.targets import TargetsReconciler
from netsteady_lattice.settings import Settings
from netsteady_lattice.webhooks import Injector


class Lattice(Service):
    name = "lattice"
    settings_type = Settings
    event_source = "netsteady-lattice"

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        super().__init__(runtime, settings)
        runtime.aws = connect(settings)
        self.inventory = inventory = Inventory(
            Reader(runtime.aws, tagging_api=not settings.disable_tagging_api, account=settings.account),
            Identity(settings.account, settings.cluster_name, settings.vpc),
            settings.default_network if settings.network_override else "",
        )
        self.cache = cache = Cache(runtime, settings, inventory)

        self._injector = Injector(runtime, cache)
        self._serving = Serving(runtime, cache.services, cache.pods, cache.backends.listed, self._injector)
        self.targets = targets = TargetsReconciler(runtime, cache, self._serving, self._plan_owner)
        self.routes = {kind: RouteReconciler(kind, runtime, targets, cache) for kind in cache.routes}
        exports = ExportReconciler(targets, cache)
        self._owners: dict[str, OwnerReconciler] = {**self.routes, exports.kind: exports}
        self._gc = GarbageCollector(cache, lambda owner: self._plan_owner(owner, Priority.POLL))
        self._gates = PodGateReconciler(cache, targets)
        self.reconcilers = [
            GatewayClassReconciler(cache),
            GatewayReconciler(cache),
            *self._owners.values(),
            targets,
            self._gc,
            DefaultNetworkReconciler(cache),
            FinalizerReconciler(cache),
            policy.PolicyReconciler(cache.group_policies, cache),
            policy.AuthPolicyReconciler(cache.auth_policies, cache),
            policy.VpcPolicyReconciler(cache.vpc_policies, cache),
            policy.LogPolicyReconciler(cache.log_policies, cache),
            ServiceNetworkReconciler(cache),
            self._gates,
        ]

    def _plan_owner(self, owner: Key, priority: Priority = Priority.CHANGE) -> None:
        self._owners[owner.kind].enqueue(owner, priority)

    @classmethod
    async def complete_settings(cls, settings: Settings) -> Settings:
        return await complete(settings)

    async def run(self) -> None:
        await asyncio.gather(self._serving.run(), self._follow_dns())

    async def _follow_dns(self) -> None:
        """Reconcile routes when DNSEndpoints come back. The runtime does not: no route `needs` them."""
        dns = self.cache.dns
        while True:
            if dns.state is State.SYNCED and dns.fresh:
                for reconciler in self.routes.values():
                    reconciler.dns_available()
            await self.runtime.changed()

    def problems(self) -> Iterable[Problem]:
        return self._gates.problems() if self.runtime.term else ()

    def term_began(self) -> None:
        self.inventory.invalidate()
        for reconciler in self.reconcilers:
            if isinstance(reconciler, AwsReconciler):
                reconciler.forget_all()

    def add_api(self, server: grpc.aio.Server) -> str:
        add_LatticeServiceServicer_to_server(Api(self.runtime, self.cache, self.routes), server)
        return "netsteady.v1.LatticeService"

    def webhooks(self) -> Mapping[str, Webhook]:
        return {"/mutate-pod": self._injector}

    def collect(self) -> Iterable[Metric]:
        yield from self._gates.collect()
        yield from self._serving.collect()
        leading = self.runtime.term is not None
        notes = {kind: route.notes.values() if leading else () for kind, route in self.routes.items()}
        ours = [g for g in self.inventory.groups.all() if leading and self.inventory.identity.owner_of(g)]
        yield from route_gauges(notes, ours, len(self._gc.orphaned_services) if leading else 0)

    def assumptions(self) -> Mapping[str, str]:
        return {"region": self.inventory.reader.aws.region, **asdict(self.inventory.identity)}


SERVICE = Lattice
