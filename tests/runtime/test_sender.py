"""The request that a write becomes, and what is recorded of its outcome."""

import pytest
from structlog.testing import capture_logs

from netsteady.base import metrics
from netsteady.controller.sender import send
from netsteady.model.errors import AwsError, Halted, KubeError
from netsteady.model.priority import Priority
from netsteady.model.resources import SERVICES
from netsteady.plan import KubeCall, Write
from tests.runtime.rig import key, rig, simulated, stored, write

COLLECTION = "/api/v2/namespaces/default/services"
LOST, DENIED = AwsError(0, "Timeout", "no reply"), AwsError(403, "AccessDenied", "no")


def kube_write(verb):
    return Write(call=KubeCall(verb, SERVICES, key("a"), {"metadata": {"name": "a"}}), action="Do", reason="")


@pytest.mark.parametrize(
    ("verb", "sent"),
    [
        ("create", ("POST", COLLECTION, "application/json")),
        ("delete", ("DELETE", f"{COLLECTION}/a", "application/json")),
        ("merge", ("PATCH", f"{COLLECTION}/a", "application/merge-patch+json")),
        ("strategic-merge", ("PATCH", f"{COLLECTION}/a", "application/strategic-merge-patch+json")),
    ],
)
@simulated
async def test_each_verb_goes_to_the_served_version_and_the_cache_shows_its_result(verb, sent):
    async with rig() as scene:
        scene.store.version = "v2"
        scene.store.feed(key("a"), stored("a"))
        await send(scene.runtime, key("a"), kube_write(verb), lambda: None)
        assert (scene.servers.requests, key("a") in scene.store) == ([sent], verb != "delete")


@simulated
async def test_a_write_is_counted_once_and_for_its_own_system():
    def counts():
        return [
            metrics.WRITES.labels(system, "Do", "applied")._value.get() for system in ("aws", "kubernetes")
        ]

    async with rig() as scene:
        aws, kubernetes = counts()
        for planned in write("Do"), write("Do"), kube_write("merge"):
            await send(scene.runtime, key("a"), planned, lambda: None)
        assert counts() == [aws + 2, kubernetes + 1]


@simulated
async def test_a_404_for_a_creation_is_a_refusal():
    async with rig() as scene:
        scene.servers.errors["services"] = KubeError(404, "NotFound", "no such namespace")
        assert (await send(scene.runtime, key("a"), kube_write("create"), lambda: None)).result == "refused"


def halt():
    raise Halted


@pytest.mark.parametrize(
    ("earlier", "last", "result"),
    [
        ([], DENIED, "refused"),
        ([LOST], DENIED, "unknown"),
        ([LOST], None, "applied"),
        ([], halt, "skipped"),
        ([LOST], halt, "unknown"),
    ],
)
@simulated
async def test_an_attempt_whose_reply_was_lost_may_have_landed_whatever_the_next_one_met(
    earlier, last, result
):
    async with rig() as scene:
        scene.servers.retried, scene.servers.errors["A"] = earlier, last
        outcome = await send(scene.runtime, key("a"), write("A"), halt if last is halt else lambda: None)
        assert outcome.result == result


@simulated
async def test_each_write_is_one_log_line_and_has_its_own_priority_or_the_reconciles():
    async with rig() as scene:
        scene.servers.errors["B"] = DENIED
        with capture_logs() as lines:
            for planned in write("A", pods=(key("pod"),), priority=Priority.URGENT), write("B"):
                await send(scene.runtime, key("a"), planned, lambda: None)
        shown = [(line["log_level"], line["result"], line.get("cause"), line["pods"]) for line in lines]
        assert shown == [
            ("info", "applied", None, [str(key("pod"))]),
            ("warning", "refused", str(DENIED), []),
        ]
        assert [attempt.error async for attempt in scene.runtime.journal.attempts(0, False)] == [
            "",
            str(DENIED),
        ]
        assert scene.servers.requests == [Priority.URGENT, "the reconcile's"]
