"""Files, folders and standard input to objects, each with the place that it came from."""

import json
import math
import re
import shlex
import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from netsteady.model.errors import StartupError

MAX_BYTES = 8 << 20  # of all input together
MAX_VALUES = 1_000_000  # once aliases are expanded
MAX_DEPTH = 100
_MAX_EXPANDED_BYTES = 4 * MAX_BYTES
_MAX_BITS = 1024  # what Go reads, as a float
_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_SPACE = re.compile(r"\s*")

_Document = tuple[str, Any, list[str]]  # its place, its value and, for a list, its items' places


@dataclass(frozen=True, slots=True)
class Manifest:
    place: str  # "FILE:LINE"
    body: dict[str, Any]


def read_manifests(sources: Sequence[str], *, recursive: bool = False) -> list[Manifest]:
    reader = Reader()
    found = []
    for name in (file for source in sources for file in _files(source, recursive)):
        try:
            if name == "-":
                found += reader.parse("stdin", sys.stdin.buffer.read(MAX_BYTES + 1))
            else:
                with open(name, "rb") as file:
                    found += reader.parse(name, file.read(MAX_BYTES + 1))
        except OSError as error:
            raise StartupError(f"cannot read {name}: {error.strerror}") from None
    if sources and not found:
        # Most often the program before the pipe failed, and a plan of the live objects would hide that.
        raise StartupError(f"there are no objects in {', '.join(sources)}")
    return found


def unread(sources: Sequence[str], *, recursive: bool = False) -> list[str]:
    """The manifests in these folders that only -R would read."""
    read = {file for source in sources for file in _files(source, recursive)}
    return [file for source in sources for file in _listed(source, True) if file not in read]


def _files(source: str, recursive: bool) -> list[str]:
    files = _listed(source, recursive)
    for path in map(Path, files):
        if path.name in _KUSTOMIZATIONS:
            raise StartupError(
                f"{path} changes the files beside it, and is not built here: "
                f"use `kubectl kustomize {shlex.quote(str(path.parent))} | netsteady plan SERVICE -f -`"
            )
    return files


