"""Work that an earlier release left unfinished goes on under this one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from guides.format import Guide, to_files
from guides.run.folder import read_history
from memeagent.datasets import read_dataset
from memeagent.starting_guides import STARTING_GUIDES, load_guides
from tests.fakes.world import LESSON, draw

RELEASED = Path(__file__).parent / "formats" / "1" / "run"
NEWER = "A rule of a newer release."


@pytest.fixture
def released(world, monkeypatch):
    """The stored run, its data, and packaged guides that have changed since."""
    world.data, world.validation = world.write("a", ["hard1"]), world.write("v", ["hard8"])
    shutil.copytree(RELEASED, world.folder / "learned.run")
    newer = replace(load_guides(), shared=Guide({"Principles": (NEWER,), "Examples": ()}))
    monkeypatch.setattr("memeagent.explanation.explainer.load_guides", lambda folder: newer)
    return world


@pytest.mark.slow
def test_a_released_run_resumes_under_the_starting_guides_that_it_stored(released):
    for _ in range(2):
        assert "Resuming the run" in released.adapt().err

    assert released.history().start == read_history(RELEASED).start
    assert all(NEWER not in chat.text for chat in released.server.chats)
    learned = load_guides(released.folder / "learned")
    assert LESSON in learned.prompt()
    assert to_files(learned)["tools/crop.md"] == read_history(RELEASED).start["tools/crop.md"]


def test_a_fresh_run_takes_the_new_starting_guides(released):
    released.adapt("--fresh")

    assert NEWER in released.history().start["shared.md"]


def test_guides_that_the_user_names_must_still_be_those_of_the_run(released):
    assert "the starting guides changed" in released.adapt("--guides", STARTING_GUIDES, code=2).err


def test_a_run_that_began_from_the_users_guides_does_not_pass_for_a_released_one(released):
    manifest = released.folder / "learned.run" / "run.json"
    manifest.write_text(manifest.read_text().replace("a3c22b19d527486a", "0" * 16))

    assert "the starting guides changed" in released.adapt(code=2).err


def test_a_row_is_dumped_as_released_for_an_evaluation_that_ignores_its_keys():
    draw("a.png", "a")
    row = {"image": "a.png", "reference": "Ha.", "name_keys": [["Bo"]], "fact_keys": [["knit"]]}
    Path("a.jsonl").write_text(json.dumps(row))
    [meme], [keyed] = read_dataset("a.jsonl").memes, read_dataset("a.jsonl", keyed=True).memes

    assert meme.model_dump_json() == (
        f'{{"id":"a.png","image":{json.dumps(str(meme.image))},"references":["Ha."],'
        '"background":[],"description":"","text":"","language":"","category":"","source":"",'
        '"label":null,"where":"a.jsonl, row 1"}'
    )
    assert '"name_keys":[["Bo"]]' in keyed.model_dump_json()
