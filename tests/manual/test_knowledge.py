"""The commands of docs/knowledge.md run, and print what the page shows."""

import re

import numpy as np

from tests.fakes.commands import run
from tests.fakes.manual import ROOT, follow
from tests.fakes.models import calls
from tests.fakes.wiki import Page, fake_wiki
from tests.tooling.library.helpers import WholeFigures
from tooling.vision.figures import Figure
from tooling.vision.pictures import load_picture

TROLLEY = "Trolley problem: a thought experiment in ethics."
GREEN = (98, 184, 76)


class KnowsTheFrog(WholeFigures):
    """Sees the library's picture of Gobble wherever there is much of his green."""

    def find(self, picture, panels=()):
        frog = load_picture(ROOT / "examples" / "library" / "gobble.png").convert("RGBA")
        return [
            Figure(one.box, frog) if _is_green(one.picture) else one
            for one in super().find(picture, panels)
        ]


def _is_green(picture):
    return (abs(np.asarray(picture, int)[..., :3] - GREEN).max(axis=2) < 12).mean() > 0.03


def rollout(chat):
    if "Gobble is a greedy frog" in chat.text:
        return {"explanation": "He will eat it all.", "sources": {"gobble": "a greedy frog"}}
    if not (found := re.findall(r"web-\w+", " ".join(chat.results))):
        return calls(("text_search", {"query": "Trolley problem"}))
    return {"explanation": "A call is dreaded.", "sources": {found[0]: TROLLEY}}


def test_the_page_can_be_followed(world, quick_embedders, monkeypatch, capsys):
    world.rollout, quick_embedders.figures = rollout, KnowsTheFrog()
    monkeypatch.delenv("TAVILY_API_KEY")
    monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)

    with fake_wiki([Page("Trolley problem", TROLLEY, TROLLEY), Page("Rex", "A dog.")]) as wiki:
        monkeypatch.setenv("MEMEAGENT_WIKIPEDIA_URL", wiki.url)
        follow("docs/knowledge.md", capsys, {"https://cast.example": wiki.url})

    assert "Rex" in run("library", "list", "--library", "lib").out
