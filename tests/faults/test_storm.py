from netsteady_sandbox.baseline import Baseline
from tests.faults import runs, vitals
from tests.faults.stage import Stage


def test_all_four_services_stay_right_through_every_fault(cluster):
    empty = Baseline(cluster)
    with Stage(cluster, seed=1, patches=["short_waits"]) as stage:
        runs.calm(stage)
        before = vitals.measure(stage)
        runs.storm(stage, runs.OUTAGES, runs.NOISE)
        runs.calm(stage)
        assert list(vitals.growth(before, vitals.measure(stage), memory=False)) == []
        runs.storm(stage, runs.CRASHES)
        runs.calm(stage)
        runs.check_a_further_pass(stage)
        runs.check_broken_objects_show(stage)
        state = stage.world.state()
    empty.restore()
    runs.check_against_a_run_without_faults(cluster, stage, state)
