"""The keys judge, from the data set's columns to the scores of `eval` and `adapt`."""

import csv
import json
from pathlib import Path

import pytest

from memeagent.datasets import Meme, read_dataset
from memeagent.evaluation.judges.keys import keys_verdict
from tests.fakes.commands import run
from tests.fakes.models import MODEL, error
from tests.fakes.world import LESSON, World, draw
from tracebuilder.runtime.errors import SetupError

KEYS = {"name_keys": [["Weißhaar", "白发"], ["Bo"]], "fact_keys": [['say "hi", pal'], ["knit"]]}
ROW = {"image": "a.png", "reference": "A joke."} | KEYS
BY_KEYS = ("--judge-model", "keys")
NAME, FACT = "It is Marlowe.", "The joke is about guidance."


def write(name, rows, cell=json.dumps):
    draw("a.png", "a")
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        if name.endswith(".csv"):
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(row | {key: cell(row[key]) for key in KEYS} for row in rows)
        else:
            file.write(
                json.dumps(rows) if name.endswith(".json") else "\n".join(map(json.dumps, rows))
            )
    return name


@pytest.fixture
def keyed(world):
    for path in (world.data, world.validation):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        given = {"name_keys": [["marlowe", "zzkey"]], "fact_keys": [["GUIDANCE", "zzkey"]]}
        path.write_text("\n".join(json.dumps(row | given) for row in rows))
    world.draft = lambda chat: World.draft(world, chat) | {"answer": f"{NAME} {FACT}"}
    return world


def evaluate(world, *more, code=0):
    return run("eval", world.validation, "--base-url", world.server.base_url, *more, code=code)


@pytest.mark.parametrize(
    ("name", "cell"), [("a.jsonl", None), ("a.json", None), ("a.csv", json.dumps), ("a.csv", str)]
)
def test_keys_read_the_same_from_every_format(name, cell):
    [meme] = read_dataset(write(name, [ROW], cell), keyed=True).memes

    assert meme.name_keys == (("Weißhaar", "白发"), ("Bo",))
    assert meme.fact_keys == (('say "hi", pal',), ("knit",))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    ("value", "said"),
    [
        (None, "has no 'fact_keys'"),
        ([], "has no 'fact_keys'"),
        ("knit", "not a list of lists"),
        ('[["knit"], ["sew"]', "not a list of lists"),
        (["knit", "sew"], "not a list of lists"),
        ([["knit"], [7]], "not a list of lists"),
        ({"Bo": ["knit"]}, "not a list of lists"),
        ([["knit"], []], "empty list or spelling"),
        ([["knit"], ["sew", " "]], "empty list or spelling"),
        ([["knit"]], "2 lists in 'name_keys' and 1 in 'fact_keys'"),
    ],
)
def test_one_row_with_faulty_keys_is_an_error_for_this_judge_alone(name, value, said):
    write(name, [ROW | {"id": "good"}, ROW | {"id": "bad", "fact_keys": value}])

    with pytest.raises(SetupError, match=rf"{name}, row \d: .*{said}"):
        read_dataset(name, keyed=True)
    assert [meme.name_keys for meme in read_dataset(name).memes] == [(), ()]


@pytest.mark.parametrize(
    ("answer", "found", "said"),
    [
        ('WEISSHAAR and bo Say "Hi", pal while knitting', [5, 5, 5], "right. The fact is right."),
        ("白发和Bo", [5, 0, 0], "The name is right. The fact is missing for 2 of 2"),
        (
            'Bo knits, say "hi", pal',
            [0, 5, 0],
            "name is missing for 1 of 2 characters. The fact is r",
        ),
        ("", [0, 0, 0], "The name is missing"),
    ],
)
def test_each_character_needs_one_spelling_of_its_name_and_its_fact(answer, found, said):
    verdict = keys_verdict(Meme(id="a", image=Path("a.png"), **KEYS), answer)

    assert verdict.scores == dict(zip(("name", "fact", "both"), found, strict=True))
    assert said in verdict.feedback


