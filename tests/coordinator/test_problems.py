"""Which writes do harm, what is a problem, and where spiderpool would give another status."""

from dataclasses import replace

import pytest

from netsteady_coordinator import model
from netsteady_coordinator.plan import readers
from netsteady_coordinator.plan.coordinator import plan, plan_unavailable, to_confirm
from netsteady_coordinator.plan.sources import Failure, Reading, Source

from . import objects as make
from .objects import (
    ABSENT,
    NO_CALICO,
    SERVICES,
    UNREADABLE,
    decoded,
    not_ready,
    present,
    running,
    snapshot,
    synced,
)

A, B = "10.2.0.0/16", "10.3.0.0/16"
BOTH = "10.2.0.0/15"
PENDING = Reading(failure=Failure("cannot read things", "no list yet", pending=True))
TWO_CNIS = {"cilium_config": present(A, mode="cluster-pool"), "calico_pools": present(B)}


def pools(stored, *cidrs, **options):
    return snapshot("calico", stored, {"calico_pools": present(*cidrs)}, **options)


HARMS = {
    "a range is added": (pools(synced(A), A, B), None),
    "ranges change places": (pools(synced(A, B), B, A), None),
    "one is widened": (pools(synced(A), BOTH), None),
    "one is split": (pools(synced(BOTH), A, B), None),
    "one is narrowed": (pools(synced(BOTH), A), BOTH),
    "one is dropped": (pools(synced(A, "fd00::/64"), A), "fd00::/64"),
    "but is hijacked": (pools(synced(A, B), A, edit=lambda obj: obj["spec"].update(hijackCIDR=[B, 5])), None),
    "a service range is dropped": (pools(synced(A, services=[*SERVICES, B]), A), B),
    "an invalid entry is dropped": (pools(synced(A, "nonsense"), A), None),
    "Synced becomes NotReady": (snapshot("calico", synced()), "NotReady"),
    "even if only after a grace": (snapshot("cluster", synced(A), grace=30), "NotReady"),
    "a first NotReady": (snapshot("calico"), None),
    "NotReady is mended": (pools(not_ready(NO_CALICO, [B]), A), None),
}


@pytest.mark.parametrize(("given", "words"), HARMS.values(), ids=list(HARMS))
def test_harm(given, words):
    (write,) = plan(given).writes
    assert (words in write.harm.what and not write.harm.cause) if words else write.harm is None


def test_only_a_write_that_is_due_and_takes_something_away_has_its_sources_read_again():
    assert to_confirm(plan(pools(synced(A, B), A))) == [
        Source.CALICO_POOLS,
        Source.FLAGS,
        Source.SERVICE_CIDRS,
    ]
    assert Source.CALICO_V3_POOLS in to_confirm(plan(snapshot("calico")))
    assert to_confirm(plan(pools(synced(A), A, B))) == []
    assert to_confirm(plan(snapshot("cluster", synced(A), grace=30))) == []


NOT_SYNCED, HELD = "CoordinatorNotSynced", "CoordinatorStatusHeld"
PROBLEMS = {
    "all is well": (pools(synced(A), A), []),
    "a range is about to be added": (pools(synced(A), A, B), []),
    "a first status is about to be written": (pools(None, A), [(NOT_SYNCED, 5)]),
    "NotReady": (snapshot("calico", not_ready(NO_CALICO)), [(NOT_SYNCED, 0)]),
    "NotReady and unreadable": (
        snapshot("cluster", not_ready("old"), {"kubeadm": UNREADABLE}),
        [(NOT_SYNCED, 5)],
    ),
    "a source cannot be read": (snapshot("cluster", synced(A), {"kubeadm": UNREADABLE}), [(HELD, 15)]),
    "one that does not matter": (snapshot("none", synced(), {"calico_pools": UNREADABLE}), []),
    "a mistyped type": (snapshot("calcio", synced(A)), [(HELD, 0)]),
    "a range has gone": (snapshot("cluster", synced(A), grace=30), [(HELD, 15)]),
    "and its grace is over": (snapshot("cluster", synced(A)), [(NOT_SYNCED, 0)]),
    "it is being deleted": (
        pools(synced(A), A, edit=lambda obj: obj["metadata"].update(deletionTimestamp="now")),
        [("CoordinatorDeleting", 0)],
    ),
    "the CNI has no pool": (pools(synced()), [("NoPodRange", 0)]),
    "a cloud mode needs none": (snapshot("auto", synced(), {"cilium_config": present(mode="eni")}), []),
    "there is another": (pools(synced(A), A, others=("b",)), [("ExtraCoordinator", 0)]),
    "an entry is invalid": (
        snapshot("calico", synced(A), {"calico_pools": replace(present(A), problems=("b: no CIDR",))}),
        [("InvalidRangeSource", 0)],
    ),
    "two CNIs and neither runs": (snapshot("auto", synced(A), TWO_CNIS), [("AmbiguousCNI", 0)]),
    "both run": (snapshot("auto", synced(A), TWO_CNIS | running("calico", "cilium")), [("AmbiguousCNI", 0)]),
    "one runs": (snapshot("auto", synced(A), TWO_CNIS | running("cilium")), []),
}


