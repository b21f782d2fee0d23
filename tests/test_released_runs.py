"""Work that an earlier release left unfinished goes on under this one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from guides.format import Guide, to_files
from guides.run.folder import read_history
from memeagent.starting_guides import STARTING_GUIDES, load_guides
from tests.fakes.world import LESSON, RIGHT, WRONG, draw

RELEASED = Path(__file__).parent / "formats" / "1" / "run"
LATEST = Path(__file__).parent / "formats" / "62681c6"
NEWER = "A rule of a newer release."


@pytest.fixture
def released(world, monkeypatch):
    """The stored run, its data, and packaged guides that have changed since."""
    world.data, world.validation = world.write("a", ["hard1"]), world.write("v", ["hard8"])
    shutil.copytree(RELEASED, world.folder / "learned.run")
    newer = replace(load_guides(), shared=Guide({"Principles": (NEWER,), "Examples": ()}))
    monkeypatch.setattr("memeagent.agent.agent.load_guides", lambda *folder: newer)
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


@pytest.fixture
def small(world):
    """The data of the runs that the release 62681c6 stored."""
    world.data, world.validation = world.write("a", ["hard1"]), world.write("v", ["hard8", "hard9"])
    return world


def test_a_finished_run_keeps_its_history_and_guides_and_makes_no_call(small):
    shutil.copytree(LATEST / "run", small.folder / "learned.run")
    shutil.copytree(LATEST / "guides", small.folder / "learned")
    stored, guides = read_history(LATEST / "run"), small.files()

    summary = small.adapt("--group-size", 1, "--json").json

    history = small.history()
    assert (history.baseline, history.epochs) == (stored.baseline, stored.epochs)
    assert history.usage == stored.usage and not small.server.chats
    assert {
        n: text for n, text in small.files().items() if n.endswith(".md")
    }.items() <= guides.items()
    # One of the two starting replies was empty, and counted as 0.
    assert (summary["validation"]["before"], summary["validation"]["after"]) == (1.5, 12)


def test_a_run_that_stopped_after_an_epoch_goes_on_from_that_epochs_guides(small):
    run = shutil.copytree(LATEST / "run", small.folder / "learned.run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["facts"]["epochs"] = 2
    (run / "run.json").write_text(json.dumps(manifest))

    small.adapt("--group-size", 1, "--epochs", 2)

    first, second = small.history().epochs
    assert first == read_history(LATEST / "run").epochs[0] and second.groups
    assert {LESSON in chat.system for chat in small.chats("rollout")} == {True}


def test_an_unfinished_run_of_a_text_only_model_resumes(small, monkeypatch):
    def action(chat):
        answer = {"explanation": RIGHT if LESSON in chat.system else WRONG}
        return {"thought": "", "action": {"name": "final_answer", "arguments": answer}}

    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    monkeypatch.setenv("MEMEAGENT_PROMPTED_TOOLS", "1")
    shutil.copytree(LATEST / "unfinished-text-only-run", small.folder / "learned.run")
    small.action, options = action, ("--group-size", 1, "--no-tracebuilder")

    assert "text_only was True" in small.adapt(*options, code=2).err
    summary = small.adapt(*options, "--text-only", "--json").json

    assert summary["edits_kept"] == 1
    assert summary["usage"]["calls"] == 7 + len(small.server.chats)


def test_a_picture_that_is_now_resized_in_another_way_is_still_the_runs_own(small):
    shutil.copytree(LATEST / "run", small.folder / "learned.run")
    Image.open("hard1.png").resize((1600, 1200), Image.Resampling.LANCZOS).save("hard1.png")
    assert "Resuming the run" in small.adapt("--group-size", 1).err

    shutil.copytree(LATEST / "run", small.folder / "other.run")
    draw("hard1.png", "another meme")
    assert "the data changed at hard1" in small.adapt("--group-size", 1, out="other", code=2).err


def test_a_run_for_a_policy_resumes_although_the_question_is_now_worded_otherwise(world):
    world.data, world.validation = world.write("a", ["hard1"]), world.write("v", ["hard8"])
    for path in (world.data, world.validation):
        path.write_text(path.read_text().replace('"language"', '"label": 1, "language"'))
    shutil.copytree(LATEST / "policy-run", world.folder / "learned.run")

    ran = world.adapt("--policy", "No jokes about colleagues.", "--group-size", 1)

    assert "Resuming the run" in ran.err and not world.server.chats
