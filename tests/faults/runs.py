"""The parts from which the short suite and the soak are both made."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from netsteady_sandbox.polling import eventually, settles
from tests.faults import dependency_faults as dependency
from tests.faults import mistakes, vitals
from tests.faults import process_faults as process
from tests.faults import wire_faults as wire
from tests.faults.scenes.base import BROKEN, PATIENCE, conditions
from tests.faults.stage import Stage
from tests.faults.world import differences

# These strike one after another, while a fault from the other lists is under way.
NOISE = (
    wire.lost_replies,
    wire.late_writes,
    wire.lagging_watches,
    wire.cut_watches,
    wire.half_open_watches,
    wire.gone_in_the_stream,
    wire.gone_on_resuming,
    wire.gone_on_a_page_token,
    wire.aws_throttling,
    wire.aws_server_errors,
    wire.aws_lists_lag,
    wire.aws_reads_lag,
    wire.creations_fail,
)
# Every process lives through these, so what it holds can be compared across them.
OUTAGES = (
    wire.too_many_requests,
    wire.server_errors,
    wire.unauthorized,
    wire.forbidden,
    wire.kinds_not_served,
    wire.parents_not_served,
    wire.crds_removed,
    wire.api_server_restart,
    wire.leaders_cut_off,
    process.leaders_paused,
    process.gateway_paused,
)
MISTAKES = (
    mistakes.listener_renamed,
    mistakes.routes_disallowed,
    mistakes.grant_misspelt,
    mistakes.hasty_rollback,
    mistakes.second_writer,
)
# These are timed, so they strike with no noise beside them.
DEPENDENCIES = (
    dependency.dependencies_hang,
    dependency.dependencies_crawl,
    dependency.dependencies_deny,
    dependency.registrations_denied,
)
CRASHES = (
    mistakes.freeze,
    process.crash_before_a_write,
    process.crash_after_a_write,
    process.crash_with_a_write_in_flight,
    process.rewound_cache,
    process.both_gateways_down,
    process.rolling_restart,
)
# What `make test` has time for: the faults that exercise the most, from each list.
SHORT_OUTAGES = (
    wire.server_errors,
    wire.parents_not_served,
    wire.crds_removed,
    wire.api_server_restart,
    process.leaders_paused,
    mistakes.listener_renamed,
    mistakes.hasty_rollback,
)
SHORT_CRASHES = (process.crash_after_a_write, process.rewound_cache, process.both_gateways_down)
MENDED = ("BrakeEngaged", "Frozen", "SecondWriter", "AwsAccessDenied", "CrdNotServed", "HandoverWaiting")


def inject(stage, fault):
    stage.say(f"step {stage.world.steps}: {fault.__name__.replace('_', ' ')}")
    fault(stage)
    stage.injected[fault.__name__] += 1


def storm(stage, faults, noise=()):
    """Under churn, each of `faults` in turn on a recovered system, and beside them each of `noise`."""
    done = threading.Event()

    def make_noise():
        for fault in itertools.takewhile(lambda _: not done.is_set(), noise):
            inject(stage, fault)
            done.wait(1)

    with stage.world.churning(), ThreadPoolExecutor(1) as thread:
        noisy = thread.submit(make_noise)
        try:
            for fault in faults:
                inject(stage, fault)
                stage.await_recovery()
            if isinstance(noise, list | tuple):
                noisy.result()
        finally:
            done.set()
        noisy.result()


def calm(stage):
    stage.say(f"step {stage.world.steps}: calm")
    stage.await_calm()
    vitals.check_caches(stage)
    vitals.check_watches(stage)
    for label, component in stage.product.components.items():
        assert "Traceback" not in component.output(), f"{label} logged an exception; see {component.log}"


def check_a_new_leader_writes_nothing(stage):
    """A new leader goes over every object, and must find nothing to write."""
    stage.say("a new leader")
    leaders, successors = stage.leaders(), [stage.product[standby] for standby in stage.standbys()]
    before = len(stage.sound_writes())
    reconciles = [successor.metric("controller_runtime_reconcile_total") for successor in successors]
    process.stop_cleanly(stage, *leaders)

    def has_been_round(replica, earlier):
        busy = replica.metric("workqueue_depth") + replica.metric("controller_runtime_active_workers")
        return replica.metric("controller_runtime_reconcile_total") > earlier and not busy

    eventually(
        lambda: all(map(has_been_round, successors, reconciles)), PATIENCE, "a reconcile of everything"
    )
    time.sleep(1)
    written = [call.raw for call in stage.sound_writes()[before:]]
    assert not written, f"a new leader wrote {written}"


def check_broken_objects_show(stage):
    """And that nothing which has been mended still does."""

    def lingering():
        pairs = itertools.product(stage.leaders(), MENDED)
        return [
            (service, why)
            for service, why in pairs
            if stage.product[service].metric("netsteady_problems", reason=why)
        ]

    settles(lingering, [], PATIENCE)
    leader = stage.product[stage.leader("readiness")]
    eventually(lambda: leader.metric("netsteady_problems", name=f"{BROKEN}-group"), PATIENCE, "its problem")
    assert leader.metric("awslbc_controller_reconcile_errors_total", error_category="list_targets_error") > 0
    status = stage.cluster.read("TargetGroupBinding", f"{BROKEN}-group")["status"]
    assert "TargetGroupNotFound" in status["conditions"][0]["message"]
    # A published CRD refuses each of these two.
    if stage.cluster.get("ClusterCIDR", BROKEN):
        leader = stage.product[stage.leader("ipam")]
        assert leader.metric("netsteady_undecodable_objects") == 1
        assert leader.logs(msg="object cannot be decoded")
    if route := stage.cluster.get("HTTPRoute", BROKEN, BROKEN):
        assert conditions(route["status"]["parents"][0])["Accepted"][0] == "False"


def check_against_a_run_without_faults(cluster, faulty, state):
    """`cluster` has been emptied, and `state` is where the stage `faulty` ended."""
    faulty.say(f"the same {faulty.world.steps} steps without faults")
    with Stage(cluster, faulty.seed, faulty.services, replicas=1, lease=()) as stage:
        for change in faulty.world.script:
            stage.world.change(change)
        stage.await_calm()
        assert (found := differences(stage.world.state(), state)) == [], "\n".join(found)
