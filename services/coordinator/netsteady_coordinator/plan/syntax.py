"""The notations in which ranges are written down: YAML, JSON, lists and command lines."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from netsteady_coordinator.plan.cidrs import excerpt

# Parsing shares the event loop with Lease renewals. Real configurations are a hundredth of these.
MAX_CHARACTERS, MAX_YAML_NODES, MAX_YAML_DEPTH = 256 * 1024, 20_000, 64

_BOM = "\ufeff"
_COMMENT = re.compile(r"(?<!\S)#.*")
_JSON_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*+"?|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class Unparsable(Exception):
    """The message says why, and where if that is known."""


class _Loader(yaml.CSafeLoader):
    """Leaves numbers and dates as text. We read none, so a malformed one must not fail the document."""


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def yaml_text(text: str, *path: str) -> str:
    """The text at `path` in the first document that has any there."""
    text = _bounded(text)
    try:
        _refuse_expansion(text)
        documents = list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unparsable(f"invalid YAML{line}: {excerpt(error.problem or '')}") from None
    except yaml.YAMLError as error:
        raise Unparsable(f"invalid YAML: {excerpt(str(error).splitlines()[0])}") from None
    return next(filter(None, (text_at(document, *path) for document in documents)), "")


def json_object(text: str) -> dict[str, Any]:
    """Keys come back in lower case, because the Go programs that own these files ignore their case."""
    # A comment leaves its line breaks behind, so that an error names the right line.
    bare = _JSON_STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0][0] == '"' else " " + "\n" * found[0].count("\n"), _bounded(text)
    )
    try:
        document = json.loads(bare, object_pairs_hook=lambda pairs: {k.lower(): v for k, v in pairs})
    except json.JSONDecodeError as error:
        raise Unparsable(f"invalid JSON on line {error.lineno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise Unparsable("the JSON is nested too deeply, or holds too long a number") from None
    if not isinstance(document, dict):
        raise Unparsable("the JSON is not an object")
    return document


def text_at(document: Any, *path: str) -> str:
    """Empty if there is nothing at `path`."""
    for depth, key in enumerate(path):
        if document is None:
            break
        if not isinstance(document, dict):
            raise Unparsable(f"{'.'.join(path[:depth]) or 'the document'} is not a mapping")
        document = document.get(key)
    if not isinstance(document, str | None):
        raise Unparsable(f"{'.'.join(path)} is not text")
    return document or ""


def items(text: str) -> list[str]:
    """A list separated by commas or white space, less its quotes and comments."""
    return re.findall(r"""[^\s,"']+""", _COMMENT.sub("", _bounded(text)))


def words(command_line: Iterable[str]) -> list[str]:
    """Splits each item further, so that a command wrapped in `sh -c` reads like a bare one."""
    script = "\n".join(_COMMENT.sub("", item) for item in command_line)
    script = re.sub(r"""\\\r?\n|["']""", "", script)
    return re.findall(r"[^\s;]+", re.sub(r",[ \t]+(?=[^\s-])", ",", script))


def flag_values(command_line: Sequence[str], flag: str) -> list[str]:
    """The value of each occurrence of the flag in a command line split by `words`."""
    values = []
    for word, following in zip(command_line, [*command_line[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name == flag:
            values.append(attached if equals else following)
    return values


def _bounded(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise Unparsable(f"it is longer than {MAX_CHARACTERS:,} characters")
    return text.removeprefix(_BOM)


def _refuse_expansion(text: str) -> None:
    """Count the nodes that loading would come to, without building any.

    Merge keys copy what their aliases stand for, so a few lines can ask for gigabytes; and the C
    loader recurses without a limit, so deep nesting would end the process.
    """
    count = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []  # each collection's anchor, and the count before it
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            sizes[event.anchor] = MAX_YAML_NODES  # an alias inside its own anchor has no end
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = count - before
        else:
            count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > MAX_YAML_NODES:
            raise Unparsable(f"the YAML expands to more than {MAX_YAML_NODES:,} nodes")
        if len(unclosed) > MAX_YAML_DEPTH:
            raise Unparsable(f"the YAML is nested more than {MAX_YAML_DEPTH} deep")
