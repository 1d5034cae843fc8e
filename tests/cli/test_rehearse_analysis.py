"""Which step a rehearsal blames, and how it chooses to replace pods."""

from dataclasses import replace

import msgspec
import pytest

from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady_cli.rehearse.analysis import PodFacts, Replacement, Request, losses
from netsteady_cli.rehearse.report import Rehearsal, render, replaced
from netsteady_cli.rehearse.workload import Workload, method_for

OLD = PodFacts("web-a", {"evicted": 0, "deregistered": 1, "container ended": 16}, sleep=15, grace=45)
NEW = PodFacts("web-b", {"created": 0, "started": 2, "registered": 4, "Ready": 9}, sleep=15, grace=45)


def stepped(pod, **steps):
    merged = {**pod.steps, **{name.replace("_", " "): at for name, at in steps.items()}}
    return replace(pod, steps={name: at for name, at in merged.items() if at is not None})


def replacement(failing, old=OLD, new=NEW, takes=0.0):
    """One request a second. Those that are sent at the seconds in `failing` fail."""
    requests = [Request(at, at + takes, "HTTP 502" if at in failing else "") for at in range(-5, 61)]
    return Replacement(0, old, new, requests, quiet=3, writes_known=True)


CASES = {
    "no failure is no loss": (replacement(()), [], ""),
    "failures from the end of the sleep measure the lag": (
        replacement(range(15, 27)),
        [("drain-delay", 12, 25, 35)],
        "still reached web-a 25 s after its deregistration, and it slept 15 s. "
        "Set the annotation netsteady.io/drain-delay to at least 35s",
    ),
    "a pod that gets every third request gives one burst": (
        replacement(range(17, 27, 3)),
        [("drain-delay", 4, 25, 35)],
        "",
    ),
    "a request that hangs counts from when it was sent": (
        replacement(range(12, 27), takes=5),
        [("drain-delay", 15, 25, 35)],
        "",
    ),
    "with no record of the deregistration, the lag counts from the eviction": (
        replacement(range(15, 27), stepped(OLD, deregistered=None)),
        [("drain-delay", 12, 26, 35)],
        "26 s after its deletion began, and it slept 15 s. netsteady recorded no deregistration",
    ),
    "a pod with no sleep is blamed, though its replacement starts meanwhile": (
        replacement(range(9), replace(stepped(OLD, container_ended=1), sleep=0), replace(NEW, sleep=0)),
        [("drain-delay", 9, 7, 15)],
        "it has no preStop sleep",
    ),
    "a pod's own hook is for its owner to lengthen": (
        replacement(range(15, 27), replace(OLD, sleep=None, own_hook=True)),
        [("drain-delay", 12, 25, 35)],
        "own preStop hook last at least 35 s",
    ),
    "a grace period can cut the sleep short": (
        replacement(range(15, 27), replace(OLD, sleep=60, grace=15)),
        [("drain-delay", 12, 25, 35)],
        "cut its sleep to 15 s. Raise terminationGracePeriodSeconds above 60",
    ),
    "a setting that is already mended is not advised again": (
        replacement(range(15, 27), new=replace(NEW, sleep=60, grace=90)),
        [("drain-delay", 12, 25, 35)],
        "web-b already sleeps 60 s",
    ),
    "a late deregistration is not the load balancer's lag": (
        replacement(range(15, 43), stepped(OLD, deregistered=40)),
        [("deregistered-late", 28, None, None)],
        "only 40 s after",
    ),
    "failures while the old pod sleeps and the new one is registered are the new pod's": (
        replacement(range(6, 9)),
        [("new-pod", 3, None, None)],
        "health check",
    ),
    "so are failures long after the old pod ended": (replacement([40]), [("new-pod", 1, None, None)], ""),
    "failures before the new pod is registered are a lack of capacity": (
        replacement(range(2, 8)),
        [("capacity", 6, None, None)],
        "",
    ),
    "a rollout with no gate removes the old pod too soon": (
        replacement(
            range(11, 20),
            stepped(OLD, evicted=None, deleted=9, deregistered=9, container_ended=25),
            replace(NEW, gated=False),
        ),
        [("no-gate", 9, None, None)],
        "",
    ),
    "failures before the eviction are not blamed on it": (
        replacement([-4]),
        [("unrelated", 1, None, None)],
        "",
    ),
    "each burst has its own cause": (
        replacement([6, 7, *range(15, 27)]),
        [("new-pod", 2, None, None), ("drain-delay", 12, 25, 35)],
        "",
    ),
}


@pytest.mark.parametrize(("observed", "expected", "words"), CASES.values(), ids=list(CASES))
def test_losses(observed, expected, words):
    found = losses(observed)
    assert [
        (loss.cause, loss.failed, loss.lag_seconds, loss.drain_delay_seconds) for loss in found
    ] == expected
    assert words in " ".join(f"{loss.message} {loss.fix}" for loss in found)


def test_the_failures_are_drawn_under_the_steps_on_one_scale():
    drawn = Rehearsal(
        "Deployment/shop/web", "u", "evict", 66, 12, [replaced(replacement(range(16, 28)))], "", []
    )
    lines = [text.plain for text in render(drawn)]
    ended, strip = (
        next(text for text in lines if word in text) for word in ("container ended", "  requests")
    )
    assert ended.index("|") == strip.index("x")
    assert lines[-1] == "12 of 66 requests failed."


def workload(replicas, status=(), **spec):
    settled = {"observedGeneration": 2, "updatedReplicas": replicas, "readyReplicas": replicas}
    whole = {"metadata": {"generation": 2}, "spec": {"replicas": replicas, **spec}}
    return msgspec.convert(whole | {"status": settled | dict(status)}, Workload)


def rolling(unavailable):
    return {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": unavailable}}


WEB = Key("Deployment", "shop", "web")
REFUSALS = {
    "scaled to zero": workload(0),
    "middle of a rollout": workload(3, {"updatedReplicas": 2}),
    "middle of a rollout;": workload(3, {"observedGeneration": 1}),
    "only 2 of the 3 pods": workload(3, {"readyReplicas": 2}),
    "is paused": workload(1, strategy=rolling(0), paused=True),
    "stops its only pod": workload(1, strategy={"type": "Recreate"}),
    "every rollout is an outage": workload(1, strategy=rolling("100%")),
    "scale it to 2": workload(1),  # as a StatefulSet is
}


def test_one_of_several_pods_is_evicted_and_an_only_pod_is_replaced_by_a_rollout():
    assert method_for(WEB, workload(2, strategy={"type": "Recreate"})) == "evict"
    assert method_for(WEB, workload(1, strategy=rolling("25%"))) == "restart"


@pytest.mark.parametrize(("words", "refused"), REFUSALS.items(), ids=list(REFUSALS))
def test_a_workload_that_would_be_harmed_is_refused(words, refused):
    with pytest.raises(StartupError, match=words):
        method_for(WEB, refused)
