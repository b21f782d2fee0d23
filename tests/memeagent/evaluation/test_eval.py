import itertools
import json

import pytest

from tests.fakes.commands import run
from tests.fakes.models import error
from tests.fakes.world import World, scores


def evaluate(world, *more, code=0):
    return run("eval", world.validation, "--base-url", world.server.base_url, *more, code=code)


def test_scores_come_with_intervals_by_language_and_category(world):
    report = evaluate(world, "--json", "--out", "rows.jsonl").json

    assert (report["n"], report["unscored"]) == (3, 0)
    assert report["scores"] == {"character": 2, "story": 2, "comprehension": 2, "total": 6}
    assert report["interval"]["total"] == [3, 12]
    assert report["by_language"]["en"]["n"] == 3
    assert {k: v["scores"]["total"] for k, v in report["by_category"].items()} == {
        "easy": 12,
        "hard": 3,
    }
    rows = [json.loads(line) for line in (world.folder / "rows.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == ["easy8", "hard8", "hard9"]
    assert all("zqv" not in chat.text for chat in world.chats("rollout"))


def test_an_unreadable_verdict_is_retried_once_and_counts_for_nothing(world):
    world.scores = lambda c: "Hard to say." if "hard9" in c.text else World.scores(world, c)
    report = evaluate(world, "--json").json

    assert (report["unscored"], report["scores"]["total"]) == (1, 7.5)
    assert report["failures"] == {"unreadable": 1}
    assert sum("hard9" in chat.text for chat in world.chats("Scores")) == 2


@pytest.mark.parametrize("verdict", [scores(6), scores(-1), {"character": 3}])
def test_a_verdict_out_of_range_is_no_score(world, verdict):
    world.scores = lambda chat: verdict

    assert evaluate(world, "--json", code=1).json["scores"] == {}


def test_several_judges_score_the_same_answers(world):
    world.scores = lambda chat: scores(5 if chat.body["model"] == "kind" else 1)
    report = evaluate(world, "--judge-model", "harsh", "--judge-model", "kind", "--json").json

    assert [r["scores"]["total"] for r in (report, *report["other_judges"])] == [3, 15]
    assert len(world.chats("rollout")) == 3 * 2


def test_two_sets_of_guides_get_a_paired_difference(world):
    world.adapt()
    options = ("--guides", "learned", "--against", "start")

    difference = evaluate(world, *options, "--json").json["difference"]
    assert (difference["scores"]["total"], difference["interval"]["total"]) == (6, [0, 9])
    assert "6.00 [0.00, 9.00]" in evaluate(world, *options).out


def test_running_out_of_credit_stops_and_the_same_command_resumes(world):
    verdicts = itertools.count()
    broke = error(429, "No credit", type="insufficient_quota")
    world.scores = lambda chat: World.scores(world, chat) if next(verdicts) < 2 else broke
    assert "billing" in evaluate(world, "--concurrency", 1, code=1).err

    del world.scores
    assert evaluate(world, "--json").json["unscored"] == 0
    assert (len(world.chats("rollout")), len(world.chats("Scores"))) == (6, 4)
    evaluate(world)
    assert len(world.chats("rollout")) == 12, "a finished evaluation is not replayed"


def test_resuming_retries_an_outage_from_before_the_stop(world):
    faults = {"easy8": error(503, "Down"), "hard9": error(429, "No", type="insufficient_quota")}
    world.scores = lambda chat: next(
        (fault for meme, fault in faults.items() if meme in chat.text), World.scores(world, chat)
    )
    assert "billing" in evaluate(world, "--concurrency", 1, code=1).err

    del world.scores
    assert evaluate(world, "--json").json["unscored"] == 0


def test_a_bad_row_is_named_before_any_call_and_the_rest_are_scored(world):
    (world.folder / "hard9.png").write_bytes(b"")
    ran = evaluate(world, "--json")

    assert "validation.jsonl, row 3" in ran.err
    assert ran.json["n"] == 2


@pytest.mark.models
def test_the_proxy_is_labelled_and_fails_the_caption(world):
    options = ("--method", "caption", "--judge-model", "similarity")
    report = evaluate(world, *options, "--json").json

    assert report["proxy"] is True
    assert report["scores"]["total"] < 1
    assert "proxy" in evaluate(world, *options).out
    assert not world.server.chats


def test_the_proxy_scores_no_reference_that_it_cannot_read(world, quick_embedders, monkeypatch):
    monkeypatch.setattr("memeagent.evaluation.judges.similarity.agreement", lambda *texts: 0.2)
    rows = [json.loads(line) for line in world.validation.read_text().splitlines()]
    rows[0]["reference"] = "মিমটি পরীক্ষার আগের রাত নিয়ে মজা করে।"
    world.validation.write_text("".join(json.dumps(row) + "\n" for row in rows))

    assert evaluate(world, "--judge-model", "similarity", "--json").json["unscored"] == 1


def test_running_again_repeats_only_the_unscored_meme(world):
    world.scores = lambda c: "Hard to say." if "hard9" in c.text else World.scores(world, c)
    evaluate(world)
    del world.scores
    world.server.chats.clear()

    assert evaluate(world, "--json").json["unscored"] == 0
    assert {world.meme(chat) for chat in world.chats("rollout")} == {"hard9"}


def test_a_picture_that_is_deleted_meanwhile_costs_only_itself(world):
    def rollout(chat):
        (world.folder / "hard9.png").unlink(missing_ok=True)
        return World.rollout(world, chat)

    world.rollout = rollout
    report = evaluate(world, "--json", "--concurrency", 1, "--against", "start").json

    assert (report["n"], report["unscored"]) == (3, 1)