@pytest.mark.parametrize(("given", "expected"), PROBLEMS.values(), ids=list(PROBLEMS))
def test_problems(given, expected):
    assert [(problem.reason, problem.grace) for problem in plan(given).problems] == expected


def test_a_missing_object_is_not_synced():
    (problem,) = plan_unavailable(model.COORDINATORS.key("default"), "").problems
    assert problem.reason == NOT_SYNCED


def test_a_source_that_is_only_slow_holds_even_a_first_status_and_only_if_it_matters():
    waiting = plan(snapshot("cluster", None, {"kubeadm": PENDING}))
    assert (waiting.writes, [problem.reason for problem in waiting.problems]) == ((), [NOT_SYNCED])
    assert make.after(plan(snapshot("none", None, {"kubeadm": PENDING}))) == synced()


def kubeadm(pods=A, services=None):
    text = f"networking:\n  podSubnet: {pods}\n  serviceSubnet: {services or ','.join(SERVICES)}\n"
    return {"kubeadm": readers.kubeadm(decoded(model.ConfigMap, make.kubeadm(text)))}


def manager(*args):
    pod = make.pod("manager", [*args, f"--service-cluster-ip-range={','.join(SERVICES)}"])
    return {"controller_manager": readers.controller_manager(decoded(model.Pod, pod))}


def cilium(mode, ipv4=A, crd=True):
    config = readers.cilium_config(decoded(model.ConfigMap, make.cilium(mode, ipv4)))
    return kubeadm() | {"cilium_config": config} | ({"cilium_pools": ABSENT} if crd else {})


def calico(**spec):
    found = decoded(model.CalicoPool, make.calico_pool("a", B, **spec))
    return kubeadm() | {"calico_pools": readers.calico_pools(found)}


ADDED = present(services=[*SERVICES, B])
DIFFERENCES = {
    "kubeadm": ("cluster", kubeadm(), None),
    "the controller manager": ("cluster", manager(f"--cluster-cidr={A}"), None),
    "calico": ("auto", calico(), None),
    "cilium": ("auto", cilium("cluster-pool"), None),
    "what cannot be read": ("none", {"kubeadm": UNREADABLE}, None),
    "no type": (None, kubeadm(), "rollback: crashes"),
    "a managed control plane": ("none", {}, "rollback: finds neither"),
    "a flag of ours": ("cluster", kubeadm() | {"flags": present(B)}, "switch: takes the pod ranges"),
    "half a kubeadm": (
        "cluster",
        {"kubeadm": present(B)} | manager(f"--cluster-cidr={A}"),
        "switch: pod ranges from <controller-manager>",
    ),
    "an added ServiceCIDR": (
        "none",
        kubeadm() | {"service_cidrs": ADDED},
        "switch: takes the service ranges",
    ),
    "which it sees at v1alpha1": (
        "none",
        kubeadm() | {"service_cidrs": replace(ADDED, version="v1alpha1")},
        None,
    ),
    "a quoted subnet": ("cluster", kubeadm(f'"{A}"'), "switch: misread podSubnet"),
    "a flag in two words": ("cluster", manager("--cluster-cidr", A), "switch: miss --cluster-cidr"),
    "a disabled pool": ("calico", calico(disabled=True), "switch: disabled IPPool a"),
    "calico's v3 API": ("calico", kubeadm() | {"calico_v3_pools": present(B)}, "rollback: reads only"),
    "two cilium ranges": ("cilium", cilium("cluster-pool", f"{A} {B}"), "switch: several cluster-pool"),
    "no cilium pool CRD": ("cilium", cilium("cluster-pool", crd=False), "rollback: CiliumPodIPPool"),
    "a cloud's cilium": ("auto", cilium("eni"), "rollback: mode eni"),
    "flannel": ("auto", kubeadm() | {"flannel": present(A)}, "switch: stock flannel"),
}


@pytest.mark.parametrize(
    ("pod_cidr_type", "sources", "expected"), DIFFERENCES.values(), ids=list(DIFFERENCES)
)
def test_differences_from_spiderpool(pod_cidr_type, sources, expected):
    found = plan(snapshot(pod_cidr_type, None, sources)).differences
    when, _, words = (expected or "").partition(": ")
    assert [(difference.when, words in difference.what) for difference in found] == (
        [(when, True)] if expected else []
    )
