"""The lists in docs/readiness-reference.md, against the code."""

import re
from pathlib import Path

import netsteady_readiness
from netsteady.base.flags import declared
from netsteady.base.settings import WebhookSettings
from netsteady_readiness.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs" / "readiness-reference.md").read_text()
SOURCE = "".join(path.read_text() for path in Path(netsteady_readiness.__file__).parent.rglob("*.py"))


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)^#", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_every_flag_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(--[\w-]+)` \|([^|]*)\|", section("Flags"), re.MULTILINE))
    own = [flag for name, flag in declared(Settings).items() if name not in declared(WebhookSettings)]
    assert listed.keys() == {flag.names[0] for flag in own}
    defaults = {flag.names[0]: f" `{flag.default}` " for flag in own if flag.default}
    assert {name: listed[name] for name in defaults} == defaults


def test_every_metric_is_listed():
    series = r"(?:awslbc|netsteady_readiness)_\w+"
    assert set(re.findall(f"`({series})`", section("Metrics"))) == set(re.findall(f'"({series})"', SOURCE))
