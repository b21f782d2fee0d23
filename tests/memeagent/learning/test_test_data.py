"""`adapt --test`: the starting and the learned guides, scored on memes that chose nothing."""

import json
import shutil

import pytest
from PIL import Image

import memeagent
from tests.fakes.browser import browser
from tests.fakes.commands import run
from tests.fakes.models import error
from tests.fakes.world import LESSON, RIGHT, WRONG, canary

NEW = ("easy20", "hard20", "hard21")
SCORES = {"n": 3, "before": 6, "after": 12, "gain": 6, "interval": [0, 9], "unscored": 0, "seen": 0}


@pytest.fixture
def test_data(world):
    return world.write("test", NEW)


def about_the_test(world):
    return [
        chat
        for chat in world.server.chats
        if any(world.names.get(url) in NEW for url in chat.urls)
        or any(name in chat.text for name in NEW)
    ]


def test_the_gain_is_in_the_summary_the_terminal_and_the_page(world, test_data):
    summary = world.adapt("--test", test_data, "--json").json
    said = world.adapt("--test", test_data).out

    assert summary["test"] == SCORES
    assert summary["usage"]["calls"] == len(world.server.chats)
    assert "6.00 → 12.00 of 15, a gain of +6.00 [+0.00, +9.00], n = 3" in said
    assert "may be noise" in said and "evaluate them on other data" not in said
    with browser() as page:
        page.goto(f"{(world.folder / 'learned.run/report.html').as_uri()}#t2")
        assert "a gain of +6.00 [+0.00, +9.00], n = 3" in page.inner_text("#test")
        assert "On test data that chose nothing" in page.inner_text("header")
        before, after = page.locator("#t2 .attempt").all_inner_texts()
        assert WRONG in before and RIGHT in after


def test_it_chooses_nothing_and_only_the_agent_and_the_judge_see_it(world, test_data):
    assert world.adapt("--json", out="plain").json["test"] is None
    world.adapt("--test", test_data)

    assert world.files() == world.files("plain")
    chats = about_the_test(world)
    assert {chat.kind for chat in chats} == {"rollout", "Scores"}
    assert sum(chat.kind == "Scores" for chat in chats) == 6
    assert not any("zqv" in chat.text for chat in chats if chat.kind == "rollout")


def test_adding_it_to_a_finished_run_pays_only_for_the_test_and_only_once(world, test_data):
    world.adapt()
    world.server.chats.clear()

    assert world.adapt("--test", test_data, "--json").json["test"] == SCORES
    assert world.server.chats == about_the_test(world) and len(world.server.chats) == 18
    assert world.adapt("--test", test_data, "--json").json["test"] == SCORES
    assert len(world.server.chats) == 18


def test_guides_that_did_not_change_are_scored_once(world, test_data):
    world.lesson = lambda chat: world.teach()

    assert "6.00 of 15 under the starting guides, n = 3" in world.adapt("--test", test_data).out
    assert len(about_the_test(world)) == 9


def test_a_share_is_held_out_of_one_file_and_can_be_a_setting(world, monkeypatch):
    names = [f"hard{number}" for number in range(30, 40)]
    monkeypatch.setenv("MEMEAGENT_TEST", "30%")

    learned = memeagent.adapt(
        world.write("all", names), "learned", base_url=world.server.base_url, epochs=1, group_size=1
    )

    used, tested = (
        {row["task"]["id"] for row in json.loads((learned.run / name).read_text())["examples"]}
        for name in ("examples.json", "test.json")
    )
    assert (len(used), len(tested), used | tested) == (7, 3, set(names))
    assert (learned.summary["test"]["n"], learned.summary["test"]["gain"]) == (3, 9)


def test_a_share_cannot_be_taken_from_what_a_run_has_learned_from(world):
    world.adapt()

    said = " ".join(world.adapt("--test", "30%", code=2).err.split())
    assert "held out for the test was none and is now 30%" in said and "--fresh" in said


@pytest.mark.parametrize(
    ("given", "said"),
    [
        *((share, "such as 30%") for share in ("0%", "100%", "-5%", "30", "0.3")),
        ("90%", "too few examples"),
        ("missing.jsonl", "missing.jsonl"),
        ("adapt.jsonl", "every test example"),
        ("validation.jsonl", "every test example"),
    ],
)
def test_a_test_that_cannot_be_fair_is_refused_before_any_call(world, given, said):
    assert said in " ".join(world.adapt(f"--test={given}", code=2).err.split())
    assert not world.server.chats


