"""From what the sources say to the ranges, or to why there are none.

Sources are asked one by one, and only when the answer could still depend on them. So a source that
cannot be read stops a decision only if it might have changed it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from netsteady_coordinator.plan.cidrs import excerpt
from netsteady_coordinator.plan.sources import (
    FLANNELS,
    POD_RANGE_SOURCES,
    SERVICE_RANGE_SOURCES,
    Cni,
    Reading,
    Readings,
    Source,
)

TYPES = ("auto", "cluster", "calico", "cilium", "none")
# Once uninstalled, these leave a ConfigMap or pools, which count only while no known agent runs.
_LEAVE_TRACES = (Cni.CILIUM, Cni.FLANNEL, Cni.CALICO)
# These run calico-node, which may create an IPPool that nothing takes addresses from.
_IDLE_CALICO = frozenset({Cni.CANAL, Cni.CALICO_HOST_LOCAL, Cni.CALICO_POLICY})
_CLUSTER_POOL_MODES = ("cluster-pool", "cluster-pool-v2beta")
RANGELESS_MODES = ("eni", "azure", "alibabacloud", "crd", "delegated-plugin")


class Cause(IntEnum):
    """Why the phase cannot be Synced. Of several, the status gives the one listed first."""

    UNREADABLE = auto()
    INVALID_TYPE = auto()
    INVALID_CNI_FILE = auto()
    NO_POD_RANGE = auto()
    NO_SERVICE_RANGE = auto()
    NO_CILIUM_CONFIG = auto()
    NO_CNI_RANGES = auto()  # the CNI is known, and does not show its ranges


MISSING_RANGE = frozenset({Cause.NO_POD_RANGE, Cause.NO_SERVICE_RANGE})


@dataclass(frozen=True, slots=True)
class Fault:
    cause: Cause
    reason: str  # for the status
    remedy: str
    source: Source | None = None  # the one that cannot be read


@dataclass(frozen=True, slots=True)
class Answer:
    cidrs: tuple[str, ...] = ()
    source: Source | None = None


@dataclass(slots=True)
class Decision:
    declared_type: str
    effective_type: str = ""  # empty if it could not be found
    detected_from: Source | None = None
    pods: Answer = Answer()
    kept: tuple[str, ...] = ()  # already published, though no pod gets an address from them
    services: Answer = Answer()
    faults: list[Fault] = field(default_factory=list)  # in the order of `Cause`
    consulted: list[Source] = field(default_factory=list)


class _NoAnswer(Exception):
    def __init__(self, cause: Cause, reason: str, remedy: str, source: Source | None = None) -> None:
        self.fault = Fault(cause, reason, remedy, source)


class Decider:
    def __init__(self, pod_cidr_type: str, readings: Readings, cilium_config_map: str) -> None:
        """`cilium_config_map` is the `namespace/name` that reasons quote."""
        self._readings, self._cilium_config_map = readings, cilium_config_map
        self._decision = Decision(pod_cidr_type)
        self._auto = pod_cidr_type == "auto"

    def decide(self, published: Sequence[str]) -> Decision:
        """`published` are the stored pod ranges."""
        decision = self._decision
        with self._noting_faults():
            decision.effective_type, decision.detected_from = self._effective_type()
            decision.pods = self._pod_ranges(decision.effective_type)
            if surplus := [cidr for cidr in published if cidr not in decision.pods.cidrs]:
                unused = set(self._unused_ranges())
                decision.kept = tuple(cidr for cidr in surplus if cidr in unused)
        with self._noting_faults():
            decision.services = self._service_ranges()
        decision.faults.sort(key=lambda fault: fault.cause)
        return decision

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except _NoAnswer as error:
            if error.fault not in self._decision.faults:
                self._decision.faults.append(error.fault)

    def _ask(self, source: Source) -> Reading:
        if source not in self._decision.consulted:
            self._decision.consulted.append(source)
        reading = self._readings[source]
        if reading.failure:
            remedy = f"Make {reading.place} readable: the cause above says whether a permission is lacking."
            raise _NoAnswer(Cause.UNREADABLE, reading.failure.reason, remedy, source)
        return reading

    def _any_present(self, sources: Sequence[Source]) -> Source | None:
        # Any one source is enough, so try the unreadable ones last.
        readable_first = sorted(sources, key=lambda source: self._readings[source].failure is not None)
        return next((source for source in readable_first if self._ask(source).objects), None)

    def _effective_type(self) -> tuple[str, Source | None]:
        declared = self._decision.declared_type
        if declared not in TYPES:
            remedy = f"Set spec.podCIDRType to one of {', '.join(TYPES)}."
            raise _NoAnswer(Cause.INVALID_TYPE, f"unsupported podCIDRType: {excerpt(declared)}", remedy)
        if self._auto and Source.CNI_DIRECTORY not in self._readings:
            return self._type_from_api()
        found = self._type_from_file() if self._auto else (declared, None)
        return self._type_from_api() if found[0] == "cilium" and not self._cilium_config().assigns else found

    def _type_from_api(self) -> tuple[str, Source | None]:
        """Follow the agent that gives pods their addresses. A CNI that was removed often leaves its
        ConfigMap or pools behind, so those count only while no known agent runs."""
        running = self._ask(Source.DAEMON_SETS).cnis
        for cni in [cni for cni in Cni if cni in running] or _LEAVE_TRACES:
            if found := self._type_of(cni, running=cni in running):
                return found
        servers = self._ask(Source.K3S)  # k3s runs flannel in its own process
        return ("cluster", Source.K3S) if servers.objects and servers.assigns else ("none", None)

    def _type_of(self, cni: Cni, *, running: bool) -> tuple[str, Source] | None:
        """The type that this CNI stands for, and the evidence. None unless it is known to assign IPs."""
        match cni:
            case Cni.CILIUM:
                config = self._cilium_config()
                return ("cilium", Source.CILIUM_CONFIG) if config.objects and config.assigns else None
            case Cni.CALICO:
                if (pools := self._calico_api()) and self._ask(pools).objects:
                    return "calico", pools
                return ("cluster", Source.CALICO_CONFIG) if self._ask(Source.CALICO_CONFIG).objects else None
            case Cni.FLANNEL | Cni.CANAL if config_map := self._any_present(FLANNELS):
                return "cluster", config_map
            case Cni.FLANNEL | Cni.CANAL | Cni.CALICO_HOST_LOCAL | Cni.KINDNET | Cni.KUBE_ROUTER if running:
                return "cluster", Source.DAEMON_SETS  # these take addresses from the node's podCIDRs
            case Cni.AWS_VPC:
                return "none", Source.DAEMON_SETS  # pods have addresses of the VPC, so there is no overlay
        return None

    def _cilium_config(self) -> Reading:
        config = self._ask(Source.CILIUM_CONFIG)
        self._ask(Source.DAEMON_SETS)  # the agent's namespace decides which ConfigMap that is
        return config

    def _unused_ranges(self) -> Iterator[str]:
        """The ranges that the installed CNIs list, but give no pod an address from."""
        decision = self._decision
        if decision.pods.source:
            yield from self._readings[decision.pods.source].unused
        if Source.CILIUM_CONFIG in decision.consulted and not self._ask(Source.CILIUM_CONFIG).assigns:
            try:
                yield from self._cilium_ranges().cidrs
            except _NoAnswer as error:
                if error.fault.cause is Cause.UNREADABLE:
                    raise
        if self._auto and Source.CNI_DIRECTORY not in self._readings:
            idle = _IDLE_CALICO & self._ask(Source.DAEMON_SETS).cnis.keys()
            if idle and (pools := self._calico_api()):
                yield from self._ask(pools).pods + self._ask(pools).unused

    def _type_from_file(self) -> tuple[str, Source | None]:
        file = self._ask(Source.CNI_DIRECTORY)
        if file.problems:
            remedy = f"Mend or remove that file in {file.place}, or set spec.podCIDRType explicitly."
            raise _NoAnswer(Cause.INVALID_CNI_FILE, f"invalid CNI config file {file.objects[0]}", remedy)
        if file.mode == "calico" and not self._calico_api():  # Calico that keeps its data in etcd
            return "cluster", Source.CNI_DIRECTORY
        return file.mode or "none", Source.CNI_DIRECTORY if file.objects else None

    def _pod_ranges(self, effective_type: str) -> Answer:
        match effective_type:
            case "cluster":
                return self._cluster_pod_ranges()
            case "calico":
                if pools := self._calico_api():
                    return Answer(self._ask(pools).pods, pools)
                remedy = (
                    "Install Calico's CRDs, or set spec.podCIDRType to the CNI that the cluster runs. "
                    "For Calico with an etcd datastore, use cluster."
                )
                raise _NoAnswer(Cause.NO_CNI_RANGES, "Calico IPPool API is not served", remedy)
            case "cilium":
                return self._cilium_ranges()
        return Answer()

    def _calico_api(self) -> Source | None:
        apis = (Source.CALICO_POOLS, Source.CALICO_V3_POOLS)
        return next((source for source in apis if self._ask(source).served), None)

    def _cilium_ranges(self) -> Answer:
        config, name = self._ask(Source.CILIUM_CONFIG), self._cilium_config_map
        if not config.objects:
            remedy = "Point --cilium-configmap at Cilium's ConfigMap, or name the CNI in spec.podCIDRType."
            raise _NoAnswer(Cause.NO_CILIUM_CONFIG, f"configmap {name} not found", remedy)
        if config.mode in _CLUSTER_POOL_MODES:
            if not config.pods:
                remedy = "Set cluster-pool-ipv4-cidr or cluster-pool-ipv6-cidr in Cilium's ConfigMap."
                raise _NoAnswer(Cause.NO_CNI_RANGES, f"no valid cluster-pool CIDR in {name}", remedy)
            return Answer(config.pods, Source.CILIUM_CONFIG)
        if config.mode == "kubernetes":
            return self._cluster_pod_ranges()
        if config.mode == "multi-pool":
            if not (pools := self._ask(Source.CILIUM_POOLS)).served:
                remedy = "Install the CiliumPodIPPool CRD; Cilium's operator does so when it starts."
                raise _NoAnswer(Cause.NO_CNI_RANGES, "the cilium multi-pool feature is unavailable", remedy)
            return Answer(pools.pods, Source.CILIUM_POOLS)
        if self._auto and config.mode in RANGELESS_MODES:
            return Answer((), Source.CILIUM_CONFIG)
        remedy = (
            "Check the key ipam in Cilium's ConfigMap. If that mode has no overlay "
            "range, set spec.podCIDRType to none and list any ranges in spec.hijackCIDR."
        )
        # The spelling is spiderpool's, and people search for it.
        raise _NoAnswer(Cause.NO_CNI_RANGES, f"unsupported CIlium IPAM mode: {config.mode}", remedy)

    def _cluster_pod_ranges(self) -> Answer:
        for source in POD_RANGE_SOURCES:
            if cidrs := self._ask(source).pods:
                return Answer(cidrs, source)
        remedy = "Start the coordinator with --pod-cidr, or name the CNI in spec.podCIDRType."
        raise _NoAnswer(Cause.NO_POD_RANGE, self._missing("pod"), remedy)

    def _service_ranges(self) -> Answer:
        for source in SERVICE_RANGE_SOURCES:
            if cidrs := self._ask(source).services:
                return Answer(cidrs, source)
        if self._decision.declared_type == "none":  # the operator lists ranges in spec.hijackCIDR
            return Answer()
        remedy = "Start the coordinator with --service-cidr."
        raise _NoAnswer(Cause.NO_SERVICE_RANGE, self._missing("service"), remedy)

    def _missing(self, kind: str) -> str:
        if self._ask(Source.CONTROLLER_MANAGER).objects:
            return f"no {kind} CIDR found"
        # spiderpool's own end-to-end tests match this text exactly.
        return "No kube-controller-manager pod found, unable to get clusterCIDR"
