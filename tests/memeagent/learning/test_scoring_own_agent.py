"""`learn(test=...)` and `evaluate(agent=...)`: whether guides help a caller's own agent."""

import json
from pathlib import Path

import pytest

import memeagent
from guides.run.folder import read_history
from memeagent import RoleFailed, SetupError
from tests.fakes.commands import run
from tests.fakes.learner import LESSON, Pupil, role_of
from tests.fakes.models import MODEL, fake_models
from tests.memeagent.learning.test_own_agent import EXAMPLES, learn, notes, plain_agent
from tests.memeagent.learning.test_own_agent import server as server

pytestmark = pytest.mark.slow

NEW = [{"question": f"Fee {n}?", "reference": "42"} for n in range(3)]
SCORES = {"n": 3, "before": 0, "after": 1, "gain": 1, "interval": [1, 1], "unscored": 0, "seen": 0}


def judge(question, answer, reference):
    return reference in answer


class Watched:
    """An agent that notes its questions, and fails on those that are `down`."""

    def __init__(self, *down):
        self.asked, self.down = [], list(down)

    def __call__(self, tools, prompt):
        def answer(question):
            self.asked.append(question)
            if question in self.down:
                raise ConnectionError("down")
            return plain_agent(tools, prompt)(question)

        return answer


def evaluate(**more):
    usual = {"agent": plain_agent, "tools": [notes], "examples": NEW, "judge": judge}
    return memeagent.evaluate(**usual | more)


@pytest.fixture
def lesson():
    Path("lesson").mkdir()
    Path("lesson/shared.md").write_text(f"- {LESSON}")
    return "lesson"


def test_a_test_is_added_to_a_finished_run_and_no_teacher_sees_it(server):
    agent = Watched()
    learn(server, agent)
    agent.asked.clear()
    server.chats.clear()

    assert learn(server, agent, test=iter(NEW)).summary["test"] == SCORES
    assert learn(server, agent, test=NEW).summary["test"] == SCORES
    assert sorted(agent.asked) == sorted(2 * [row["question"] for row in NEW])
    assert not server.chats


def test_a_corrected_reference_is_judged_again(server):
    learn(server, plain_agent, test=NEW)
    corrected = [NEW[0] | {"reference": "7"}, *NEW[1:]]

    assert learn(server, plain_agent, test=corrected).summary["test"]["after"] == 0.667


def test_a_failure_of_the_agent_is_no_zero_and_is_tried_again(server):
    agent = Watched("Fee 0?")
    assert learn(server, agent, test=NEW).summary["test"] == SCORES | {"n": 2, "unscored": 1}

    agent.down = []
    assert learn(server, agent, test=NEW).summary["test"] == SCORES


def test_a_share_of_the_examples_is_held_out(server):
    summary = learn(server, plain_agent, examples=EXAMPLES, validation=None, test="25%").summary

    assert (summary["groups"], summary["validation"]["examples"], summary["test"]["n"]) == (4, 2, 2)


def test_questions_that_are_learned_from_are_left_out_of_the_test(server, caplog):
    again = [{"question": " price  0?", "reference": "42"}, EXAMPLES[7] | {"id": "other"}]

    assert learn(server, plain_agent, test=[*NEW, *again]).summary["test"] == SCORES | {"seen": 2}
    assert "left out: 2" in caplog.text
    with pytest.raises(SetupError, match="every test example"):
        learn(server, plain_agent, test=again)


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ([], "Test examples are missing"),
        ([{"question": "Fee?"}], "Test example 1 needs"),
        (["Fee?"], "Test example 1 is not a mapping"),
        ([NEW[0], NEW[0]], "Among the test examples"),
        (0.3, "such as 30%"),
        ("missing.csv", "missing.csv"),
    ],
)
def test_a_bad_test_is_refused_before_any_call(server, test, said):
    with pytest.raises(SetupError, match=said):
        learn(server, plain_agent, test=test)
    assert not server.chats


