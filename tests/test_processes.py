"""What the five processes promise, seen from outside."""

import json
import shutil
import signal
import socket
import subprocess

import grpc
import pytest

from netsteady.v1 import controller_pb2, controller_pb2_grpc, gateway_pb2, gateway_pb2_grpc
from netsteady_sandbox.api import manifest
from netsteady_sandbox.certificates import Authority
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.ports import free_address

ALONE = "--leader-elect=false"


def add_pool(cluster, cidr="10.9.0.0/16"):
    spec = {"ipv4": cidr, "perNodeHostBits": 8}
    cluster.apply(manifest("networking.x-k8s.io/v1", "ClusterCIDR", "pool", spec=spec))


def join(cluster, name):
    cluster.apply(manifest("v1", "Node", name))
    return lambda: cluster.read("Node", name)["spec"].get("podCIDR")


def feeds(gateway):
    return (
        gateway_pb2_grpc.GatewayServiceStub(gateway.channel).ListFeeds(gateway_pb2.ListFeedsRequest()).feeds
    )


def test_all_five_answer_grpcurl_and_prometheus_log_json_and_exit_cleanly(cluster, product):
    add_pool(cluster)
    product.start(ipam=[], coordinator=[], readiness=[], lattice=[])
    settles(join(cluster, "a"), "10.9.0.0/24")
    for name, component in product.components.items():
        assert f"netsteady.v1.{name.title()}Service" in component.grpcurl("list").stdout.split()
        assert json.loads(component.grpcurl("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}
        assert component.metric("grpc_server_handled_total", grpc_method="Check", grpc_code="OK") == 1
        assert component.metric("rest_client_requests_total") or name != "gateway"
    assert {line.split()[0] for line in cluster.requests("watch")} == {"gateway"}
    assert {line.split()[0] for line in cluster.writes()} == {"ipam"}

    controller = controller_pb2_grpc.ControllerServiceStub(product["ipam"].channel)
    written = [write.write.target for write in controller.WatchWrites(controller_pb2.WatchWritesRequest())]
    assert "Node/a" in written
    assert controller.GetStatus(controller_pb2.GetStatusRequest()).leading
    refusals = {
        "Node/b": grpc.StatusCode.NOT_FOUND,
        "a/b/c/d": grpc.StatusCode.INVALID_ARGUMENT,
        "x" * (4 << 20): grpc.StatusCode.RESOURCE_EXHAUSTED,
    }
    for key, code in refusals.items():
        with pytest.raises(grpc.RpcError) as refused:
            product["ipam"].plan(key)
        assert refused.value.code() is code
    assert product["ipam"].logs(msg="write", name="a")[0].keys() >= {"controller", "namespace", "reconcileID"}

    for name, component in product.components.items():
        assert component.stop(signal.SIGTERM) == 0, name
        assert all("exception" not in json.loads(line) for line in component.output().splitlines()), name


def test_an_object_nested_as_deeply_as_the_api_server_allows_blinds_nobody(cluster, product):
    deep = '{"apiVersion":"networking.x-k8s.io/v1","kind":"ClusterCIDR","metadata":{"name":"deep"},"x":%s}'
    headers = {"Content-Type": "application/json"}
    reply = cluster.http.post(cluster.path("ClusterCIDR"), deep % ("[" * 9000 + "]" * 9000), headers=headers)
    assert reply.ok, reply.text[:500]
    try:
        add_pool(cluster)
        product.start(ipam=[ALONE])
        settles(join(cluster, "a"), "10.9.0.0/24")
    finally:
        cluster.http.delete(cluster.path("ClusterCIDR", "deep"))  # the fixtures could not list it


def test_a_heartbeat_wakes_nobody_and_a_second_gateway_takes_over_from_a_frozen_one(cluster, product):
    add_pool(cluster, "10.9.0.0/24")
    product.start(ipam=[], gateways=2)
    settles(join(cluster, "old"), "10.9.0.0/24")
    product.settle(0.5)
    (followed,) = (
        gateway for gateway in (product["gateway"], product["gateway-2"]) if feeds(gateway)[0].followed
    )
    seen, sent = (followed.metric(f"netsteady_gateway_{name}_total") for name in ("events", "keys_sent"))
    for second in range(5):
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"2026-01-01T00:00:0{second}Z"}
        cluster.patch("Node", "old", {"status": {"conditions": [beat]}}, subresource="status")
    settles(lambda: followed.metric("netsteady_gateway_events_total"), seen + 5)
    stays(lambda: followed.metric("netsteady_gateway_keys_sent_total"), sent, 0.3)

    followed.send(signal.SIGSTOP)
    cluster.delete("Node", "old")
    settles(join(cluster, "new"), "10.9.0.0/24")

    product.kill("gateway", "gateway-2")
    settles(lambda: product["ipam"].fetch("/readyz").text, "no gateway is feeding this service\n")
    assert product["ipam"].fetch("/readyz?latched").ok and product["ipam"].fetch("/healthz").ok


def test_the_gateway_finds_replicas_by_their_pods_ready_or_not(cluster, product):
    add_pool(cluster)
    ipam, gateway = product.add("ipam", ALONE), product.add("gateway", "--namespace=default")
    ports = [{"name": "grpc", "containerPort": int(ipam.address.rpartition(":")[2])}]
    pod = manifest(
        "v1", "Pod", "ipam", metadata={"labels": {"netsteady.io/service": "ipam"}},
        spec={"containers": [{"name": "main", "image": "none", "ports": ports}]},
        status={"podIP": "127.0.0.1", "phase": "Running"},
    )  # fmt: skip
    product.resume("gateway")
    cluster.apply(pod)
    product.resume()
    settles(join(cluster, "a"), "10.9.0.0/24")
    cluster.delete("Pod", "ipam")
    settles(lambda: len(feeds(gateway)), 0)


def test_only_the_gateways_name_may_feed_and_certificates_rotate_without_a_restart(
    cluster, product, tmp_path
):
    add_pool(cluster)
    node, old, new = join(cluster, "a"), Authority(), Authority("new")
    ipam = product.add("ipam", ALONE, f"--tls-dir={old.issue('netsteady-ipam', tmp_path / 'ipam')}")
    product.add("gateway", *product.routes(), f"--tls-dir={old.issue('debugger', tmp_path / 'gateway')}")
    product.resume(wait=False)
    eventually(lambda: ipam.logs(msg="feed refused", names=["debugger", "127.0.0.1"]))

    # The right name from another authority fails the handshake, although it trusts the service.
    forged = new.issue("netsteady-gateway", tmp_path / "forged")
    (forged / "ca.crt").write_bytes(old.pem)
    shutil.copytree(forged, tmp_path / "gateway", dirs_exist_ok=True)
    stays(node, None, 3)

    new.issue("netsteady-gateway", tmp_path / "gateway")
    new.issue("netsteady-ipam", tmp_path / "ipam")
    settles(node, "10.9.0.0/24")


def test_an_unreachable_api_server_is_waited_for_and_shows(product):
    product.start(ipam=[], gateway=[f"--apiserver=https://{free_address()}"], wait=False)
    for component in product.components.values():
        eventually(lambda c=component: "Unreachable" in c.fetch("/readyz").text)
        assert component.fetch("/readyz?latched").status_code == 503
        assert "Unreachable" in component.output()


def test_bad_input_ends_in_one_line_that_names_the_cause(product, tmp_path):
    (tmp_path / "broken").write_text("clusters: [\n\x1b[31m")
    mismatched = Authority().issue("a", tmp_path / "mismatched")
    shutil.copy(Authority().issue("b", tmp_path / "other") / "tls.key", mismatched)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        in_use = f"127.0.0.1:{taken.getsockname()[1]}"
        cases = {
            f"--kubeconfig={tmp_path}/missing": "there is no kubeconfig at",
            f"--kubeconfig={tmp_path}/broken": "cannot use kubeconfig",
            "--nonsense": "unrecognized arguments: --nonsense",
            f"--listen={in_use}": "change --listen",
            f"--metrics-listen={in_use}": "change --metrics-listen",
            "--listen=:9440": "--plaintext needs a loopback --listen",
            "--plaintext=false": "give one of --tls-dir",
            f"--tls-dir={tmp_path}/missing": "tls.crt",
            f"--tls-dir={mismatched}": "tls.key is not the unencrypted key of tls.crt",
            "--leader-elect=true": "--leader-election-namespace",
        }
        for flag, words in cases.items():
            ipam = product.add("ipam", ALONE, flag)
            result = subprocess.run(ipam.argv, env=ipam.env, capture_output=True, text=True, timeout=60)
            (line,) = result.stderr.splitlines()
            assert (result.returncode, words in line, line.isprintable()) == (1, True, True), line
