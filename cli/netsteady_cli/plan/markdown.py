"""A plan as a pull-request comment. Pure.

All text from objects, files or AWS goes into code spans and blocks, where it can neither link, mention nor
close a tag.
"""

import re

from netsteady.model.text import printable
from netsteady_cli.plan.report import PlanReport, render

_HEADINGS = {"safe": "safe", "harm": "this would do harm", "unknown": "cannot tell"}
# Together they stay under the 65,536 characters that GitHub takes, whatever their fences come to.
_ITEMS, _ITEM_LENGTH, _PLAN_LENGTH = 20, 500, 40_000
_LONG_RUN = re.compile("`{20,}")


def markdown(report: PlanReport) -> str:
    items = [f"{error.key}: {error.error}" for error in report.errors]
    items += [f"{harm.key}: {harm.what} {harm.remedy}".strip() for harm in report.harm]
    items += report.doubts
    listed = [f"- {_span(item)}" for item in items[:_ITEMS]]
    listed += [f"- and {len(items) - _ITEMS:,} more"] if len(items) > _ITEMS else []
    *body, summary = (_shortened(text.plain) for text in render(report))
    text = "\n".join(body).rstrip()
    if len(text) > _PLAN_LENGTH:
        text = f"{text[:_PLAN_LENGTH]}\n(cut short; -o json has it all)"
    fence = _fence(text, 3)
    return "\n\n".join(
        (
            f"### netsteady {report.service}: {_HEADINGS[report.verdict]}",
            "\n".join(listed) or "Nothing would stop being served.",
            f"<details><summary>{summary}</summary>",
            f"{fence}text\n{text}\n{fence}",
            "</details>\n",
        )
    )


def _span(text: str) -> str:
    text = _shortened(printable(text)[:_ITEM_LENGTH])
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}"


def _shortened(text: str) -> str:
    return _LONG_RUN.sub("`" * 20, text)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
