"""Where spiderpool v1.2.1 would give this cluster another status."""

from collections.abc import Iterator

from netsteady.plan import Difference
from netsteady_coordinator.model import Coordinator
from netsteady_coordinator.plan.decide import RANGELESS_MODES, Answer, Cause, Decision
from netsteady_coordinator.plan.explain import listed
from netsteady_coordinator.plan.sources import POD_RANGE_SOURCES, Reading, Readings, Source


def differences(coordinator: Coordinator, decision: Decision, readings: Readings) -> Iterator[Difference]:
    if coordinator.spec.pod_cidr_type is None:
        yield Difference(
            "spiderpool crashes on an object with no podCIDRType.", "Set it to auto.", "rollback"
        )
    if any(fault.cause in (Cause.UNREADABLE, Cause.INVALID_TYPE) for fault in decision.faults):
        return
    yield from _cluster_ranges(decision, readings)
    yield from _cni(decision, readings)
    if decision.pods.source and decision.pods.source not in POD_RANGE_SOURCES:
        yield from _quirks(readings[decision.pods.source])


def _cluster_ranges(decision: Decision, readings: Readings) -> Iterator[Difference]:
    """spiderpool takes both ranges from kubeadm's configuration, or both from the controller manager."""
    kubeadm, manager = readings[Source.KUBEADM], readings[Source.CONTROLLER_MANAGER]
    theirs = kubeadm if kubeadm.pods and kubeadm.services else manager
    if kubeadm.failure or theirs.failure:
        return
    if not theirs.objects:
        yield Difference(
            "spiderpool finds neither a kubeadm-config with both ranges nor a kube-controller-manager Pod "
            "here, so it writes NotReady.",
            "Before a rollback, give kube-system/kubeadm-config a podSubnet and a serviceSubnet.",
            "rollback",
        )
        return
    yield from _quirks(theirs)
    if decision.pods.source in POD_RANGE_SOURCES:
        yield from _other_ranges("pod", theirs.pods, theirs, decision.pods, readings)
    if (api := readings[Source.SERVICE_CIDRS]).version == "v1alpha1":  # the only one that it asks for
        theirs = api
    yield from _other_ranges("service", theirs.services, theirs, decision.services, readings)


def _other_ranges(
    kind: str, cidrs: tuple[str, ...], theirs: Reading, ours: Answer, readings: Readings
) -> Iterator[Difference]:
    if ours.source and set(cidrs) != set(ours.cidrs):
        yield Difference(
            f"spiderpool takes the {kind} ranges from {theirs.place} ({listed(cidrs)}), and netsteady from "
            f"{readings[ours.source].place} ({listed(ours.cidrs)}).",
            f"If spiderpool's are the right ones, pass them as --{kind}-cidr.",
        )


def _cni(decision: Decision, readings: Readings) -> Iterator[Difference]:
    auto, failing = decision.declared_type == "auto", None
    if decision.effective_type == "cilium":
        mode = readings[Source.CILIUM_CONFIG].mode
        if auto and mode in RANGELESS_MODES:
            failing = f"it does not know Cilium's IPAM mode {mode}"
        elif not decision.faults and not readings[Source.CILIUM_POOLS].served:
            failing = "it needs the CiliumPodIPPool CRD in every Cilium mode"
    elif decision.pods.source is Source.CALICO_V3_POOLS:
        failing = "it reads only the IPPools of crd.projectcalico.org"
    if failing:
        remedy = "Before a rollback, set spec.podCIDRType to none, and list any ranges in spec.hijackCIDR."
        yield Difference(f"spiderpool cannot give a Synced status here: {failing}.", remedy, "rollback")
    if decision.declared_type == "cilium" != decision.effective_type:
        yield Difference(
            "spiderpool publishes the pool of a chained Cilium, from which no pod gets an address."
        )
    if auto and decision.effective_type == "cluster":
        yield Difference(
            "spiderpool decides auto by the network's name in a node's CNI file. It gives stock flannel no "
            "pod range, and takes Canal, or Calico without pools, for Calico with pools.",
            "Set spec.podCIDRType to cluster, which both read alike.",
        )


def _quirks(reading: Reading) -> Iterator[Difference]:
    for quirk in reading.quirks:
        yield Difference(f"In {reading.place}, spiderpool {quirk}.")
