"""How the demo looks."""

import threading
import time

from rich.console import Console
from rich.status import Status
from rich.text import Text

from netsteady.v1.controller_pb2 import WatchWritesResponse

from .narrator import Narrator

# A write is reported just after it lands, so the story can see its effect first. This keeps them in order.
_REPORT_DELAY = 0.15
_WIDEST = 110


class Terminal(Narrator):
    """Writes arrive from other threads. Text goes through `Text`, so none of it is taken for markup."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._printing = threading.Lock()

    def heading(self, label: str, title: str) -> None:
        self.blank()
        self._item(0, Text(f"{label}:", "bold cyan"), Text(title, "bold"))

    def waiting(self, what: str) -> Status:
        """A spinner for the length of a `with` block. It shows only on a terminal, and leaves no trace."""
        return self._console.status(Text(what, "dim"))

    def legend(self) -> None:
        self.blank()
        marks = ("▸", "cyan"), " what the demo does   ", ("✎", "yellow"), " what netsteady writes, and why   "
        self._item(2, Text.assemble(*marks, ("✓", "green")), Text("what is read back"))

    def act(self, sentence: str) -> None:
        self.blank()
        self._item(2, Text("▸", "cyan"), Text(sentence))

    def wrote(self, record: WatchWritesResponse) -> None:
        write = record.write
        system = "AWS" if write.system == "aws" else "k8s"
        # The account and region in an ARN are the same throughout.
        target = write.target.split(":", 5)[-1] if write.target.startswith("arn:") else write.target
        if write.action == "Event":
            target = f"about {record.key}"
        text = Text.assemble((write.action, "yellow"), " ", target)
        if record.result != "applied":
            text.append(f" ({record.result}: {record.error})", "red")
        text.append(f"\n{write.reason}", "dim")
        self._item(4, Text.assemble(("✎ ", "yellow"), (system, "dim")), text)

    def held(self, subject: str, value: object) -> None:
        time.sleep(_REPORT_DELAY)
        self._item(4, Text("✓", "green"), Text.assemble(f"{subject}: ", (_plain(value), "bold")))

    def started(self, what: str, where: str) -> None:
        self._item(2, Text("●", "green"), Text.assemble(f"{what:<26}", (where, "dim")))

    def verdict(self, sentence: str, good: bool) -> None:
        self.blank()
        style = "bold green" if good else "bold red"
        self._item(0, Text("✓" if good else "✗", style), Text(sentence, style))

    def paste(self, comment: str, *commands: str) -> None:
        """Commands are never wrapped, so that they can be copied."""
        self.blank()
        self._console.print(Text(f"# {comment}", "dim"), soft_wrap=True)
        for command in commands:
            self._console.print(Text(command), soft_wrap=True)

    def blank(self) -> None:
        with self._printing:
            self._console.print()

    def _item(self, indent: int, mark: Text, body: Text) -> None:
        """A mark, and beside it text that wraps under itself."""
        margin = indent + len(mark) + 1
        # A file or a pipe has no width of its own.
        width = min(self._console.width, _WIDEST) if self._console.is_terminal else _WIDEST
        with self._printing:
            for number, line in enumerate(body.wrap(self._console, max(width - margin, 20))):
                line.rstrip()
                lead = Text(" " * margin) if number else Text.assemble(" " * indent, mark, " ")
                self._console.print(lead + line, soft_wrap=True)


def _plain(value: object) -> str:
    """A value much as YAML's flow style would show it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_plain(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_plain, value)) + "]"
    return "null" if value is None else str(value)
