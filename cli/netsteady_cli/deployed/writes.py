"""`netsteady writes`: what the services have written lately, and optionally each write as it happens.

Every replica is asked, standbys too: one may have led a minute ago, or be about to.
"""

import argparse
import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict
from rich.text import Text

from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.keys import Key
from netsteady.v1.controller_pb2 import WatchWritesRequest
from netsteady.v1.controller_pb2_grpc import ControllerServiceStub
from netsteady_cli import options, terminal, usage
from netsteady_cli.deployed.history import WRITE, concerns, read_history
from netsteady_cli.deployed.pods import NoPods
from netsteady_cli.deployed.replicas import TIMEOUT, Finder, NoAccess, Replica
from netsteady_cli.kinds import parse_target

_LOOK_AGAIN = 3  # seconds between searches for replicas that are new, or back
_PODS_SHOWN = 10
_NEVER = datetime.min.replace(tzinfo=UTC)


class Attempt(options.Report, frozen=True, kw_only=True):
    time: datetime
    service: str
    replica: str
    sequence: int = 0  # a log has neither this nor `detail`
    key: str
    system: str
    target: str
    action: str
    reason: str
    traffic: bool
    detail: str = ""
    result: str
    error: str
    pods: list[str] = []


async def main(argv: list[str]) -> int:
    parser = usage.writes()
    args = parser.parse_intermixed_args(argv)
    named = [word for word in args.words if "/" in word]
    services = [word for word in args.words if "/" not in word]
    if unknown := [name for name in services if name not in SERVICES]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SERVICES)}, nor KIND/NAME")
    if len(named) > 1:
        parser.error("name one object")
    subject = parse_target(named, args.namespace or "", verb="look up")[1] if named else None
    async with Finder(args, args.system_namespace or (None if subject else args.namespace)) as finder:
        reader = _Reader(finder, services or SERVICES, subject, args)
        from_logs = (args.since or subject) and not args.address
        complete = await (reader.logs() if from_logs else reader.history())
        if args.follow:
            await reader.follow()
    if subject and not reader.printed:
        terminal.warn(f"found no write for {subject}")
    return options.CLEAN if complete else options.FAILED


def render(attempt: Attempt) -> Text:
    result = attempt.result, {"applied": "green", "outdated": "dim"}.get(attempt.result, "red")
    pods = [pod.rpartition("/")[2] for pod in attempt.pods if pod != attempt.target]
    pods[_PODS_SHOWN:] = [f"and {len(pods) - _PODS_SHOWN:,} more"] if len(pods) > _PODS_SHOWN else []
    return terminal.line(
        (f"{attempt.time:%Y-%m-%dT%H:%M:%SZ} {attempt.service} ", "dim"),
        result,
        (f" {attempt.action}", "bold yellow" if attempt.traffic else "bold"),
        f" {attempt.target}: {attempt.reason}",
        (f" [{' '.join(pods)}]" if pods else "", "cyan"),
        (f" ({attempt.error})" if attempt.error else "", "red"),
    )


class _Reader:
    def __init__(
        self, finder: Finder, services: Sequence[str], subject: Key | None, args: argparse.Namespace
    ) -> None:
        self.printed = 0
        self._finder, self._services, self._subject, self._args = finder, services, subject, args
        self._start = datetime.now(UTC) - timedelta(seconds=args.since) if args.since else _NEVER
        self._latest: dict[str, Attempt] = {}  # by replica
        self._followed: set[str] = set()
        self._complaints: dict[str, str] = {}

    async def logs(self) -> bool:
        """Whether every log could be read."""
        pods = await self._finder.pods(self._services)
        found = await read_history(self._finder.kube, pods, self._args.since, self._finder.timeout)
        for write in (record for record in found.records if record.msg == WRITE):
            fields = msgspec.structs.asdict(write) | {"time": write.ts, "error": write.cause}
            self._print(msgspec.convert(fields, Attempt))
        for note in (*found.gaps, *found.errors):
            terminal.warn(note)
        return not found.errors

    async def history(self) -> bool:
        """Whether every replica answered."""
        async with self._finder.replicas(self._services) as replicas:
            attempts = [one for replica in replicas async for one in self._attempts(replica, follow=False)]
        if not replicas:
            raise StartupError(f"no address leads to {' or '.join(self._services)}")
        if len(self._complaints) == len(replicas):
            raise StartupError("no replica answered")
        for attempt in sorted(attempts, key=lambda write: write.time):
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
        seen = self._latest[replica.name].time if replica.name in self._latest else self._start
        stub, request = ControllerServiceStub(replica.channel), WatchWritesRequest(follow=follow)
        try:
            async for message in stub.WatchWrites(request, timeout=None if follow else TIMEOUT):
                if (time := message.time.ToDatetime(UTC)) > seen:
                    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
                    fields |= fields["write"] | {
                        "time": time,
                        "service": replica.component,
                        "replica": replica.name,
                    }
                    yield msgspec.convert(fields, Attempt, strict=False)  # `sequence` comes as text
        except grpc.aio.AioRpcError as error:
            self._complain(replica.name, replica.describe(error, "WatchWrites"))

    def _print(self, attempt: Attempt) -> None:
        last = self._latest.get(attempt.replica)
        if last and last.sequence and (missed := attempt.sequence - last.sequence - 1) > 0:
            terminal.warn(f"{attempt.replica}: {terminal.count(missed, 'write')} could not be read in time")
        self._latest[attempt.replica] = attempt
        named = attempt.key, attempt.target, *attempt.pods
        if self._subject and not any(concerns(self._subject, key) for key in named):
            return
        self.printed += 1
        terminal.show_as(self._args.output, attempt, lambda attempt: [render(attempt)], indent=None)

    def _complain(self, subject: str, cause: str) -> None:
        if self._complaints.get(subject) != cause:
            self._complaints[subject] = cause
            terminal.warn(f"{subject}: {cause}")
