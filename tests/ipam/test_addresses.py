from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady_ipam.plan.addresses import Cidr, parse_cidr
from netsteady_ipam.plan.space import Claims, first_free

SPELLINGS = {
    "10.0.5.0/24": "10.0.5.0/24",
    "10.0.5.7/24": "10.0.5.0/24",
    "010.000.005.0/024": "10.0.5.0/24",
    "::ffff:10.0.5.0/120": "10.0.5.0/24",
    "::FFFF:a00:500/120": "10.0.5.0/24",
    "100.100.0.0/16": "100.100.0.0/16",
    "0.0.0.0/0": "0.0.0.0/0",
    "FD00:0007:0:0::1/64": "fd00:7::/64",
    "::ffff:10.0.5.0/64": "::/64",
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_cidr_is_read_as_the_api_server_reads_it(text):
    assert str(parse_cidr(text)) == SPELLINGS[text]


@pytest.mark.parametrize(
    "text", ["", "10.0.0.0", "10.0.0/24", "10.0.0.0/33", "fd00::/129", "10.0.0.0/255.0.0.0", "fe80::%eth0/64"]
)
def test_what_is_no_cidr_is_refused_by_name(text):
    with pytest.raises(ValueError, match=f"'{text}' is not a CIDR"):
        parse_cidr(text)


@given(st.text() | st.from_regex(r"[0-9a-f:.]{2,20}/[0-9]{1,3}", fullmatch=True))
def test_any_text_gives_a_cidr_that_reads_back_or_a_clear_error(text):
    try:
        cidr = parse_cidr(text)
    except ValueError as error:
        assert "is not a CIDR" in str(error)
    else:
        assert parse_cidr(str(cidr)) == cidr


@given(st.ip_addresses(), st.integers(0, 32))
def test_canonical_text_agrees_with_the_standard_library(address, prefix):
    assert str(parse_cidr(f"{address}/{prefix}")) == str(ip_network((address, prefix), strict=False))


def test_the_families_never_overlap():
    assert not parse_cidr("0.0.0.0/0").overlaps(parse_cidr("::/0"))


cidrs = st.builds(lambda start, bits: Cidr(start, 0).widened(bits), st.integers(0, 63), st.integers(0, 5))


@given(st.lists(st.tuples(cidrs, st.sampled_from("ab"))), cidrs, st.integers(0, 5), st.integers(0, 32))
def test_claims_agree_with_looking_at_every_address(toggles, within, host_bits, offset):
    claims, standing = Claims(), set()
    for claim in toggles:
        (claims.remove if claim in standing else claims.add)(*claim)
        standing ^= {claim}
    host_bits, cursor = min(host_bits, within.host_bits), min(within.start + offset, within.end)
    blocks = [Cidr(start, host_bits) for start in range(within.start, within.end, 1 << host_bits)]
    used = {address for cidr, _ in standing for address in range(cidr.start, cidr.end)}
    free = [block for block in blocks if used.isdisjoint(range(block.start, block.end))]

    assert claims.overlapping(within) == {name for cidr, name in standing if cidr.overlaps(within)}
    assert claims.spans.blocks_touched(within, host_bits) == len(blocks) - len(free)
    expected = min(free, key=lambda block: (block.start < cursor, block.start), default=None)
    assert first_free(within, host_bits, cursor, claims.spans) == expected
