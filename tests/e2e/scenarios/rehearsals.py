"""`netsteady rehearse`, which sends its own requests."""

import json

from tests.e2e.apps import App
from tests.e2e.spaces import serving

SLOW = 42  # seconds, which is longer than the default drain delay behind an ALB


def _rehearse(run, lag, code):
    space = run.space()
    front = serving(space.bind(App(space, "web"), lag=lag))
    run.acted.set()
    command, pods = f"netsteady rehearse deploy/web -n {space.name} --url={front.url}", front.app.uids()
    for unfit, complaint in ("", "--yes"), ("/missing --yes", "fails already"):
        assert complaint in run.stage.shell(command + unfit, codes=(1,)).stderr
    assert front.app.uids() == pods
    report = json.loads(run.stage.shell(f"{command} --yes -o json", codes=(code,)).stdout)
    run.sent, run.failed = report["sent"], report["failed"]
    (replacement,) = report["replacements"]
    assert {"evicted", "deregistered", "registered"} <= {step["step"] for step in replacement["steps"]}, (
        report
    )
    return replacement


def rehearse(run):
    _rehearse(run, None, 0)
    assert run.sent and not run.failed


def rehearse_slow(run):
    """The load balancer lags longer than the pods sleep, and only the stand-in knows by how much."""
    (loss,) = _rehearse(run, SLOW, 2)["losses"]
    assert loss["cause"] == "drain-delay", loss
    assert abs(loss["lagSeconds"] - SLOW) < 3 and loss["drainDelaySeconds"] > SLOW, loss
    run.notes.append(f"it must lose requests: found {loss['lagSeconds']} s of a lag of {SLOW} s")
