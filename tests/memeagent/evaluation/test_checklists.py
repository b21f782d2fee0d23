"""Rows with a checklist. They are invented, in the shape of MemeBench, and come from a fake hub."""

import csv
import json
import re
from itertools import chain
from pathlib import Path

import pytest

from benchmarks import paper
from guides.run.leaks import KnownAnswers
from memeagent.datasets import read_dataset
from memeagent.learning.adapt import VOCABULARY
from memeagent.references import full_reference
from tests.fakes.commands import run
from tests.fakes.hub import fake_hub
from tests.fakes.world import LESSON, RIGHT, WRONG, canary, draw, fenced
from tooling.vision.pictures import data_uri, load_picture
from tracebuilder.runtime.errors import SetupError
from tracebuilder.traces import Example, Task

NAMES = ("easy1", "hard1", "hard2", "hard3", "hard4", "hard5")
CHECKLIST = {
    "visual": ["Sees the <tower>.", "Sees the <gulls>."],
    "identity": ["Names the <keeper> as Ottoline Brack."],
    "knowledge": ["Knows of the <storm>.", "Knows of the <wreck>."],
    "reasoning": ["Says that the joke is about <guidance>."],
}
EVERYTHING = f"{RIGHT} tower gulls keeper storm wreck"


def row(number, name):
    path = f"images/image_{number:04}.png"
    return {
        "id": number,
        "file_name": path,
        "image_path": path,
        "checked_gt": f"The meme teases a sailor, {canary(name)}.",
        "meta": {"language": "en", "domain": "Games", "meme_type": "pun", "structure": "single"},
        "moderation": {"status": "safe for all readers"},
        "visual": {"ocr": None if number == 1 else f"caption of {name}"},
        "identity": {"entities": [{"name": "A sailor"}]},
        "knowledge": {"facts": ["Ships steer by lights."]},
        "reasoning": {"trigger": "A light", "reference": "An old song", "logic_detail": None},
        "eval_checklist": CHECKLIST,
    }


def decide(chat):
    """Pass each item whose word in angle brackets is in the explanation."""
    items = re.findall(r"^(\d+)\. .*‹(\w+)>", fenced("The checklist", chat.text), re.M)
    answer = fenced("The explanation", chat.text)
    return {"items": [{"item": int(n), "reason": "So.", "passed": w in answer} for n, w in items]}


@pytest.fixture
def address(world, monkeypatch, tmp_path):
    rows = [row(number, name) for number, name in enumerate(NAMES, 1)]
    files = {"metadata.jsonl": rows, "bench_v1.json": json.dumps(rows)}
    for one, name in zip(rows, NAMES, strict=True):
        picture = draw(tmp_path / "drawn.png", name)
        world.names[data_uri(load_picture(picture))] = name
        files[one["image_path"]] = picture.read_bytes()
    rollout, world.checklist = world.rollout, decide
    world.rollout = lambda chat: (
        {"explanation": EVERYTHING} if (said := rollout(chat)) == {"explanation": RIGHT} else said
    )
    monkeypatch.setenv("MEMEAGENT_BASE_URL", world.server.base_url)
    with fake_hub(monkeypatch, tmp_path / "cache") as hub:
        yield hub.publish("lab/bench", files)


def answering(world, *answers):
    world.rollout = lambda chat: {"explanation": answers[NAMES.index(world.meme(chat))]}


def saved(path="rows.jsonl"):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def test_the_scores_of_three_rows_are_those_worked_out_apart(world, address):
    answering(
        world,
        "tower gulls keeper storm wreck guidance",
        "tower keeper storm wreck guidance",
        "tower gulls storm guidance",
    )
    summary = run("eval", address, "--limit", 3, "--json", "--out", "rows.jsonl").json

    names = (*CHECKLIST, "checklist_score", "overall_correctness", "complete_vikr", "item_share")
    expected = [
        (1, 1, 1, 1, 4, 1, 1, 6 / 6),
        (0, 1, 1, 1, 3, 1, 0, 5 / 6),  # Only a visual item is missed, so it is still correct.
        (1, 0, 0, 1, 2, 0, 0, 4 / 6),  # One of two items does not earn a dimension.
    ]
    means = (0.667, 0.667, 0.667, 1, 3, 0.667, 0.333, 0.833)
    assert [one["checklist"]["scores"] for one in saved()] == [
        pytest.approx(dict(zip(names, scores, strict=True))) for scores in expected
    ]
    assert summary["checklist"]["scores"] == dict(zip(names, means, strict=True))
    assert [one["scores"]["fake-vl"]["total"] for one in saved()] == [15, 14.167, 3.333]
    assert [item["passed"] for item in saved()[2]["checklist"]["items"]] == [1, 1, 0, 1, 0, 1]
    assert summary["checklist"]["by_category"]["Games"]["n"] == 3
    assert not any(chat.urls for chat in world.chats("Checklist"))


