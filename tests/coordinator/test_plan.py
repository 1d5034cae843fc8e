"""Which source wins, what is written, and when nothing is."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsteady.model.keys import Key
from netsteady_coordinator.plan.coordinator import Hold, plan
from netsteady_coordinator.plan.decide import TYPES
from netsteady_coordinator.plan.sources import Cni, Reading, Source

from .objects import (
    ABSENT,
    NO_CALICO,
    NO_MANAGER,
    NOT_SERVED,
    SERVICES,
    UNREADABLE,
    after,
    not_ready,
    present,
    running,
    snapshot,
    synced,
)

A, B, C = "10.1.0.0/16", "10.2.0.0/16", "10.3.0.0/16"
KUBEADM = {"kubeadm": present(C)}
OLD_CLUSTER = {"service_cidrs": NOT_SERVED}
BAD_FILE = Reading(objects=("10-x.conf",), problems=("10-x.conf: invalid JSON",))


def cilium(mode, *pods):
    return {"cilium_config": present(*pods, mode=mode)}


def file(mode):
    return {"cni_directory": present(mode=mode)}


THREE_CNIS = cilium("cluster-pool", A) | {"flannel": present(B), "calico_pools": present(C)}
CASES = {
    "none has service ranges only": ("none", KUBEADM, synced()),
    "none needs no service range": ("none", OLD_CLUSTER, synced(services=())),
    "auto acting as none does need one": ("auto", OLD_CLUSTER, not_ready(NO_MANAGER, ())),
    "cluster with no range and no manager": ("cluster", {}, not_ready(NO_MANAGER)),
    "a manager with neither range": (
        "cluster",
        OLD_CLUSTER | {"controller_manager": present()},
        not_ready("no pod CIDR found", ()),
    ),
    "a manager with only a pod range": (
        "cluster",
        OLD_CLUSTER | {"controller_manager": present(A)},
        not_ready("no service CIDR found", ()),
    ),
    "each range has its own source": (
        "cluster",
        KUBEADM | OLD_CLUSTER | {"controller_manager": present(A, services=[B])},
        synced(C, services=[B]),
    ),
    "calico needs no cluster pod range": ("calico", {"calico_pools": present(A, B)}, synced(A, B)),
    "calico with no pools": ("calico", {"calico_pools": ABSENT, "calico_v3_pools": present(A)}, synced()),
    "calico falls back on its v3 API": ("calico", {"calico_v3_pools": present(A)}, synced(A)),
    "calico with no API": ("calico", KUBEADM, not_ready(NO_CALICO)),
    "a missing range is named before a missing API": ("calico", OLD_CLUSTER, not_ready(NO_MANAGER, ())),
    "cilium with no ConfigMap": ("cilium", {}, not_ready("configmap kube-system/cilium-config not found")),
    "cilium cluster-pool": ("cilium", cilium("cluster-pool", A), synced(A)),
    "cilium cluster-pool-v2beta": ("cilium", cilium("cluster-pool-v2beta", A), synced(A)),
    "cilium cluster-pool with no range": (
        "cilium",
        cilium("cluster-pool") | KUBEADM,
        not_ready("no valid cluster-pool CIDR in kube-system/cilium-config"),
    ),
    "cilium kubernetes": ("cilium", cilium("kubernetes", A) | KUBEADM, synced(C)),
    "cilium kubernetes with no range": ("cilium", cilium("kubernetes", A), not_ready(NO_MANAGER)),
    "cilium multi-pool": ("cilium", cilium("multi-pool", A) | {"cilium_pools": present(B)}, synced(B)),
    "cilium multi-pool with no pools": ("cilium", cilium("multi-pool") | {"cilium_pools": ABSENT}, synced()),
    "cilium multi-pool with no API": (
        "cilium",
        cilium("multi-pool"),
        not_ready("the cilium multi-pool feature is unavailable"),
    ),
    "auto with an empty cilium mode": ("auto", cilium(""), not_ready("unsupported CIlium IPAM mode: ")),
    "no type means auto": (None, cilium("cluster-pool", A), synced(A)),
    "auto follows the cilium that runs": ("auto", THREE_CNIS | running("cilium"), synced(A)),
    "or the flannel": ("auto", THREE_CNIS | running("flannel"), synced(B)),
    "or the calico": ("auto", THREE_CNIS | running("calico"), synced(C)),
    "calico beside flannel only enforces policy": (
        "auto",
        THREE_CNIS | running("calico", "flannel"),
        synced(B),
    ),
    "what runs needs no other's trace": (
        "auto",
        THREE_CNIS | running("calico") | {"cilium_config": UNREADABLE},
        synced(C),
    ),
    "a pool may be idle, which only the DaemonSets show": (
        "auto",
        {"calico_pools": present(A), "daemon_sets": UNREADABLE},
        not_ready("cannot read things"),
    ),
    "auto takes canal for cluster": ("auto", {"canal": present(B), "calico_pools": present(A)}, synced(B)),
    "auto finds calico's pools": ("auto", {"calico_pools": present(A), "k3s": present(B)}, synced(A)),
    "auto finds calico without pools": ("auto", {"calico_config": present()} | KUBEADM, synced(C)),
    "auto finds k3s": ("auto", {"k3s": present(B)}, synced(B)),
    "a CRD with no objects is no evidence": ("auto", {"calico_pools": ABSENT} | KUBEADM, synced()),
    "a directory overrides the API": (
        "auto",
        file("cluster") | cilium("cluster-pool", A) | KUBEADM,
        synced(C),
    ),
    "an empty directory means none": ("auto", {"cni_directory": ABSENT, "flannel": present(A)}, synced()),
    "a calico file uses the pools": ("auto", file("calico") | {"calico_pools": present(A)}, synced(A)),
    "a calico file with no API acts as cluster": ("auto", file("calico") | KUBEADM, synced(C)),
    "a bad file is named before a missing range": (
        "auto",
        {"cni_directory": BAD_FILE} | OLD_CLUSTER,
        not_ready("invalid CNI config file 10-x.conf", ()),
    ),
    "a bad file matters only to auto": ("none", {"cni_directory": BAD_FILE}, synced()),
    "an unreadable source and no phase yet": (
        "cluster",
        {"kubeadm": UNREADABLE},
        not_ready("cannot read things"),
    ),
    "an unreadable source is named first": (
        "calico",
        {"service_cidrs": UNREADABLE},
        not_ready("cannot read things", ()),
    ),
    "an unreadable source behind the winner": ("cluster", KUBEADM | {"kube_proxy": UNREADABLE}, synced(C)),
    "one piece of evidence is enough": (
        "auto",
        KUBEADM | {"flannel": UNREADABLE, "canal": present()},
        synced(C),
    ),
    "an unknown type and no phase yet": ("Calico\n", {}, not_ready("unsupported podCIDRType: Calico\\n")),
}


@pytest.mark.parametrize(("pod_cidr_type", "sources", "expected"), CASES.values(), ids=list(CASES))
def test_the_first_status_is_written_once(pod_cidr_type, sources, expected):
    first = plan(snapshot(pod_cidr_type, None, sources))
    assert after(first) == expected
    no_pool = any(problem.reason in ("NoPodRange", "UnknownCNI") for problem in first.problems)
    for_a_person = [remedy for remedy in first.remedies if not remedy.startswith("The ranges are known")]
    assert bool(for_a_person) == (expected["phase"] == "NotReady" or no_pool)
    assert plan(snapshot(pod_cidr_type, expected, sources)).writes == ()


@pytest.mark.parametrize("mode", ["eni", "azure", "alibabacloud", "crd", "delegated-plugin"])
def test_a_cilium_mode_without_an_overlay_is_fine_only_under_auto(mode):
    assert after(plan(snapshot("auto", None, cilium(mode, A)))) == synced()
    expected = not_ready(f"unsupported CIlium IPAM mode: {mode}")
    assert after(plan(snapshot("cilium", None, cilium(mode, A)))) == expected


@pytest.mark.parametrize(
    ("pod_cidr_type", "field", "order"),
    [
        (
            "cluster",
            "pods",
            "flags kubeadm controller_manager kube_proxy flannel flannel_kube_system canal k3s",
        ),
        ("none", "services", "flags service_cidrs kubeadm controller_manager apiserver k3s"),
    ],
)
def test_when_a_source_has_nothing_the_next_takes_over(pod_cidr_type, field, order):
    sources = {
        name: replace(present(), **{field: (f"10.{n}.0.0/16",)}) for n, name in enumerate(order.split())
    }
    for name in order.split():
        desired = plan(snapshot(pod_cidr_type, None, sources)).note.desired
        assert getattr(desired, field) == getattr(sources[name], field)
        sources[name] = present()


def test_mending_is_one_guarded_status_patch_that_removes_the_reason():
    (write,) = plan(snapshot("cluster", not_ready(NO_CALICO), KUBEADM)).writes
    call = write.call
    assert (call.verb, call.key, call.subresource) == (
        "merge",
        Key("SpiderCoordinator", "", "default"),
        "status",
    )
    assert call.body == {
        "status": synced(C) | {"reason": None},
        "metadata": {"uid": "u", "resourceVersion": "7"},
    }


@pytest.mark.parametrize(
    ("edit", "traffic"),
    [
        ({"reason": ""}, []),
        ({"reason": "stale"}, [False]),
        ({"overlayPodCIDR": None}, [True]),
        ({"serviceCIDR": SERVICES[::-1]}, [True]),
    ],
)
def test_lists_compare_in_order_and_absent_is_not_empty_except_for_the_reason(edit, traffic):
    assert [write.traffic for write in plan(snapshot("none", synced() | edit)).writes] == traffic


@pytest.mark.parametrize(("waited", "delay"), [(0, 1), (1, 1), (8, 8)])
def test_an_unreadable_source_keeps_the_status_and_is_tried_again_ever_later(waited, delay):
    result = plan(snapshot("cluster", synced(A), {"kubeadm": UNREADABLE}, held_for={Hold.UNREADABLE: waited}))
    assert (result.writes, result.recheck_after) == ((), delay)
    assert "The answer depends on <kubeadm>, which cannot be read: forbidden." in result.explanation


def test_a_mistyped_type_keeps_the_status():
    result = plan(snapshot("calcio", synced(A)))
    assert (result.writes, result.note.hold) == ((), Hold.INVALID_TYPE)
    assert result.remedies == ("Set spec.podCIDRType to one of auto, cluster, calico, cilium, none.",)


GRACE = {
    "a range that has just gone waits": ("cluster", synced(A), {}, {}, 30),
    "it waits only for the rest": ("cluster", synced(A), {}, {Hold.GRACE: 20}, 10),
    "and then no longer": ("cluster", synced(A), {}, {Hold.GRACE: 30}, None),
    "time spent unreadable does not count": ("cluster", synced(A), {}, {Hold.UNREADABLE: 99}, 30),
    "a service range waits too": ("auto", synced(), OLD_CLUSTER, {}, 30),
    "a first status does not": ("cluster", None, {}, {}, None),
    "nor does a change of reason": ("cluster", not_ready(NO_CALICO), {}, {}, None),
    "nor any other cause": ("calico", synced(A), OLD_CLUSTER, {}, None),
}


@pytest.mark.parametrize(
    ("pod_cidr_type", "stored", "sources", "held", "wait"), GRACE.values(), ids=list(GRACE)
)
def test_grace(pod_cidr_type, stored, sources, held, wait):
    result = plan(snapshot(pod_cidr_type, stored, sources, grace=30, held_for=held))
    assert (after(result, stored)["phase"], result.recheck_after) == ("Synced" if wait else "NotReady", wait)
    assert len(result.writes) == 1


EVENTS = {
    "a missing range": (snapshot("cluster"), [("Warning", "ClusterNotReady", ("status",))]),
    "a missing Cilium ConfigMap": (snapshot("cilium"), [("Warning", "CiliumNotReady", ("status",))]),
    "another cause": (snapshot("calico"), []),
    "nothing to write": (snapshot("cluster", not_ready(NO_MANAGER), previous_type="cluster"), []),
    "a new type": (snapshot("none", synced(), previous_type="auto"), [("Normal", "PodCIDRTypeChanged", ())]),
    "auto left out": (snapshot(None, synced(), previous_type="auto"), []),
}


@pytest.mark.parametrize(("given", "expected"), EVENTS.values(), ids=list(EVENTS))
def test_events(given, expected):
    assert [(event.type, event.reason, event.after) for event in plan(given).events] == expected


def test_the_explanation_names_each_winner_and_what_was_passed_over():
    sources = {"kubeadm": replace(present(), problems=("bad YAML",)), "canal": present(A)}
    result = plan(snapshot("auto", synced(A), sources))
    assert result.explanation == (
        "The status is Synced and up to date.",
        "podCIDRType is auto, which acts as cluster because of <canal>.",
        f"The pod ranges come from <canal>: {A}.",
        f"The service ranges come from <servicecidrs>: {', '.join(SERVICES)}.",
        "Passed over in <kubeadm>: bad YAML.",
    )
    assert result.remedies == ("Correct what was passed over in <kubeadm>.",)


def test_two_cnis_draw_a_caution_only_under_auto():
    both = cilium("cluster-pool", A) | {"calico_pools": present(B)}
    assert after(plan(snapshot("auto", None, both))) == synced(A)
    (caution,) = plan(snapshot("auto", None, both)).advice
    assert "set spec.podCIDRType" in caution
    assert plan(snapshot("cilium", None, both)).advice == ()


MODES = ["cluster-pool", "kubernetes", "multi-pool", "eni"]
CHAINED = replace(present(A, mode="cluster-pool"), assigns=False)
ANY_READING = st.sampled_from([ABSENT, ABSENT, NOT_SERVED, present(), present(A), present(B, services=[C])])
CLUSTERS = st.fixed_dictionaries(
    {source.name: ANY_READING for source in Source if source is not Source.CNI_DIRECTORY}
    | {"CILIUM_CONFIG": st.sampled_from([ABSENT] * 4 + [present(A, mode=mode) for mode in MODES] + [CHAINED])}
    | {
        "DAEMON_SETS": st.sets(st.sampled_from(Cni), max_size=3).map(
            lambda cnis: running(*sorted(cnis))["daemon_sets"]
        )
    },
    optional={"CNI_DIRECTORY": st.sampled_from([ABSENT, BAD_FILE, *(present(mode=t) for t in TYPES[1:])])},
)
STORED = st.sampled_from([synced("1.0.0.0/8"), not_ready("old", ["2.0.0.0/8"]), {"phase": "Synced"}])


@given(st.sampled_from(TYPES), CLUSTERS, STORED)
def test_one_write_settles_any_cluster_and_nothing_of_the_old_status_survives(pod_cidr_type, sources, stored):
    first = plan(snapshot(pod_cidr_type, stored, sources))
    status = after(first, stored)
    if first.note.hold is Hold.UNREADABLE:  # an agent runs whose range no source shows
        assert (status, first.note.decision.detected_from) == (stored, Source.DAEMON_SETS)
        return
    assert status == after(plan(snapshot(pod_cidr_type, None, sources)))
    assert {"overlayPodCIDR", "serviceCIDR"} <= status.keys()
    assert ("reason" in status) == (status["phase"] == "NotReady")
    again = plan(snapshot(pod_cidr_type, status, sources))
    assert (again.writes, again.events, again.recheck_after) == ((), (), None)


@settings(max_examples=300)
@given(st.sampled_from(TYPES), CLUSTERS, STORED, st.data())
def test_failed_reads_leave_the_status_alone_or_give_the_true_one(pod_cidr_type, sources, stored, data):
    failed = data.draw(st.sets(st.sampled_from(sorted(sources)), min_size=1, max_size=3))
    blind = plan(snapshot(pod_cidr_type, stored, sources | dict.fromkeys(failed, UNREADABLE)))
    truth = plan(snapshot(pod_cidr_type, stored, sources))
    assert after(blind, stored) in (stored, after(truth, stored))
