"""The manual's flags, links and benchmarks exist."""

import re
import shlex
from pathlib import Path

import pytest

from tests.fakes.commands import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GROUPS = ("library", "guides", "patterns", "evidence")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_commands_use_flags_that_exist(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S))
    for line in re.findall(r"\bmemeagent (.*)", blocks.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        offered = run(*words[: 1 + (words[0] in GROUPS)], "--help").out
        assert {w for w in words if w.startswith("--")} <= set(re.findall(r"--[\w-]+", offered))


@each_page
def test_links_and_benchmarks_lead_somewhere(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for name in re.findall(r"-m benchmarks\.(\w+)", text):
        assert name in {path.stem for path in (ROOT / "benchmarks").iterdir()}
