"""The manual against the code: its tables, links, commands and names."""

import re
import runpy
import subprocess

import pytest

from netsteady.model.descriptor import SERVICES
from netsteady_cli.main import COMMANDS
from tests.e2e import manual
from tests.e2e.prepare import ROOT
from tests.e2e.scenarios.docs import NOT_RUN

PAGES = sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# tests/deploy runs these, and .ci/run the targets that are not the demo, which has a test of its own.
RUN_ELSEWHERE = re.compile(
    r"helm (install|upgrade|uninstall) netsteady |cat >> values|make (demo|test|e2e)\b"
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools/reference.py"))
    page = tool["PAGE"].read_text()
    assert tool["render"](page) == page, "run `make docs`"
    assert tool["UNDESCRIBED"] not in page


@each_page
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https:)([^)]+)\)", FENCE.sub("", page.read_text()))
    assert [link for link in links if not resolves(link, page)] == []


def test_links_from_the_code_and_the_chart_resolve():
    search = ["git", "grep", "-ohE", r"docs/[a-z0-9-]+\.md(#[a-z0-9-]+)?", "--", ":!*.md"]
    links = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert "docs/operate.md#netsteadynotserving" in links
    assert [link for link in links if not resolves(link, ROOT / "README.md")] == []


@each_page
def test_a_command_is_run_by_a_test_or_marked(page):
    skipped = [pattern for pattern, why in NOT_RUN.items() if "runs it" not in why]
    in_e2e = {command.text for command in manual.commands(page)} if page in manual.pages() else set()
    in_e2e -= {text for text in in_e2e for pattern in skipped if re.search(pattern, text)}
    unrun = [
        statement
        for language, block in FENCE.findall(page.read_text())
        if language in ("sh", "console") and not block.startswith("# Not run by a test")
        for _, statement in manual.statements(block.splitlines(), language)
        if statement not in in_e2e and not RUN_ELSEWHERE.match(statement) and "() {" not in statement
    ]
    assert unrun == []


@each_page
def test_the_commands_and_make_targets_that_it_names_exist(page):
    text, makefile = page.read_text(), (ROOT / "Makefile").read_text()
    assert set(re.findall(r"`netsteady ([a-z][\w-]+)", text)) <= {*COMMANDS, *SERVICES}
    assert set(re.findall(r"`make (\w+)", text)) <= set(re.findall(r"^(\w+):", makefile, re.MULTILINE))
