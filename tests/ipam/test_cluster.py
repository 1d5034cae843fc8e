"""The service's own process, against a real API server."""

import json
import signal
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest

from netsteady.v1 import ipam_pb2 as pb
from netsteady.v1.controller_pb2 import ListProblemsRequest
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady.v1.ipam_pb2_grpc import IpamServiceStub
from netsteady_ipam.model import FENCE_ANNOTATION, FINALIZER
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.webhooks import Webhooks

from .scene import node, pool, service_cidr, term

PAUSED = {"netsteady.io/paused": "true"}
SHORT_LEASE = [
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
]


def cidrs(cluster, name):
    return cluster.read("Node", name)["spec"].get("podCIDRs", [])


def join(cluster, name, labels=None):
    cluster.apply(node(name, labels=labels))
    return eventually(lambda: cidrs(cluster, name), what=f"{name} served")


def patches(cluster, resource):
    return [
        request for request in cluster.audit.read() if (request.verb, request.resource) == ("patch", resource)
    ]


def pool_metric(product, suffix, name):
    return product["ipam"].metric(f"node_ipam_controller_multicidrset_{suffix}", clusterCIDRName=name)


class Doorman(BaseHTTPRequestHandler):
    """An admission webhook. It holds up the first assignment to "slow" until the server's `release`
    is set, and turns away every assignment to a node in the server's `barred`, with that status."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request, status = review.pop("request"), None
        if request["object"]["spec"].get("podCIDR"):
            status = self.server.barred.get(request["name"])
            if request["name"] == "slow" and not self.server.holding.is_set():
                self.server.holding.set()
                self.server.release.wait(28)
        response = {"uid": request["uid"], "allowed": not status, "status": {"code": status or 200}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": response}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def doorman(cluster):
    webhooks, tls = Webhooks(cluster), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(webhooks.folder / "tls.crt", webhooks.folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", webhooks.port), Doorman) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.barred, server.holding, server.release = {}, threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhooks.install(validating=[webhooks.hook("/nodes", "v1", "nodes", "UPDATE")])
        yield server
        server.release.set()
        server.shutdown()


def test_the_life_of_a_pool_takes_one_write_for_each_change(cluster, product):
    cluster.apply(
        pool("default", 8, "10.0.0.0/22", finalizers=()),
        pool("broken", 8, "10.5.0.0/16", terms=[term("zone Near east")], finalizers=()),
        node("outside", "192.168.0.0/23"),
        node("twin", "192.168.1.0/24"),
    )
    product.start(ipam=["--service-cluster-ip-range=10.0.0.0/28"])
    ipam, api = product["ipam"], IpamServiceStub(product["ipam"].channel)
    assert join(cluster, "plain") == ["10.0.1.0/24"]

    cluster.apply(pool("gpu", 8, "10.1.0.0/24", "fd00::/48", terms=[term("gpu Exists"), term("tpu Exists")]))
    settles(lambda: pool_metric(product, "max_cidrs", "gpu"), 2**72)
    assert join(cluster, "trainer", {"gpu": ""}) == ["10.1.0.0/24", "fd00::/120"]
    assert "gpu comes first: it has a nodeSelector" in ipam.plan("Node/trainer").explanation[-1]
    assert [join(cluster, name, {"gpu": ""}) for name in "ab"] == [["10.0.2.0/24"], ["10.0.3.0/24"]]
    cluster.apply(node("late"))
    expected = [
        ("Node", "late", "CIDRNotAvailable"),
        ("Node", "outside", "CIDROverlap"),
        ("Node", "twin", "CIDROverlap"),
        ("ClusterCIDR", "broken", "InvalidClusterCIDR"),
    ]
    for kind, name, reason in expected:
        (event,) = eventually(lambda kind=kind, name=name: cluster.events(kind, name))
        assert (event["reason"], event["source"]["component"]) == (reason, "multiCIDRRangeAllocator")

    first = api.ListClusterCidrs(pb.ListClusterCidrsRequest(page_size=2))
    (gpu,) = api.ListClusterCidrs(pb.ListClusterCidrsRequest(page_token=first.next_page_token)).cluster_cidrs
    assert [(cidr.state, cidr.holders) for cidr in first.cluster_cidrs] == [("invalid", 0), ("serving", 3)]
    assert [pool_range.free_blocks for pool_range in gpu.ranges] == ["0", str(2**72 - 1)]
    holders = api.ListCidrHolders(pb.ListCidrHoldersRequest(cluster_cidr="default")).holders
    assert [(holder.node, *holder.cidrs) for holder in holders][-1] == ("plain", "10.0.1.0/24")
    (waiting,) = api.ListWaitingNodes(pb.ListWaitingNodesRequest()).nodes
    assert (waiting.node, waiting.reason) == ("late", "full")
    verdicts = api.ExplainNode(pb.ExplainNodeRequest(node="trainer")).verdicts
    assert [(verdict.cluster_cidr, verdict.standing, verdict.tie_break) for verdict in verdicts] == [
        ("gpu", "chosen", ""),
        ("default", "outranked", "selector"),
        ("broken", "invalid", ""),
    ]
    for call, request in (
        (api.ExplainNode, pb.ExplainNodeRequest),
        (api.ListCidrHolders, pb.ListCidrHoldersRequest),
    ):
        with pytest.raises(grpc.RpcError) as refused:
            call(request())
        assert refused.value.code() == grpc.StatusCode.NOT_FOUND

    cluster.patch("Node", "outside", {"metadata": {"labels": {"touched": "yes"}}})
    cluster.delete("ClusterCIDR", "gpu")
    cluster.delete("Node", "a")
    settles(lambda: cidrs(cluster, "late"), ["10.0.2.0/24"])
    assert cluster.read("ClusterCIDR", "gpu")["metadata"]["finalizers"] == [FINALIZER]
    cluster.delete("Node", "trainer")
    settles(lambda: cluster.get("ClusterCIDR", "gpu"), None)
    settles(lambda: 'clusterCIDRName="gpu"' in ipam.fetch("/metrics").text, False)
    assert pool_metric(product, "allocation_tries_per_request_sum", "default") == 2
    assert len(ipam.logs(node="outside")) == len(ipam.logs(cluster_cidr="gpu", level="warning")) == 1
    assert len([line for line in cluster.writes() if "/events" in line]) == len(expected)

    cluster.delete("Node", "twin")
    settles(lambda: ipam.metric("netsteady_ipam_overlapping_nodes"), 0)
    cluster.apply(node("twin", "192.168.1.0/24"))
    settles(lambda: [event["count"] for event in cluster.events("Node", "outside")], [2])

    product.restart()
    settles(lambda: product["ipam"].metric("controller_runtime_reconcile_total") >= 7, True)
    assert pool_metric(product, "cidrs_allocations_total", "default") == 3
    assert Counter(patch.name for patch in patches(cluster, "clustercidrs")) == {"default": 1, "gpu": 1}
    assert sorted(patch.name for patch in patches(cluster, "nodes")) == ["a", "b", "late", "plain", "trainer"]


def test_a_dry_run_plans_together_the_very_writes_that_a_live_run_makes(cluster, product):
    names = [f"n{number:02}" for number in range(20)]
    cluster.apply(
        pool("small", 8, "10.0.0.0/22", finalizers=()),
        pool("large", 8, "10.0.0.0/16"),
        node("held", annotations=PAUSED),
        *map(node, names),
    )
    product.start(ipam=["--dry-run"])
    settles(lambda: product["ipam"].metric("netsteady_pending_writes"), 22)
    plans = {name: product["ipam"].plan(f"Node/{name}") for name in names}
    foreseen = {name: json.loads(plan.writes[0].detail) for name, plan in plans.items()}
    assert [body["spec"]["podCIDR"] for body in foreseen.values()] == [f"10.0.{n}.0/24" for n in range(20)]
    assert product.writes() == ()

    product.start(ipam=[])
    settles(lambda: {patch.name: patch.body for patch in patches(cluster, "nodes")}, foreseen)
    settles(lambda: product["ipam"].metric("netsteady_ipam_waiting_nodes"), 1)

    cluster.patch("ClusterCIDR", "large", {"metadata": {"finalizers": None, "annotations": PAUSED}})
    eventually(lambda: product["ipam"].plan("ClusterCIDR/large").writes)
    cluster.patch("Node", "held", {"metadata": {"annotations": None}})
    settles(lambda: product["ipam"].metric("netsteady_ipam_waiting_nodes", reason="finalizer"), 1)
    # An update to a field that ipam is not sent leaves it planning from an old version.
    cluster.patch("Node", "held", {"spec": {"unschedulable": True}})
    cluster.patch("ClusterCIDR", "large", {"metadata": {"annotations": None}})
    settles(lambda: cidrs(cluster, "held"), ["10.0.20.0/24"])
    settles(lambda: [patch.code for patch in patches(cluster, "nodes") if patch.name == "held"], [409, 200])


def test_patches_that_hang_fail_or_conflict_hold_up_nobody_and_end_well(cluster, product, doorman):
    doorman.barred |= {"lost": 504, "refused": 403}
    cluster.apply(pool("p", 8, "10.0.0.0/21"), pool("spare", 8, "10.1.0.0/16"))
    product.start(ipam=[])
    cluster.apply(node("slow"))
    assert doorman.holding.wait(30)
    for name in "lost", "refused":
        cluster.apply(node(name))
        settles(lambda name=name: cluster.event_reasons("Node", name), {"CIDRAssignmentFailed"})
    assert join(cluster, "quick") in (["10.0.2.0/24"], ["10.0.3.0/24"])
    assert cidrs(cluster, "slow") == []
    assert product["ipam"].metric("netsteady_ipam_unsettled_nodes") == 1

    doorman.barred.clear()
    doorman.release.set()
    settles(lambda: [cidrs(cluster, "slow"), cidrs(cluster, "lost")], [["10.0.0.0/24"], ["10.0.1.0/24"]])
    assert {patch.body["spec"]["podCIDR"] for patch in patches(cluster, "nodes") if patch.name == "lost"} == {
        "10.0.1.0/24"
    }
    eventually(lambda: cidrs(cluster, "refused"))

    cluster.apply(node("user", "10.1.0.0/24"))
    settles(lambda: pool_metric(product, "cidrs_allocations_total", "spare"), 1)
    cluster.delete("ClusterCIDR", "spare")
    eventually(lambda: "being deleted" in product["ipam"].plan("ClusterCIDR/spare").explanation[0])
    cluster.patch("ClusterCIDR", "spare", {"metadata": {"labels": {"unseen": "yes"}}})
    cluster.delete("Node", "user")
    settles(lambda: [patch.code for patch in patches(cluster, "clustercidrs")], [409, 200])


def test_a_frozen_leaders_patch_cannot_land_after_the_takeover(cluster, product, doorman):
    cluster.apply(pool("p", 8, "10.0.0.0/24", terms=[term("zone Exists")]), node("early"))
    product.start(replicas=2, ipam=SHORT_LEASE)

    def replica(leading):
        replicas = product["ipam"], product["ipam-2"]
        return eventually(lambda: {r.metric("leader_election_master_status"): r for r in replicas}[leading])

    def fenced(name):
        return FENCE_ANNOTATION in cluster.read("Node", name)["metadata"].get("annotations", {})

    leader, standby = replica(1), replica(0)
    cluster.apply(node("slow", labels={"zone": ""}))
    assert doorman.holding.wait(30)
    leader.send(signal.SIGSTOP)
    # The successor knows nothing of that patch, and gives the only block to this older node.
    cluster.patch("Node", "early", {"metadata": {"labels": {"zone": ""}}})
    settles(lambda: cidrs(cluster, "early"), ["10.0.0.0/24"])
    assert fenced("slow")
    doorman.release.set()
    eventually(
        lambda: [patch for patch in patches(cluster, "nodes") if patch.code == 409 and "spec" in patch.body]
    )
    leader.send(signal.SIGCONT)
    stays(lambda: cidrs(cluster, "slow"), [], 0.5)

    # A clean exit leaves nothing to void.
    cluster.apply(node("waiting"))
    settles(lambda: leader.metric("netsteady_ipam_waiting_nodes"), 2)
    assert standby.stop(signal.SIGTERM) == 0
    cluster.delete("Node", "early")
    settles(lambda: cidrs(cluster, "slow"), ["10.0.0.0/24"])
    assert not fenced("waiting")

    # One that leaves a patch in doubt keeps the Lease, so that its successor takes it for a crash.
    doorman.barred["waiting"] = 504
    cluster.apply(pool("more", 8, "10.1.0.0/24"))
    settles(lambda: leader.metric("netsteady_ipam_unsettled_nodes"), 1)
    assert leader.stop(signal.SIGTERM) == 0
    assert cluster.read("Lease", "node-ipam-controller")["spec"]["holderIdentity"]


def problems(service):
    listed = ControllerServiceStub(service.channel).ListProblems(ListProblemsRequest()).problems
    return sorted((problem.key, problem.reason) for problem in listed)


def test_each_trouble_is_listed_by_name_until_it_is_mended(cluster, product, doorman):
    cluster.remove_crds("ClusterCIDR")
    product.start(ipam=[])
    ipam = product["ipam"]
    cluster.apply(node("a"), node("leaving", finalizers=["example.com/drain"]))
    cluster.delete("Node", "leaving")
    crd = "CustomResourceDefinition/clustercidrs.networking.x-k8s.io"
    settles(lambda: problems(ipam), [(crd, "CrdNotServed"), ("Node/a", "NodeWithoutCIDR")])
    assert ipam.metric("netsteady_ipam_waiting_nodes", reason="deleting") == 1

    cluster.apply(service_cidr("more", "10.0.0.0/23"))
    cluster.install_crds("ClusterCIDR")
    cluster.apply(pool("p", 8, "10.0.0.0/16"))
    settles(lambda: (cidrs(cluster, "a"), problems(ipam)), (["10.0.2.0/24"], []), 60)
    cluster.apply(service_cidr("clash", "10.0.2.0/28"))
    settles(lambda: problems(ipam), [("Node/a", "ServiceCIDROverlap")])
    cluster.delete("ServiceCIDR", "clash")
    settles(lambda: problems(ipam), [])

    # Another allocator gets in ahead of our patch, which the webhook holds up.
    cluster.apply(node("slow"))
    assert doorman.holding.wait(30)
    cluster.patch("Node", "slow", {"spec": {"podCIDR": "10.0.3.0/24", "podCIDRs": ["10.0.3.0/24"]}})
    doorman.release.set()
    settles(lambda: problems(ipam), [("Node/slow", "SecondWriter")])
    settles(lambda: cluster.event_reasons("Node", "slow"), {"SecondWriter"})
    assert ipam.metric("netsteady_ipam_foreign_assignments_total") == 1
    cluster.apply(node("next"))
    settles(lambda: ipam.metric("netsteady_held_writes", reason="waiting"), 1)
    assert "the other allocator" in ipam.plan("Node/next").writes[0].held
    settles(lambda: cidrs(cluster, "next"), ["10.0.4.0/24"], 60)
    assert cidrs(cluster, "leaving") == []
