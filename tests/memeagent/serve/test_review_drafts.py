"""Reviewing the results of `explain`: what the data set of references holds."""

import asyncio
import json
import logging
import shutil
from pathlib import Path

import pytest

from memeagent import SetupError
from memeagent.datasets import read_dataset
from memeagent.serve.review.base import Conflict
from memeagent.serve.review.drafts import DraftDecision
from memeagent.serve.review.opening import open_review
from memeagent.serve.review.prose import plain_prose
from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.models import error
from tests.memeagent.serve.test_review_verdicts import picture

RESULTS, DATA = Path("d.jsonl"), Path("d.reviewed.jsonl")
REJECT = DraftDecision(accepted=False, reference="Nonsense.")
WEB = "web-7eda8441f7"
SAMPLES = Path(__file__).parents[2] / "formats"


def drafted(name, look=None, **more):
    """Draw a picture, and return a row of results for it."""
    row = {"image": name, "sha256": picture(name, look or name), "method": "agent"}
    return row | {"explanation": f"It is {Path(name).stem}."} | more


def results(*rows, path=RESULTS):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def accept(text):
    return DraftDecision(accepted=True, reference=text)


async def accept_all(path=RESULTS):
    with open_review(path) as review:
        for item in [*review.items.values()]:
            await review.decide(item, accept(item.draft))


def references(path=DATA):
    """Return each picture's reference as `adapt` reads it, and whether its row says `edited`."""
    memes, problems = read_dataset(path)
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    assert not problems
    pairs = zip(memes, rows, strict=True)
    return {meme.image.name: (meme.reference, row["edited"]) for meme, row in pairs}


def decisions(path=RESULTS):
    with open_review(path) as review:
        return [item.decision for item in review.items.values()]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (f"A frog [kermit] sips tea [{WEB}].", "A frog sips tea."),
        (f"A frog [kermit, {WEB}][1] sips.", "A frog sips."),
        (f"青蛙在喝茶【kermit、{WEB}】。", "青蛙在喝茶。"),
        (f"A frog (source: [kermit]) sips ({WEB}) tea (see kermit).", "A frog sips tea."),
        (f"Ha. According to [kermit] and [{WEB}], it is a frog.", "Ha. It is a frog."),
        ("It is a frog, as described in [kermit].", "It is a frog."),
        ("A frog [kermit; invented].", "A frog."),
        ("A frog [Tea (drink), hot].", "A frog."),
        ("A frog [sipping-tea] sips [Green Tea].", "A frog sips."),
        ("A [frog](https://x.example/a) is **very** `calm`.", "A frog is very calm."),
        ("## Explanation\n\nA frog.\n\n- It sips.\n- It judges.", "A frog.\nIt sips.\nIt judges."),
        ("Sure! Here is an explanation of the meme:\nA frog.", "A frog."),
        ("A frog.\n\n**Sources:**\n- [kermit] Kermit\n- https://x.example/a", "A frog."),
        ("A frog. Sources: [kermit]", "A frog."),
    ],
)
def test_a_draft_is_plain_prose(written, plain):
    sources = ["kermit", "Tea (drink), hot", "https://x.example/wiki/Green_Tea"]

    assert plain_prose(written, sources) == plain


@pytest.mark.parametrize(
    "text",
    [
        "It says [visible confusion] and [deleted], in [2020], of a frog (kermit).",
        "2*3*4 is not ^_^, nor <b>f**k</b> (really).",
        "According to the frog, tea is good. Source: trust me.",
        "The joke is that it links to https://x.example/a",
        "#1 is a [self-portrait] of a[0].",
    ],
)
def test_a_drafts_own_words_stay(text):
    assert plain_prose(text, ["kermit"]) == text


