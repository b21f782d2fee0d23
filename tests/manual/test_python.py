"""The examples of docs/python.md run, and it names the whole public API."""

import memeagent
from tests.fakes.manual import ROOT, follow
from tests.fakes.models import fake_models


def test_the_page(monkeypatch, capsys):
    with fake_models(["It teases people who dread a call."]) as models:
        monkeypatch.setenv("MEMEAGENT_BASE_URL", models.base_url)
        follow("docs/python.md", capsys)

    assert "dread a call" in models.chats[-1].text and "the lever" in models.chats[-1].text


def test_every_public_name_is_on_the_page():
    page = (ROOT / "docs" / "python.md").read_text("utf-8").replace("`memeagent.", "`")

    assert [name for name in memeagent.__all__ if f"`{name}`" not in page] == []
