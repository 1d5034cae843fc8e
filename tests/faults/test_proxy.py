import json
import math
import threading

import pytest
import requests

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import Hangup
from netsteady_sandbox.polling import eventually, settles, stays
from netsteady_sandbox.proxy import Proxy, Request, refusal

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def http(cluster):
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {cluster.tokens['peer']}"
        yield session


@pytest.mark.parametrize(
    ("path", "resource"),
    [
        ("/version", ""),
        ("/api/v1/nodes/a", "nodes"),
        ("/api/v1/namespaces/a", "namespaces"),
        ("/api/v1/namespaces/a/pods/b/status", "pods/status"),
        ("/apis/coordination.k8s.io/v1/namespaces/a/leases", "leases"),
    ],
)
def test_a_request_names_its_resource(path, resource):
    assert Request("a", "GET", path, {}, {}, b"").resource == resource


def test_each_client_can_be_refused_lose_its_reply_or_have_its_write_land_late(cluster, proxy, http):
    held = []

    def intercept(request, proceed):
        if request.client == "refused":
            held.append(proceed)
            return refusal(429)
        reply = proceed()
        if request.client == "unlucky":
            raise Hangup
        return reply

    def create(client):
        return http.post(proxy.url(client) + CONFIG_MAPS, json=manifest("v1", "ConfigMap", client))

    def names():
        return [obj["metadata"]["name"] for obj in cluster.list("ConfigMap", "default")]

    proxy.intercept = intercept
    assert create("spared").status_code == 201
    assert create("refused").headers["Retry-After"] == "1"
    with pytest.raises(requests.ConnectionError):
        create("unlucky")
    assert names() == ["spared", "unlucky"]
    assert held[0]().status == 201
    assert names() == ["refused", "spared", "unlucky"]


def test_a_watch_can_lag_expire_be_cut_or_be_left_half_open(cluster, proxy, http):
    seen = {"lagging": [], "expired": [], "cut": [], "silent": []}
    # Without a version, the server waits for its cache to catch up, which on this etcd it may never do.
    version = cluster.http.get(cluster.url + CONFIG_MAPS).json()["metadata"]["resourceVersion"]
    params = {"watch": "true", "resourceVersion": version}

    def follow(client):
        try:
            reply = http.get(proxy.url(client) + CONFIG_MAPS, params=params, stream=True)
            for line in reply.iter_lines(chunk_size=None):
                seen[client].append(json.loads(line)["type"])
            seen[client].append("end")
        except requests.RequestException:
            seen[client].append("broken")

    proxy.lag = lambda request: math.inf if request.client == "lagging" else 0
    for client in seen:
        threading.Thread(target=follow, args=(client,), daemon=True).start()
    eventually(lambda: len(proxy.watches()) == len(seen))
    proxy.watches("silent")[0].silence()
    cluster.apply(manifest("v1", "ConfigMap", "a"))
    settles(lambda: (seen["expired"], seen["cut"]), (["ADDED"], ["ADDED"]))
    proxy.watches("expired")[0].expire()
    for watch in proxy.watches("cut", "silent"):
        watch.cut()
    ended = {"expired": ["ADDED", "ERROR", "end"], "cut": ["ADDED", "broken"], "silent": []}
    settles(lambda: seen, ended | {"lagging": []})
    stays(lambda: seen, ended | {"lagging": []}, 0.3)
    proxy.lag = lambda request: 0
    settles(lambda: seen, ended | {"lagging": ["ADDED"]})
