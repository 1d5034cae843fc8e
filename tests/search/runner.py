"""Brings an estate up once, tries each mistake in a fork of it, and forks again at each write."""

import asyncio
import gc
import multiprocessing
import os
import random
import traceback
from typing import NamedTuple

from tests.world import simulation

from . import overlays
from .balancers import Balancers
from .estate import FAIL
from .mistakes import mistakes
from .networks import Networks
from .ranges import Ranges
from .routes import Routes
from .trial import Trial

ESTATES = {
    estate.__name__.lower(): estate for estate in (Balancers, Routes, Networks, Ranges, *overlays.ESTATES)
}
_MOST_WRITES = 40  # after which the leader is changed; a retry loop makes more


class Result(NamedTuple):
    case: str
    violations: dict


def search(name, choose=lambda names: names, changes_leader=lambda write: True, flags=()):
    """Tries each chosen mistake, and from each chosen write onwards also with a new leader."""
    random.seed(0)
    with simulation() as loop:
        estate = loop.run_until_complete(serving(ESTATES[name], flags))
        found = {mistake.name: mistake for mistake in mistakes(estate)}
        gc.freeze()
        try:
            for chosen in choose(list(found)):
                writes = set(filter(changes_leader, range(1, _MOST_WRITES + 1)))
                yield from _forked(_try, loop, estate, found[chosen], writes)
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
    assert not estate.process.problems(), estate.process.manager.problems()
    return estate


def _try(loop, estate, mistake, writes):
    trial, branches = Trial(estate, mistake), []
    task = loop.create_task(trial.run())
    trial.on_write = lambda: trial.writes in writes and loop.stop()
    task.add_done_callback(lambda _: loop.stop())
    while loop.run_forever() or not task.done():
        branches += _forked(_with_new_leader, loop, trial, task)
    return [_result(mistake.name, trial, task), *branches]


def _with_new_leader(loop, trial, task):
    case = f"{trial.mistake.name}, new leader after write {trial.writes}"
    trial.on_write = lambda: None
    loop.call_soon(trial.change_leader)
    loop.run_forever()
    return [_result(case, trial, task)]


def _result(case, trial, task):
    if error := task.exception():
        trial.violations[0] = "".join(traceback.format_exception(error, limit=-3))
    return Result(case, trial.violations)


def _forked(function, *arguments):
    reader, writer = multiprocessing.Pipe(duplex=False)
    chance = random.getstate()
    if (child := os.fork()) == 0:
        try:
            gc.disable()
            random.setstate(chance)  # a fork seeds it afresh
            writer.send(function(*arguments))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    writer.close()
    try:
        with reader:
            return reader.recv()
    finally:
        os.waitpid(child, 0)
