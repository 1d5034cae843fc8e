"""Keeps a pod serving until its load balancer has stopped sending to it, with a `preStop` sleep."""

import math
from collections.abc import Mapping
from typing import Any

from netsteady.model.admission import AdmissionResponse
from netsteady.model.durations import duration, spell_duration
from netsteady.model.objects import Json, Model

ANNOTATION = "netsteady.io/drain-delay"
LONGEST_DELAY = 3600
_DEFAULT_GRACE = 30


class Container(Model, frozen=True):
    lifecycle: dict[str, Any] | None = None


class _Spec(Model, frozen=True):
    containers: tuple[Container, ...] | None = None
    termination_grace_period_seconds: int | None = None


class _Meta(Model, frozen=True):
    annotations: dict[str, str] | None = None


class DrainingPod(Model, frozen=True):
    """Under admission."""

    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()


def drain_delay(text: str) -> float:
    if (seconds := duration(text)) > LONGEST_DELAY:
        raise ValueError(f"use at most {spell_duration(LONGEST_DELAY)}")
    return seconds


def delay_shutdown(pod: DrainingPod, of_namespace: str | None, default: float) -> AdmissionResponse:
    """The pod's annotation beats its namespace's, which beats the flag. A malformed one is passed over."""
    delay, warnings = default, []
    for where, text in ("namespace", of_namespace), ("pod", (pod.metadata.annotations or {}).get(ANNOTATION)):
        try:
            delay = delay if text is None else drain_delay(text.strip())
        except ValueError as error:
            warnings.append(f"netsteady ignores the {where}'s {ANNOTATION} of {(text or '')[:40]!r}: {error}")
    return AdmissionResponse(patch=_sleep(pod.spec, math.ceil(delay)), warnings=warnings)


def _sleep(spec: _Spec, seconds: int) -> list[Json]:
    """Native sidecars need no hook: the kubelet stops them only after the other containers."""
    hook = {"sleep": {"seconds": seconds}}
    lifecycles: list[Mapping[str, Any]] = [container.lifecycle or {} for container in spec.containers or ()]
    patch: list[Json] = [
        {"op": "add", "path": f"/spec/containers/{number}/lifecycle", "value": {**lifecycle, "preStop": hook}}
        for number, lifecycle in enumerate(lifecycles)
        if seconds and not lifecycle.get("preStop")
    ]
    # A webhook can be called again after another adds a sidecar. The grace period has its share by then.
    if patch and not any(lifecycle.get("preStop") == hook for lifecycle in lifecycles):
        grace = _DEFAULT_GRACE if (own := spec.termination_grace_period_seconds) is None else max(own, 0)
        patch.append({"op": "add", "path": "/spec/terminationGracePeriodSeconds", "value": grace + seconds})
    return patch
