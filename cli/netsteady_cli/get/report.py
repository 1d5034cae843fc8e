"""The rows of `get` as text. Pure."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from netsteady_cli.get.serving import Remark, Row
from netsteady_cli.terminal import Part, count, first, fix_line, line, section, table


def render(rows: Sequence[Row], *, namespaces: bool, wide: bool) -> list[Text]:
    header = ["NAMESPACE"] * namespaces + ["NAME", "HEALTHY", "NEXT-ROLLOUT", "HOLDS", "PROBLEMS"]
    cells = ([row.namespace] * namespaces + _cells(row, wide) for row in rows)
    risks = {(risk.workload, risk.problem): risk for row in rows for risk in row.risks}.values()
    unsafe = [[line((risk.workload, "bold"), f": {risk.problem}"), fix_line(risk.fix)] for risk in risks]
    return [
        *table(header + ["SERVICES", "UNPROTECTED-PODS"] * wide, cells),
        *section("Held", first(_said(row, hold) for row in rows for hold in row.holds), "bold yellow"),
        *section("Problems", first(_said(row, said) for row in rows for said in row.problems), "bold red"),
        *section("Unsafe to roll out", first(unsafe), "bold yellow"),
    ]


def _name(row: Row) -> str:
    return f"{'tgb' if row.kind == 'TargetGroupBinding' else row.kind.lower()}/{row.name}"


def _cells(row: Row, wide: bool) -> list[Part]:
    healthy, wanted = ("?" if number is None else str(number) for number in (row.healthy, row.wanted))
    lacking = Counter(lacks for lacks, _ in {(risk.lacks, pod) for risk in row.risks for pod in risk.pods})
    cells: list[Part] = [
        _name(row),
        (f"{healthy}/{wanted}", "" if healthy == wanted else "red"),
        (row.rollout, "green" if row.rollout == "safe" else "yellow"),
        (",".join(dict.fromkeys(hold.reason for hold in row.holds)) or "-", "yellow"),
        (",".join(dict.fromkeys(problem.reason for problem in row.problems)) or "-", "red"),
    ]
    services = ",".join(service.rpartition("/")[2] for service in row.services)
    pods = ", ".join(f"{count(number, 'pod')}: {lacks}" for lacks, number in sorted(lacking.items()))
    return [*cells, services or "-", pods or "-"] if wide else cells


def _said(row: Row, remark: Remark) -> Text:
    return line((str(row.key), "bold"), f"  {remark.reason}: {remark.message}")
