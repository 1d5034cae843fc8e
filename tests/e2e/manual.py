"""Finds the commands that the docs print."""

import re
import subprocess
from dataclasses import dataclass

from tests.e2e.prepare import ROOT

# `call` is the shell function around grpcurl that docs/api.md defines.
_USES_A_TOOL = re.compile(r"(?:^|[|(;]|\bdo)\s*(?:netsteady|kubectl|grpcurl|call)\s", re.MULTILINE)
_DEFINITION = re.compile(r"\w+\(\) *\{|(?:export )?\w+=\S*$")
_FENCE_OR_TEXT = re.compile(r"^( *)```(\w*)\n(.*?)^\1```|^(#+) ([^\n]*)|`([^`]+)`", re.MULTILINE | re.DOTALL)
# Elsewhere a command in running text is only being named. Here it is an instruction.
RUNBOOKS = {("operate.md", "On call"), ("operate.md", "Alerts")}


@dataclass(frozen=True)
class Command:
    page: str
    section: str  # the heading of level two that it stands under
    line: int
    text: str
    definitions: str  # the variables and functions that the page has defined before it

    @property
    def place(self):
        return f"{self.page}:{self.line}"


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands(page):
    """In the order in which the page has them."""
    text, section, definitions = page.read_text(), "", ""
    for match in _FENCE_OR_TEXT.finditer(text):
        indent, language, block, level, heading, inline = match.groups()
        line = text.count("\n", 0, match.start()) + 1
        if level == "##":
            section = heading
        elif inline and (page.name, section) in RUNBOOKS and _USES_A_TOOL.match(inline):
            yield Command(page.name, section, line, " ".join(inline.split()), definitions)
        elif language in ("sh", "console"):
            for offset, statement in statements(
                [line.removeprefix(indent) for line in block.splitlines()], language
            ):
                if _DEFINITION.match(statement):
                    definitions += statement + "\n"
                elif _USES_A_TOOL.search(statement):
                    yield Command(page.name, section, line + offset, statement, definitions)


def statements(lines, language):
    """Each with the number of its first line. One runs on for as long as bash finds it unfinished."""
    held = []
    for number, line in enumerate(lines, 1):
        if not held and language == "console":
            if not line.startswith("$ "):
                continue
            line = line[2:]
        if held or (line.strip() and not line.startswith("#")):
            held.append(line)
        if held and _is_whole("\n".join(held)):
            yield number - len(held) + 1, "\n".join(held)
            held = []
    if held:  # bash will say what is wrong with it.
        yield len(lines) - len(held) + 1, "\n".join(held)


def _is_whole(script):
    # An open here-document is only a warning.
    return (
        not script.endswith("\\") and not subprocess.run(["bash", "-nc", script], capture_output=True).stderr
    )
