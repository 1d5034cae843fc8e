"""The wiring. The runtime adds leader election, dry run, freeze, problems, metrics and `plan`."""

import grpc

from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.model.resources import NODES
from netsteady_zones.descriptor import DESCRIPTOR
from netsteady_zones.model import Node
from netsteady_zones.reconcilers import NodeReconciler
from netsteady_zones.settings import Settings


class Zones(Service):
    name, settings_type, event_source = DESCRIPTOR.name, Settings, "netsteady-zones"

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        super().__init__(runtime, settings)
        self.reconcilers = [NodeReconciler(runtime.watch(NODES, Node))]

    def add_api(self, server: grpc.aio.Server) -> str:
        return "netsteady.v1.ControllerService"  # every service has this one; or register your own


SERVICE = Zones
