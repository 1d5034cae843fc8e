"""The readiness service: three reconcilers over one cache.

A binding's reconcile reads its group, changes the targets, and works out its pods' conditions. The pods'
reconciler writes those, and a third keeps the security-group rules of all bindings together.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping

import grpc
from prometheus_client import Metric

from netsteady.controller.runtime import Runtime
from netsteady.controller.service import Service
from netsteady.model.admission import Webhook
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Plan
from netsteady.targets.serving import Serving
from netsteady.v1.readiness_pb2_grpc import add_ReadinessServiceServicer_to_server
from netsteady_readiness import metrics
from netsteady_readiness.api import Api
from netsteady_readiness.aws.account import Account, complete
from netsteady_readiness.cache import Cache
from netsteady_readiness.cache.backends import Backends
from netsteady_readiness.cache.inputs import Inputs
from netsteady_readiness.explain import Explainer
from netsteady_readiness.model import BindingSpec
from netsteady_readiness.reconcilers.binding import BindingReconciler
from netsteady_readiness.reconcilers.pod_gate import GateReconciler
from netsteady_readiness.reconcilers.security_groups import RuleReconciler
from netsteady_readiness.settings import Settings
from netsteady_readiness.upstream import UpstreamGuard
from netsteady_readiness.webhooks import Webhooks


class Readiness(Service):
    name = "readiness"
    settings_type = Settings
    event_source = metrics.CONTROLLER

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        super().__init__(runtime, settings)
        self._settings = settings
        self._cache = cache = Cache(runtime, settings)
        self._account = account = Account(settings)
        runtime.aws, self._account_id = account.aws, "not known"
        self._guard = UpstreamGuard(runtime, settings, cache.pods)
        backends = Backends(cache, runtime.kube, settings.quic_variable, account.elbv2)
        self._webhooks = Webhooks(runtime, cache, backends, account)
        self._serving = Serving(runtime, cache.services, cache.pods, cache.endpoints, self._webhooks.injector)
        inputs = Inputs(cache)
        self._rules = RuleReconciler(runtime.safeguards, cache, inputs, backends, account)
        self._bindings = BindingReconciler(runtime, cache, inputs, backends, account, self._serving)
        self._gates = GateReconciler(settings, cache, self._explain_pod)
        self._explainer = Explainer(runtime, cache, self._bindings, self._gates)
        self.reconcilers = (self._bindings, self._gates, self._rules)

    @classmethod
    async def complete_settings(cls, settings: Settings) -> Settings:
        return await complete(settings)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._guard.run())
            tasks.create_task(self._warm_up())
            tasks.create_task(self._serving.run())
            while True:
                await asyncio.sleep(self._settings.retry_interval)
                self._bindings.drop_old_reads()

    def term_began(self) -> None:
        for reconciler in (self._bindings, self._gates, self._rules):
            reconciler.forget_all()

    def add_api(self, server: grpc.aio.Server) -> str:
        api = Api(self.runtime, self._cache, self._bindings, self._explainer)
        add_ReadinessServiceServicer_to_server(api, server)
        return "netsteady.v1.ReadinessService"

    def webhooks(self) -> Mapping[str, Webhook]:
        return self._webhooks.by_path()

    def collect(self) -> Iterable[Metric]:
        return *metrics.waiting_gates(self._cache.waiting, self._cache.bindings), *self._serving.collect()

    def assumptions(self) -> Mapping[str, str]:
        return {
            "cluster name": self._settings.cluster_name,
            "region": self._settings.region,
            "account": self._account_id,
            "VPC": self._settings.vpc_id,
            **({"beside": "aws-load-balancer-controller"} if self._settings.beside_upstream else {}),
        }

    async def _warm_up(self) -> None:
        """EC2's client is slow to build, and a standby's first registration should not wait for it."""
        with contextlib.suppress(AwsError):
            self._account_id = (await self._account.aws.call("sts", "GetCallerIdentity"))["Account"]
        await self._account.ec2.subnets(BindingSpec())

    async def _explain_pod(self, key: Key) -> Plan:
        return (await self._explainer.pod(key)).plan


SERVICE = Readiness