def _listed(source: str, recursive: bool) -> list[str]:
    folder = Path(source)
    if source in ("", "-") or not folder.is_dir():
        return [source]
    return [
        str(path)
        for path in sorted(folder.glob("**/*" if recursive else "*"))
        if (path.suffix.lower() in _SUFFIXES or path.name in _KUSTOMIZATIONS) and not path.is_dir()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


class Reader:
    """The limits are on everything that one reader has parsed."""

    def __init__(self) -> None:
        self._bytes = self._values = self._expanded_bytes = 0

    def parse(self, name: str, data: bytes) -> list[Manifest]:
        self._bytes += len(data)
        if self._bytes > MAX_BYTES:
            raise StartupError(f"{name}: the manifests exceed {MAX_BYTES >> 20} MiB in all; pass fewer")
        try:
            text = data.decode(json.detect_encoding(data))
            # As for kubectl, an opening brace means JSON, which YAML does not wholly include.
            documents = _json_documents if text.lstrip().startswith("{") else self._yaml_documents
            return [manifest for document in documents(name, text) for manifest in _objects(*document)]
        except RecursionError:  # through aliases and merge keys
            raise StartupError(f"{name}: it is nested more than {MAX_DEPTH} deep") from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise StartupError(f"{name}:{line}: this is not UTF-8 text; save it as that") from None
        except json.JSONDecodeError as error:
            raise StartupError(f"{name}:{error.lineno}: not valid JSON: {error.msg}") from None
        except yaml.MarkedYAMLError as error:
            raise StartupError(f"{name}:{_describe(error)}") from None
        except yaml.reader.ReaderError as error:
            line = text.encode().count(b"\n", 0, error.position) + 1
            raise StartupError(f"{name}:{line}: not valid YAML: {error.reason}") from None

    def _yaml_documents(self, name: str, text: str) -> Iterator[_Document]:
        self._measure(text)
        loader = _Loader(text)
        while loader.check_node():
            node: Any = loader.get_node()
            fields = node.value if isinstance(node, yaml.MappingNode) else []
            items = next((v for k, v in fields if k.value == "items" and isinstance(v.value, list)), node)
            parts = (node, *(item for item in items.value if isinstance(item, yaml.Node)))
            place, *item_places = (f"{name}:{part.start_mark.line + 1}" for part in parts)
            yield place, loader.construct_document(node), item_places

    def _measure(self, text: str) -> None:
        """Add up what the aliases would expand to from the parser's events, before anything is built."""
        anchors: dict[str, tuple[int, int]] = {}
        unclosed: list[tuple[str | None, int, int]] = []
        for event in yaml.parse(text, _Loader):
            problem = ""
            if isinstance(event, yaml.AliasEvent):
                values, size = anchors.get(event.anchor or "", (0, 0))
                self._values, self._expanded_bytes = self._values + values, self._expanded_bytes + size
                if any(event.anchor == anchor for anchor, _, _ in unclosed):
                    problem = f"the alias *{event.anchor} contains itself"
            elif isinstance(event, yaml.ScalarEvent):
                self._values, self._expanded_bytes = self._values + 1, self._expanded_bytes + len(event.value)
                anchors[event.anchor or ""] = 1, len(event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, self._values, self._expanded_bytes))
                self._values += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, values, size = unclosed.pop()
                anchors[anchor or ""] = self._values - values, self._expanded_bytes - size
            if len(unclosed) > MAX_DEPTH:
                problem = f"it is nested more than {MAX_DEPTH} deep"
            if self._values > MAX_VALUES or self._expanded_bytes > _MAX_EXPANDED_BYTES:
                problem = (
                    f"the manifests expand to over {MAX_VALUES:,} values or {_MAX_EXPANDED_BYTES >> 20} MiB"
                )
            if problem:
                mark: Any = event.start_mark  # the stubs give the C parser's marks a type of their own
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.CSafeLoader):
    """Reads scalars as kubectl does, where that differs from PyYAML."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # Most often a `---` is missing, and the second object would replace the first in silence.
        seen: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if isinstance(key.value, str) and key.value != "<<":
                first = seen.setdefault(key.value, value)
                if first is not value and not self._same(first, value):
                    problem = f"the key {key.value[:100]!r} appears twice, with two values; is a --- missing?"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def _same(self, first: yaml.Node, second: yaml.Node) -> bool:
        """By their nodes and without recursion: aliases can nest a value far deeper than its text."""
        pairs = [(first, second)]
        while pairs:
            a, b = pairs.pop()
            if a is b:
                continue
            if isinstance(a, yaml.ScalarNode) and isinstance(b, yaml.ScalarNode):
                if self.construct_object(a) != self.construct_object(b):
                    return False
            elif type(a) is not type(b) or len(a.value) != len(b.value):
                return False
            elif isinstance(a, yaml.SequenceNode):
                pairs += zip(a.value, b.value, strict=True)
            else:
                by_key = (sorted(n.value, key=lambda item: _text(item[0])) for n in (a, b))
                for ours, theirs in zip(*by_key, strict=True):
                    pairs += zip(ours, theirs, strict=True)
        return True

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        tag = node.tag.rpartition(":")[2]
        in_base_60 = tag in ("int", "float") and ":" in node.value
        if isinstance(node, yaml.ScalarNode) and (in_base_60 or tag in ("timestamp", "value")):
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise yaml.MarkedYAMLError(problem=f"not a valid {tag}", problem_mark=node.start_mark) from None


def _text(node: yaml.Node) -> str:
    return node.value if isinstance(node.value, str) else ""


def _describe(error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    begun = f" ({error.context} begun on line {error.context_mark.line + 1})" if error.context_mark else ""
    if "cannot start any token" in str(error.problem):
        return f"{line}: not valid YAML: a tab in the indentation, or a value such as `x or @x without quotes"
    return f"{line}: {error.problem}{begun}"


def _json_documents(name: str, text: str) -> Iterator[_Document]:
    """One value after another, as jq prints them."""
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError:
            raise
        except (RecursionError, ValueError):
            raise json.JSONDecodeError(
                "it is nested too deep, or a number is too long", text, start
            ) from None
        yield f"{name}:{line}", value, []


def _objects(place: str, value: Any, item_places: Sequence[str]) -> Iterator[Manifest]:
    if value is None or value == {}:
        return
    if not isinstance(value, dict):
        raise StartupError(f"{place}: this is not a Kubernetes object, which has an apiVersion and a kind")
    for field in ("apiVersion", "kind"):
        if not value.get(field) or not isinstance(value[field], str):
            raise StartupError(f"{place}: this object has no {field}")
    if value["apiVersion"].startswith("kustomize.config.k8s.io/"):
        raise StartupError(f"{place}: a kustomization is not built here; pipe `kubectl kustomize` into -f -")
    value = _plain(value, place, 0)
    if not (value["kind"].endswith("List") and "items" in value):
        yield Manifest(place, value)
        return
    if not isinstance(value["items"], list | None):
        raise StartupError(f"{place}: the items of this {value['kind']} are not a list")
    # The items of a typed list, such as a NodeList, may leave their kind to it.
    implied = {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
    for position, item in enumerate(value["items"] or ()):
        item_place = item_places[position] if position < len(item_places) else f"{place}, item {position + 1}"
        yield from _objects(item_place, implied | item if isinstance(item, dict) else item, ())


def _plain(value: Any, place: str, depth: int) -> Any:
    """A copy that JSON can hold, and that shares nothing through aliases."""
    if depth > MAX_DEPTH:
        raise StartupError(f"{place}: it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {_key(key, place): _plain(inner, place, depth + 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner, place, depth + 1) for inner in value]
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise StartupError(f"{place}: a number is too long; quote it")
    if not isinstance(value, str | int | None):
        raise StartupError(f"{place}: the value {str(value)[:60]} has no form in JSON; quote it")
    return value


def _key(key: Any, place: str) -> str:
    plain = _plain(key, place, 0)
    return plain if isinstance(plain, str) else json.dumps(plain)
