"""The manual is short, and its flags, links, pictures and benchmarks exist."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.fakes.commands import run
from tests.manual.reference import COMMANDS, GENERATED

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
MOST_WORDS = 20_000
GROUPS = {name.split()[0] for name in COMMANDS if " " in name}


def markdown_files():
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [name for name in names.splitlines() if (ROOT / name).exists()]


each_page = pytest.mark.parametrize("page", markdown_files())


def rendered(path):
    return MarkdownIt().enable("table").render(path.read_text("utf-8"))


def anchors(path):
    headings = re.findall(r"<h\d>(.*?)</h\d>", rendered(path))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


def test_the_manual_is_short():
    words = {page.name: len(GENERATED.sub("", page.read_text("utf-8")).split()) for page in MANUAL}

    assert sum(words.values()) <= MOST_WORDS, words


@each_page
def test_commands_use_flags_that_exist(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S))
    for line in re.findall(r"\bmemeagent (.*)", blocks.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        offered = run(*words[: 1 + (words[0] in GROUPS)], "--help").out
        assert {w for w in words if w.startswith("--")} <= set(re.findall(r"--[\w-]+", offered))


@each_page
def test_links_and_pictures_lead_somewhere(page):
    source, dead = ROOT / page, []
    for link in re.findall(r'<\w[^>]*? (?:href|src|srcset)="(?!\w+:)([^"]*)"', rendered(source)):
        path, _, anchor = link.partition("#")
        target = source.parent / path if path else source
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(link)

    assert not dead


@each_page
def test_the_benchmarks_that_a_page_runs_exist(page):
    named = re.findall(r"-m benchmarks\.(\w+)", (ROOT / page).read_text("utf-8"))

    assert set(named) <= {path.stem for path in (ROOT / "benchmarks").iterdir()}
