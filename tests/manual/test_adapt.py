"""The README and the page on `adapt`, followed from top to bottom."""

import json
from pathlib import Path

import pytest

from tests.fakes.browser import browser, decide, served
from tests.fakes.commands import Ran, run
from tests.fakes.manual import follow
from tests.fakes.models import calls
from tests.fakes.world import LESSON, RIGHT, WRONG


@pytest.fixture(autouse=True)
def pupil(world, quick_embedders, monkeypatch):
    def rollout(chat):
        if not chat.results:
            return calls(("text_search", {"query": "lighthouse"}))
        return {"explanation": RIGHT if LESSON in chat.system else WRONG}

    world.rollout = rollout
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)


def reviewing(*arguments):
    """Run a command. At the review page, accept every draft."""
    if arguments[0] != "serve":
        return run(*arguments)
    drafts = Path(arguments[-1])
    with served([], review=drafts) as server, browser() as page:
        page.goto(server.url)
        decide(page, "a" * len(drafts.read_text("utf-8").splitlines()))
        page.locator("#command").wait_for()
    return Ran(0, "", "")


def test_the_readme(capsys):
    follow("README.md", capsys)

    assert LESSON in Path("my-guides/shared.md").read_text("utf-8")


def test_the_page_on_adapt(capsys):
    follow("docs/adapt.md", capsys, run=reviewing)

    for folder in ("my-guides", "drafts-guides"):
        assert LESSON in Path(folder, "shared.md").read_text("utf-8")
        assert json.loads(Path(f"{folder}.run", "test.json").read_text("utf-8"))["after"]
