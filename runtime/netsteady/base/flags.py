"""Settings dataclasses, filled from flags and environment variables spelt as Go programs spell them."""

import argparse
import dataclasses
import difflib
import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from netsteady.model.durations import duration as duration
from netsteady.model.errors import StartupError

S = TypeVar("S")


def boolean(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError("use true or false")
    return text.lower() in ("1", "t", "true")


def positive_duration(text: str) -> float:
    if not (seconds := duration(text)):
        raise ValueError("use a duration above zero")
    return seconds


def integer(least: int = 0, most: int = 10**9) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise ValueError(f"use a whole number from {least} to {most}")
        return int(text)

    return number


def one_of(*choices: str) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"use {' or '.join(choices)}")
        return text.lower()

    return choice


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def pairs(text: str) -> tuple[tuple[str, str], ...]:
    """`a=1,b=2`."""
    found = [item.partition("=") for item in comma_list(text)]
    if not all(name and equals for name, equals, _ in found):
        raise ValueError("use NAME=VALUE pairs, separated by commas")
    return tuple((name.strip(), value.strip()) for name, _, value in found)


class Address(NamedTuple):
    host: str  # empty means every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def address(text: str) -> Address:
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise ValueError("use HOST:PORT, [IPV6]:PORT or :PORT")
    return Address(found[1] or found[2], int(found[3]))


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]  # the first is ours; the others are aliases
    help: str
    parse: Callable[[str], Any]  # raises ValueError with advice
    default: str | None  # as a user would type it; None leaves the field None
    env: tuple[str, ...]  # the first that is set and not empty counts
    repeated: bool


def flag(
    *names: str,
    help: str,
    parse: Callable[[str], Any] = str,
    default: str | None = "",
    env: Sequence[str] = (),
    repeated: bool = False,
) -> Any:
    """Declare a field of a settings dataclass. A flag beats a variable, which beats the default."""
    value = () if repeated else None if default is None else parse(default)
    return dataclasses.field(
        default=value, metadata={"flag": Flag(names, help, parse, default, tuple(env), repeated)}
    )


def inherited(
    base: Any, name: str, *aliases: str, env: Sequence[str] = (), default: str | None = None
) -> Any:
    """Redeclare a field of `base` with the names, variables or default of the controller we replace."""
    old = declared(base)[name]
    default = old.default if default is None else default
    return flag(*old.names, *aliases, help=old.help, parse=old.parse, default=default, env=(*env, *old.env))


def declared(settings: Any) -> dict[str, Flag]:
    return {field.name: field.metadata["flag"] for field in dataclasses.fields(settings)}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Empty if nothing is close."""
    close = difflib.get_close_matches(word[:100], list(known), 1, 0.7)
    return f"did you mean {close[0]}?" if close else ""


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})

    def error(self, message: str) -> NoReturn:
        hint = ""
        if wrong := re.search(r"(?:unrecognized arguments: |invalid choice: ')([\w-]+)", message):
            known = (word for a in self._actions for word in (*a.option_strings, *(a.choices or ())))
            hint = did_you_mean(wrong[1], known)
        raise StartupError(f"{message}; {hint or f'see `{self.prog} --help`'}")


def add_flags(parser: argparse.ArgumentParser, settings: type[Any]) -> None:
    for name, spec in declared(settings).items():
        notes = [f"default {spec.default}"] if spec.default else []
        notes += [f"${variable}" for variable in spec.env]
        text = f"{spec.help} ({', '.join(notes)})" if notes else spec.help
        options: dict[str, Any] = {"metavar": "VALUE", "action": "append"}
        if spec.parse is boolean:
            options |= {"metavar": "BOOL", "nargs": "?", "const": "true"}
        parser.add_argument(*spec.names, dest=name, help=text.replace("%", "%%"), **options)


def read_flags(parsed: argparse.Namespace, settings: type[S], environ: Mapping[str, str]) -> S:
    values = {}
    for name, spec in declared(settings).items():
        given = [(spec.names[0], text) for text in getattr(parsed, name) or ()]
        given = given or [(f"${v}", environ[v]) for v in spec.env if environ.get(v)][:1]
        if given:
            results = tuple(_parse(spec, source, text) for source, text in given)
            values[name] = results if spec.repeated else results[-1]
    return settings(**values)


def parse_settings(
    settings: type[S], argv: Sequence[str], environ: Mapping[str, str], prog: str = "netsteady"
) -> S:
    parser = Parser(prog=prog, description=settings.__doc__)
    add_flags(parser, settings)
    return read_flags(parser.parse_args(argv), settings, environ)


def _parse(spec: Flag, source: str, text: str) -> Any:
    try:
        return spec.parse(text)
    except ValueError as error:
        raise StartupError(f"{source} cannot be {text[:200]!r}: {error}") from None
