"""The pod webhook of a load-balancing service: readiness gates, and the drain delay."""

import contextlib
import math
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from netsteady.base.settings import LoadBalancerSettings
from netsteady.controller.runtime import Runtime
from netsteady.feed.store import Change, Store
from netsteady.model.admission import AdmissionRequest, AdmissionResponse, Undecided
from netsteady.model.errors import KubeError
from netsteady.model.keys import Key
from netsteady.model.objects import Meta, Object
from netsteady.model.pods import DRAIN_DELAY, NewPod, Pod, PodAnnotations
from netsteady.model.resources import NAMESPACES
from netsteady.plan.drain import chosen_delay, delay_shutdown
from netsteady.plan.gates import gates_patch

_FIRST_WITH_SLEEP = 30  # the minor version; an older API server would refuse the pod
_VERSION_AGE, _VERSION_TIMEOUT = 600, 1
# Argo Rollouts adds this label to its Services' selectors. "*" is not a valid label value, so it is safe as a
# wildcard.
_REVISION = "rollouts-pod-template-hash"
_ANY_REVISION = {_REVISION: "*"}


class _NamespaceMeta(Meta, frozen=True):
    labels: dict[str, str] = {}
    annotations: PodAnnotations = PodAnnotations()  # a namespace takes the same one


class _Namespace(Object, frozen=True):
    metadata: _NamespaceMeta = msgspec.field(default_factory=_NamespaceMeta)


class Protection(NamedTuple):
    """What a service asks for a new pod."""

    gates: Sequence[str]  # all that the pod should have, its own included
    delay: int  # the longest drain delay that its load balancers need; 0 if it has none
    warnings: Sequence[str]


class Selectors:
    """Finds the Services that select a pod, with one look-up for each set of label names that the
    namespace's selectors use. A thousand Services that select by `app` cost as much as one."""

    def __init__(self, services: Store[Any]) -> None:
        self._label_names: dict[str, Counter[tuple[str, ...]]] = {}  # by namespace
        self._index = services.index(self._entries)
        services.on_change(self._service_changed)

    @staticmethod
    def _entries(service: Any) -> list[tuple[object, ...]]:
        own = service.spec.selector
        selectors = [own, {**own, **_ANY_REVISION}] if _REVISION in own else [own]
        return [(service.metadata.namespace, *sorted(selector.items())) for selector in selectors]

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> list[Key]:
        return sorted(
            key
            for names in self._label_names.get(namespace, ())
            for key in self._index.keys((namespace, *((name, labels.get(name)) for name in names)))
        )

    def _service_changed(self, change: Change[Any]) -> None:
        counts = self._label_names.pop(change.key.namespace, Counter())
        for service, step in (change.old, -1), (change.new, 1):
            if service and service.spec.selector:
                counts[tuple(sorted(service.spec.selector))] += step
        if in_use := +counts:
            self._label_names[change.key.namespace] = in_use


class PodWebhook(ABC):
    """Runs on every replica. Build it in the service's `__init__`, since it starts a watch.

    Nearly every pod in the cluster passes through it, so a pod with no load balancer causes no call.
    """

    def __init__(
        self,
        runtime: Runtime,
        settings: LoadBalancerSettings,
        *,
        label: str,
        services: Store[Any],
        needs: Sequence[Store[Any]],
    ) -> None:
        self._kube, self._delay, self._label, self._needs = runtime.kube, settings.drain_delay, label, needs
        self._exempt = "kube-system", settings.control_namespace
        self._selectors = Selectors(services)
        # Optional: with an earlier release's Role, only namespace labels and annotations are ignored.
        serving = settings.webhook_cert_dir
        self._namespaces = runtime.watch(NAMESPACES, _Namespace, optional=True) if serving else None
        self._can_sleep, self._version_read_at = True, -math.inf

    @abstractmethod
    async def protection(self, pod: NewPod, namespace: str, services: list[Key], asked: bool) -> Protection:
        """`services` select the pod. `asked` says that its namespace is labelled `enabled`."""

    @abstractmethod
    def refuse(self, cause: str) -> AdmissionResponse:
        """The answer in a namespace labelled `enabled`, while the caches have never been filled."""

    async def __call__(self, request: AdmissionRequest) -> AdmissionResponse:
        if request.operation != "CREATE":
            return AdmissionResponse()
        if (store := self._namespaces) is not None and not (store.settled or store.ever_settled):
            # Let the failure policy decide: the API server picked it by the namespace's label.
            raise Undecided(f"{store.scope} is {store.state}")
        pod, namespace = msgspec.convert(request.object, NewPod), self._namespace(request.namespace)
        choice = namespace.labels.get(self._label)
        if choice == "disabled":
            return AdmissionResponse()
        if unread := [store for store in self._needs if not store.ever_settled]:
            cause = f"{unread[0].scope} is {unread[0].state}"
            return self.refuse(cause) if choice == "enabled" else AdmissionResponse()
        services = self._selectors.selecting(request.namespace, pod.labels)
        gates, needed, warnings = await self.protection(pod, request.namespace, services, choice == "enabled")
        if _REVISION in pod.labels:
            # A selector moves to a revision only once its pods are Ready, so they get the delay but no gate.
            later = self._selectors.selecting(request.namespace, {**pod.labels, **_ANY_REVISION})
            needed = max(needed, (await self.protection(pod, request.namespace, later, True)).delay)
        drain = await self._drain(pod, namespace, needed) if needed else AdmissionResponse()
        return AdmissionResponse(
            patch=[*gates_patch(pod.gates, gates), *drain.patch], warnings=[*warnings, *drain.warnings]
        )

    def delay_for(self, pod: Pod, needed: int) -> tuple[int, bool]:
        """The preStop sleep that a pod should have, and whether this webhook should have added it."""
        namespace = self._namespace(name := pod.metadata.namespace)
        seconds, _ = self._chosen_delay(needed, namespace, pod.metadata.annotations.drain_delay)
        choice = namespace.labels.get(self._label)
        skipped = choice == "disabled" or (name in self._exempt and choice != "enabled")
        return seconds, self._namespaces is not None and self._can_sleep and not skipped

    def _namespace(self, name: str) -> _NamespaceMeta:
        found = None if self._namespaces is None else self._namespaces.get(NAMESPACES.key(name))
        return found.metadata if found else _NamespaceMeta()

    def _chosen_delay(self, needed: int, namespace: _NamespaceMeta, own: str | None) -> tuple[int, list[str]]:
        default = needed if self._delay is None else self._delay
        return chosen_delay(default, namespace.annotations.drain_delay, own)

    async def _drain(self, pod: NewPod, namespace: _NamespaceMeta, needed: int) -> AdmissionResponse:
        seconds, typos = self._chosen_delay(needed, namespace, pod.annotations.get(DRAIN_DELAY))
        response = delay_shutdown(pod, seconds)
        if response.patch and not await self._server_has_sleep():
            response = AdmissionResponse(warnings=["netsteady's drain delay needs Kubernetes 1.30 or newer"])
        return AdmissionResponse(patch=response.patch, warnings=[*typos, *response.warnings])

    async def _server_has_sleep(self) -> bool:
        if time.monotonic() - self._version_read_at > _VERSION_AGE:
            with contextlib.suppress(KubeError):
                reply = await self._kube.request("GET", "/version", timeout=_VERSION_TIMEOUT)
                minor = re.match(r"\d+", msgspec.json.decode(reply).get("minor", ""))  # EKS says "31+"
                self._can_sleep = not minor or int(minor[0]) >= _FIRST_WITH_SLEEP
                self._version_read_at = time.monotonic()
        return self._can_sleep
