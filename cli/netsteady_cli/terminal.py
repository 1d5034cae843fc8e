"""Everything that the commands print goes through here, so no object's text can act on a terminal."""

import contextlib
import json
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO, TypeVar

import msgspec
import yaml
from rich.console import Console
from rich.text import Text

from netsteady.model.errors import StartupError
from netsteady.model.text import printable

T = TypeVar("T")
Part = str | tuple[str, str]  # text, or text and its style
Progress = Callable[[str], None]

_NAMES_SHOWN, _ENTRIES_SHOWN = 5, 20


def line(*parts: Part) -> Text:
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def fix_line(remedy: str) -> Text:
    return line(("  fix: ", "cyan"), remedy)


def section(title: str, lines: Iterable[Text], style: str = "bold") -> list[Text]:
    """Nothing if there are no lines."""
    body = [Text("  ") + line for line in lines]
    return [Text(), line((title, style)), *body] if body else []


def table(header: Sequence[str], rows: Iterable[Sequence[Part]]) -> list[Text]:
    """Columns as kubectl sets them: never wrapped or cut, so that grep and awk work."""
    cells = [[line((title, "bold")) for title in header], *([line(cell) for cell in row] for row in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        for cell, width in zip(row, widths, strict=True):
            cell.pad_right(width - cell.cell_len)
        lines.append(Text("   ").join(row))
        lines[-1].rstrip()
    return lines


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def first(entries: Iterable[Text | list[Text]], more: str = "more") -> list[Text]:
    """The lines of as many entries as a person will read."""
    groups = [entry if isinstance(entry, list) else [entry] for entry in entries]
    hidden = len(groups) - _ENTRIES_SHOWN
    rest = [line((f"and {hidden:,} {more}, which -o json lists", "dim"))] if hidden > 0 else []
    return [text for group in groups[:_ENTRIES_SHOWN] for text in group] + rest


def show(lines: Iterable[Text]) -> None:
    _console(sys.stdout).print(Text("\n").join(lines))


def show_as(output: str, value: T, render: Callable[[T], Iterable[Text]], *, indent: int | None = 2) -> None:
    """`output` is the -o flag."""
    if output == "json":
        show_json(value, indent=indent)
    else:
        show(render(value))


def show_json(value: Any, *, indent: int | None = 2) -> None:
    # The standard encoder escapes everything outside printable ASCII; msgspec's lets C1 controls through.
    print(json.dumps(msgspec.to_builtins(value), indent=indent), flush=True)


def show_yaml(value: Any, *, separate: bool) -> None:
    text = yaml.safe_dump(msgspec.to_builtins(value), sort_keys=False, explicit_start=separate)
    print(text, end="", flush=True)


def warn(text: str) -> None:
    _console(sys.stderr).print(line((f"netsteady: {text}", "yellow")))


def confirm(action: str) -> None:
    """Returns only if the person at the terminal agrees."""
    if not sys.stdin.isatty():
        raise StartupError(f"there is no terminal to ask on; pass --yes to agree. {action}")
    print(f"{printable(action)}\nGo on? [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's handler only cancels a task, which would leave Ctrl-C waiting for this read.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = sys.stdin.readline()
    finally:
        signal.signal(signal.SIGINT, handler)
    if answer.strip().lower() not in ("y", "yes"):
        raise StartupError("nothing was done")


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    """A spinner on stderr if that is a terminal. It leaves nothing behind."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with _console(sys.stderr).status("Connecting") as status:
        yield lambda text: status.update(line(text))


def _console(file: TextIO) -> Console:
    return Console(file=file, force_terminal=file.isatty(), soft_wrap=True, highlight=False)