def test_copies_of_what_is_learned_from_are_left_out_and_a_shared_id_is_not(world, test_data):
    Image.open("hard8.png").resize((320, 240)).save("copy.jpg", quality=90)
    rows = [json.loads(line) for line in test_data.read_text().splitlines()]
    rows[0]["id"] = "easy1"
    rows += [
        rows[1] | {"id": "a", "image": "hard1.png"},
        rows[1] | {"id": "b", "image": "copy.jpg"},
    ]
    test_data.write_text("\n".join(map(json.dumps, rows)))

    ran = world.adapt("--test", test_data, "--json")

    assert ran.json["test"] == SCORES | {"seen": 2}
    assert "shows the same picture as" in ran.err


def test_what_the_starting_guides_were_learned_from_is_left_out_too(world):
    world.adapt(out="first")
    world.data, world.validation = world.write("more", ["hard40"]), world.write("held", ["hard41"])

    test = world.write("test", ["hard1", "hard20"])
    summary = world.adapt("--guides", "first", "--test", test, "--json").json

    assert (summary["test"]["n"], summary["test"]["seen"]) == (1, 1)
    assert len(memeagent.load_guides("learned").about["learned_from"]["pictures"]) == 8


@pytest.mark.parametrize("role", ["rollout", "scores"])
def test_an_outage_is_no_zero_and_the_same_command_tries_it_again(world, test_data, role):
    def down(chat):
        return canary("hard20") in chat.text or "hard20" in map(world.names.get, chat.urls)

    sound = getattr(world, role)
    setattr(world, role, lambda chat: error(503, "Down") if down(chat) else sound(chat))
    first = world.adapt("--test", test_data, "--json").json["test"]
    setattr(world, role, sound)
    world.server.chats.clear()

    assert (first["n"], first["unscored"], first["before"], first["after"]) == (2, 1, 7.5, 12)
    assert world.adapt("--test", test_data, "--json").json["test"] == SCORES
    assert len(world.server.chats) == {"rollout": 6, "scores": 2}[role]


def test_a_server_that_goes_down_in_the_test_stops_the_run_and_it_resumes(world, test_data):
    world.adapt()
    sound, world.rollout = world.rollout, lambda chat: error(503, "Down")

    assert "The same command resumes" in world.adapt("--test", test_data, code=1).err
    world.rollout = sound
    summary = world.adapt("--test", test_data, "--json").json
    assert (summary["test"], summary["stopped"]) == (SCORES, None)


def test_a_test_of_which_nothing_is_scored_fails_the_command(world):
    world.adapt()
    world.scores = lambda chat: "No verdict."

    assert "not scored" in world.adapt("--test", world.write("test", ["hard20"]), code=1).out


def test_the_caps_hold_for_the_test_too(world, test_data):
    early = world.adapt("--test", test_data, "--max-calls", 12, "--json").json
    assert (early["test"]["n"], early["test"]["gain"], about_the_test(world)) == (0, None, [])

    cap = world.adapt("--json").json["usage"]["calls"] + 5
    capped = world.adapt("--test", test_data, "--max-calls", cap, "--json").json
    assert "cap on calls" in capped["stopped"] and len(world.server.chats) <= cap
    assert world.adapt("--test", test_data, "--json").json["test"] == SCORES
    assert len(about_the_test(world)) == 18


def test_a_dry_run_counts_it(world, test_data):
    plain = world.adapt("--dry-run", "--json").json
    tested = world.adapt("--dry-run", "--test", test_data, "--json").json

    more = {r: tested["worst"][r]["calls"] - plain["worst"][r]["calls"] for r in plain["worst"]}
    assert (more["agent"], more["judge"], more["curator"]) == (2 * 3 * 6, 2 * 3, 0)
    assert "3 for the test" in world.adapt("--dry-run", "--test", test_data).out
    assert not world.server.chats


def test_a_moved_guides_folder_still_tells_seen_memes_from_unseen(world):
    world.adapt()
    shutil.copytree("learned", "shipped")
    shutil.rmtree("learned.run")
    data = world.write("mixed", ["hard1", "easy8", "hard20"])
    options = ("eval", data, "--base-url", world.server.base_url, "--against", "start")

    ran = run(*options, "--guides", "shipped", "--json", "--out", "rows.jsonl")

    assert "learned from 2 of these 3" in " ".join(ran.err.split())
    assert (ran.json["seen"]["n"], ran.json["unseen"]["n"]) == (2, 1)
    assert ran.json["seen"]["difference"]["scores"]["total"] == 4.5
    assert ran.json["unseen"]["difference"]["scores"]["total"] == 9
    assert "unseen: difference" in run(*options, "--guides", "shipped").out
    assert "seen" not in run(*options, "--json").json
    run("report", "rows.jsonl")
    with browser() as page:
        page.goto((world.folder / "rows.html").as_uri())
        assert "on unseen memes\nshipped: +9.00 a meme (n = 1)" in page.inner_text("header")
        page.select_option("#only", "seen")
        assert page.locator(".group:visible").count() == 2
    shipped = "".join(content.decode() for content in world.files("shipped").values())
    assert LESSON in shipped and "hard1" not in shipped and "zqv" not in shipped
