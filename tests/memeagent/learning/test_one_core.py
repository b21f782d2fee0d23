"""What `adapt`, `learn` and `eval` share: scoring an attempt, the options, and the profiles."""

import inspect
import json

import pytest

import memeagent
from tests.fakes.commands import run
from tests.fakes.models import calls, completion, error
from tests.fakes.world import LESSON, RIGHT, WRONG, World

REPLIES = {
    "right1": {"explanation": RIGHT},
    "wrong1": {"explanation": WRONG},
    "empty1": completion(""),
    "garbled1": '{"entities": ["a tower"]}',
    "cutoff1": completion('{"explanation": "It is, it is', finish="length"),
    "down1": error(503, "Down"),
    "refused1": completion(None, refusal="No."),
}
SHARED_OPTIONS = [
    *("method", "preset", "limit", "epochs", "group_size", "batch_size", "pass_mark"),
    *("max_rounds", "early_stop", "tracebuilder", "tool_guides", "max_calls", "max_tokens"),
    *("max_cost", "dry_run", "fresh", "progress", "callbacks", "guides", "validation"),
]


def evaluate(world, *more):
    return run("eval", world.validation, "--base-url", world.server.base_url, "--json", *more)


def profiles(world):
    return json.loads((world.folder / "learned.run" / "run.json").read_text())["profiles"]


def test_eval_and_the_gate_give_the_same_mean_for_the_same_attempts(world):
    world.validation = world.write("mixed", REPLIES)
    world.rollout = lambda chat: REPLIES.get(world.meme(chat), {"explanation": RIGHT})

    gate, ran = world.adapt("--json").json["validation"], evaluate(world)

    # 12 and 3 from the judge, three zeros, and two memes left out.
    assert gate["before"] == ran.json["scores"]["total"] == (12 + 3) / 5
    assert gate["unscored"] == ran.json["unscored"] == 2
    assert "empty or garbled for 3 of 7 memes" in ran.err


def test_eval_and_the_gate_count_an_unreadable_ruling_as_wrong(world):
    replies = {
        "right1": {"reason": "It mocks.", "verdict": "yes"},
        "wrong1": {"reason": "It is kind.", "verdict": "no"},
        "empty1": completion(""),
        "garbled1": "It could be taken either way.",
        "unsure1": {"reason": "Unclear.", "verdict": "unsure"},
        "down1": error(503, "Down"),
    }
    world.validation = world.write("mixed", replies)
    for path in (world.data, world.validation):
        rows = [json.loads(line) | {"label": 1} for line in path.read_text().splitlines()]
        path.write_text("\n".join(map(json.dumps, rows)))
    world.rollout = lambda chat: replies.get(world.meme(chat), replies["right1"])

    gate = world.adapt("--task", "sarcasm", "--json").json["validation"]
    scores = evaluate(world, "--task", "sarcasm", "--method", "agent").json

    assert gate["before"] / 15 == scores["scores"]["accuracy"] == 1 / 4
    assert (gate["unscored"], scores["unscored"], scores["unreadable"]) == (2, 2, 2)


def test_running_eval_again_gives_a_garbled_reply_no_second_chance(world):
    world.validation = world.write("mixed", ["right1", "empty1", "down1"])
    world.rollout = lambda chat: REPLIES[world.meme(chat)]
    evaluate(world)
    world.rollout = lambda chat: REPLIES["right1"]

    assert evaluate(world).json["scores"]["total"] == (12 + 0 + 12) / 3


def test_a_group_of_garbled_replies_has_failed_and_teaches_with_its_steps(world):
    def rollout(chat):
        garbles = world.meme(chat) == "hard1" and chat.results
        return completion("") if garbles else World.rollout(world, chat)

    world.rollout = rollout
    summary = world.adapt("--json").json

    group = world.history().groups[1]
    assert [(one.total, len(one.trace.steps)) for one in group.attempts] == [(0, 1), (0, 1)]
    assert group.cause == "not used" and summary["unscored"] == 0
    (failed,) = [case for case in world.told().split("## Case") if "no usable answer" in case]
    assert "stands for guidance" in failed


def test_adapt_and_learn_have_the_same_options():
    adapt, learn = (inspect.signature(f).parameters for f in (memeagent.adapt, memeagent.learn))

    differing = [name for name in SHARED_OPTIONS if adapt[name].default != learn[name].default]
    # The pass mark is on the judge's scale, and the rounds of memeagent's agent are a setting.
    assert differing == ["pass_mark", "max_rounds"]


def test_max_rounds_limits_the_agent(world):
    world.rollout = lambda chat: (
        {"explanation": RIGHT}
        if chat.body.get("tool_choice") == "none"
        else calls(("text_search", {"query": f"tower {len(chat.results)}"}))
    )
    world.adapt("--max-rounds", 2)

    assert {len(one.trace.steps) for one in world.history().baseline.values()} == {2}


def test_a_refusal_is_met_once_by_the_probe_and_recorded_in_the_run(world, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    world.meme = lambda chat: "hard"
    world.probe = lambda chat: (
        error(400, "Not a multimodal model")
        if chat.urls and chat.body["model"] == "fake-vl"
        else "OK"
    )
    options = ("--curator-model", "seer")
    world.adapt(*options, "--max-calls", 12)
    assert len(world.chats("probe")) == 3
    world.adapt(*options)

    assert len(world.chats("probe")) == 3, "a resumed run has the profiles on record"
    assert {role: one["max_pictures"] for role, one in profiles(world).items()} == {
        "agent": 0,
        "verifier": 0,
        "curator": 8,
    }
    assert not any(chat.urls for chat in world.chats("rollout"))


def test_a_refusal_that_the_probe_missed_changes_the_record_and_repeats_no_rollout(world):
    world.adapt("--verifier-model", "checker", out="whole")
    rollouts = len(world.chats("rollout"))
    world.server.chats.clear()
    blind = error(400, "Not a multimodal model")
    world.checks = lambda chat: blind if chat.urls else World.checks(world, chat)

    summary = world.adapt("--verifier-model", "checker", "--concurrency", 1, "--json").json

    assert profiles(world)["verifier"]["max_pictures"] == 0
    assert summary["edits_kept"] == 1 and len(world.chats("rollout")) <= rollouts + 1


def test_a_curators_wrong_key_stops_the_run_before_any_rollout(world):
    world.probe = lambda chat: error(401, "No") if chat.body["model"] == "other" else "OK"

    assert "API_KEY" in world.adapt("--curator-model", "other", code=1).err
    assert not world.chats("rollout")


@pytest.mark.parametrize("method", ["mememind", "ace"])
def test_no_learned_rule_names_a_private_action(school, method):
    rule = f"{LESSON} Then give the `final_answer`."
    school.lesson = lambda chat: school.teach(rule)
    school.additions = lambda chat: {"additions": [{"section": "other", "text": rule}]}
    school.adapt("--method", method)

    assert f"{LESSON} Then give the final answer." in school.files()["shared.md"].decode()
