"""Pinned rules, the origins of rules, and earlier epochs."""

from pathlib import Path

import pytest

from guides.format import from_files, to_files
from memeagent import load_guides
from tests.fakes.commands import run
from tests.fakes.world import LESSON

MINE = "Never guess who a private person is."


def test_a_pin_survives_saving_and_reaches_no_model(caplog):
    text = f"- Free.\n- {MINE}\n  Ever. <!--PINNED-->\n\n<!-- pinned -->\n"
    guides = from_files({"shared.md": text})

    assert guides.shared.pinned == {f"{MINE}\nEver."} and "line 5" in caplog.text
    assert from_files(to_files(guides)) == guides and "pinned" not in guides.prompt()


@pytest.mark.parametrize("action", ["delete", "modify"])
def test_the_curator_cannot_touch_a_pinned_rule(world, action):
    Path("mine").mkdir()
    Path("mine/shared.md").write_text(f"- {MINE} <!-- pinned -->\n")
    edits = iter([{"action": action, "rules": [1], "text": "Guess freely, always."}])
    usual = world.proposal
    world.proposal = lambda c: next(edits, usual(c)) if "edit the shared" in c.text else usual(c)

    world.adapt("--guides", "mine", "--batch-size", 1)

    shared = load_guides("learned").shared
    assert [rule for _, rule in shared.rules] == [MINE, LESSON] and shared.pinned == {MINE}
    assert "a person has pinned the rule" in [edit.detail for edit in world.history().edits]
    assert any(f"(Principles; pinned) {MINE}" in chat.text for chat in world.chats("Proposal"))


def test_each_rule_says_where_it_came_from(world):
    world.adapt()
    with Path("learned/shared.md").open("a") as file:
        file.write(f"- {MINE} <!-- pinned -->\n")

    found = {
        r["rule"]: r
        for r in run("guides", "show", "learned", "--origins", "--json").json["origins"]
    }
    said = run("guides", "show", "learned", "--origins").out

    assert (found[LESSON]["epoch"], found[LESSON]["examples"]) == (1, ["hard1"])
    assert (found[MINE]["origin"], found[MINE]["pinned"]) == ("person", True)
    assert found[load_guides().shared.rules[0][1]]["origin"] == "start"
    assert "Learned in epoch 1: It helps." in said and "+6.00 points on 3 paired" in said


def test_an_epoch_is_restored_and_no_edit_is_lost(world):
    world.adapt()
    learned = load_guides("learned")
    with Path("learned/shared.md").open("a") as file:
        file.write(f"- {MINE}\n")

    run("guides", "restore", "learned", "--epoch", 0)
    start = load_guides("learned")
    run("guides", "restore", "learned", "--epoch", 1)

    assert start == load_guides() and start.about["validation"]["after"] == 6
    assert (load_guides("learned"), load_guides("learned").about) == (learned, learned.about)
    (backup,) = Path("learned.run").glob("replaced-*")
    assert MINE in load_guides(backup).prompt()
    assert "Choose 0 to 1" in run("guides", "restore", "learned", "--epoch", 2, code=2).err
    assert "no run" in run("guides", "restore", backup, "--epoch", 0, code=2).err
