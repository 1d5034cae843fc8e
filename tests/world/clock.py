"""An event loop whose clock jumps to the next timer whenever nothing is ready to run."""

import asyncio
import selectors
import time
from datetime import UTC, datetime

from netsteady.model.objects import timestamp

START = 1_800_000_000  # 2027-01-15T08:00:00Z
_LONGEST_RUN = 86_400
_MOST_TURNS = 200_000  # of the loop, without a wait


class Clock(selectors.DefaultSelector):
    def __init__(self, start):
        super().__init__()
        self.now, self._end, self._turns = start, start + _LONGEST_RUN, 0

    def select(self, timeout=None):
        assert timeout is not None and self.now < self._end, "the simulation waits for ever"
        self._turns = 0 if timeout else self._turns + 1
        assert self._turns < _MOST_TURNS, "something spins without waiting"
        self.now += timeout + 1e-6  # or rounding could leave a timer for ever just ahead
        return []


class Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor, function, *arguments):
        """A thread would run on the real clock, so a task stands for it, and awaits what would block."""
        future = self.create_future()

        async def thread():
            try:
                result = function(*arguments)
                result = await result if asyncio.iscoroutine(result) else result
            except Exception as error:
                if not future.done():
                    future.set_exception(error)
            else:
                if not future.done():
                    future.set_result(result)

        self.create_task(thread())
        return future


def now():
    """As Kubernetes writes a time."""
    return timestamp(datetime.fromtimestamp(time.time(), UTC))
