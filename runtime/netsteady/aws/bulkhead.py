"""Threads, a time limit and a circuit breaker for one AWS API and role, so that its trouble stays its own.

| The API                                         | A call                                                |
| ----------------------------------------------- | ----------------------------------------------------- |
| answers                                         | waits for the time limit, and may be retried          |
| has given only 5xx or no reply for five seconds | gets one attempt                                      |
| has left three attempts unanswered that long    | fails at once, or is a probe and waits for two seconds |

Any reply closes the breaker, even one that its caller no longer waits for.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from netsteady.model.errors import AwsError, Halted, NotSent

T = TypeVar("T")

THREADS = 16
READ_TIMEOUT = 15
TIME_LIMIT = 20.0  # for what socket timeouts do not cover: DNS, a reply that trickles, fetching credentials
STALL, PROBE_TIME = 5.0, 2.0
_STALLED_ATTEMPTS, _PROBES = 3, 2
_MEMORY = 60  # seconds after which a failure says nothing of the API


class Bulkhead:
    def __init__(self, name: str) -> None:
        self._name = name
        self._threads = ThreadPoolExecutor(THREADS, "aws")
        # Attempts queue here and not in the pool, so that none starts after its caller has given up.
        self._free_threads = asyncio.Semaphore(THREADS)
        self._unanswered: list[float] = []  # when each attempt since the last reply began
        self._failing_since = self._failed_at = -float(_MEMORY)
        self._probes = 0

    @property
    def open(self) -> bool:
        now = time.monotonic()
        self._unanswered = [began for began in self._unanswered if now - began < _MEMORY]
        return sum(now - began > STALL for began in self._unanswered) >= _STALLED_ATTEMPTS

    @property
    def failing(self) -> bool:
        """Whether retries would only hold the caller's worker."""
        return self.open or self._failed_at - self._failing_since > STALL

    def admit(self) -> None:
        """Raises NotSent while the breaker is open and enough probes are under way."""
        if self._probes >= _PROBES and self.open:
            raise NotSent("CircuitOpen", f"{self._name} is not answering")

    async def request(self, send: Callable[[Callable[[], None]], T]) -> T:
        """Runs `send` in a thread. Just before sending, it must call its argument, which may raise."""
        self.admit()
        probe, given_up = self.open, False

        def still_awaited() -> None:
            if given_up:
                raise Halted

        reply = None
        self._probes += probe
        try:
            async with asyncio.timeout(PROBE_TIME if probe else TIME_LIMIT):
                await self._free_threads.acquire()
                self._unanswered.append(began := time.monotonic())
                reply = asyncio.get_running_loop().run_in_executor(self._threads, send, still_awaited)
                reply.add_done_callback(lambda done: self._ended(began, done))
                return await asyncio.shield(reply)
        except TimeoutError:
            if reply is None:
                raise NotSent("CircuitOpen", f"{self._name} is not answering") from None
            raise AwsError(0, "Timeout", f"{self._name} did not answer in time") from None
        finally:
            given_up = True
            self._probes -= probe

    async def run(self, work: Callable[[], T]) -> T:
        """Other blocking work for this API, such as making its client."""
        try:
            async with asyncio.timeout(TIME_LIMIT):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except TimeoutError:
            raise NotSent("Timeout", f"no client for {self._name} could be made in time") from None

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _ended(self, began: float, reply: "asyncio.Future[T]") -> None:
        self._free_threads.release()
        now, error = time.monotonic(), reply.exception()
        if error is None or (isinstance(error, AwsError) and error.status):
            self._unanswered.clear()
        elif now - began < STALL and began in self._unanswered:  # a quick failure holds nobody up
            self._unanswered.remove(began)
        if isinstance(error, AwsError) and error.transient and not error.throttled:
            if now - self._failed_at > _MEMORY:
                self._failing_since = now
            self._failed_at = now
        elif not isinstance(error, Halted):
            self._failing_since = self._failed_at = -_MEMORY
