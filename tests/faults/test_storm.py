from tests.faults import dependency_faults as dependency
from tests.faults import runs, vitals
from tests.faults.stage import Stage


def test_all_four_services_stay_right_through_faults_of_every_class(cluster):
    with Stage(cluster, seed=1, patches=["short_waits"]) as stage:
        runs.calm(stage)
        before = vitals.measure(stage)
        runs.storm(stage, runs.SHORT_OUTAGES, runs.NOISE)
        runs.calm(stage)
        assert list(vitals.growth(before, vitals.measure(stage), memory=False)) == []
        runs.storm(stage, [dependency.ec2_hangs, *runs.SHORT_CRASHES])
        runs.calm(stage)
        runs.check_a_new_leader_writes_nothing(stage)
        runs.check_broken_objects_show(stage)
