"""Adds the drain delay to a pod webhook's answer."""

import contextlib
import math
import re
import time

import msgspec

from netsteady.base.settings import LoadBalancerSettings
from netsteady.controller.runtime import Runtime
from netsteady.model.admission import AdmissionRequest, AdmissionResponse
from netsteady.model.errors import KubeError
from netsteady.model.objects import Meta, Model, Object
from netsteady.model.resources import NAMESPACES
from netsteady.plan.drain import ANNOTATION, DrainingPod, delay_shutdown

_FIRST_WITH_SLEEP = 30  # the minor version; an older API server would refuse the pod
_VERSION_AGE, _VERSION_TIMEOUT = 600, 1


class _Annotations(Model, frozen=True):
    delay: str | None = msgspec.field(default=None, name=ANNOTATION)


class _NamespaceMeta(Meta, frozen=True):
    annotations: _Annotations = _Annotations()


class _Namespace(Object, frozen=True):
    metadata: _NamespaceMeta = _NamespaceMeta()


class DrainDelay:
    """Build it in the service's `__init__`, since it declares an interest."""

    def __init__(self, runtime: Runtime, settings: LoadBalancerSettings) -> None:
        self._kube, self._default = runtime.kube, settings.drain_delay
        # Optional, so that a Role written for an earlier release only loses the namespace's annotation.
        serving = settings.webhook_cert_dir
        self._namespaces = runtime.watch(NAMESPACES, _Namespace, optional=True) if serving else None
        self._can_sleep, self._asked_at = True, -math.inf

    async def add_to(self, response: AdmissionResponse, request: AdmissionRequest) -> AdmissionResponse:
        """For a new pod that has our gate, or is being given it."""
        namespaces, key = self._namespaces, NAMESPACES.key(request.namespace)
        namespace = (namespaces.get(key) if namespaces is not None else None) or _Namespace()
        pod = msgspec.convert(request.object, DrainingPod)
        extra = delay_shutdown(pod, namespace.metadata.annotations.delay, self._default)
        if extra.patch and not await self._server_has_sleep():
            extra = AdmissionResponse(warnings=["netsteady's drain delay needs Kubernetes 1.30 or newer"])
        patch, warnings = [*response.patch, *extra.patch], [*response.warnings, *extra.warnings]
        return AdmissionResponse(response.denial, patch, warnings)

    async def _server_has_sleep(self) -> bool:
        if time.monotonic() - self._asked_at > _VERSION_AGE:
            with contextlib.suppress(KubeError):
                reply = await self._kube.request("GET", "/version", timeout=_VERSION_TIMEOUT)
                minor = re.match(r"\d+", msgspec.json.decode(reply).get("minor", ""))  # EKS says "31+"
                self._can_sleep = not minor or int(minor[0]) >= _FIRST_WITH_SLEEP
                self._asked_at = time.monotonic()
        return self._can_sleep
