"""A client that sends requests throughout a test, and counts those that fail."""

import threading
import time
from collections import Counter
from typing import NamedTuple, Self

import requests

_TIMEOUT = 15


class Failure(NamedTuple):
    time: float  # by time.time, to set beside logs
    what: str


class Client:
    """Inside a `with` block, sends GETs one after another, at most `rate` a second, and never retries.
    A request fails unless its status is 200."""

    def __init__(self, url: str, *, host: str = "", rate: float = 20) -> None:
        self.sent = 0
        self.failures: list[Failure] = []
        self.answers: Counter[str] = Counter()  # the bodies of those that did not fail
        self._url, self._headers, self._pause = url, {"Host": host} if host else {}, 1 / rate
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="client", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _run(self) -> None:
        with requests.Session() as session:
            session.trust_env = False
            due = time.monotonic()
            while not self._done.wait(due - time.monotonic()):
                due = time.monotonic() + self._pause
                self._send(session)
                self.sent += 1

    def _send(self, session: requests.Session) -> None:
        try:
            reply = session.get(self._url, headers=self._headers, timeout=_TIMEOUT, allow_redirects=False)
        except requests.RequestException as error:
            self.failures.append(Failure(time.time(), repr(error)))
            return
        if reply.status_code == 200:
            self.answers[reply.text.strip()] += 1
        else:
            self.failures.append(Failure(time.time(), f"{reply.status_code} {reply.text.strip()}"))
