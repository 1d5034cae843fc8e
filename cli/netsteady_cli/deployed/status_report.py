"""What `status` has learnt, as data and as text. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from rich.text import Text

from netsteady.model.durations import spell_duration
from netsteady.model.objects import timestamp
from netsteady_cli.options import Report
from netsteady_cli.terminal import Part, count, first, fix_line, line, section, table

_BAR, _NEARLY_FULL = 20, 0.9
_SHOWN = 20


class PendingKey(Report, frozen=True):
    key: str
    writes: int
    error: str
    holds: list[str] = []  # what its writes wait for, and until when


class ObjectProblem(Report, frozen=True):
    key: str
    reason: str
    message: str
    remedy: str
    since: datetime

    def __str__(self) -> str:
        return f"{self.key}: {self.reason}: {self.message}"


class ReplicaStatus(Report, frozen=True):
    component: str
    name: str
    role: str  # "leader", "standby", "shadow", "gateway" or "unreachable"
    version: str = ""
    feed: str = ""
    queued: int = 0
    pending_writes: int = 0
    problems: list[str] = []
    hold: str = ""
    paused: list[str] = []
    pending: list[PendingKey] = []
    assumptions: dict[str, str] = {}
    listed: list[ObjectProblem] = []
    node: str = ""


class PoolRange(Report, frozen=True):
    pool: str
    state: str
    cidr: str = ""
    blocks: int = 0
    used: int = 0
    problem: str = ""


class StatusReport(Report, frozen=True):
    replicas: list[ReplicaStatus]
    pools: list[PoolRange]
    without_pods: list[str] = []  # Deployments of ours
    unknown: str = ""  # in a watch: why the rest is as it was last seen

    @property
    def faults(self) -> list[str]:
        """What is wrong with netsteady's own processes."""
        found = [f"{replica.name}: {problem}" for replica in self.replicas for problem in replica.problems]
        roles = {(replica.component, replica.role) for replica in self.replicas}
        waiting = sorted(name for name, role in roles if role == "standby" and (name, "leader") not in roles)
        found += [f"{name}: none of the replicas that answered is the leader" for name in waiting]
        found += [f"{key}: it has no pod" for key in self.without_pods]
        return [*found, self.unknown] if self.unknown else found

    @property
    def listed(self) -> list[ObjectProblem]:
        """Oldest first, and once where several replicas list the same."""
        found: dict[str, ObjectProblem] = {}
        problems = (problem for replica in self.replicas for problem in replica.listed)
        for problem in sorted(problems, key=lambda problem: problem.since):
            found.setdefault(str(problem), problem)
        return list(found.values())

    @property
    def troubles(self) -> list[str]:
        return [*self.faults, *map(str, self.listed)]

    @property
    def holds(self) -> list[str]:
        return [
            f"{key.key}: {hold}"
            for replica in self.replicas
            for key in replica.pending
            for hold in key.holds
            if hold != replica.hold
        ]


def render(report: StatusReport, *, wide: bool = False) -> list[Text]:
    replicas, now = report.replicas, datetime.now(UTC)
    held = dict.fromkeys(f"{replica.component}: {replica.hold}" for replica in replicas if replica.hold)
    paused = sorted({key for replica in replicas for key in replica.paused})
    pending = [_pending(key) for replica in replicas for key in replica.pending]
    clear = "No problems, but some writes are held." if held or paused or report.holds else "No problems."
    return [
        *_replica_table(replicas, wide),
        *([Text(), *pool_table(report.pools)] if report.pools else []),
        *section("All writes held", map(line, held), "bold yellow"),
        *section("Held", first(map(line, report.holds)), "bold yellow"),
        *section("Paused: planned, but not written", first(map(line, paused)), "bold yellow"),
        *section("Pending", first(pending)),
        *section("Problems", [*map(line, report.faults), *_problems(report.listed, now)], "bold red"),
        *([Text(), line((clear, "bold green"))] if replicas and not report.troubles else []),
    ]


def pool_table(pools: Iterable[PoolRange]) -> list[Text]:
    return table(("POOL", "RANGE", "USAGE", "BLOCKS", "STATE"), map(_pool, pools))


