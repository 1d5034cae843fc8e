"""CIDRs as integer ranges. IPv6 is offset beyond IPv4, so the two never overlap."""

import re
from collections.abc import Iterable
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple

_IPV6_START = 1 << 128
_CIDR = re.compile(r"([0-9A-Fa-f:.]{2,100})/0*([0-9]{1,3})")
_LEADING_ZEROS = re.compile(r"(?<![0-9A-Fa-f])0+(?=[0-9A-Fa-f])")


class Cidr(NamedTuple):
    """Any two are either disjoint or nested."""

    start: int
    host_bits: int

    @property
    def end(self) -> int:
        """Just past the last address."""
        return self.start + (1 << self.host_bits)

    @property
    def is_ipv6(self) -> bool:
        return self.start >= _IPV6_START

    def overlaps(self, other: "Cidr") -> bool:
        return self.start < other.end and other.start < self.end

    def widened(self, host_bits: int) -> "Cidr":
        return Cidr(self.start >> host_bits << host_bits, host_bits)

    def __str__(self) -> str:
        if self.is_ipv6:
            return f"{IPv6Address(self.start - _IPV6_START)}/{128 - self.host_bits}"
        return f"{'.'.join(map(str, self.start.to_bytes(4)))}/{32 - self.host_bits}"


# Kubernetes reads an address in ::ffff:0:0/96 as IPv4.
IPV4_MAPPED = Cidr(_IPV6_START + (0xFFFF << 32), 32)


def parse_cidr(text: str) -> Cidr:
    """As leniently as the API server: host bits, leading zeros and IPv4-mapped addresses all pass."""
    found = _CIDR.fullmatch(text)
    try:
        address = ip_address(_LEADING_ZEROS.sub("", found[1])) if found else None
    except ValueError:
        address = None
    if found is None or address is None or int(found[2]) > address.max_prefixlen:
        raise ValueError(f"{text[:100]!r} is not a CIDR such as 10.0.0.0/16 or fd00::/64")
    host_bits = address.max_prefixlen - int(found[2])
    start = int(address) + (_IPV6_START if address.version == 6 else 0)
    if host_bits <= 32 and IPV4_MAPPED.start <= start < IPV4_MAPPED.end:
        start -= IPV4_MAPPED.start
    return Cidr(start, 0).widened(host_bits)


def parse_cidrs(texts: Iterable[str]) -> tuple[tuple[Cidr, ...], tuple[str, ...]]:
    """The distinct CIDRs, and the entries that do not parse."""
    cidrs: dict[Cidr, None] = {}
    unreadable = []
    for text in texts:
        try:
            cidrs[parse_cidr(text)] = None
        except ValueError:
            unreadable.append(text)
    return tuple(cidrs), tuple(unreadable)


def spell(cidrs: Iterable[Cidr]) -> str:
    return " and ".join(map(str, cidrs))
