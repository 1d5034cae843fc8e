"""A client that sends requests throughout a test, and counts those that fail."""

import contextlib
import http.client
import threading
import time
from collections import Counter
from typing import NamedTuple, Self
from urllib.parse import urlsplit

_TIMEOUT = 15


class Failure(NamedTuple):
    time: float  # by time.time, to set beside logs
    what: str


class Client:
    """Inside a `with` block, sends GETs one after another, at most `rate` a second, and never retries.
    A request fails unless its status is 200."""

    def __init__(
        self, url: str, *, host: str = "", headers: dict[str, str] | None = None, rate: float = 20
    ) -> None:
        self.sent = 0
        self.failures: list[Failure] = []
        self.answers: Counter[str] = Counter()  # the bodies of those that did not fail
        self.last_answered: dict[str, float] = {}  # when each of those bodies last came, by time.time
        self._url, self._pause = url, 1 / rate
        self._headers = ({"Host": host} if host else {}) | (headers or {})
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="client", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _run(self) -> None:
        due = time.monotonic()
        while not self._done.wait(due - time.monotonic()):
            due = time.monotonic() + self._pause
            self._send()
            self.sent += 1

    def get(self) -> tuple[int, str]:
        """One request, which is not counted. Its connection is new, so that a Service balances it too."""
        url = urlsplit(self._url)
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT)) as connection:
            connection.request("GET", url._replace(scheme="", netloc="").geturl(), headers=self._headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode().strip()

    def _send(self) -> None:
        try:
            status, text = self.get()
        except (OSError, http.client.HTTPException) as error:
            self.failures.append(Failure(time.time(), repr(error)))
            return
        if status == 200:
            self.answers[text] += 1
            self.last_answered[text] = time.time()
        else:
            self.failures.append(Failure(time.time(), f"{status} {text}"))