def changes(old: StatusReport, new: StatusReport, now: datetime) -> list[Text]:
    """What a watch prints: the roles, holds and problems that came or went."""
    stamp, before, after = (f"{timestamp(now)} ", "dim"), _facts(old), _facts(new)
    went = [line(stamp, ("- ", "green"), text) for fact, text in before.items() if fact not in after]
    return went + [line(stamp, ("+ ", "red"), text) for fact, text in after.items() if fact not in before]


def _facts(report: StatusReport) -> dict[object, str]:
    """A problem is the same one for as long as its object and reason are."""
    roles = (f"{replica.name}: {replica.role}" for replica in report.replicas)
    held = (f"{r.component}: all writes held: {r.hold}" for r in report.replicas if r.hold)
    facts: dict[object, str] = {text: text for text in (*roles, *held, *report.holds, *report.faults)}
    return facts | {(problem.key, problem.reason): str(problem) for problem in report.listed}


def _problems(listed: list[ObjectProblem], now: datetime) -> Iterator[Text]:
    """By reason, so that a thousand of one kind hide none of another."""
    for reason in dict.fromkeys(problem.reason for problem in listed):
        same = [problem for problem in listed if problem.reason == reason]
        for problem, following in zip(same[:_SHOWN], [*same[1:_SHOWN], None], strict=True):
            age = spell_duration(max(0, (now - problem.since).total_seconds()))
            yield line((problem.key, "bold"), (f"  {reason}", "red"), (f", for {age}", "dim"))
            yield line(f"  {problem.message}")
            if problem.remedy and not (following and following.remedy == problem.remedy):
                yield fix_line(problem.remedy)
        if len(same) > _SHOWN:
            yield line((f"and {len(same) - _SHOWN:,} more with {reason}, which -o json lists", "dim"))


def _replica_table(replicas: Sequence[ReplicaStatus], wide: bool) -> list[Text]:
    """What is the same in every row is left to -o wide, so that the rest fits 100 columns."""
    one_home = len({replica.name.rpartition("/")[0] for replica in replicas}) == 1 and not wide
    versions = wide or len({replica.version for replica in replicas if replica.version}) > 1

    def row(replica: ReplicaStatus) -> list[Part]:
        style = {"leader": "green", "unreachable": "red"}.get(replica.role, "")
        plans = replica.role in ("leader", "shadow")
        feed = replica.feed if wide else replica.feed.partition(",")[0]
        return [
            replica.component or "-",
            replica.name.rpartition("/")[2] if one_home else replica.name,
            (replica.role, style),
            (feed or "-", "red" if replica.problems else ""),
            *(f"{number:,}" if plans else "-" for number in (replica.queued, replica.pending_writes)),
            *[replica.version or "-"] * versions,
            *[replica.node or "-"] * wide,
        ]

    header = ["COMPONENT", "REPLICA", "ROLE", "FEED", "QUEUE", "PENDING"]
    return table(header + ["VERSION"] * versions + ["NODE"] * wide, map(row, replicas))


def _pool(pool_range: PoolRange) -> list[Part]:
    pool, used, blocks, state = pool_range.pool, pool_range.used, pool_range.blocks, pool_range.state
    if pool_range.problem:
        return [pool, "-", "-", "-", (f"{state}: {pool_range.problem}", "red")]
    # Rounding must make neither a pool in use look empty, nor one with room look full.
    filled = _BAR if used == blocks else min(_BAR - 1, max(round(used / blocks * _BAR), bool(used)))
    bar = f"[{'#' * filled}{'.' * (_BAR - filled)}] {used * 100 // blocks:3}%"
    style = "red" if used / blocks >= _NEARLY_FULL else "green"
    return [pool, pool_range.cidr, (bar, style), f"{used:,} of {blocks:,}", state]


def _pending(pending: PendingKey) -> Text:
    failure = (f"; its last reconcile failed: {pending.error}", "red") if pending.error else ""
    return line(f"{pending.key}: {count(pending.writes, 'write')}", failure)
