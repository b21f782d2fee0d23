"""The pages on teaching an agent, on guides and on scores can be followed."""

import json
from pathlib import Path

import pytest

from memeagent import load_guides
from tests.fakes.learner import LESSON, Pupil
from tests.fakes.manual import follow
from tests.fakes.models import MODEL, fake_models
from tests.fakes.world import RIGHT
from tests.test_example_programs import solve

pytestmark = pytest.mark.slow


def test_an_agent_is_taught_and_its_guides_are_exported(monkeypatch, capsys):
    with fake_models(
        Pupil(solve, ("query", {"sql": "SELECT * FROM notes"}), "Prices are in cents.")
    ) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        ours = {'"MODEL"': repr(MODEL), "http://localhost:8000/v1": server.base_url}
        follow("docs/learn.md", capsys, ours)

    assert LESSON in load_guides("log-guides").prompt()
    assert LESSON in json.loads(Path("agent.json").read_text("utf-8"))["system_prompt"]


def test_guides_are_shown_and_restored(world, capsys):
    world.adapt()

    follow("docs/guides.md", capsys)


def test_two_evaluations_are_compared(world, monkeypatch, capsys):
    world.rollout = lambda chat: {"explanation": RIGHT}
    monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)

    follow("docs/eval.md", capsys)

    assert RIGHT in Path("scores.html").read_text("utf-8")
