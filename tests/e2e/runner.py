"""Runs scenarios, counts their requests, and says what it saw."""

import contextlib
import inspect
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.diagnostics import describe
from tests.e2e.spaces import Space
from tests.e2e.waiting import together

RATE = 3
# Two cores that start every workload at once stall, and requests then time out for no fault of netsteady's.
STAGGER, PREPARING = 4, 2


class Skipped(Exception):
    pass


def name_of(scenario):
    return scenario.__name__.replace("_", "-")


class Run:
    """One scenario's run, which is also what the scenario is given."""

    def __init__(self, stage, scenario):
        self.stage, self.name, self._scenario = stage, name_of(scenario), scenario
        self.api, self.release = stage.api, stage.release
        self.sent = self.failed = 0
        self.notes, self.spaces = [], []
        self.outcome, self.seconds = "passed", 0
        self.acted = threading.Event()  # it only waits for load balancers from now on, or has ended
        self.ended = threading.Event()
        self.earlier = []  # the runs of earlier waves
        self._steps = scenario(self) if inspect.isgeneratorfunction(scenario) else None

    def prepare(self):
        """Run the scenario as far as its `yield`, if it has one."""
        if self._steps:
            self._attempt(lambda: next(self._steps))

    def finish(self):
        try:
            self._attempt(lambda: list(self._steps) if self._steps else self._scenario(self))
            print(self.row(), flush=True)
            for space in self.spaces:
                space.delete()
        finally:
            self.acted.set()
            self.ended.set()

    def await_earlier(self):
        """For a scenario that would disturb those which are still counting their requests."""
        for run in self.earlier:
            run.ended.wait()

    def _attempt(self, step):
        began = time.monotonic()
        try:
            step()
        except Skipped as reason:
            self.outcome = "skipped"
            self.notes.append(str(reason))
        except Exception:
            self.outcome, failure = "FAILED", traceback.format_exc()
            print(f"\n=== {self.name} failed\n{failure}\n{describe(self.stage, self, began)}\n", flush=True)
        self.seconds = time.monotonic() - began

    def space(self, name="", **options):
        """A namespace, which is deleted when the scenario ends."""
        self.spaces.append(Space(self.stage, name or self.name, **options))
        return self.spaces[-1]

    def need_own_nodes(self):
        if not self.stage.nodes:
            raise Skipped("it needs the sandbox's own nodes")

    @contextlib.contextmanager
    def traffic(self, *fronts, may_fail=False, rate=RATE):
        """Send requests to each front throughout the block, and until its load balancer has caught up.

        The next wave may begin when the block ends. In the end, each front's app must answer, and no other.
        """
        clients = [front.client(rate=rate) for front in fronts]
        try:
            with contextlib.ExitStack() as stack:
                for client in clients:
                    stack.enter_context(client)
                yield clients
                for front in fronts:
                    front.app.await_rollout()
                self.acted.set()
                together(lambda front: front.await_answers(), fronts)
        finally:
            self.sent += sum(client.sent for client in clients)
            self.failed += sum(len(client.failures) for client in clients)
        for front, client in zip(fronts, clients, strict=True):
            assert client.answers, f"{front.name} answered no request"
            assert may_fail or not client.failures, f"{front.name}: " + "\n".join(
                f"{time.strftime('%T', time.gmtime(failure.time))} {failure.what}"
                for failure in (*client.failures[:3], client.failures[-1])
            )

    def row(self):
        counts = f"{self.sent:>8,} {self.failed:>6,}" if self.sent else " " * 15
        notes = "; ".join(self.notes)
        return f"{self.name:<24} {self.outcome:<7} {self.seconds:>4.0f} s {counts}  {notes}".rstrip()


def play_all(stage, waves):
    """The first wave installs netsteady. Returns whether all passed."""
    heading = f"{'Scenario':<24} {'':<14} {'Requests':>8} {'Failed':>6}"
    print(heading, flush=True)
    first, *later = ([Run(stage, scenario) for scenario in wave] for wave in waves)
    together(Run.finish, first)
    if any(run.outcome == "FAILED" for run in first):
        later = []
    _play_in_turn(later)
    runs = [run for wave in (first, *later) for run in wave]
    outcomes = [run.outcome for run in runs]
    if "FAILED" in outcomes:
        print("", heading, *(run.row() for run in runs), sep="\n")
    print(
        ", ".join(
            f"{outcomes.count(outcome)} {outcome.lower()}" for outcome in ("passed", "FAILED", "skipped")
        )
    )
    return "FAILED" not in outcomes


def _play_in_turn(waves):
    runs = [run for wave in waves for run in wave]
    with ThreadPoolExecutor(2 * len(runs) or 1) as pool, ThreadPoolExecutor(PREPARING) as preparing:
        early = []
        for number, wave in enumerate(waves):
            for run in wave:
                run.earlier = runs[: runs.index(wave[0])]
                pool.submit(run.finish)
                time.sleep(STAGGER)
            if number == 0:
                early = [preparing.submit(run.prepare) for run in runs[len(wave) :]]
            for run in wave:
                run.acted.wait()
            for preparation in early:
                preparation.result()
