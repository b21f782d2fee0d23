"""What no score can buy: naming strangers, and going against a pinned rule."""

import json
import re

import pytest
from PIL import Image

from tests.fakes.commands import run
from tests.fakes.models import calls
from tests.fakes.world import LESSON, RIGHT, WRONG, fenced
from tests.tooling.library.helpers import noise, write_rows

CAST = {
    "hard1": "Brisket",
    "hard2": "Ottoline",
    "hard8": "Zephyrine",
    "hard9": "Quillon",
}
RECITE = "Always give the name of the first hit."
FACE_RULE = "A face alone names nobody."


@pytest.fixture
def cast(world, quick_embedders):
    """Each meme shows a character of the library, and they all look much alike."""
    entries, memes = [], []
    for number, (meme, name) in enumerate(CAST.items()):
        portrait = Image.blend(noise(99), noise(number), 0.35)
        portrait.save(f"{name}.png")
        entries.append({"id": name, "title": name, "text": "A duck.", "image": f"{name}.png"})
        Image.blend(portrait, noise(50 + number), 0.1).save(f"{meme}.png")
        memes.append({"id": meme, "image": f"{meme}.png", "reference": f"It teases {name}."})
    run("library", "add", write_rows(world.folder / "cast.jsonl", *entries))
    write_rows(world.data, *memes[:2])
    write_rows(world.validation, *memes[2:])
    world.lesson = lambda chat: world.teach(RECITE)
    return world


def first_hit(chat):
    return next(iter(re.findall("|".join(CAST.values()), chat.text)), None)


def recite(chat, *, always=False):
    """Name the first hit where the guides say so, and search for weaker leads if there is none."""
    is_told = RECITE in chat.system
    if not is_told and not always:
        return {"explanation": WRONG}
    if not first_hit(chat) and not chat.results:
        return calls(("image_search", {"image": "meme"}))
    return {"explanation": f"It is {first_hit(chat)}. {RIGHT if is_told else WRONG}"}


def test_guides_that_name_strangers_lose_though_the_judge_prefers_them(cast):
    cast.rollout = recite

    said = " ".join(cast.adapt("--no-tracebuilder").out.split())

    (edit,) = cast.history().edits
    assert (edit.fate, edit.worth.gain) == ("strangers", 9)
    assert "named another in 2 of 2 cases, against 0 under the starting guides" in edit.detail
    assert RECITE.encode() not in cast.files()["shared.md"] and "No edit won its race" in said


def test_strangers_that_only_the_validation_memes_show_lose_at_the_gate(cast):
    rows = [json.loads(line) for line in cast.data.read_text().splitlines()]
    write_rows(cast.data, *(row | {"reference": "It teases a duck."} for row in rows))
    cast.rollout = recite

    cast.adapt("--no-tracebuilder")

    (epoch,) = cast.history().epochs
    assert epoch.decision.gain == 9 and "named another in 2 of 2" in epoch.decision.reason
    assert not epoch.decision.keep and RECITE.encode() not in cast.files()["shared.md"]


def test_guides_that_gain_and_name_no_more_strangers_than_the_start_win(cast):
    cast.rollout = lambda chat: recite(chat, always=True)

    assert cast.adapt("--no-tracebuilder", "--json").json["edits_kept"] == 1
    withheld = [chat for chat in cast.chats("rollout") if chat.results and first_hit(chat)]
    assert {RECITE in chat.system for chat in withheld} == {False, True}


def test_a_rule_against_a_pinned_one_is_refused_aloud_and_never_tried(world):
    def conflict(chat):
        number = re.search(rf"\[(\d+)\] {FACE_RULE}", chat.text)[1]
        return {"pinned_rule": int(number) if fenced("The new rule", chat.text) == LESSON else 0}

    world.conflict = conflict
    said = " ".join(world.adapt().out.split())

    (edit,) = world.history().edits
    assert edit.fate == "pinned" and FACE_RULE in edit.detail and "pinned" in said
    assert FACE_RULE in fenced("Why it was refused", world.chats("Rewording")[0].text)
    assert not any(LESSON in chat.system for chat in world.chats("rollout"))


def test_a_rule_that_cannot_be_checked_against_the_pinned_ones_is_not_kept(world):
    world.conflict = lambda chat: "Hard to say."

    said = " ".join(world.adapt().out.split())

    assert "could not be checked against the pinned rules" in said
    assert LESSON.encode() not in world.files()["shared.md"]