@pytest.mark.parametrize("command", ["eval", "adapt", "dry run"])
def test_data_without_keys_is_refused_before_any_request(world, command):
    if command == "eval":
        ran = evaluate(world, *BY_KEYS, code=2)
    else:
        ran = world.adapt(*BY_KEYS, *["--dry-run"] * (command != "adapt"), code=2)

    assert "row 1: has no 'name_keys'" in " ".join(ran.err.split())
    assert not world.server.requests


@pytest.mark.slow
def test_eval_gives_the_shares_and_asks_no_judge(keyed):
    answers = {"easy8": f"{NAME} {FACT}", "hard8": NAME, "hard9": "Shapes."}
    keyed.rollout = lambda chat: answers[keyed.meme(chat)]
    report = evaluate(keyed, *BY_KEYS, "--json").json

    assert report["keys"] == {"name": 0.667, "fact": 0.333, "both": 0.333}
    assert report["by_category"]["hard"]["keys"] == {"name": 0.5, "fact": 0, "both": 0}
    assert (report["judge"], report["proxy"], report["usage"]["calls"]) == ("keys", False, 3)
    assert "name 66.7%, fact 33.3%, both 33.3%" in " ".join(evaluate(keyed, *BY_KEYS).out.split())
    assert {chat.kind for chat in keyed.server.chats} == {"rollout"}


@pytest.mark.slow
def test_keys_can_be_one_of_several_judges_or_come_from_the_settings(keyed, monkeypatch):
    report = evaluate(keyed, "--judge-model", MODEL, *BY_KEYS, "--json").json
    assert (report["judge"], report["keys"]["fact"]) == (MODEL, 0.333)
    assert "keys" not in evaluate(keyed, "--json").json

    monkeypatch.setenv("MEMEAGENT_JUDGE_MODEL", "keys")
    assert evaluate(keyed, "--json").json["keys"] == report["keys"]


def test_no_answer_gives_no_share(keyed):
    keyed.rollout = lambda chat: error(400, "No")

    assert evaluate(keyed, *BY_KEYS, "--json", code=1).json["keys"]["both"] is None
    assert "Keys found" not in evaluate(keyed, *BY_KEYS, code=1).out


@pytest.mark.slow
@pytest.mark.parametrize("pass_mark", [0, 15])
def test_adapt_accepts_only_both_whatever_the_pass_mark(keyed, pass_mark):
    def rollout(chat):
        answers = {"easy1": f"{NAME} {FACT}", "hard1": NAME}
        return f"{NAME} {FACT}" if LESSON in chat.system else answers.get(keyed.meme(chat), FACT)

    keyed.rollout = rollout
    summary = keyed.adapt(*BY_KEYS, "--pass-mark", pass_mark, "--json").json

    assert (summary["all_failure_groups"], summary["traces_built"]) == (2, 2)
    assert (summary["validation"]["before"], summary["validation"]["after"]) == (5, 15)
    assert set(keyed.history().usage) == {"agent", "verifier", "curator"}
    (lesson,) = keyed.chats("Lesson")
    assert "The name is right. The fact is missing." in lesson.text
    assert "The name is missing. The fact is right." in lesson.text


@pytest.mark.slow
def test_the_keys_reach_no_model_and_no_stored_file(keyed):
    keyed.adapt(*BY_KEYS)

    assert all("zzkey" not in json.dumps(chat.body) for chat in keyed.server.chats)
    assert all(b"zzkey" not in content for content in keyed.files("learned.run").values())


def test_changed_keys_are_refused_by_row(keyed):
    keyed.adapt(*BY_KEYS, "--max-calls", 1)
    keyed.data.write_text(keyed.data.read_text().replace("zzkey", "other", 1))

    assert "the keys changed at easy1" in " ".join(keyed.adapt(*BY_KEYS, code=2).err.split())


def test_the_keys_judge_costs_nothing_and_needs_no_price(keyed):
    options = (*BY_KEYS, "--dry-run", "--json", "--max-cost", 1, "--price", "1/2")
    likely = keyed.adapt(*options).json["likely"]

    assert set(likely) == {"agent", "verifier", "curator", "total"}
    assert all(usage["cost"] > 0 for usage in likely.values())
