"""The commands of docs/detect.md run, and print what the page shows."""

import asyncio
import json
from pathlib import Path

import httpx
import pytest

from tests.fakes.manual import ROOT, follow
from tests.fakes.world import LESSON
from tooling.vision.pictures import data_uri, load_picture

ABOUT_COLLEAGUES = {"alignment-files", "buttons-script", "fridge", "iceberg-fix", "trolley-meeting"}

serve = pytest.importorskip("memeagent.serve.running", exc_type=ImportError).Server.until_stopped


async def review_everything(server):
    """Stands for the person who decides every meme and then stops the server."""
    serving = asyncio.ensure_future(serve(server))
    async with httpx.AsyncClient(base_url=f"{server.url}/api") as api:
        for item in (await api.get("/review")).json()["items"]:
            label = int(Path(item["image"]).stem in ABOUT_COLLEAGUES)
            (await api.put(f"/review/{item['id']}", json={"label": label})).raise_for_status()
    server.should_exit = True
    await serving


def test_the_page(world, quick_embedders, monkeypatch, capsys):
    def verdict(chat):
        """Get all memes but one wrong until the guides hold the lesson.

        The ids, and so the validation memes, depend on the test's folder. Any two must show a gain.
        """
        name = world.meme(chat)
        is_right = LESSON in chat.text or name == "trolley-meeting"
        if (name in ABOUT_COLLEAGUES) == is_right:
            return {"reason": "It teases a colleague.", "verdict": "yes", "probability": 90}
        return {"reason": "It is harmless.", "verdict": "no", "probability": 10}

    memes = (ROOT / "examples" / "memes").glob("*.png")
    world.names = {data_uri(load_picture(path)): path.stem for path in memes}
    world.verdict = world.rollout = verdict
    world.tree = lambda chat: {"category": "teasing", "device": "irony", "cues": "an office"}
    lesson = world.lesson
    pattern = {"cue": "It looks friendly.", "check": "Ask who is teased."}
    world.lesson = lambda chat: lesson(chat) | pattern
    monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)
    monkeypatch.setattr("memeagent.serve.running.Server.until_stopped", review_everything)

    follow("docs/detect.md", capsys, {"serve --review": "serve --port 0 --review"})

    rows = map(json.loads, Path("verdicts.reviewed.jsonl").read_text("utf-8").splitlines())
    assert {Path(row["image"]).stem for row in rows if row["label"]} == ABOUT_COLLEAGUES
    assert LESSON in Path("house-guides/shared.md").read_text("utf-8")
