"""The pictures that the builder, the verifier and the curator are shown."""

import json

import pytest
from PIL import Image

from tests.fakes.commands import run
from tests.fakes.models import calls, error
from tests.fakes.world import RIGHT, World, draw
from tooling.vision.pictures import data_uri

SHEET = data_uri(Image.new("RGB", (96, 48), "teal"))
HIT = {"id": "d1", "title": "Brisket", "text": "A duck who stands for guidance."}
NO_VISION = error(400, "This is not a multimodal model")


@pytest.fixture
def alike(world, quick_embedders, monkeypatch):
    """After the agent's first search, the builder finds a look-alike, crops twice and names it."""

    async def image_search(context, image="meme", **_):
        pictures = [{"label": "the hits", "url": SHEET}]
        found = {"hits": [HIT], "leads": ["d1"], "pictures": pictures}
        return f"[d1] Brisket (look-alike)\n{HIT['text']}", found

    def plan(chat):
        crops = [("crop", {"box": [0, 0, side, side]}) for side in (400, 600)]
        return "done" if "Brisket" in chat.text else calls(("image_search", {}), *crops)

    def draft(chat):
        at = 2 if "No match" in chat.text else 1  # The published loop makes no first search.
        name = {"text": "It is Brisket.", "kind": "outside", "observation": at, "quote": "Brisket"}
        seen = {"text": "It is round.", "kind": "visible", "observation": at + 2}
        return {"answer": f"It is Brisket. {RIGHT}", "claims": [name, seen]}

    run("library", "add", draw(world.folder / "brisket.png", "brisket"))
    monkeypatch.setattr("tooling.tools.image_search.run", image_search)
    world.plan, world.draft = plan, draft
    return world


def labels(chat):
    """The text before each picture, up to its colon."""
    pairs = zip([{}, *chat.blocks], chat.blocks, strict=False)
    return [label.get("text", "").partition(":")[0] for label, b in pairs if "image_url" in b]


def refusing_pictures(world, kind, reply=NO_VISION):
    setattr(world, kind, lambda chat: reply if chat.urls else getattr(World, kind)(world, chat))


def objections(world):
    return " ".join(text for draft in world.history().groups[1].build.objections for text in draft)


@pytest.mark.slow
def test_the_builder_sees_every_observation_and_the_verifier_those_that_are_cited(alike):
    assert alike.adapt("--json").json["traces_built"] == 2

    draft, check = alike.chats("Draft")[0], alike.chats("Checks")[0]
    assert labels(draft) == ["", *(f"Picture from observation {n}" for n in (3, 4, 2))]
    assert labels(check)[1:] == ["Picture from observation 4", "Picture from observation 2"]
    assert check.text.startswith("You are a verifier.")
    assert "covers every panel" in alike.chats("plan")[0].text
    assert check.urls[-1] == SHEET
    assert "from leads alone" in check.text


@pytest.mark.slow
def test_under_a_low_limit_the_sheet_is_the_last_to_go(alike, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_MAX_IMAGES", "2")

    assert alike.adapt("--json").json["traces_built"] == 2
    assert all(chat.urls[1:] == [SHEET] for chat in alike.chats("Draft") + alike.chats("Checks"))
    # The agent takes built steps as it takes its own, whose pictures give way to later ones too.
    cut = [chat for chat in alike.server.chats if "left out to save room" in chat.text]
    assert all(chat.kind == "rollout" and chat.urls[0] in alike.names for chat in cut)


@pytest.mark.slow
def test_a_name_whose_sheet_no_claim_cites_is_sent_back(alike):
    named = alike.draft
    alike.draft = lambda chat: (
        named(chat)
        if "sent back" in chat.text
        else named(chat) | {"claims": named(chat)["claims"][1:]}
    )

    assert alike.adapt("--json").json["traces_built"] == 2
    assert "Cite that observation" in objections(alike)


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["no room", "no vision", "a limit of its own"])
def test_a_verifier_that_cannot_look_never_passes_a_look_alike(alike, monkeypatch, cause):
    if cause == "no room":
        monkeypatch.setenv("MEMEAGENT_MAX_IMAGES", "1")
    elif cause == "no vision":
        refusing_pictures(alike, "checks")
    else:
        full = error(400, "At most 1 image(s) may be provided")
        alike.checks = lambda chat: full if len(chat.urls) > 1 else World.checks(alike, chat)
    options = ("--verifier-model", "checker", "--json")
    summary = alike.adapt(*options).json

    assert summary["traces_built"] == 0
    assert '"Brisket" rests only on a lead in observation 2' in objections(alike)
    assert "Cite that observation" not in objections(alike)
    assert alike.adapt(*options).json == summary, "a replay must know that it could not look"


