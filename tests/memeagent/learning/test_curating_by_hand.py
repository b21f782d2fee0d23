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
    lesson = world.teach("Guess freely, always.", LESSON)
    lesson["wordings"][0] |= {"action": action, "rules": [1]}
    world.lesson = lambda chat: lesson

    world.adapt("--guides", "mine")

    shared = load_guides("learned").shared
    assert [rule for _, rule in shared.rules] == [MINE, LESSON] and shared.pinned == {MINE}
    assert "a person has pinned the rule" in [edit.detail for edit in world.history().edits]
    assert f"(Principles; pinned) {MINE}" in world.told()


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


def append(name, line):
    with Path("learned", name).open("a") as file:
        file.write(f"{line}\n")


def edit_during_run(world, name, line):
    edits, usual = [(name, line)], world.lesson

    def lesson(chat):
        while edits:
            append(*edits.pop())
        return usual(chat)

    world.lesson = lesson


def test_a_rule_pinned_during_a_run_stays_and_other_edits_are_copied(world):
    edit_during_run(world, "tools/crop.md", f"- {MINE} <!-- pinned -->\n- Crop twice.")

    world.adapt()

    guides = load_guides("learned")
    assert MINE in guides.tools["crop"].pinned and LESSON in guides.prompt()
    (backup,) = Path("learned.run").glob("replaced-*")
    assert "Crop twice." in load_guides(backup).prompt() and "Crop twice." not in guides.prompt()


@pytest.mark.parametrize("then", ["rerun", "fresh", "restore"])
def test_a_rule_pinned_after_a_run_stays(world, then):
    world.adapt()
    shared = Path("learned/shared.md")
    shared.write_text(shared.read_text().replace(LESSON, f"{LESSON} <!-- pinned -->"))
    append("shared.md", f"- {MINE} <!-- pinned -->")

    if then == "restore":
        run("guides", "restore", "learned", "--epoch", 0)
    else:
        world.adapt(*(["--fresh"] if then == "fresh" else []))

    guides = load_guides("learned")
    assert {MINE, LESSON} <= guides.shared.pinned and guides.prompt().count(LESSON) == 1


def test_a_comment_is_copied_before_it_is_replaced(world):
    world.adapt()
    append("shared.md", "<!-- Ask Ana about this. -->")
    world.adapt()

    (backup,) = Path("learned.run").glob("replaced-*/shared.md")
    assert "Ask Ana" in backup.read_text()


def test_a_half_made_edit_is_left_alone_and_costs_no_call(world):
    edit_during_run(world, "shared.md", f"- {MINE} <!-- pinned")
    assert "never closed" in run(*world.command(), code=2).err
    calls = len(world.server.chats)

    shared = Path("learned/shared.md")
    shared.write_text(shared.read_text().removesuffix("\n") + " -->\n")
    world.adapt()

    guides = load_guides("learned")
    assert MINE in guides.shared.pinned and LESSON in guides.prompt()
    assert len(world.server.chats) == calls


def test_a_pin_taken_out_of_the_starting_guides_does_not_come_back(world):
    Path("mine").mkdir()
    for rule in (MINE, "Be brief."):
        Path("mine/shared.md").write_text(f"- {rule} <!-- pinned -->\n")
        world.adapt("--guides", "mine", "--fresh")

    assert load_guides("learned").shared.pinned == {"Be brief."}