def write_logs(**more):
    rows = [
        {"id": n, "corrected_answer": "42", **more}
        | {"messages": [{"role": "user", "content": f"Price {n}?"}]}
        for n in range(6)
    ]
    for row in rows:
        row["messages"].append({"role": "assistant", "content": "No idea."})
    Path("logs.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("test", ["test.csv", "50%"])
def test_the_command_tests_a_logged_agent_without_tools_on_the_endpoint(test):
    pupil = Pupil(None, ("notes", {}), "")
    pupil.rollout = lambda chat: "It is 42." if LESSON in chat.system else "No idea."
    write_logs()
    Path("test.csv").write_text("id;Question;Reference\n;Fee 0?;42\n;Fee 1?;42\n;Fee 2?;42\n")

    with fake_models(pupil, models=[{"id": MODEL}, {"id": "other"}]) as served:
        options = ("--out", "out", "--base-url", served.base_url, "--model", MODEL, "--test", test)
        estimate = run("learn", "logs.jsonl", *options, "--dry-run", "--json").json
        said = run("learn", "logs.jsonl", *options).out

    assert "0.10 → 0.90 of 1, a gain of +0.80 [+0.80, +0.80], n = 3" in said
    assert "cannot be trusted under 10 examples" in said
    graded = [chat for chat in served.chats if role_of(chat) == "grade"]
    assert estimate["likely"]["judge"]["calls"] == len(graded) == 6


def test_the_command_does_not_score_a_logged_agent_without_its_tools(server):
    write_logs(tools=[{"type": "function", "function": {"name": "notes"}}])
    options = ("--out", "out", "--base-url", server.base_url, "--test", "50%")

    assert "in Python" in " ".join(run("learn", "logs.jsonl", *options, code=2).err.split())
    assert not server.chats


def test_an_agent_is_scored_with_and_without_guides(lesson):
    summary, rows = evaluate(guides=lesson, against="start")

    totals = [one["scores"]["total"] for one in (summary, summary["against"])]
    assert totals == [1, 0] and summary["difference"]["interval"]["total"] == (1, 1)
    assert (rows[0]["answer"], rows[0]["against"]["answer"]) == ("It is 42.", "No idea.")
    assert rows[0]["steps"][0]["arguments"] == {"topic": "Fee 0?"}
    assert evaluate(limit=2).summary["n"] == 2 and evaluate().summary["scores"] == {"total": 0}
    assert evaluate(prompt=LESSON).summary["scores"] == {"total": 1}


def test_a_plain_loop_is_scored_by_a_model(server, lesson):
    summary, _ = evaluate(agent=None, model=server.model, judge=server.model, guides=lesson)

    assert summary["scores"] == {"total": 0.9} and summary["usage"]["calls"] == len(server.chats)


def test_examples_that_the_guides_were_learned_from_stand_apart(server):
    learned = learn(server, plain_agent)

    summary, rows = evaluate(examples=[*NEW, EXAMPLES[0], EXAMPLES[7]], guides=learned.guides)

    assert [row["seen"] for row in rows] == [False] * 3 + [True] * 2
    assert (summary["unseen"]["n"], summary["seen"]["n"]) == (3, 2)
    assert "Price" not in Path("out/guides.json").read_text()


def test_an_evaluation_that_is_stopped_resumes_and_scores_no_failure_as_zero(lesson):
    examples = [{"question": f"Fee {n}?", "reference": "42"} for n in range(8)]
    agent = Watched(*(row["question"] for row in examples[2:]))
    options = {"agent": agent, "examples": examples, "guides": lesson, "concurrency": 1}
    with pytest.raises(RoleFailed, match="resumes"):
        evaluate(**options)
    agent.asked, agent.down = [], ["Fee 7?"]

    summary, _ = evaluate(**options)

    assert (summary["unscored"], summary["scores"], len(agent.asked)) == (1, {"total": 1}, 6)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"judge": None}, "judge must be"),
        ({"agent": None}, "Give a model, or your agent"),
        ({"examples": None}, "on `examples`"),
        ({"task": "humour"}, "no option for memes"),
        ({"agent": None, "judge": None, "examples": None}, "Give a data set of memes"),
    ],
)
def test_an_evaluation_that_lacks_something_says_what(more, said):
    with pytest.raises(SetupError, match=said):
        evaluate(**more)


def test_keep_facts_is_a_keyword_a_flag_and_a_setting(server, monkeypatch):
    def kept(out):
        return read_history(Path(f"{out}.run")).options.keep_facts

    write_logs()
    run("learn", "logs.jsonl", "--out", "flag", "--base-url", server.base_url, "--keep-facts")
    learn(server, plain_agent, out="default")
    monkeypatch.setenv("MEMEAGENT_KEEP_FACTS", "1")
    learn(server, plain_agent, out="setting")
    learn(server, plain_agent, out="keyword", keep_facts=False)

    assert [*map(kept, ("flag", "default", "setting", "keyword"))] == [True, False, True, False]