def test_guides_are_learned_from_failed_items_which_never_reach_the_agent(world, address):
    learned = run("adapt", address, "--out", "learned", "--epochs", 1, "--group-size", 2, "--json")
    compared = ("eval", address, "--guides", "learned", "--against", "start")
    checklist = run(*compared, "--json", "--report", "scores.html").json["checklist"]

    assert learned.json["validation"]["after"] == 15
    assert LESSON in world.files()["shared.md"].decode()
    assert checklist["scores"]["overall_correctness"] == 1
    assert checklist["difference"]["scores"]["overall_correctness"] == round(5 / 6, 3)
    told = "Failed 6 of 6 items:\nidentity: Names the ‹keeper> as Ottoline Brack."
    assert any(told in chat.text for chat in world.chats("Lesson"))
    seen = [json.dumps(chat.body) for chat in world.chats("rollout")]
    for text in (*seen, *map(bytes.decode, world.files().values())):
        assert not re.search("Ottoline|gulls>|zqv|old song", text)
    assert "Ottoline Brack" in Path("scores.html").read_text("utf-8")
    assert "overall_correctness" in run(*compared).out


def test_a_rule_that_copies_an_item_is_refused_as_a_leak(world, address):
    world.lesson = lambda chat: world.teach("When a tower is shown, think of Ottoline Brack.")
    run("adapt", address, "--out", "learned", "--epochs", 1, "--group-size", 2)

    leaks = [edit.detail for edit in world.history().edits if edit.fate == "leak"]
    assert leaks == ['"Ottoline" comes from a reference; "Brack" comes from a reference']
    assert "Ottoline" not in world.files()["shared.md"].decode()


def test_the_verbs_that_open_items_are_not_taken_for_names():
    items = {"identity": ["Identifies Ottoline", "Recognizes her coat"], "visual": ["Describes it"]}
    meme = read([{"image": "image_0002.png", "reference": "A joke.", "checklist": items}])
    example = Example(task=Task(id="1", content=[]), reference=full_reference(meme))
    known = KnownAnswers([example], VOCABULARY, read=True)

    assert not any(known.found_in("Describe each figure, and identify it once you recognize it."))
    assert set(known.found_in("It may be Ottoline.")) == {"Ottoline"}


@pytest.mark.parametrize(
    ("spoil", "left_out"),
    [
        (lambda items: items[:4], "5, 6"),
        (lambda items: [one | {"item": one["item"] - 1} for one in items], "6"),
        (lambda items: [*items, {"item": 2, "passed": False}], "2"),
        (lambda items: [*items[:5], {"item": 6, "passed": None}], "6"),
    ],
)
def test_a_checklist_answered_in_part_is_unscored_and_tried_again(world, address, spoil, left_out):
    answering(world, EVERYTHING, f"{EVERYTHING} again")
    world.checklist = lambda chat: {
        "items": (spoil if "wreck again" in chat.text else list)(decide(chat)["items"])
    }
    first = run("eval", address, "--limit", 2, "--json")

    assert f"only in part: of the items 1 to 6, it left out {left_out}. " in first.err
    for figures, score in ((first.json, "total"), (first.json["checklist"], "checklist_score")):
        assert figures["unscored"] == 1
        assert figures["scores"][score] == {"total": 15, "checklist_score": 4}[score]
    world.checklist, asked = decide, len(world.chats("Checklist"))
    assert run("eval", address, "--limit", 2, "--json").json["checklist"]["unscored"] == 0
    assert len(world.chats("Checklist")) == asked + 1


def test_adapt_takes_no_checklist_answered_in_part_for_a_failure(world, address):
    world.checklist = lambda chat: {
        "items": decide(chat)["items"][
            : 6 if RIGHT in chat.text.split("The explanation:")[1] else 3
        ]
    }
    summary = run("adapt", address, "--out", "learned", "--epochs", 1, "--json").json

    attempts = [attempt for group in world.history().groups for attempt in group.attempts]
    assert {attempt.total for attempt in attempts} <= {15, None}
    assert all("only in part" in one.failure for one in attempts if one.total is None)
    assert summary["unscored"] > 0
    assert summary["all_failure_groups"] == 0


def test_a_judge_that_is_told_what_it_left_out_may_finish(world, address):
    world.checklist = lambda c: {"items": decide(c)["items"][: 6 if "out 6" in c.text else 5]}

    assert run("eval", address, "--limit", 1, "--json").json["scores"] == {"total": 15}


def test_an_empty_answer_fails_every_item(world, address):
    world.rollout = lambda chat: ""
    summary = run("eval", address, "--limit", 1, "--json").json

    assert summary["scores"] == {"total": 0}
    assert {*summary["checklist"]["scores"].values()} == {0}