@pytest.mark.parametrize("out", ["d.csv", "d.jsonl"])
async def test_the_results_of_explain_become_references_that_eval_takes(world, out, monkeypatch):
    def answer(chat):
        if not chat.results:
            return type(world).rollout(world, chat)
        if world.meme(chat) == "hard2":
            return error(400, "Odd.")
        return {"explanation": f"-1 for **{world.meme(chat)}** [{WEB}].", "sources": [WEB]}

    world.rollout = answer
    Path("posts.csv").write_text(
        "image,context,text\nhard2.png,,Words\neasy1.png,@bob look,\nhard1.png,,\nnone.png,,\n"
    )
    model = ("--base-url", world.server.base_url)
    await asyncio.to_thread(run, "explain", "posts.csv", *model, "--out", out, code=1)

    with open_review(Path(out)) as review:
        easy, hard, failed = review.items.values()
        await review.decide(easy, accept(easy.draft))
        await review.decide(hard, REJECT)
        await review.decide(failed, accept("A person wrote this."))

    assert [source.url for source in easy.sources] == ["https://facts.example/lighthouse"]
    assert "Odd." in failed.reason and "none.png" in review.problems[0]
    assert references() == {
        "easy1.png": ("-1 for easy1.", False),
        "hard2.png": ("A person wrote this.", True),
    }
    assert json.loads(DATA.read_text().splitlines()[0])["context"] == "@bob look"
    del world.rollout
    asked = len(world.chats("rollout"))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    await asyncio.to_thread(run, "eval", ".." / DATA, *model)
    assert any("@bob look" in chat.text for chat in world.chats("rollout")[asked:])
    judged = [chat.text for chat in world.chats("Scores")]
    assert len(judged) == 2 and any("A person wrote this." in text for text in judged)


async def test_the_data_set_holds_only_the_latest_accepted_text_after_each_decision():
    with open_review(results(drafted("a.png"), drafted("b.png"))) as review:
        a, b = review.items.values()
        await review.decide(a, accept(" It  is a.\n"))
        steps = [accept("Mine."), REJECT, accept(b.draft), None, REJECT, None, REJECT]
        for decision in steps:
            await review.decide(b, decision)
            found = references()

            assert found.pop("a.png") == ("It  is a.", False) and b.decision == decision
            if decision and decision.accepted:
                assert found == {"b.png": (decision.reference, decision.reference == "Mine.")}
            else:
                assert not found

    assert decisions() == [accept(" It  is a.\n"), REJECT]


async def test_a_kill_between_the_two_files_leaves_the_page_and_the_data_set_agreeing():
    await accept_all(results(drafted("a.png")))
    accepted = DATA.read_bytes()
    with open_review(RESULTS) as review:
        await review.decide(*review.items.values(), REJECT)
    DATA.write_bytes(accepted)

    with open_review(RESULTS) as review:
        [item] = review.items.values()
        assert item.decision == accept("It is a.")
        await review.decide(item, None)
    assert decisions() == [None]


async def test_a_reference_that_is_changed_in_the_file_counts_as_edited():
    await accept_all(results(drafted("a.png"), drafted("b.png")))
    DATA.write_text(DATA.read_text().replace("It is b.", "It is better."))

    assert decisions() == [accept("It is a."), accept("It is better.")]
    assert references() == {"a.png": ("It is a.", False), "b.png": ("It is better.", True)}


async def test_results_that_grow_or_change_reach_the_queue_and_change_no_decision():
    a, b, c = drafted("a.png"), drafted("b.png"), drafted("c.png")
    failed = {"image": "c.png", "sha256": c["sha256"], "kind": "outage", "error": "No reply."}
    with open_review(results(failed, a, b)) as review:
        first, second, _ = review.items.values()
        await review.decide(first, accept(first.draft))

        results(a | {"explanation": "New a."}, b | {"explanation": "New b."}, drafted("e.png"))
        await review.decide(second, accept(second.draft))
        assert [one.draft for one in review.items.values()] == ["New a.", "New b.", "It is e.", ""]
        with pytest.raises(Conflict):
            await review.decide(first, REJECT, seen="open")

        RESULTS.write_text("")
        review.refresh()
        assert len(review.items) == 4 and "empty" in review.problems[0]

        RESULTS.write_text(json.dumps(c) + '\n{"image": "cut')
        review.refresh()
        assert [one.draft for one in review.items.values()] == ["It is c."]

    assert references() == {"a.png": ("It is a.", False), "b.png": ("It is b.", False)}


