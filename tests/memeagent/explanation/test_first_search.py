"""The search before the first model call, and what the first request tells the model."""

import json
import re

import pytest

from memeagent import load_guides
from tests.fakes.commands import run
from tests.fakes.models import calls, error, fake_models
from tests.fakes.serpapi import fake_serpapi
from tests.fakes.world import draw

FACT = "Dotty hoards every spoon in the office."
ANSWER = {"explanation": "Dotty took them.", "verdict": "no", "reason": "Kind."}
TOOLS = {"text_search", "image_search", "crop"}


@pytest.fixture
def library(meme, quick_embedders, monkeypatch):
    """A library with a copy of the meme, whose fact lies far into its entry."""
    text = f"{'Dotty is made of dots. ' * 40}{FACT}"
    row = {"id": "dotty", "title": "Dotty", "kind": "character", "image": meme.name, "text": text}
    meme.with_name("cast.jsonl").write_text(json.dumps(row))
    run("library", "add", "cast.jsonl")
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)


def command(*arguments, script=(ANSWER,), **options):
    with fake_models(script, **options) as server:
        return run(*arguments, "--base-url", server.base_url, "--json"), server.chats


def test_one_call_has_the_copy_with_its_whole_entry_and_the_search_is_a_step(meme, library):
    ran, (chat,) = command("explain", meme)

    assert "[dotty] Dotty (library; copy" in chat.text and FACT in chat.text
    assert set(chat.tools) == TOOLS and len(chat.urls) == 1
    assert [(s["tool"], s["arguments"]) for s in ran.json["steps"]] == [
        ("image_search", {"image": "meme"})
    ]
    assert 'image_search("meme") → Dotty' in ran.err
    assert "a library of 1 character entry (with pictures); no web" in chat.system


@pytest.mark.parametrize("method", ["direct", "agent"])
def test_detect_has_it_too(meme, library, method):
    _, (chat,) = command("detect", meme, "--task", "humour", "--method", method)

    assert FACT in chat.text


@pytest.mark.parametrize(
    "job",
    [
        ("explain", "--no-search-first"),
        ("explain", "--method", "direct"),
        ("detect", "--task", "humour", "--no-search-first"),
    ],
)
def test_it_can_be_turned_off(meme, library, job):
    _, (chat,) = command(*job, meme)

    assert "Dotty" not in chat.text


@pytest.mark.parametrize(("flags", "rounds"), [((), [0, 1]), (("--preset", "paper"), [1])])
def test_adapt_and_eval_search_first_unless_they_follow_the_paper(world, library, flags, rounds):
    world.adapt(*flags)
    run("eval", world.validation, "--base-url", world.server.base_url, "--out", "o.jsonl", *flags)

    assert [step.round for step in world.history().baseline["easy8"].trace.steps] == rounds
    row = json.loads(world.folder.joinpath("o.jsonl").read_text().splitlines()[0])
    assert [step["round"] for step in row["steps"]] == rounds


def test_an_unknown_picture_is_said_to_be_and_the_model_keeps_all_its_rounds(library):
    def script(chat):
        search = ("text_search", {"query": f"dots {len(chat.results)}"})
        return ANSWER if chat.body.get("tool_choice") == "none" else calls(search)

    ran, chats = command("explain", draw("other.png", "other"), "--max-rounds", 2, script=script)

    assert "No match" in chats[0].text and "Dotty" not in chats[0].text
    assert [step["tool"] for step in ran.json["steps"]] == ["image_search", *["text_search"] * 2]


def test_no_picture_is_uploaded_until_the_model_asks(meme, library, monkeypatch):
    with fake_serpapi() as lens:
        monkeypatch.setenv("SERPAPI_API_KEY", "key")
        monkeypatch.setenv("MEMEAGENT_SERPAPI_URL", lens.url)
        command("explain", meme, "--upload-images")
        assert not lens.requests
        command("explain", meme, "--upload-images", script=[calls(("image_search", {})), ANSWER])
        assert lens.requests


@pytest.mark.parametrize(
    ("flags", "has_web"),
    [((), False), ((), True), (("--text-only",), True), (("--method", "direct"), True)],
)
def test_the_request_names_no_tool_that_it_does_not_offer(meme, request, flags, has_web):
    if has_web:
        request.getfixturevalue("web")
    _, (chat,) = command("explain", meme, *flags)

    named = set(re.findall("|".join(TOOLS), chat.text + json.dumps(chat.body.get("tools"))))
    assert named == set(chat.tools) != TOOLS


def test_the_rules_on_names_are_pinned_and_name_no_tool():
    guides = load_guides()
    pinned = " ".join(guides.shared.pinned | guides.tools["image_search"].pinned)

    assert all(subject in pinned for subject in ("face", "private person", "suspect", "weak lead"))
    assert not any(tool in pinned for tool in TOOLS)


@pytest.mark.parametrize(("model", "marked"), [("anthropic/claude-sonnet", True), ("gpt", False)])
def test_the_fixed_prefix_is_marked_where_caching_needs_that(meme, model, marked):
    _, (first, second) = command("explain", meme, draw("other.png", "other"), "--model", model)

    assert first.system == second.system
    assert ('"cache_control": {"type": "ephemeral"}' in json.dumps(first.system)) == marked


def test_a_gateway_that_refuses_the_mark_gets_the_prompt_without(meme):
    def script(chat):
        is_marked = not isinstance(chat.system, str)
        return error(400, "Unknown field cache_control") if is_marked else ANSWER

    ran, chats = command("explain", meme, "--model", "claude", script=script)

    assert ran.json["explanation"] == ANSWER["explanation"] and len(chats) == 2
