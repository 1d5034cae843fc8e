"""Address ranges, as strictly as spiderpool's CNI plugin reads them: one bad entry fails every new pod."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

from netsteady.model.text import printable

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# `ipaddress` alone would also take bare addresses, dotted masks and zone ids.
_SHAPE = re.compile(r"[0-9A-Fa-f:.]{2,45}/[0-9]{1,3}")
_LONGEST_QUOTE = 64
_MOST_PROBLEMS = 10


def network(entry: str) -> Network | None:
    try:
        return ipaddress.ip_network(entry, strict=False) if _SHAPE.fullmatch(entry) else None
    except ValueError:
        return None


def uncovered(entries: Iterable[str], cover: Iterable[object]) -> list[str]:
    """The valid entries that have an address outside all of `cover`."""
    networks = [found for block in cover if (found := network(str(block)))]
    ipv4 = (block for block in networks if isinstance(block, ipaddress.IPv4Network))
    ipv6 = (block for block in networks if isinstance(block, ipaddress.IPv6Network))
    merged: list[Network] = [*ipaddress.collapse_addresses(ipv4), *ipaddress.collapse_addresses(ipv6)]
    return [
        entry
        for entry in entries
        if (found := network(entry)) and not any(found[0] in block and found[-1] in block for block in merged)
    ]


def excerpt(text: str) -> str:
    """Somebody's text, made short and harmless enough for a status, a log or a terminal."""
    shown = printable(text[:_LONGEST_QUOTE])
    return f"{shown}..." if len(text) > _LONGEST_QUOTE else shown


@dataclass(frozen=True, slots=True)
class Ranges:
    """The valid entries of a value, in its order and spelling, and what was wrong with the rest."""

    cidrs: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[object], where: str) -> "Ranges":
        valid: list[str] = []
        invalid: list[str] = []
        for entry in dict.fromkeys(str(entry).strip() for entry in entries):
            (valid if network(entry) else invalid).append(entry)
        problems = [f'{where}: "{excerpt(text)}" is not a CIDR' for text in invalid[:_MOST_PROBLEMS]]
        if len(invalid) > _MOST_PROBLEMS:
            problems.append(f"{where}: {len(invalid) - _MOST_PROBLEMS} more entries are not CIDRs")
        return cls(_distinct(valid), tuple(problems))

    @classmethod
    def joined(cls, parts: Iterable["Ranges"]) -> "Ranges":
        parts = list(parts)
        cidrs = _distinct(cidr for part in parts for cidr in part.cidrs)
        return cls(cidrs, tuple(problem for part in parts for problem in part.problems))


def _distinct(cidrs: Iterable[str]) -> tuple[str, ...]:
    spellings: dict[Network | None, str] = {}
    for cidr in cidrs:
        spellings.setdefault(network(cidr), cidr)
    return tuple(spellings.values())
