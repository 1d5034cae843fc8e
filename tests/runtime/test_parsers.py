"""Keys, flags, selectors and pages: each gives a value or a clear error, whatever it is fed."""

from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady.aws.budget import Limit, budget, limits
from netsteady.base import flags
from netsteady.base.flags import Address, inherited, parse_settings
from netsteady.base.paging import page
from netsteady.base.settings import ServiceSettings
from netsteady.feed.interest import Scope
from netsteady.model.errors import StartupError
from netsteady.model.keys import Key
from netsteady.model.resources import PODS
from netsteady.model.selectors import LabelSelector, Requirement, int64
from netsteady_gateway.dialer import replica
from tests import fuzz

TEXT = fuzz.text()
PARSERS = [
    Key.parse, flags.boolean, flags.duration, flags.positive_duration, flags.integer(1, 9), flags.pairs,
    flags.address, flags.one_of("a"), limits, replica,
]  # fmt: skip


@pytest.mark.parametrize("parse", PARSERS, ids=lambda parse: parse.__name__)
@given(text=TEXT)
def test_a_parser_gives_a_value_or_advice(parse, text):
    try:
        assert parse(text) is not None
    except ValueError as error:
        assert "use " in str(error) or "is not a" in str(error)


@given(TEXT)
def test_a_key_that_parses_prints_as_it_was_written(text):
    try:
        key = Key.parse(f"Pod/{text}")
    except ValueError:
        return
    assert str(key) == f"Pod/{text}"
    assert key.name not in (".", "..")


@pytest.mark.parametrize("text", ["", "Node", "node/a", "Node/", "a/b/c/d", "Pod//a", "Node/..", "Node/a\n"])
def test_malformed_keys_are_refused(text):
    with pytest.raises(ValueError, match="Kind/name"):
        Key.parse(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("15s", 15), ("1m30s", 90), ("1.5h", 5400), ("250ms", 0.25), (".5s", 0.5)]
)
def test_durations_are_spelt_as_in_go(text, seconds):
    assert flags.duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "expected", "loopback"),
    [
        (":80", Address("", 80), False),
        ("[::1]:80", Address("::1", 80), True),
        ("localhost:80", Address("localhost", 80), True),
        ("127.0.0.1.example.com:80", Address("127.0.0.1.example.com", 80), False),
    ],
)
def test_addresses(text, expected, loopback):
    assert (flags.address(text), str(expected), expected.is_loopback) == (expected, text, loopback)


@dataclass(frozen=True, kw_only=True)
class Settings(ServiceSettings):
    leader_elect: bool = inherited(ServiceSettings, "leader_elect", "--old-elect", env=["OLD", "OLDER"])


@pytest.mark.parametrize(
    ("argv", "environ", "expected"),
    [
        ([], {}, True),
        (["--leader-elect=false"], {}, False),
        (["--old-elect=false"], {}, False),
        (["--leader-elect=false", "--leader-elect"], {}, True),
        ([], {"OLD": "FALSE", "OLDER": "true"}, False),
        ([], {"OLD": "", "OLDER": "false"}, False),
        (["--leader-elect"], {"OLD": "false"}, True),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_default(argv, environ, expected):
    assert parse_settings(Settings, argv, environ).leader_elect is expected


@pytest.mark.parametrize(
    ("argv", "environ", "words"),
    [
        (["--dry"], {}, "unrecognized arguments: --dry"),
        (["--dry-run=maybe"], {}, "--dry-run cannot be 'maybe'"),
        ([], {"OLD": "maybe"}, r"\$OLD cannot be 'maybe'"),
        (["--leader-elect-renew-deadline=15s"], {}, "must exceed"),
        (["--leader-elect-retry-period=9s"], {}, "1.2 times"),
    ],
)
def test_a_bad_setting_is_named(argv, environ, words):
    with pytest.raises(StartupError, match=words):
        parse_settings(Settings, argv, environ)


def test_naming_a_service_replaces_its_default_limits_and_a_shadow_scales_the_rest():
    defaults = [Limit("A", "x", 10, 40), Limit("A", "y", 10, 40), Limit("B", "x", 10, 40)]
    assert budget(defaults, limits("A:^Get|List=0.5:2"), dry_run=True) == [
        Limit("A", "^Get|List", 0.5, 2),
        Limit("B", "x", 1, 4),
    ]


@pytest.mark.parametrize(
    ("operator", "values", "present", "absent"),
    [
        ("In", ("5",), True, False),
        ("NotIn", ("5",), False, True),
        ("Exists", (), True, False),
        ("DoesNotExist", (), False, True),
        ("Gt", ("4",), True, False),
        ("Gt", ("5",), False, False),
        ("Lt", ("6",), True, False),
    ],
)
def test_requirements(operator, values, present, absent):
    requirement = Requirement("k", operator, values)
    assert (requirement.matches({"k": "5"}), requirement.matches({})) == (present, absent)
    assert bool(LabelSelector({}, (requirement,)).problem()) == (operator in ("Gt", "Lt"))


@given(TEXT, st.sampled_from(["In", "NotIn", "Exists", "Gt", "Near"]), st.lists(TEXT, max_size=2), TEXT)
def test_any_requirement_is_judged_without_an_exception(key, operator, values, label):
    requirement = Requirement(key, operator, tuple(values))
    assert requirement.matches({key: label}) in (True, False)
    assert operator != "Near" or requirement.problem(ordering=True)


@pytest.mark.parametrize("text", ["", " 1", "1_0", "٣", str(2**63), "9" * 5000])
def test_integers_are_as_strict_as_gos(text):
    assert int64(text) is None


def test_a_name_stays_text_in_a_url_and_a_selector():
    assert PODS.path("a/b", "c?d#e") == "/api/v1/namespaces/a%2Fb/pods/c%3Fd%23e"
    assert Scope(PODS, name="a,b=c").selectors() == {"fieldSelector": r"metadata.name=a\,b\=c"}


@given(st.sets(st.text(min_size=1), max_size=30), st.integers(1, 7))
def test_pages_give_every_item_once_and_in_order(names, size):
    seen, token = page(names, str, size, "")
    while token:
        items, token = page(names, str, size, token)
        assert 0 < len(items) <= size
        seen += items
    assert seen == sorted(names)


@pytest.mark.parametrize(("dry_run", "expected"), [(False, (5, 10)), (True, (0.5, 10))])
def test_a_dry_run_keeps_the_whole_of_a_small_burst(dry_run, expected):
    (limit,) = budget([Limit("A", ".", 5, 10)], (), dry_run=dry_run)
    assert (limit.rate, limit.burst) == expected
