"""`eval --task --against`, and the page for verdicts."""

import json
from pathlib import Path

import pytest

from tests.fakes.browser import PHONE, browser, fits_the_window
from tests.fakes.commands import run
from tests.fakes.world import LESSON, World
from tests.memeagent.detection.test_detect import NO, REFUSAL, YES, call, labelled
from tests.memeagent.report.test_report import words_in

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[2] / "formats" / "62681c6" / "results"


@pytest.fixture
def data_and_guides(tmp_path, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "some words")
    Path("strict").mkdir()
    Path("strict/shared.md").write_text(f"- {LESSON}")
    return "eval", labelled(tmp_path, [1, 1, 1, 0]), "--guides", "strict"


def by_guides(chat):
    return YES if LESSON in chat.text else NO


@pytest.mark.parametrize("method", ["agent", "direct"])
@pytest.mark.parametrize("question", [("--task", "offensive"), ("--policy", "No insults.")])
def test_the_difference_is_that_of_two_separate_evaluations(data_and_guides, method, question):
    options = (*question, "--method", method, "--json")
    _, alone = call(by_guides, *data_and_guides[:2], *options)

    ran, chats = call(by_guides, *data_and_guides, *options, "--against", "start")

    # F1 of yes and of no: 6/7 and 0 under the guides, 0 and 2/5 without them.
    assert ran.json["scores"] == {"accuracy": 0.75, "macro_f1": 0.429}
    assert ran.json["against"]["scores"] == {"accuracy": 0.25, "macro_f1": 0.2}
    assert ran.json["difference"]["scores"] == {"accuracy": 0.5, "macro_f1": 0.229}
    assert ran.json["difference"]["interval"]["accuracy"] == [-0.5, 1]
    assert [c.body for c in chats if LESSON not in c.text] == [chat.body for chat in alone]


def test_a_meme_that_one_side_left_out_is_not_paired(data_and_guides):
    script = [YES, REFUSAL, YES, NO, YES, YES, NO, NO]

    ran, _ = call(script, *data_and_guides, "--task", "offensive", "--against", "start")

    assert "difference 4 1 0.33 [0.00, 1.00]" in " ".join(ran.out.split())


def test_the_page_sets_the_verdicts_side_by_side(data_and_guides, tmp_path):
    options = ("--task", "offensive", "--against", "start", "--report", "page.html")
    call(by_guides, *data_and_guides, *options, "--out", "rows.jsonl")
    run("report", "rows.jsonl")

    with browser() as page:
        page.goto(f"{(tmp_path / 'page.html').as_uri()}#m1")
        said = "strict: +0.50 in accuracy (n = 4), better on 3 and worse on 1"
        assert said in page.inner_text("header") and said in words_in(tmp_path / "rows.html")
        assert page.inner_text("tr:has-text('macro_f1') td:last-child").startswith("+0.23 [")
        left, right = page.locator("#m1 .attempt").all_inner_texts()
        assert "Yes. It insults." in left and "No. It is kind." in right
        assert page.locator("#m1 img").count() == 1
        page.set_viewport_size(PHONE)
        assert fits_the_window(page)


def test_two_files_of_verdicts_are_compared_only_for_one_task_and_labels(data_and_guides):
    for name, reply, task in [("a", YES, "offensive"), ("b", NO, "offensive"), ("c", NO, "humour")]:
        call([reply], *data_and_guides[:2], "--task", task, "--out", f"{name}.jsonl")
    Path("d.jsonl").write_text(
        Path("b.jsonl").read_text().replace('"expected": 0', '"expected": 1')
    )

    run("report", "a.jsonl", "--against", "b.jsonl")

    assert "a: +0.50 in accuracy (n = 4)" in words_in(Path("a.html"))
    assert "--task" in run("report", "a.jsonl", "--against", "c.jsonl", code=2).err
    assert "has one label" in run("report", "a.jsonl", "--against", "d.jsonl", code=2).err


def test_verdicts_that_a_release_scored_get_a_page():
    found = json.loads((RELEASED / "verdicts.jsonl").read_text().splitlines()[0])
    rows = [found | {"id": "a", "expected": found["label"]}]
    rows += [{"id": "b", "expected": 1, "status": "failed", "label": None, "reason": "Down."}]
    Path("old.jsonl").write_text("\n".join(map(json.dumps, rows)))

    run("report", "old.jsonl")

    assert "The accuracy is 1.00 (n = 1, 1 unscored)" in words_in(Path("old.html"))


def test_guides_for_verdicts_are_tested_and_know_their_memes(tmp_path, web):
    world = World(tmp_path)
    world.rollout = lambda chat: YES if LESSON in chat.system else NO
    world.draft = lambda chat: {"answer": "Yes. It insults.", "claims": []}
    data = labelled(tmp_path, [1] * 8)
    options = ("--task", "offensive", "--json")
    learning = ("--out", "learned", "--test", "25%", "--epochs", 1, "--group-size", 1)

    test = call(world, "adapt", data, *options, *learning)[0].json["test"]
    scores = call(world, "eval", data, *options, "--guides", "learned", "--against", "start")[
        0
    ].json

    assert (test["n"], test["before"], test["after"]) == (2, 0, 15)
    assert (scores["unseen"]["n"], scores["seen"]["n"]) == (2, 6)
    assert scores["unseen"]["difference"]["scores"]["accuracy"] == 1
