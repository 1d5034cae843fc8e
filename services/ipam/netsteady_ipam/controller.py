"""The ipam service: its reconciler, its API and its metrics."""

from collections.abc import Iterable, Mapping

import grpc
from prometheus_client import Metric

from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.plan import Problem
from netsteady.v1 import ipam_pb2, ipam_pb2_grpc
from netsteady_ipam.api import IpamApi
from netsteady_ipam.reconcilers.addresses import AddressReconciler
from netsteady_ipam.settings import Settings


class Ipam(Service):
    name = "ipam"
    settings_type = Settings
    event_source = "multiCIDRRangeAllocator"

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        super().__init__(runtime, settings)
        self._addresses = AddressReconciler(runtime, settings)
        self.reconcilers = (self._addresses,)

    def term_began(self) -> None:
        term = self.runtime.term
        self._addresses.allocator.begin_term(clean=term is not None and term.clean)
        self._addresses.inherit_pause()

    def may_release_lease(self) -> bool:
        return self._addresses.allocator.settled

    def add_api(self, server: grpc.aio.Server) -> str:
        api = IpamApi(self.runtime, self._addresses.allocator.ledger, lambda: self._addresses.fence)
        ipam_pb2_grpc.add_IpamServiceServicer_to_server(api, server)
        return str(ipam_pb2.DESCRIPTOR.services_by_name["IpamService"].full_name)

    def collect(self) -> Iterable[Metric]:
        # A partial first sync would show false waits, and count CIDRs against the wrong ClusterCIDR.
        if not all(store.ever_settled for store in self._addresses.needs if not store.optional):
            return ()
        return self._addresses.metrics.collect(self._addresses.fence, leading=self.runtime.term is not None)

    def problems(self) -> Iterable[Problem]:
        return self._addresses.problems()

    def assumptions(self) -> Mapping[str, str]:
        ranges = set().union(*self._addresses.allocator.ledger.services.values())
        return {"service ranges": ", ".join(map(str, sorted(ranges))) or "none given"}


SERVICE = Ipam
