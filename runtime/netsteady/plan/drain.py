"""Keeps a pod serving until its load balancer has stopped sending to it, with a `preStop` sleep."""

import math
import re
from typing import Any

import msgspec

from netsteady.model.admission import AdmissionResponse
from netsteady.model.durations import duration, spell_duration
from netsteady.model.objects import Json
from netsteady.model.pods import DRAIN_DELAY, Hook, NewPod

LONGEST_DELAY = 3600
# Seconds for which each kind of load balancer may go on sending new requests to a deregistered target.
ALB_DELAY, LATTICE_DELAY, NLB_DELAY = 30, 60, 150

_NLB_PROTOCOLS = ("TCP", "TLS", "UDP", "TCP_UDP", "QUIC", "TCP_QUIC")
_DEFAULT_GRACE = 30
_SLEEP_COMMAND = re.compile(r"\bsleep +([0-9]{1,9})(?:\.[0-9]+)?([sm]?)\b")


def drain_delay(text: str) -> float:
    if (seconds := duration(text)) > LONGEST_DELAY:
        raise ValueError(f"use at most {spell_duration(LONGEST_DELAY)}")
    return seconds


def elb_delay(protocol: str) -> int:
    """The delay for an NLB or an ALB, by the group's protocol. An unknown protocol counts as an ALB's."""
    return NLB_DELAY if protocol in _NLB_PROTOCOLS else ALB_DELAY


def chosen_delay(default: float, of_namespace: str | None, of_pod: str | None) -> tuple[int, list[str]]:
    """The pod's annotation beats its namespace's, which beats the default. A malformed one is passed over
    with a warning."""
    delay, warnings = default, []
    for where, text in ("namespace", of_namespace), ("pod", of_pod):
        try:
            delay = delay if text is None else drain_delay(text.strip())
        except ValueError as error:
            warnings.append(
                f"netsteady ignores the {where}'s {DRAIN_DELAY} of {(text or '')[:40]!r}: {error}"
            )
    return math.ceil(delay), warnings


def sleep_seconds(pre_stop: Any) -> int | None:
    """Seconds that a `preStop` hook sleeps: 0 if there is no hook, None if it is not a plain sleep."""
    if not pre_stop:
        return 0
    hook = msgspec.convert(pre_stop, Hook)
    if hook.sleep:
        return hook.sleep.seconds
    found = _SLEEP_COMMAND.search(" ".join(hook.exec.command or () if hook.exec else ()))
    return int(found[1]) * (60 if found[2] == "m" else 1) if found else None


def delay_shutdown(pod: NewPod, seconds: int) -> AdmissionResponse:
    """Make each container sleep at least `seconds` in preStop, and extend the grace period to match.

    The grace period grows only by what the pod's longest sleep grows. So a second call, after another
    webhook has added a container, adds none, and two services leave the longer of their delays.
    Native sidecars need no hook: the kubelet stops them only after the other containers.
    """
    own_grace = pod.spec.termination_grace_period_seconds
    grace = _DEFAULT_GRACE if own_grace is None else max(own_grace, 0)
    patch: list[Json] = []
    longest, other_hooks = 0, []
    for number, container in enumerate(pod.spec.containers or ()):
        sleep = sleep_seconds(container.pre_stop) or 0
        if container.pre_stop and not container.pre_stop.get("sleep"):
            other_hooks.append((container.name, sleep))
            continue
        longest = max(longest, sleep)
        if sleep < seconds:
            lifecycle = {**(container.lifecycle or {}), "preStop": {"sleep": {"seconds": seconds}}}
            patch.append({"op": "add", "path": f"/spec/containers/{number}/lifecycle", "value": lifecycle})
    if patch and longest < seconds:
        grace = seconds + max(grace - longest, 0)
        patch.append({"op": "add", "path": "/spec/terminationGracePeriodSeconds", "value": grace})
    warnings = [
        f"netsteady cannot lengthen the preStop hook of container {name[:63]!r}: the hook and the grace "
        f"period must last {seconds} s, or the container may stop while it still gets requests"
        for name, sleep in other_hooks
        if min(sleep, grace) < seconds
    ]
    return AdmissionResponse(patch=patch, warnings=warnings)
