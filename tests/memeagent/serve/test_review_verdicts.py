"""A review's files: which picture a decision is about, and what the decisions file holds."""

import asyncio
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from guides.run.folder import digest
from memeagent import SetupError
from memeagent.datasets import read_dataset
from memeagent.serve.review.opening import open_review
from memeagent.serve.review.verdicts import ReviewDecision
from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.models import error
from tests.fakes.world import draw

ROW = {"image": "meme.png", "task": "sarcasm", "status": "decided", "label": 0, "score": 0.1}
YES, NO = ReviewDecision(label=1), ReviewDecision(label=0, note="Fine.")
DECISIONS = Path("v.reviewed.jsonl")


def results(*rows, name="v.jsonl"):
    Path(name).write_text("".join(json.dumps(ROW | row) + "\n" for row in rows))
    return Path(name)


def picture(name, look):
    """Draw a picture, and return its checksum."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return hashlib.sha256(draw(Path(name), look).read_bytes()).hexdigest()


def labelled(path=DECISIONS):
    memes, problems = read_dataset(path, need="label")
    assert not problems
    return [(one.image.name, one.label, one.note) for one in memes]


def decisions(path="v.jsonl"):
    with open_review(Path(path)) as review:
        return [item.decision for item in review.items.values()]


def released(image, context="", **more):
    """Return a line of decisions in format 1."""
    row = {"id": digest([image, (context or "").split()]), "image": image, "label": 1, "note": ""}
    row |= {"context": context, "task": "sarcasm", "detected": 0, "format": 1}
    return json.dumps(row | more) + "\n"


@pytest.mark.parametrize("has_checksum", [True, False])
async def test_the_judged_picture_is_shown_and_never_a_namesake_in_another_folder(has_checksum):
    picture("memes/1.png", "other")
    sha256 = picture("january/memes/1.png", "judged")
    row = {"image": "memes/1.png", "sha256": sha256 if has_checksum else None}

    with open_review(results(row, name="january/v.jsonl")) as review:
        [item] = review.items.values()
        assert await review.pictures.read(item) == Path("january/memes/1.png").read_bytes()
    Path("january/memes/1.png").rename("aside.png")
    with open_review(Path("january/v.jsonl")) as review, pytest.raises(SetupError, match="gone"):
        await review.pictures.read(*review.items.values())


@pytest.mark.parametrize("has_checksum", [True, False])
async def test_a_replaced_picture_inherits_no_decision_and_is_no_labelled_data(has_checksum):
    sha256 = picture("meme.png", "first")
    picture("other.png", "other")
    rows = [{"sha256": sha256 if has_checksum else None}, {"image": "other.png"}]
    with open_review(results(*rows)) as review:
        for item in review.items.values():
            await review.decide(item, YES)
    rows.append({"sha256": picture("meme.png", "second")})

    with open_review(results(*rows)) as review:
        first, _, second = review.items.values()
        assert (first.decision, second.decision) == (YES, None)
        with pytest.raises(SetupError, match="is now another one"):
            await review.pictures.read(first)
        await review.decide(second, NO)

    memes, [problem] = read_dataset(DECISIONS, need="label")
    assert [(one.image.name, one.label) for one in memes] == [("other.png", "1"), ("meme.png", "0")]
    assert "no longer the picture that was reviewed" in problem


def test_a_released_decision_stays_with_the_old_verdict_when_the_picture_was_replaced():
    DECISIONS.write_text(released("meme.png"))
    results({}, {"sha256": picture("meme.png", "second")})

    assert decisions() == decisions() == [YES, None]


def test_a_released_decision_opens_beside_new_results_and_then_knows_its_picture():
    DECISIONS.write_text(released("meme.png", mine="kept") + released("elsewhere.png"))

    results({"sha256": picture("meme.png", "first")})
    assert decisions() == [YES]
    results({"sha256": picture("meme.png", "second")})
    assert decisions() == [None]
    ours, other = DECISIONS.read_text().splitlines(keepends=True)
    assert json.loads(ours)["mine"] == "kept" and other == released("elsewhere.png")


def test_a_released_decision_on_a_csv_gets_its_post_back():
    picture("-a.png", "a")
    Path("v.csv").write_text(
        "image,task,status,label,context\n'-a.png,sarcasm,decided,0,'@bob hi\n"
    )
    row = json.loads(released("'-a.png", "'@bob hi")) | {"image": "-a.png"}
    DECISIONS.write_text(json.dumps(row))

    assert decisions("v.csv") == [YES]
    assert read_dataset(DECISIONS, need="label").memes[0].context == "@bob hi"


@pytest.mark.parametrize("out", ["v.csv", "v.jsonl"])
async def test_decisions_hold_the_inputs_own_text_and_the_review_knows_the_policy(world, out):
    world.write("all", ["easy1", "hard1"])
    world.verdict = lambda chat: {"reason": "-1 for it.", "verdict": "no", "probability": 10}
    Path("posts.csv").write_text("image,context,text\neasy1.png,@bob look,=me\nhard1.png,'tis,\n")
    options = ("--policy", "No cats.", "--base-url", world.server.base_url, "--out", out)
    await asyncio.to_thread(run, "detect", "posts.csv", *options)

    with open_review(Path(out)) as review:
        for item in review.items.values():
            await review.decide(item, YES)

    assert (review.policy, item.reason) == ("No cats.", "-1 for it.")
    memes, _ = read_dataset(DECISIONS, need="label")
    assert [(one.context, one.text) for one in memes] == [("@bob look", "=me"), ("'tis", "")]


@pytest.mark.parametrize("out", ["v.csv", "v.jsonl"])
async def test_a_meme_that_detect_failed_on_is_queued_and_its_decision_outlasts_a_rerun(world, out):
    world.write("all", ["easy1", "hard1"])
    kind = {"reason": "Kind.", "verdict": "no", "probability": 10}
    world.verdict = lambda chat: kind if world.meme(chat) == "easy1" else error(400, "Odd.")
    Path("posts.csv").write_text("image,context,text\neasy1.png,,\nhard1.png,@bob look,Words\n")
    command = ("detect", "posts.csv", "--task", "sarcasm", "--base-url", world.server.base_url)
    await asyncio.to_thread(run, *command, "--out", out, code=1)

    with open_review(Path(out)) as review:
        _, failed = sorted(review.items.values(), key=lambda item: item.image)
        await review.decide(failed, YES)
    world.verdict = lambda chat: kind
    await asyncio.to_thread(run, *command, "--out", out)

    assert (failed.status, failed.task) == ("failed", "sarcasm") and "Odd." in failed.reason
    assert decisions(out) == [None, YES]
    [meme] = read_dataset(DECISIONS, need="label").memes
    assert (meme.context, meme.text) == ("@bob look", "Words")


async def test_a_linked_picture_is_kept_and_decisions_outlive_their_results(meme):
    with (
        serve(lambda request: Reply(meme.read_bytes())) as site,
        open_review(results({"image": f"{site.url}/a.png"})) as review,
    ):
        await review.decide(*review.items.values(), YES)
    picture("other.png", "other")
    with open_review(results({"image": "other.png"})) as review:
        await review.decide(*review.items.values(), NO)

    assert [row[1:] for row in labelled()] == [("1", ""), ("0", "Fine.")]


@pytest.mark.parametrize("status", [404, 200])
async def test_a_link_that_is_dead_or_shows_another_picture_can_be_decided(meme, status):
    with (
        serve(lambda request: Reply(meme.read_bytes(), status)) as site,
        open_review(results({"image": f"{site.url}/a.png", "sha256": "0" * 64})) as review,
    ):
        with pytest.raises(SetupError, match=r"404|is now another one"):
            await review.pictures.read(*review.items.values())
        await review.decide(*review.items.values(), YES)

    assert decisions() == [YES] and not Path("v.reviewed").exists()


async def test_no_save_rewrites_the_file_and_it_is_labelled_data_after_each():
    rows = [{"image": f"{name}.png", "sha256": picture(f"{name}.png", name)} for name in "abc"]
    with open_review(results(*rows)) as review, DECISIONS.open("a+b") as same_file:
        a, b, c = review.items.values()
        expected = {}
        for item, decision in [(a, YES), (b, YES), (c, NO), (b, NO), (b, None), (a, NO), (c, None)]:
            await review.decide(item, decision)
            expected[item.image] = decision and (item.image, str(decision.label), decision.note)

            assert sorted(labelled()) == [*filter(None, expected.values())]
            same_file.seek(0)
            assert len([json.loads(line) for line in same_file]) == len(labelled())

    assert decisions() == [NO, None, None] and DECISIONS.read_text().startswith("{")


async def test_a_kill_in_the_middle_of_a_change_leaves_the_new_decision(meme):
    with open_review(results({})) as review:
        await review.decide(*review.items.values(), YES)
        old = DECISIONS.read_text()
        await review.decide(*review.items.values(), NO)
    DECISIONS.write_text(old + DECISIONS.read_text().lstrip())

    assert decisions() == [NO] and labelled() == [("meme.png", "0", "Fine.")]


async def test_a_save_that_fails_changes_nothing(meme, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    with open_review(results({})) as review:
        [item] = review.items.values()
        await review.decide(item, YES)
        before = DECISIONS.read_bytes()
        monkeypatch.setattr("os.fsync", no_space)
        with pytest.raises(OSError, match="No space"):
            await review.decide(item, NO)

    assert (item.decision, DECISIONS.read_bytes()) == (YES, before)


async def test_an_edit_of_the_file_during_a_review_is_kept(meme):
    shutil.copy(meme, "b.png")
    with open_review(results({}, {"image": "b.png"})) as review:
        a, b = review.items.values()
        await review.decide(a, YES)
        await review.decide(b, YES)
        DECISIONS.write_text("# Ann\n" + DECISIONS.read_text().replace('e": ""', 'e": "Sly."', 1))
        await review.decide(b, NO)

    assert labelled() == [("meme.png", "1", "Sly."), ("b.png", "0", "Fine.")]
    assert a.decision.note == "Sly." and DECISIONS.read_text().startswith("# Ann\n")


@pytest.mark.parametrize(
    ("text", "label", "note"),
    [
        (released("meme.png", label="0"), 0, ""),
        (released("meme.png", label=True, note=None, context=None), 1, ""),
        (released("meme.png", label=1.0, note=7, format="1"), 1, "7"),
        (released("meme.png", note="Long. " * 400), 1, "Long. " * 400),
        ("\ufeff# Checked\r\n\r\n" + released("meme.png") * 2 + "// by Ann", 1, ""),
        ('{"image": "meme.png", "label": "no"}', 0, ""),
    ],
    ids=["text", "nulls", "numbers", "long", "comments", "typed"],
)
def test_decisions_are_read_as_people_type_them(meme, text, label, note):
    DECISIONS.write_text(text, "utf-8")

    [decision] = decisions(results({}))

    assert (decision.label, decision.note) == (label, note)
    assert labelled() == [("meme.png", str(label), note.strip())]


@pytest.mark.parametrize(
    ("rows", "text", "message"),
    [
        ([{"status": None}], "", "holds no verdicts"),
        ([{}, {"task": "humour", "image": "b.png"}], "", "mixes humour and sarcasm"),
        ([{}, {"task": "humour"}], "", "mixes humour and sarcasm"),
        ([{}], '{"label": 1', "line 1 is not a whole JSON object"),
        ([{}], '#\n{"id": "a", "label": "maybe"}', 'line 2: "label" must be 1 or 0'),
        ([{}], '{"id": "a", "label": 1, "note": []}', '"note" must be text'),
        ([{}], '{"label": 1}', "names no picture"),
        ([{}], released("a.png") + released("a.png", label=0), "line 2 decides the same meme"),
        ([{}], released("a.png", task="humour"), "is for humour"),
        ([{}], released("a.png", format=3), "Upgrade"),
    ],
)
def test_files_that_cannot_be_reviewed_are_left_as_they_are(rows, text, message):
    DECISIONS.write_text(text)

    with pytest.raises(SetupError, match=message), open_review(results(*rows)):
        pass

    assert DECISIONS.read_text() == text


def test_two_servers_cannot_write_one_file():
    with open_review(results({})), pytest.raises(SetupError, match="Another server"):
        open_review(Path("v.jsonl")).__enter__()
