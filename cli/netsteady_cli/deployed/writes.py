"""`netsteady writes`: what the services have written lately, and optionally each write as it happens.

Every replica is asked, standbys too: one may have led a minute ago, or be about to.
"""

import argparse
import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime

import grpc
from rich.text import Text

from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError, StartupError
from netsteady.v1.controller_pb2 import WatchWritesRequest
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady_cli import options, terminal
from netsteady_cli.deployed.replicas import (
    TIMEOUT,
    Finder,
    NoAccess,
    NoPods,
    Replica,
    add_reach_flags,
    add_tls_flags,
)

_DESCRIPTION = "List the last 1,000 writes that each replica attempted, oldest first, with their reasons."
_LOOK_AGAIN = 3  # seconds between searches for replicas that are new, or back
_NEVER = datetime.min.replace(tzinfo=UTC)


class Attempt(options.Report, frozen=True):
    time: datetime
    service: str
    replica: str
    sequence: int
    key: str
    system: str
    target: str
    action: str
    reason: str
    traffic: bool
    detail: str
    result: str
    error: str


def main(argv: list[str]) -> int:
    parser = options.new_parser("writes", _DESCRIPTION, "short for --system-namespace")
    parser.add_argument("services", nargs="*", metavar="SERVICE", help="else all of them")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing, until interrupted")
    options.add_cluster_flags(parser)
    add_reach_flags(parser)
    add_tls_flags(parser)
    args = parser.parse_intermixed_args(argv)
    if unknown := [name for name in args.services if name not in SERVICES]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SERVICES)}")
    return options.run(_writes(args))


def render(attempt: Attempt) -> Text:
    result = attempt.result, {"applied": "green", "outdated": "dim"}.get(attempt.result, "red")
    return terminal.line(
        (f"{attempt.time:%Y-%m-%dT%H:%M:%SZ} {attempt.service} ", "dim"),
        result,
        (f" {attempt.action}", "bold yellow" if attempt.traffic else "bold"),
        f" {attempt.target}: {attempt.reason}",
        (f" ({attempt.error})" if attempt.error else "", "red"),
    )


async def _writes(args: argparse.Namespace) -> int:
    async with Finder(args, args.system_namespace or args.namespace) as finder:
        reader = _Reader(finder, args.services or SERVICES, as_json=args.output == "json")
        complete = await reader.history()
        if args.follow:
            await reader.follow()
    return options.CLEAN if complete else options.FAILED


class _Reader:
    def __init__(self, finder: Finder, services: Sequence[str], *, as_json: bool) -> None:
        self._finder, self._services, self._as_json = finder, services, as_json
        self._latest: dict[str, Attempt] = {}  # by replica
        self._followed: set[str] = set()
        self._complaints: dict[str, str] = {}

    async def history(self) -> bool:
        """Whether every replica answered."""
        async with self._finder.replicas(self._services) as replicas:
            attempts = [each for replica in replicas async for each in self._attempts(replica, follow=False)]
        if not replicas:
            raise StartupError(f"no address leads to {' or '.join(self._services)}")
        if len(self._complaints) == len(replicas):
            raise StartupError("no replica answered")
        for attempt in sorted(attempts, key=lambda each: each.time):
            self._print(attempt)
        return not self._complaints

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                found = asyncio.Event()
                tasks.create_task(self._follow_newcomers(found))
                await found.wait()
                await asyncio.sleep(_LOOK_AGAIN)

    async def _follow_newcomers(self, found: asyncio.Event) -> None:
        search = self._finder.replicas(self._services, lambda name: name not in self._followed)
        async with contextlib.AsyncExitStack() as stack:
            try:
                replicas = await stack.enter_async_context(search)
            except (KubeError, NoAccess, NoPods) as error:
                self._complain("cannot look for replicas", str(error))
                return
            finally:
                found.set()
            self._followed |= {replica.name for replica in replicas}
            async with asyncio.TaskGroup() as tasks:
                for replica in replicas:
                    tasks.create_task(self._follow(replica))

    async def _follow(self, replica: Replica) -> None:
        async for attempt in self._attempts(replica, follow=True):
            self._print(attempt)
        self._followed.discard(replica.name)

    async def _attempts(self, replica: Replica, *, follow: bool) -> AsyncIterator[Attempt]:
        if replica.error:
            self._complain(replica.name, replica.error)
            return
        self._complaints.pop(replica.name, None)
        # Sequence numbers start again with the process, so the whole record is asked for, and times decide.
        seen = self._latest[replica.name].time if replica.name in self._latest else _NEVER
        stub = ControllerServiceStub(replica.channel)
        try:
            async for message in stub.WatchWrites(
                WatchWritesRequest(follow=follow), timeout=None if follow else TIMEOUT
            ):
                if (time := message.time.ToDatetime(UTC)) > seen:
                    write = message.write
                    yield Attempt(
                        time=time,
                        service=replica.component,
                        replica=replica.name,
                        sequence=message.sequence,
                        key=message.key,
                        system=write.system,
                        target=write.target,
                        action=write.action,
                        reason=write.reason,
                        traffic=write.traffic,
                        detail=write.detail,
                        result=message.result,
                        error=message.error,
                    )
        except grpc.aio.AioRpcError as error:
            self._complain(replica.name, replica.describe(error))

    def _print(self, attempt: Attempt) -> None:
        last = self._latest.get(attempt.replica)
        if last and (missed := attempt.sequence - last.sequence - 1) > 0:
            terminal.warn(f"{attempt.replica}: {terminal.count(missed, 'write')} left its record unread")
        self._latest[attempt.replica] = attempt
        if self._as_json:
            terminal.show_json(attempt, indent=None)
        else:
            terminal.show([render(attempt)])

    def _complain(self, subject: str, cause: str) -> None:
        if self._complaints.get(subject) != cause:
            self._complaints[subject] = cause
            terminal.warn(f"{subject}: {cause}")
