"""Brings an estate up once, and tries each case in a fork of it."""

import asyncio
import gc
import multiprocessing
import os
import random
import traceback
from typing import NamedTuple

from tests.world import simulation

from .balancers import Balancers
from .estate import FAIL
from .mistakes import mistakes
from .ranges import Ranges
from .routes import Routes
from .trial import Trial

ESTATES = {"readiness": Balancers, "lattice": Routes, "ipam": Ranges}
_MOST_WRITES = 40  # after which the leader is changed; a retry loop makes more


class Result(NamedTuple):
    case: str
    writes: int
    violations: dict


def search(service, choose=lambda names: names, leader_changes=lambda writes: range(1, writes + 1), flags=()):
    """Tries each chosen mistake, and then again with a change of leader after each chosen write."""
    random.seed(0)
    with simulation() as loop:
        estate = loop.run_until_complete(serving(ESTATES[service], flags))
        found = {mistake.name: mistake for mistake in mistakes(estate)}
        gc.freeze()
        try:
            for name in choose(list(found)):
                yield (first := _forked(loop, estate, found[name], 0))
                for number in leader_changes(min(first.writes, _MOST_WRITES)):
                    yield _forked(loop, estate, found[name], number)
        finally:
            gc.unfreeze()
            loop.run_until_complete(estate.process.kill())


async def serving(estate_type, flags=()):
    estate = estate_type(*flags)
    estate.start()
    for _ in range(50):
        await asyncio.sleep(5)
        estate.tick()
    assert not any(FAIL in found for found in estate.answers().values()), estate.answers()
    assert estate.process.problems() == []
    return estate


def _forked(loop, estate, mistake, change_leader_after):
    reader, writer = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            gc.disable()
            random.seed(0)  # a fork seeds it afresh
            trial = Trial(estate, mistake, change_leader_after)
            try:
                loop.run_until_complete(trial.run())
            except Exception:
                trial.violations[0] = traceback.format_exc(-3)
            writer.send((trial.writes, trial.violations))
        finally:
            os._exit(0)
    writer.close()
    with reader:
        writes, violations = reader.recv()
    os.waitpid(child, 0)
    suffix = f", new leader after write {change_leader_after}" if change_leader_after else ""
    return Result(mistake.name + suffix, writes, violations)
