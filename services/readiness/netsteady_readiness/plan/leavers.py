"""Why a target is no longer desired, which decides whether anything may delay its removal."""

from enum import Enum, auto
from typing import NamedTuple

from netsteady.model.keys import Key
from netsteady.model.resources import NODES, PODS
from netsteady_readiness.model import Node, Pod
from netsteady_readiness.plan.desired import Desired
from netsteady_readiness.plan.group import canonical


class Fate(Enum):
    GONE = auto()  # it has gone or is terminating, and its address may be reused
    UNKNOWN = auto()  # somebody else registered it, or it went while no replica was running
    UNREADY = auto()  # it is still there, but not ready
    DESELECTED = auto()  # it could go on serving, but a selector, a port or a taint no longer picks it


class Leaver(NamedTuple):
    fate: Fate = Fate.UNKNOWN
    key: Key | None = None  # of its pod or node
    presumed: bool = False  # it is gone only in that the cache lacks its pod

    @property
    def lives(self) -> bool:
        return self.fate in (Fate.UNREADY, Fate.DESELECTED)

    @property
    def pod(self) -> Key | None:
        return self.key if self.key and self.key.kind == PODS.kind else None


def pod_leaver(pod: Pod, address: str, node: Node | None, desired: Desired) -> Leaver:
    moved = pod.addresses and address not in map(canonical, pod.addresses)
    if pod.metadata.deletion_timestamp or moved:
        return Leaver(Fate.GONE, pod.key)
    if node is None:
        return Leaver(Fate.UNKNOWN, pod.key)
    if pod.key in desired.left_out:
        return Leaver(Fate.UNREADY, pod.key)
    # One that no slice lists and that is not ready may have finished, and given up its address.
    return Leaver(Fate.DESELECTED if pod.has("ContainersReady") else Fate.GONE, pod.key)


def node_leaver(node: Node) -> Leaver:
    return Leaver(Fate.DESELECTED if node.ready == "True" else Fate.UNREADY, NODES.key(node.metadata.name))