@pytest.mark.slow
def test_a_seeing_verifier_confirms_a_look_alike_for_a_text_only_agent(alike, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    alike.meme = lambda chat: "hard"
    alike.plan = lambda chat: "done" if "Brisket" in chat.text else calls(("image_search", {}))
    named = alike.draft
    alike.draft = lambda chat: named(chat) | {"claims": named(chat)["claims"][:1]}
    options = ("--text-only", "--builder-model", "strong", "--json")

    assert alike.adapt(*options, out="blind").json["traces_built"] == 0, "the agent verifies"
    assert not any(chat.urls for chat in alike.chats("Checks"))
    assert alike.adapt(*options, "--verifier-model", "strong").json["traces_built"] == 2
    assert alike.chats("Checks")[-1].urls[1:] == [SHEET]
    assert not alike.chats("Draft")[-1].urls


@pytest.mark.slow
def test_the_curator_sees_a_few_memes_with_their_crops_and_sheets(alike):
    alike.data = alike.write("many", [f"hard{number}" for number in range(10, 15)])
    alike.adapt()

    (chat,) = alike.chats("Lesson")
    assert [label.partition(",")[0] for label in labels(chat)] == [f"Case {n}" for n in "1112223"]
    assert labels(chat)[:3] == [
        "Case 1, the task",
        "Case 1, from image_search",
        "Case 1, from crop",
    ]
    assert [alike.names[url] for url in chat.urls[::3]] == ["hard10", "hard11", "hard12"]
    assert chat.urls[1::3] == [SHEET, SHEET]


@pytest.mark.slow
def test_the_published_curator_sees_a_few_memes_with_their_crops_and_sheets(alike):
    alike.data = alike.write("many", [f"hard{number}" for number in range(10, 15)])
    alike.adapt("--preset", "paper")

    (chat,) = [c for c in alike.chats("Proposal") if "guide to `image_search`" in c.text]
    assert [label.partition(",")[0] for label in labels(chat)] == [f"Case {n}" for n in "11122233"]
    assert labels(chat)[:2] == [
        "Case 1, the task",
        "Case 1, built trace, round 1, from image_search",
    ]
    assert [alike.names[url] for url in chat.urls[::3]] == ["hard10", "hard11", "hard12"]
    assert chat.urls.count(SHEET) == 3
    others = [c for c in alike.chats("Proposal") if "The pictures above" not in c.text]
    assert len(others) == 2, "the shared guide's and text_search's"
    assert not any(c.urls for c in others)


@pytest.mark.slow
@pytest.mark.parametrize("reply", [NO_VISION, error(400, "Bad content")])
def test_a_curator_without_vision_still_teaches(alike, reply):
    refusing_pictures(alike, "lesson", reply)

    assert alike.adapt("--curator-model", "reader", "--json").json["edits_kept"] == 1
    assert [edit.fate for edit in alike.history().edits] == ["kept"]
    assert "The pictures above" not in alike.chats("Lesson")[-1].text


@pytest.mark.slow
def test_only_the_journal_stores_the_pictures_of_tools(alike):
    alike.adapt()
    run("report", "learned")
    files, sheet = alike.files("learned.run"), SHEET.encode()

    assert [name for name, content in files.items() if sheet in content] == ["journal.sqlite"]
    assert b"pictures_key" not in files["history.json"]


@pytest.mark.slow
def test_a_resumed_run_sends_the_prompts_of_an_unbroken_one(alike):
    def sent():
        bodies = sorted(json.dumps(chat.messages) for chat in alike.server.chats)
        alike.server.chats.clear()
        return bodies

    alike.adapt(out="whole")
    whole = sent()
    for cap in range(20, len(whole) + 6, 6):
        alike.adapt("--max-calls", cap)

    assert sent() == whole