def test_a_csv_row_that_a_kill_cut_short_is_no_draft():
    picture("a.png", "a")
    picture("b.png", "b")
    lines = ['"image","explanation","kind"', '"a.png","It is a.",""', '"b.png","It is no']
    Path("d.csv").write_text("\n".join(lines))

    with open_review(Path("d.csv")) as review:
        assert [item.draft for item in review.items.values()] == ["It is a."]


async def test_a_replaced_picture_cannot_be_accepted_and_its_new_draft_takes_its_place():
    old = drafted("a.png", "first")
    with open_review(results(old)) as review:
        new = drafted("a.png", "second", explanation="It is new.")
        with pytest.raises(SetupError, match="gone or replaced"):
            await review.decide(*review.items.values(), accept("It is a."))

    await accept_all(results(old, new))

    assert references() == {"a.png": ("It is new.", False)}


async def test_a_picture_that_is_replaced_after_its_review_is_left_out_of_the_data_set():
    await accept_all(results(drafted("a.png"), drafted("b.png")))
    picture("a.png", "another")

    [meme], [problem] = read_dataset(DATA)

    assert meme.image.name == "b.png" and "no longer the picture that was reviewed" in problem


async def test_copies_are_reviewed_once_for_each_post_and_a_renamed_picture_keeps_its_reference():
    rows = [drafted("a.png", "same"), drafted("b.png", "same")]
    await accept_all(results(*rows, drafted("c.png", "same", context="Me too.")))
    Path("b.png").rename("renamed.png")

    assert None not in decisions(results(*rows, rows[1] | {"image": "renamed.png"}))
    assert references() == {"renamed.png": ("It is b.", False), "c.png": ("It is c.", False)}


async def test_the_data_set_can_be_moved_with_its_pictures_and_keeps_a_linked_one(meme):
    local = drafted("project/memes/a.png") | {"image": "memes/a.png"}
    with serve(lambda request: Reply(meme.read_bytes())) as site:
        linked = {"image": f"{site.url}/b.png", "explanation": "It is linked."}
        await accept_all(results(local, linked, path="project" / RESULTS))
    shutil.move("project", "moved")

    assert [*references("moved" / DATA).values()] == [("It is a.", False), ("It is linked.", False)]


@pytest.mark.parametrize("name", ["explained.csv", "explained.jsonl"])
async def test_results_without_checksums_can_be_reviewed(name):
    shutil.copy(SAMPLES / "62681c6" / "results" / name, name)
    picture("hard1.png", "hard1")

    await accept_all(Path(name))

    found = references(Path("explained.reviewed.jsonl"))
    assert found == {"hard1.png": ("It is a picture of shapes.", False)}


async def test_the_last_decision_logs_the_next_command(caplog):
    caplog.set_level(logging.INFO, "memeagent")

    await accept_all(results(drafted("a.png"), drafted("b.png"), path=Path("my drafts.jsonl")))

    [said] = caplog.messages
    assert "\nmemeagent adapt 'my drafts.reviewed.jsonl' --out 'my drafts-guides'" in said


@pytest.mark.parametrize(
    ("row", "stored", "message"),
    [
        ({"question": "Who is it?"}, "", "Run explain without --question"),
        ({"explanation": None, "kind": "outage", "error": "No reply."}, "", "It failed: No reply"),
        ({}, '{"id": "a", "label": 1, "task": "sarcasm", "format": 2}', "is for sarcasm"),
        ({}, '{"id": "a", "reference": " "}', '"reference" must be an explanation'),
        ({}, '{"id": "a", "reference": "So.", "format": 2}', "Upgrade"),
    ],
)
def test_files_that_cannot_be_reviewed_are_left_as_they_are(row, stored, message):
    DATA.write_text(stored)

    with pytest.raises(SetupError, match=message):
        decisions(results(drafted("a.png", **row)))

    assert DATA.read_text() == stored


def test_decisions_of_format_1_open():
    folder = shutil.copytree(SAMPLES / "1" / "references", Path("stored"))

    with open_review(folder / "drafts.csv") as review:
        found = [(item.decision.accepted, item.edited) for item in review.items.values()]

    assert found == [(False, False), (True, False), (True, True)]