def test_with_two_judges_both_must_pass_an_item(world, address):
    def disagreeing(chat):
        failed = {"kind": 1, "harsh": 3}[chat.body["model"]]
        return {"items": [{"item": n, "passed": n != failed} for n in range(1, 7)]}

    world.checklist = disagreeing
    judges = ("--judge-model", "kind", "--judge-model", "harsh")
    summary = run("eval", address, "--limit", 1, "--json", *judges).json

    assert summary["checklist"]["judges"] == ["kind", "harsh"]
    assert summary["checklist"]["scores"]["checklist_score"] == 2


def test_an_empty_column_name_gives_the_papers_three_scores(world, address):
    answering(world, WRONG)
    summary = run("eval", address, "--limit", 1, "--json", "--column", "checklist=").json

    assert (summary["scores"]["story"], summary["checklist"]) == (1, None)


def test_the_papers_tables_come_from_one_address(school, address, monkeypatch, capsys):
    monkeypatch.setattr(paper, "memeagent", lambda *arguments: run(*arguments, "--json").json)
    sizes = "--adapt-size 2 --validation-size 2 --epochs 1 --group-size 2 --data-sizes 1"
    paper.main([address, *sizes.split(), "--group-sizes"])
    lines = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if " | " in line]

    correct = {line[0]: line[lines[0].index("overall_correctness") + 1] for line in lines[1:]}
    assert correct["| MemeMind"].startswith("1.00")
    assert not correct["| ReAct"].startswith("1.00")
    splits = [saved(f"out/paper/{name}.jsonl") for name in ("adapt", "validation", "test")]
    assert sorted(one["id"] for split in splits for one in split) == [*"123456"]
    assert splits[2][0]["checklist"] == CHECKLIST
    with pytest.raises(SystemExit, match="holds other memes"):
        paper.main([address, "--adapt-size", "3", "--validation-size", "1"])


def read(rows, suffix=".jsonl", **options):
    Path("images").mkdir(exist_ok=True)
    draw(Path("images/image_0002.png"), "two")
    with (path := Path(f"rows{suffix}")).open("w", encoding="utf-8", newline="") as file:
        if suffix == ".csv":
            csv.writer(file).writerows([rows[0], *(one.values() for one in rows)])
        else:
            json.dump(rows, file)
    return read_dataset(path, **options).memes[0]


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_nested_rows_load_with_no_option(suffix):
    meme = read([row(2, "x")], suffix)

    assert meme.references == (f"The meme teases a sailor, {canary('x')}.",)
    assert (meme.id, meme.text, meme.language, meme.category) == (
        "2",
        "caption of x",
        "en",
        "Games",
    )
    assert meme.background == ("Ships steer by lights.",)
    assert [item.text for item in meme.checklist] == [*chain(*CHECKLIST.values())]


@pytest.mark.parametrize(
    "cell",
    [
        ["Names him.", "Gets the\npun."],
        '["Names him.", "Gets the pun."]',
        "- Names him.\r\n\r\n- Gets the pun.",
        {"visual": [], "identity": None, "Items": "Names him.\nGets the pun."},
    ],
)
def test_a_checklist_is_a_list_or_lines_under_any_name(cell):
    meme = read([{"image": "image_0002.png", "rubric": cell}], columns=[("checklist", "rubric")])

    assert [*map(str, meme.checklist)] == ["items: Names him.", "items: Gets the pun."]


@pytest.mark.parametrize("cell", [[{"weight": 2}], {"a": {"b": "c"}}, '{"visual": ["cut', '["cut'])
def test_what_is_no_checklist_is_named(cell):
    with pytest.raises(SetupError, match="row 1: 'checklist' is not a checklist"):
        read([{"image": "image_0002.png", "reference": "Words.", "checklist": cell}])


def test_a_row_needs_no_reference_beside_its_checklist(world):
    world.checklist, world.rollout = decide, lambda chat: {"explanation": EVERYTHING}
    read([{"image": "image_0002.png", "checklist": CHECKLIST}], ".json")
    server = ("--base-url", world.server.base_url)

    assert run("eval", "rows.json", *server, "--json").json["scores"] == {"total": 15}
    shown = ("adapt", "rows.json", "--validation", world.validation, "--method", "icl")
    assert "only checklists" in run(*shown, "--out", "icl", *server, code=2).err


def test_a_named_column_is_the_post_that_the_agent_is_told_of(world):
    rows = [{"image": "image_0002.png", "reference": "Words.", "context": "The answer is near."}]
    read([rows[0] | {"thread": {"title": "Seen on my way to work"}}], ".json")
    world.rollout = lambda chat: {"explanation": RIGHT}
    command = ("eval", "rows.json", "--base-url", world.server.base_url)
    run(*command)
    run(*command, "--column", "context=thread.title")

    unasked, asked = (chat.text for chat in world.chats("rollout"))
    assert "Seen on my way to work" in asked
    assert "answer is near" not in asked + unasked
