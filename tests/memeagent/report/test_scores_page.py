"""The page for `eval`'s results."""

import json

import pytest

from tests.fakes.browser import MARKUP, PHONE, browser, fits_the_window, markup_is_inert
from tests.fakes.commands import run
from tests.fakes.world import RIGHT, WRONG, canary, draw
from tests.memeagent.report.test_report import no_cell_is_cut_off, words_in

pytestmark = pytest.mark.slow


def evaluate(world, *more, code=0):
    return run("eval", world.validation, "--base-url", world.server.base_url, *more, code=code)


def save(path, judge="j", **totals):
    """Rows with only the fields of the first release."""
    rows = [
        {"id": id, "explanation": MARKUP, "tool_calls": 0, "background": [], "metrics": {}}
        | {"scores": {} if total is None else {judge: {"total": total}}}
        | {"failures": ["refused: No."] * (total is None)}
        for id, total in totals.items()
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_each_meme_has_its_answer_reference_verdict_and_trace_worst_first(world):
    evaluate(world, "--report", "page.html", "--out", "validation-rows.jsonl")

    with browser() as page:
        page.goto((world.folder / "page.html").as_uri())
        assert "The mean is 6.00 (n = 3). Memes that passed: 1." in page.inner_text("header")
        assert page.inner_text("tr:has-text('total') td") == "6.00 [3.00, 12.00]"
        assert page.locator(".group b").all_inner_texts() == ["hard8", "hard9", "easy8"]
        page.click("#m1 summary")
        shown = page.inner_text("#m1 .opened")
        for text in (WRONG, canary("hard8"), "Character 1/5", "stands for guidance"):
            assert text in shown
        assert page.locator("#m1 img").count() == 1


def test_two_sets_of_guides_stand_side_by_side(world):
    world.adapt()
    evaluate(world, "--guides", "learned", "--against", "start", "--out", "rows.jsonl")
    (world.folder / "hard9.png").unlink()

    assert run("report", "rows.jsonl").out.strip() == "rows.html"
    with browser() as page:
        page.goto(f"{(world.folder / 'rows.html').as_uri()}#m3")
        assert "+6.00 a meme (n = 3), better on 2 and worse on 0" in page.inner_text("header")
        assert page.inner_text("tr:has-text('total') td:last-child") == "+6.00 [+0.00, +9.00]"
        left, right = page.locator("#m3 .attempt").all()
        assert RIGHT in left.inner_text()
        assert WRONG in right.inner_text()
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
        page.select_option("#only", "better")
        assert page.locator(".group:visible").count() == 2
        page.set_viewport_size(PHONE)
        assert fits_the_window(page) and no_cell_is_cut_off(page)


def test_the_page_names_the_guides_the_model_the_data_and_every_judge(world):
    world.adapt()
    judges = ["--judge-model", "fake-vl", "--judge-model", "second"]
    evaluate(world, "--guides", "learned", "--against", "start", *judges, "--report", "page.html")

    words = words_in(world.folder / "page.html")
    assert "learned against the starting guides" in words
    assert f"learned fake-vl agent {world.validation} fake-vl, second" in words
    for judge in ("fake-vl", "second"):
        apart = "on memes that the guides were learned from"
        assert f"Judged by {judge}, out of 15, {apart} learned: +6.00 a meme" in words
        assert f"Scores by {judge}" in words
    assert "second gave 12." in (world.folder / "page.html").read_text("utf-8")


def test_a_picture_that_was_replaced_is_neither_paired_nor_shown(world):
    evaluate(world, "--out", "old.jsonl")
    (world.folder / "hard9.png").write_bytes((world.folder / "hard1.png").read_bytes())
    evaluate(world, "--out", "new.jsonl")

    said = " ".join(run("report", "new.jsonl", "--against", "old.jsonl", code=2).err.split())
    assert "'hard9' has one picture in new and another in old" in said
    run("report", "old.jsonl")
    assert (world.folder / "old.html").read_text("utf-8").count("data:image/jpeg") == 2


@pytest.mark.parametrize(("field", "said"), [("image", "picture"), ("reference", "reference")])
def test_rows_without_a_checksum_are_checked_by_their_files_and_references(tmp_path, field, said):
    for number, name in enumerate(("new", "old")):
        row = {"id": "1", "scores": {}, field: str(draw(tmp_path / f"{name}.png", number))}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))

    assert f"has one {said}" in run("report", "new.jsonl", "--against", "old.jsonl", code=2).err


def test_two_files_are_compared_on_the_memes_scored_in_both(tmp_path):
    new = save(tmp_path / "new.jsonl", a=15, b=3, c=6, d=None, only_here=15)
    old = save(tmp_path / "old.jsonl", d=15, c=3, b=9, a=15)

    run("report", new, "--against", old)

    words = words_in(tmp_path / "new.html")
    assert "new: -1.00 a meme (n = 3, 1 unscored), better on 1 and worse on 1" in words
    assert "may be noise" in words
    assert "left out: 1." in words
    with browser() as page:
        page.goto(f"{(tmp_path / 'new.html').as_uri()}#m4")
        assert page.locator(".group > summary b").all_inner_texts() == ["b", "a", "c", "d"]
        assert "refused: No." in page.inner_text("#m4 .notice")
        assert MARKUP in page.inner_text("#m4 .opened")
        assert markup_is_inert(page)


def test_results_without_a_score_still_get_a_page(tmp_path):
    run(
        "report", save(tmp_path / "new.jsonl", a=None), "--against", save(tmp_path / "o.jsonl", a=3)
    )

    assert "No meme was scored both times." in words_in(tmp_path / "new.html")


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ('{"id": "a", "scores": {"keys": {"total": 3}}}', "same --judge-model"),
        ('{"id": "z", "scores": {"j": {"total": 3}}}', "No meme is in every result"),
        ('{"id": "a", "scores": {}}\n{"id": "a", "scores": {}}', "'a' twice"),
        ('{"id": "a", "label": 0}', "has no scores"),
        ('{"id": "a", "expected": 1, "label": 0, "status": "decided"}', "two of one kind"),
        ('{"id": "a", "scores": {"j": {"total": "high"}}}', "scores.j.total"),
        ('{"id": "a", "scores": {}}\n{"id": "b", "sco', "row 2"),
    ],
)
def test_results_that_cannot_be_compared_are_refused_with_the_cause(tmp_path, other, said):
    (old := tmp_path / "old.jsonl").write_text(other)

    assert said in run("report", save(tmp_path / "new.jsonl", a=3), "--against", old, code=2).err


def test_a_page_that_cannot_be_written_is_refused_before_any_call(world):
    assert "is not a page" in evaluate(world, "--report", world.data, code=2).err
    assert not world.server.chats
