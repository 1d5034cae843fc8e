"""How soon each service works again, with the default Lease and nothing patched.

The clock runs from the signal until a write lands that answers a change made just after the signal.
"""

import signal
import time

from netsteady_sandbox.polling import eventually
from tests.faults.scenes.base import PATIENCE

LEASE_DURATION = 15


def _time_until_each_writes(stage, victims, number):
    stage.await_calm()
    victims, landed = victims(), {}

    def note(call, proceed):
        reply = proceed()
        counts = call.is_write and not call.about_broken_object and not call.what.endswith(" events")
        if counts and call.process not in victims and (call.to_aws or reply.status < 300):
            landed.setdefault(call.service, time.monotonic() - began)
        return reply

    began = time.monotonic()
    with stage.traffic.disturbed(note):
        for label in victims:
            stage.product[label].send(number)
        time.sleep(0.05)  # so that the victim does not see the change
        for scene in stage.world.scenes:
            scene.provoke()
        eventually(lambda: len(landed) == len(stage.services), PATIENCE, "a write from each service")
    stage.product.kill(*victims)
    stage.product.resume()
    return landed


def clean_exit(stage):
    return _time_until_each_writes(stage, stage.leaders, signal.SIGTERM)


def gateway_crash(stage):
    """The worst case: it fed every replica, so the other has no watch running."""
    idle, busy = stage.gateways
    stage.product.kill(idle)
    stage.product.resume()
    return _time_until_each_writes(stage, lambda: [busy], signal.SIGKILL)


def leader_crash(stage):
    return _time_until_each_writes(stage, stage.leaders, signal.SIGKILL)


TARGETS = {clean_exit: 3, gateway_crash: 5, leader_crash: LEASE_DURATION + 3}
