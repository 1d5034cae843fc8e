"""The soak: the faults at length and in a seeded order, the recovery times, and each safeguard's loss."""

import argparse
import secrets
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from bench.measure import print_table
from netsteady_sandbox.baseline import Baseline
from netsteady_sandbox.cluster import SERVICES, Cluster
from tests.faults import process_faults as process
from tests.faults import recovery, runs, safeguards, vitals
from tests.faults.stage import Stage

PAUSES = process.anything_paused, process.standbys_stalled
FAULTS = {
    fault.__name__: fault
    for fault in (
        *runs.NOISE,
        *runs.OUTAGES,
        *runs.MISTAKES,
        *runs.DEPENDENCIES,
        *runs.CRASHES,
        *PAUSES,
        process.anything_killed,
    )
}


def shuffled(faults, random):
    while True:
        yield from random.sample(faults, len(faults))


def weather(stage, faults, seconds):
    """Each fault at least once, and more for as long as there is time, with noise throughout."""
    end = time.monotonic() + seconds

    def chosen():
        for count, fault in enumerate(shuffled(faults, Random(stage.random.random()))):
            if count >= len(faults) and time.monotonic() > end:
                return
            yield fault

    runs.storm(stage, chosen(), shuffled(runs.NOISE, Random(stage.random.random())))
    runs.calm(stage)


def soak(cluster, empty, seed, minutes):
    with Stage(cluster, seed, cold=True) as stage:
        runs.storm(stage, [process.crash_at_every_kind_of_write])
        runs.calm(stage)
        # Every replica leads once, and so loads its AWS clients, before anything is compared.
        runs.storm(stage, [process.leaders_paused] * 2 + [process.gateway_paused] * 2)
        runs.calm(stage)
        before, steps, began = vitals.measure(stage), stage.world.steps, time.monotonic()
        weather(stage, (*runs.OUTAGES, *runs.MISTAKES, *PAUSES), 30 * minutes)
        runs.storm(stage, runs.DEPENDENCIES)
        runs.calm(stage)
        after = vitals.measure(stage)
        print_table(
            f"Before and after {stage.world.steps - steps} steps in {time.monotonic() - began:.0f} s",
            ("Process", "Memory (MB)", "Tasks", "Threads", "Watches"),
            (
                [label, *(f"{a:.0f} → {b:.0f}" for a, b in zip(before[label], now, strict=True))]
                for label, now in after.items()
            ),
        )
        assert not (grown := list(vitals.growth(before, after, memory=True))), grown
        weather(stage, (*runs.CRASHES, process.anything_killed), 30 * minutes)
        runs.check_a_new_leader_writes_nothing(stage)
        runs.check_broken_objects_show(stage)
        state = stage.world.state()
    empty.restore()
    runs.check_against_a_run_without_faults(cluster, stage, state)
    summarise(stage)


def summarise(stage):
    kinds = {(call.service, call.what) for call in stage.traffic.writes}
    points = {(*kind, side) for kind in kinds for side in ("before", "after")}
    rows = {
        "Steps of churn": stage.world.steps,
        "Faults injected": f"{stage.injected.total()}, of {len(stage.injected)} kinds",
        "Writes sent to Kubernetes": sum(not call.to_aws for call in stage.traffic.writes),
        "Writes sent to AWS": sum(call.to_aws for call in stage.traffic.writes),
        "Crash points reached": f"{len(stage.crash_points)} of {len(points)}",
    }
    print_table(f"Seed {stage.seed}: every oracle held", ("What", "Count"), rows.items())
    print_table(
        "A pod's replacement and a route's edit, while an API that they do not need fails",
        ("Fault", "Just before", "During"),
        ((fault, f"{before:.1f} s", f"{during:.1f} s") for fault, before, during in stage.paces),
    )
    if missed := sorted(points - stage.crash_points):
        print("\nNo crash came", ", ".join(f"{side} {service}'s {what}" for service, what, side in missed))


def time_recoveries(cluster, seed, trials):
    rows = []
    with Stage(cluster, seed, lease=()) as stage:
        for event, target in recovery.TARGETS.items():
            times = [seconds for _ in range(trials) for seconds in event(stage).values()]
            figures = (f"{seconds:.1f} s" for seconds in (statistics.median(times), max(times)))
            verdict = "met" if max(times) <= target else "missed"
            rows.append((event.__name__.replace("_", " "), *figures, f"{target} s, {verdict}"))
        stage.await_calm()
    print_table(
        f"Until work resumes, {trials} trials of each service", ("After", "Median", "Longest", "Target"), rows
    )


def take_out_safeguards(cluster, empty):
    rows = []
    for case in safeguards.CASES:
        empty.restore()
        rows.append((case.patch, case.service, safeguards.caught(cluster, case).partition(":")[0]))
    print_table("With one safeguard taken out", ("Patch", "Service", "Caught as"), rows)


def repeat(cluster, seed, services, names):
    with Stage(cluster, seed, services) as stage:
        runs.storm(stage, [FAULTS[name] for name in names])
        runs.calm(stage)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument(
        "--minutes", type=float, default=10, help="of faults, at least; 0 skips them (default: 10)"
    )
    parser.add_argument(
        "--trials", type=int, default=3, help="of each recovery time; 0 skips them (default: 3)"
    )
    parser.add_argument(
        "--safeguards",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="take each out in turn (default: yes)",
    )
    parser.add_argument(
        "--only", nargs="+", choices=FAULTS, metavar="FAULT", help="run just these, in this order"
    )
    parser.add_argument(
        "--services", nargs="+", choices=SERVICES, default=SERVICES, help="with --only (default: all)"
    )
    options = parser.parse_args()
    home = Path(tempfile.mkdtemp(prefix="netsteady-soak-"))
    print(f"Seed {options.seed}. Logs are in {home}, which is kept if the run fails.", flush=True)
    with Cluster(home, audited=False) as cluster:
        run(cluster, options)
    shutil.rmtree(home)


def run(cluster, options):
    if options.only:
        repeat(cluster, options.seed, options.services, options.only)
        return
    empty = Baseline(cluster)
    if options.minutes > 0:
        soak(cluster, empty, options.seed, options.minutes)
    if options.trials > 0:
        empty.restore()
        time_recoveries(cluster, options.seed, options.trials)
    if options.safeguards:
        take_out_safeguards(cluster, empty)


if __name__ == "__main__":
    sys.exit(main())
