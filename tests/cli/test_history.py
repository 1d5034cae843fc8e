"""The timeline, what a history says that it lacks, and what `status` prints of problems and holds."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from netsteady.model.keys import Key
from netsteady.model.objects import timestamp
from netsteady_cli.deployed.history import Record, concerns, gaps
from netsteady_cli.deployed.status_report import (
    ObjectProblem,
    PendingKey,
    ReplicaStatus,
    StatusReport,
    changes,
    render,
)
from netsteady_cli.explain import timeline
from netsteady_cli.objects import Pod
from tests.cli.scenes import WEB_GATE

START = datetime(2030, 1, 1, 12, tzinfo=UTC)
WEB, OLD, NEW = Key("Deployment", "shop", "web"), "Pod/shop/web-5d8-bbbbb", "Pod/shop/web-7c9-ccccc"


def at(seconds):
    return START + timedelta(seconds=seconds)


def pod(key, created, ready=None, opened=None, args=(), **metadata):
    times = {"ContainersReady": ready, WEB_GATE: opened}
    conditions = [
        {"type": name, "status": "True", "lastTransitionTime": timestamp(at(when))}
        for name, when in times.items()
        if when is not None
    ]
    metadata |= {
        "labels": {"app.kubernetes.io/component": "readiness"},
        "namespace": "shop",
        "name": key.rpartition("/")[2],
        "creationTimestamp": timestamp(at(created)),
    }
    spec = {"readinessGates": [{"conditionType": WEB_GATE}], "containers": [{"args": args}]}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": {"conditions": conditions}}, Pod)


def wrote(when, action, key, group="a", result="applied"):
    return Record(at(when), "write", action=action, target=group, pods=[key], result=result)


def saw(when, state, key):
    return Record(at(when), "target changed", state=state, target="a", pods=[key])


def steps(subject, pods, records):
    found = timeline.timelines(subject, pods, records)
    return [
        (pod.gone, {step: (when - START).total_seconds() for step, when in pod.steps.items()})
        for pod in found
    ]


def test_a_rollout_shows_where_its_time_went_for_the_new_pod_and_the_one_that_has_gone():
    records = [
        wrote(3, "RegisterTargets", NEW, result="refused"),
        wrote(6, "RegisterTargets", NEW),
        wrote(7, "RegisterTargets", "Pod/shop/web-api-7c9-ccccc"),
        saw(46, "healthy", NEW),
        wrote(48, "DeregisterTargets", OLD),
        Record(at(78), "departure", pods=[OLD], margin=30.2),
        saw(108, "drained", OLD),
    ]
    found = timeline.timelines(WEB, [pod(NEW, 0, ready=5, opened=47)], records)

    *_, new, _, old, slowest = (text.plain for text in timeline.render(found, []))

    assert old.split() == ["web-5d8-bbbbb", "(gone)", "-", "12:00:48", "+1m", "30s"]
    assert new.split() == ["web-7c9-ccccc", "12:00:00", "+5s", "+1s", "+40s", "+1s"]
    assert slowest.endswith("from registered to healthy: 40s, the median of 1 pod.")


def test_a_pod_is_registered_once_it_is_in_every_group_and_deleted_when_its_grace_began():
    leaving = pod(NEW, 0, deletionTimestamp=timestamp(at(130)), deletionGracePeriodSeconds=30)
    records = [wrote(when, "RegisterTargets", NEW, group) for when, group in ((1, "a"), (9, "b"), (50, "a"))]
    assert steps(WEB, [leaving], records) == [(False, {"created": 0, "registered": 9, "deleted": 100})]


def test_a_pod_does_not_inherit_the_steps_of_its_namesake():
    key = "Pod/shop/web-0"
    records = [
        wrote(-90, "RegisterTargets", key),
        wrote(1, "DeregisterTargets", key),
        wrote(5, "RegisterTargets", key),
        saw(30, "drained", key),
    ]
    assert steps(WEB._replace(kind="StatefulSet"), [pod(key, 0)], records) == [
        (True, {"registered": -90, "deregistered": 1, "drained": 30}),
        (False, {"created": 0, "registered": 5}),
    ]


@pytest.mark.parametrize(
    ("subject", "named", "expected"),
    [
        (WEB, NEW, True),
        (WEB, "Pod/other/web-7c9-ccccc", False),
        (WEB, "Pod/shop/web-api-ccccc", False),
        (Key("Pod", "", "web-0"), "Pod/shop/web-0", True),
        (Key("Pod", "", "web.0"), "Pod/shop/web-0", False),
        (Key("Pod", "", "web"), "Service/shop/web", False),
        (Key("Node", "", "a"), "Node/a", True),
        (Key("Node", "", "a"), "a", False),
    ],
)
def test_what_a_record_concerns(subject, named, expected):
    assert concerns(subject, named) is expected


GAPS = {
    "an old pod's log is whole": (pod(OLD, -99), 0, {False: at(-99)}, []),
    "one crash loses nothing": (pod(OLD, -99), 1, {True: at(-99), False: at(-99)}, []),
    "a young pod had a predecessor": (pod(OLD, 5), 0, {}, ["took its log with it"]),
    "two crashes lose the first log": (pod(OLD, -99), 2, {True: at(5)}, ["no longer kept"]),
    "a log that begins late was rotated": (pod(OLD, -99), 0, {False: at(5)}, ["was rotated"]),
    "a quiet log has no writes": (pod(OLD, -99, args=["--log-level=warn"]), 0, {}, ["not logged"]),
}


@pytest.mark.parametrize(("logging", "restarts", "began", "words"), GAPS.values(), ids=list(GAPS))
def test_a_history_says_what_it_lacks(logging, restarts, began, words):
    found = gaps(logging, restarts, timestamp(at(-99)), began, START)
    assert len(found) == len(words) and all(word in gap for word, gap in zip(words, found, strict=True))


def status(*listed, **fields):
    replicas = [
        ReplicaStatus("lattice", role, role, listed=list(listed), **fields) for role in ("leader", "standby")
    ]
    return StatusReport(replicas, [])


def problem(name, reason="InvalidBackend", message="It answers 404"):
    return ObjectProblem(f"HTTPRoute/shop/{name}", reason, message, "Mend it.", START)


def test_many_problems_of_one_reason_hide_none_of_another_and_each_is_listed_once():
    report = status(*(problem(str(number)) for number in range(50)), problem("z", "BrakeEngaged"))
    shown = "\n".join(text.plain for text in render(report))
    assert "and 30 more with InvalidBackend" in shown and "HTTPRoute/shop/z  BrakeEngaged" in shown
    assert len(report.troubles) == 51


def test_a_hold_is_shown_with_its_end_and_is_no_problem():
    report = status(
        pending=[PendingKey("HTTPRoute/shop/a", 1, "", ["waits for a healthy target, until noon"])]
    )
    assert "  HTTPRoute/shop/a: waits for a healthy target, until noon" in [
        text.plain for text in render(report)
    ]
    assert report.troubles == []


def test_a_watch_prints_what_came_and_went_and_takes_no_silence_for_a_cure():
    old = status(problem("a"), problem("b"))
    new = status(problem("b", message="in other words"), problem("c"))
    assert [change.plain.split()[1:3] for change in changes(old, new, START)] == [
        ["-", "HTTPRoute/shop/a:"],
        ["+", "HTTPRoute/shop/c:"],
    ]
    silent = msgspec.structs.replace(old, unknown="cannot ask")
    assert [change.plain for change in changes(old, silent, START)] == ["2030-01-01T12:00:00Z + cannot ask"]
