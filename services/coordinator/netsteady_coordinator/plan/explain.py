"""A decision in sentences, for whoever is on call."""

import json
from collections.abc import Iterator, Sequence

from netsteady.plan import Difference, Problem
from netsteady_coordinator.model import COORDINATORS, Coordinator
from netsteady_coordinator.plan.decide import MISSING_RANGE, Answer, Cause, Decision, Fault
from netsteady_coordinator.plan.sources import (
    FLANNELS,
    POD_RANGE_SOURCES,
    SERVICE_RANGE_SOURCES,
    Cni,
    Reading,
    Readings,
    Source,
)

OUTAGE = "spiderpool cannot set up or tear down any pod that uses its coordinator plugin"
_MOST_RANGES = 8

_POOLS = (Source.CALICO_POOLS, Source.CALICO_V3_POOLS, Source.CILIUM_POOLS)


def listed(cidrs: Sequence[str]) -> str:
    more = f" and {len(cidrs) - _MOST_RANGES} more" if len(cidrs) > _MOST_RANGES else ""
    return ", ".join(cidrs[:_MOST_RANGES]) + more if cidrs else "none"


def sentences(decision: Decision, readings: Readings) -> Iterator[str]:
    if decision.effective_type:
        yield _type(decision, readings)
    yield from _answer("pod", decision.pods, readings)
    yield from _answer("service", decision.services, readings)
    for fault in decision.faults:
        yield _fault(fault, readings)
    for source in decision.consulted:
        for problem in readings[source].problems:
            yield f"Passed over in {readings[source].place}: {problem}."


def fault_problem(reason: str, opening: str, fault: Fault, readings: Readings, grace: float) -> Problem:
    message = f"{opening}. {_fault(fault, readings).removesuffix('.')}"
    return Problem(reason, message, fault.remedy, grace=grace)


def invalid_sources(decision: Decision, readings: Readings) -> Iterator[Problem]:
    for source in decision.consulted:
        if (reading := readings[source]).problems and source is not Source.CNI_DIRECTORY:
            message = f"A value in {reading.place} is passed over: {reading.problems[0]}"
            yield Problem("InvalidRangeSource", message, f"Correct what was passed over in {reading.place}.")


def unused_ranges(coordinator: Coordinator, decision: Decision) -> Difference:
    patch = json.dumps({"status": {"overlayPodCIDR": decision.pods.cidrs}}, separators=(",", ":"))
    return Difference(
        f"No pod gets an address from {listed(decision.kept)}, but the status already listed that and keeps "
        "it, so new pods route those addresses through the host.",
        f"To withdraw it, run: kubectl patch spidercoordinator {coordinator.metadata.name} "
        f"--subresource=status --type=merge -p '{patch}'",
        "kept",
    )


def cluster_problems(decision: Decision, readings: Readings, others: Sequence[str]) -> Iterator[Problem]:
    """Signs of a fault in the cluster, although the status is right."""
    if rival := _other_cni(decision, readings):
        assert decision.detected_from
        yield Problem(
            "AmbiguousCNI",
            f"auto follows {readings[decision.detected_from].place} and not {rival.place}, but the "
            "DaemonSets do not show which CNI gives pods their addresses",
            "Remove what the old CNI left, or set spec.podCIDRType.",
        )
    if decision.effective_type == "none" != decision.declared_type and decision.detected_from is None:
        yield Problem(
            "UnknownCNI",
            "No CNI with a known pod range was found, so new pods that use the coordinator plugin get no "
            "route to the overlay network",
            "Set spec.podCIDRType to cluster, and pass --pod-cidr if the cluster does not show its range. "
            "With no overlay network, use none.",
        )
    if decision.pods.source in _POOLS and not decision.pods.cidrs:
        yield Problem(
            "NoPodRange",
            f"There is no pool in {readings[decision.pods.source].place}, so new pods that use the "
            "coordinator plugin get no route to the overlay network",
            "Create a pool, or correct spec.podCIDRType. With no overlay network, use none.",
        )
    for name in others:
        yield Problem(
            "ExtraCoordinator",
            f"SpiderCoordinator {name} is not kept. spiderpool's agents use whichever is listed first, and "
            "one without a status stops pod creation",
            "Delete it.",
            about=COORDINATORS.key(name),
        )


def _other_cni(decision: Decision, readings: Readings) -> Reading | None:
    """Evidence of a CNI that lost only by the fixed order. Calico beside flannel is just Canal."""
    if decision.detected_from is not Source.CILIUM_CONFIG:
        return None
    if readings[Source.DAEMON_SETS].cnis.keys() == {Cni.CILIUM}:
        return None
    traces = (readings[source] for source in (*FLANNELS, Source.CALICO_POOLS, Source.CALICO_V3_POOLS))
    return next((trace for trace in traces if trace.objects), None)


def _type(decision: Decision, readings: Readings) -> str:
    if decision.declared_type == decision.effective_type:
        return f"podCIDRType is {decision.declared_type}."
    acts_as = f"podCIDRType is {decision.declared_type}, which acts as {decision.effective_type}"
    if Source.CILIUM_CONFIG in decision.consulted and not readings[Source.CILIUM_CONFIG].assigns:
        acts_as = f"Cilium is chained behind another plugin, and assigns no addresses. {acts_as}"
    if decision.detected_from is None:
        return f"{acts_as} because no known CNI was found."
    evidence = readings[decision.detected_from]
    found = f"{evidence.objects[0]} in " if decision.detected_from is Source.CNI_DIRECTORY else ""
    cause = f"{found}{evidence.place}"
    if Source.DAEMON_SETS in decision.consulted and (cnis := readings[Source.DAEMON_SETS].cnis):
        cause += f" (a DaemonSet runs {' and '.join(cnis)})"
    return f"{acts_as} because of {cause}."


def _answer(kind: str, answer: Answer, readings: Readings) -> Iterator[str]:
    if answer.source:
        reading = readings[answer.source]
        mode = f" (IPAM mode {reading.mode})" if reading.mode else ""
        yield f"The {kind} ranges come from {reading.place}{mode}: {listed(answer.cidrs)}."


def _fault(fault: Fault, readings: Readings) -> str:
    if fault.source and (failure := readings[fault.source].failure):
        return f"The answer depends on {readings[fault.source].place}, which cannot be read: {failure.cause}."
    if fault.cause in MISSING_RANGE:
        pods = fault.cause is Cause.NO_POD_RANGE
        kind, sources = ("pod", POD_RANGE_SOURCES) if pods else ("service", SERVICE_RANGE_SOURCES)
        return f"No {kind} range is in any of: {'; '.join(readings[source].place for source in sources)}."
    return f"The pod ranges cannot be found: {fault.reason}."
