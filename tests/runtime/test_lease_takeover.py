"""A Lease is taken before it expires only on the kubelet's word that its holder is dead."""

import json

import pytest

from netsteady.base.settings import ServiceSettings
from netsteady.kube.holder import HOLDER_POD, holder_is_dead
from netsteady.kube.lease import Elector
from netsteady.model.errors import KubeError
from tests.coroutines import running, until


def at(seconds):
    return f"2026-01-01T00:00:{seconds:02}Z"


def ended(started, finished):
    return {"terminated": {"startedAt": at(started), "finishedAt": at(finished)}}


def lease(identity="a_1", pod="a_1 system/a"):
    times = {"acquireTime": "2026-01-01T00:00:10.500000Z", "renewTime": "2026-01-01T00:00:30.500000Z"}
    spec = {"holderIdentity": identity, "leaseDurationSeconds": 600, **times}
    return {"metadata": {"name": "lease", "annotations": {HOLDER_POD: pod}}, "spec": spec}


class Server:
    def __init__(self, containers):
        self.containers, self.lease, self.pod_reads = containers, lease(), []

    async def read(self, resource, key):
        return json.dumps(self.lease).encode()

    async def request(self, method, path, body=None, **_):
        if method == "PUT":
            self.lease = body
            return json.dumps(body).encode()
        self.pod_reads.append(path)
        if isinstance(self.containers, KubeError):
            raise self.containers
        return json.dumps({"status": {"containerStatuses": self.containers}}).encode()


RUNNING = {"running": {"startedAt": at(9)}}
DEAD = [{"state": ended(9, 31)}]
CASES = {
    "its container has ended": (DEAD, True),
    "and has been restarted": ([{"state": RUNNING, "lastState": ended(9, 30)}], True),
    "it is running": ([{"state": RUNNING}], False),
    "an earlier run ended": ([{"state": RUNNING, "lastState": ended(1, 8)}], False),
    "an earlier run ended in the same second, and the report is late": ([{"state": ended(1, 10)}], False),
    "a later pod of that name ended": ([{"state": ended(40, 50)}], False),
    "it has renewed since": ([{"state": ended(9, 29)}], False),
    "only a sidecar ended": ([{"state": RUNNING}, *DEAD], False),
    "the kubelet has lost track of it": ([{"state": {"terminated": {"startedAt": None}}}], False),
    "there is no report": ([], False),
    "the pod is gone, perhaps by force": (KubeError(404, "NotFound", ""), False),
    "we may not read the pod": (KubeError(403, "Forbidden", ""), False),
}


@pytest.mark.parametrize(("containers", "dead"), CASES.values(), ids=list(CASES))
async def test_proof(containers, dead):
    assert await holder_is_dead(Server(containers), lease()) is dead


@pytest.mark.parametrize("held", [lease(identity="another"), lease(pod="")])
async def test_an_annotation_that_the_holder_did_not_write_proves_nothing(held):
    assert not await holder_is_dead(Server(DEAD), held)


async def test_a_standby_takes_over_once_there_is_proof_and_names_its_own_pod(monkeypatch):
    monkeypatch.setenv("POD_NAMESPACE", "system")
    monkeypatch.setenv("POD_NAME", "b")
    server = Server([{"state": RUNNING}])
    elector = Elector(server, ServiceSettings(lease_namespace="system", retry_period=0.02), lambda: None, str)
    async with running(elector.run()):
        await until(lambda: len(server.pod_reads) > 2)
        assert (elector.term, server.pod_reads[0]) == (None, "/api/v1/namespaces/system/pods/a")
        server.containers = DEAD
        assert not (await until(lambda: elector.term)).clean, "the dead holder's last writes may yet land"
    assert server.lease["metadata"]["annotations"] == {HOLDER_POD: f"{elector.identity} system/b"}
