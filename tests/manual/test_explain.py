"""The commands of docs/explain.md run, and print what the page shows."""

import re
from pathlib import Path

import pytest

from tests.fakes.manual import follow
from tests.fakes.models import calls, fake_models
from tests.fakes.wiki import Page, fake_wiki

pytestmark = pytest.mark.slow

TROLLEY = "Trolley problem: a thought experiment in ethics."


def agent(chat):
    if "[gobble]" in chat.text:
        sources = {"gobble": "steals and eats other people's lunches"}
    elif not chat.results and "image_search" not in chat.tools:
        return calls(("text_search", {"query": "Trolley problem"}))
    else:
        sources = dict.fromkeys(re.findall(r"web-\w+", chat.text), "a thought experiment in ethics")
    return {"summary": "It teases.", "explanation": "It exaggerates a habit.", "sources": sources}


def test_the_page(quick_embedders, monkeypatch, capsys):
    with (
        fake_models(agent) as models,
        fake_wiki([Page("Trolley problem", TROLLEY, TROLLEY)]) as wiki,
    ):
        monkeypatch.setenv("MEMEAGENT_BASE_URL", models.base_url)
        monkeypatch.setenv("MEMEAGENT_WIKIPEDIA_URL", wiki.url)
        follow("docs/explain.md", capsys)

    assert any("My boss" in chat.text and "aimed at me" in chat.text for chat in models.chats)
    assert len(Path("results.jsonl").read_text("utf-8").splitlines()) == 10
