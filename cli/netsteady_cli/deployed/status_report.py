"""What `status` has learnt, as data and as text. Pure."""

from collections.abc import Iterator

from rich.text import Text

from netsteady_cli.options import Report
from netsteady_cli.terminal import Part, count, line, section, table

_BAR, _NEARLY_FULL = 20, 0.9
_SHOWN = 20


class PendingKey(Report, frozen=True):
    key: str
    writes: int
    error: str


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

    @property
    def troubles(self) -> list[str]:
        found = [f"{each.name}: {problem}" for each in self.replicas for problem in each.problems]
        roles = {(each.component, each.role) for each in self.replicas}
        waiting = sorted(name for name, role in roles if role == "standby" and (name, "leader") not in roles)
        return found + [f"{name}: none of the replicas that answered is the leader" for name in waiting]


def render(report: StatusReport) -> list[Text]:
    replicas = report.replicas
    header = "COMPONENT", "REPLICA", "ROLE", "FEED", "QUEUE", "PENDING", "VERSION"
    held = dict.fromkeys(f"{each.component}: {each.hold}" for each in replicas if each.hold)
    paused = sorted({key for each in replicas for key in each.paused})
    pending = [_pending(key) for each in replicas for key in each.pending]
    pools = table(("POOL", "RANGE", "USAGE", "BLOCKS", "STATE"), map(_pool, report.pools))
    return [
        *table(header, map(_row, replicas)),
        *([Text(), *pools] if report.pools else []),
        *section("All writes held", map(line, held), "bold yellow"),
        *section("Paused: planned, but not written", _first([line(key) for key in paused]), "bold yellow"),
        *section("Pending", _first(pending)),
        *section("Problems", map(line, report.troubles), "bold red"),
    ]


def _row(replica: ReplicaStatus) -> list[Part]:
    style = {"leader": "green", "unreachable": "red"}.get(replica.role, "")
    plans = replica.role in ("leader", "shadow")
    numbers = (f"{number:,}" if plans else "-" for number in (replica.queued, replica.pending_writes))
    feed = replica.feed or "-", "red" if replica.problems else ""
    return [
        replica.component or "-",
        replica.name,
        (replica.role, style),
        feed,
        *numbers,
        replica.version or "-",
    ]


def _pool(each: PoolRange) -> list[Part]:
    if each.problem:
        return [each.pool, "-", "-", "-", (f"{each.state}: {each.problem}", "red")]
    share = each.used / each.blocks
    # Rounding must make neither a pool in use look empty, nor one with room look full.
    filled = _BAR if each.used == each.blocks else min(_BAR - 1, max(round(share * _BAR), bool(each.used)))
    bar = f"[{'#' * filled}{'.' * (_BAR - filled)}] {each.used * 100 // each.blocks:3}%"
    style = "red" if share >= _NEARLY_FULL else "green"
    return [each.pool, each.cidr, (bar, style), f"{each.used:,} of {each.blocks:,}", each.state]


def _pending(each: PendingKey) -> Text:
    failure = (f"; its last reconcile failed: {each.error}", "red") if each.error else ""
    return line(f"{each.key}: {count(each.writes, 'write')}", failure)


def _first(lines: list[Text]) -> Iterator[Text]:
    yield from lines[:_SHOWN]
    if len(lines) > _SHOWN:
        yield line(("and more, which -o json lists", "dim"))
