import asyncio
import json
import os
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from langchain_openai import ChatOpenAI
from PIL import Image

import memeagent
from guides.run.folder import read_history
from memeagent import CallFailed, RoleFailed, SetupError
from tests.fakes import world as memes
from tests.fakes.commands import run
from tests.fakes.learner import Pupil, role_of
from tests.fakes.models import MODEL, completion, error, fake_models

PUBLIC = """CallFailed Detection Error Evaluation Explanation Guides Learned RoleFailed SetupError
aadapt adapt adetect aevaluate aexplain alearn apply_guides detect evaluate explain learn
load_guides"""


def test_the_public_names_are_these_and_no_others():
    assert memeagent.__all__ == dir(memeagent) == PUBLIC.split()
    assert [getattr(memeagent, name).__name__ for name in PUBLIC.split()] == PUBLIC.split()
    assert not hasattr(memeagent, "Settings")
    assert all(issubclass(kind, memeagent.Error) for kind in (CallFailed, RoleFailed, SetupError))


@pytest.fixture
def server():
    with fake_models([{"explanation": "A joke."}]) as server:
        yield server


@pytest.mark.parametrize(
    "form", [Path, str, Path.read_bytes, lambda path: Image.open(path).convert("RGBA")]
)
def test_explain_takes_a_path_bytes_or_a_pillow_image(server, meme, form):
    answer = memeagent.explain(form(meme), base_url=server.base_url, lang="de")

    assert isinstance(answer, memeagent.Explanation)
    assert (str(answer), answer.model, answer.usage.calls) == ("A joke.", MODEL, 1)
    assert server.chats[0].pictures[0].size == (160, 120) and "German" in server.chats[0].text


async def test_in_a_notebook_explain_works_with_or_without_await(server, meme):
    awaited = await memeagent.aexplain(meme, base_url=server.base_url)

    assert memeagent.explain(meme, base_url=server.base_url) == awaited
    with pytest.raises(SetupError, match="does not exist"):
        memeagent.explain("missing.png", base_url=server.base_url)


@pytest.mark.parametrize("form", [str, memeagent.load_guides])
def test_explain_takes_guides_as_a_folder_or_as_a_value(server, meme, form):
    Path("shared.md").write_text("- Rhyme.", encoding="utf-8")

    memeagent.explain(meme, guides=form("."), base_url=server.base_url)

    assert server.chats[0].system.endswith("- Rhyme.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": b"not a picture"}, "not a picture that can be read"),
        ({"image": None}, "a path, a URL, bytes or a Pillow image"),
        ({"libary": "x"}, "did you mean library"),
        ({"library": "nowhere"}, "nowhere"),
        ({"guides": "nowhere"}, "nowhere is not a folder"),
        ({"method": "guess"}, "guess"),
    ],
)
def test_bad_input_to_explain_is_a_setup_error_and_costs_nothing(server, meme, arguments, message):
    with pytest.raises(SetupError, match=message):
        memeagent.explain(**{"image": meme, "base_url": server.base_url, **arguments})

    assert not server.chats


@pytest.mark.parametrize(
    ("reply", "kind"),
    [(error(401, "Bad key"), RoleFailed), (completion(None, finish="content_filter"), CallFailed)],
)
def test_a_dead_model_is_told_from_one_failed_meme(meme, reply, kind):
    with fake_models([reply]) as server, pytest.raises(kind):
        memeagent.explain(meme, base_url=server.base_url)


async def test_adapt_learns_reports_progress_and_resumes(world):
    options = {"validation": world.validation, "epochs": 1, "group_size": 2}
    options["base_url"], stages = world.server.base_url, []

    learned = await memeagent.aadapt(
        str(world.data), "learned", progress=lambda *told: stages.append(told), **options
    )
    spent = len(world.server.chats)
    again = memeagent.adapt(world.data, Path("learned"), **options)

    assert memes.LESSON in learned.guides.prompt() and ("Epoch 1: groups", 3, 3) in stages
    assert learned.guides == again.guides == memeagent.load_guides(learned.folder)
    assert len(world.server.chats) == spent == learned.summary["usage"]["calls"]
    assert run("guides", "export", "learned").out.startswith("You explain memes")


@pytest.mark.parametrize(
    "wrong", [{"epochs": 0}, {"pass_mark": 16}, {"preset": "x"}, {"method": "x"}, {"data": "x.csv"}]
)
def test_bad_input_to_adapt_is_a_setup_error(world, wrong):
    with pytest.raises(SetupError, match=rf"{next(iter(wrong))}|x\.csv"):
        memeagent.adapt(
            **{"data": world.data, "out": "out", "base_url": world.server.base_url, **wrong}
        )

    assert not world.server.chats


KEY = "sk-canary123"
EXAMPLES = [{"question": f"What does crate {n} weigh?", "reference": f"{n}00"} for n in range(1, 6)]


def notes(topic: str) -> str:
    """Read the warehouse's notes."""
    return "Weights are in hundreds."


def exact(question, answer, reference):
    return reference in answer


@pytest.fixture
def school():
    """A server whose `pupil` can be changed, and `learn`'s arguments for it."""

    def solve(chat):
        return "It weighs " + re.search(r"crate (\d)", chat.text)[1] + "00."

    with fake_models(lambda chat: server.pupil(chat)) as server:
        server.pupil = Pupil(solve, ("notes", {"topic": "weight"}), "Weights are in hundreds.")
        server.model = ChatOpenAI(
            model=MODEL, base_url=server.base_url, api_key=KEY, max_tokens=200, max_retries=0
        )
        server.arguments = {"model": server.model, "tools": [notes], "examples": EXAMPLES}
        server.arguments |= {"judge": exact, "out": "learned", "epochs": 1, "group_size": 2}
        server.learn = lambda **changes: memeagent.learn(**server.arguments | changes)
        yield server


def scores(learned):
    return learned.summary["validation"]["before"], learned.summary["validation"]["after"]


@pytest.mark.parametrize("for_tool", [False, True])
def test_learn_teaches_a_foreign_model_and_its_guides_plug_back_in(school, for_tool):
    school.pupil.for_tool = for_tool
    learned = school.learn(prompt="Answer about crates.", record_prompt=True)

    assert scores(learned) == (0, 1) and learned.summary["traces_built"] == 2
    assert not any("meme" in json.dumps(chat.body).lower() for chat in school.chats)
    assert not any("00" in chat.text for chat in school.chats if role_of(chat) == "rollout")
    (tool,), prompt = memeagent.apply_guides("learned", [notes])
    assert school.pupil.rule in (tool.description if for_tool else prompt)
    exported = json.loads(run("guides", "export", "learned", "--format", "json").out)
    assert exported["system_prompt"].startswith("Answer about crates.")
    assert exported["tools"][0]["function"]["description"] == tool.description


async def test_a_judge_may_be_a_model_and_then_it_curates_too(school):
    judge = school.model.model_copy(update={"model_name": "teacher"})

    learned = await memeagent.alearn(**school.arguments | {"judge": judge})

    assert scores(learned) == (0.1, 0.9)
    taught = {role_of(chat) for chat in school.chats if chat.body["model"] == "teacher"}
    assert taught == {"grade", "checks", "finding", "lesson", "screening"}


async def test_in_a_notebook_learn_takes_asynchronous_tools_and_judges(school):
    async def notes(topic: str) -> str:
        """Read the warehouse's notes."""
        await asyncio.sleep(0)
        return "Weights are in hundreds."

    async def judge(question, answer, reference):
        return reference in answer, "Mind the unit."

    blocks = [{**e, "question": [{"type": "text", "text": e["question"]}]} for e in EXAMPLES]

    learned = school.learn(
        tools=[notes], judge=judge, examples=iter(blocks[:2]), validation=blocks[2:]
    )

    assert scores(learned) == (0, 1) and learned.summary["validation"]["examples"] == 3
    assert any("Mind the unit." in c.text for c in school.chats if role_of(c) == "lesson")


def test_a_judge_that_blocks_does_not_hold_up_the_others(school):
    both, turns = threading.Barrier(2, timeout=20), iter(range(1000))

    def judge(question, answer, reference):
        if next(turns) < 2:
            both.wait()
        return reference in answer

    assert scores(school.learn(judge=judge)) == (0, 1)


def test_no_score_is_not_a_score_of_zero(school):
    def judge(question, answer, reference):
        return None if "crate 1" in question else reference in answer

    summary = school.learn(judge=judge, examples=EXAMPLES[:2], validation=EXAMPLES[2:]).summary

    assert (summary["unscored"], summary["all_failure_groups"]) == (2, 1)


def test_a_cap_stops_the_run_and_a_second_call_finishes_it_without_paying_twice(
    school, monkeypatch
):
    # As with real servers, the model's client is left holding connections from the first call.
    monkeypatch.setattr(BaseHTTPRequestHandler, "protocol_version", "HTTP/1.1")

    stopped = school.learn(max_calls=9)
    assert len(school.chats) == 9 and "cap on calls" in stopped.summary["stopped"]
    resumed = school.learn()
    spent = len(school.chats)
    whole = school.learn(out="whole")

    assert resumed.guides == whole.guides and resumed.summary["stopped"] is None
    assert spent == resumed.summary["usage"]["calls"] == whole.summary["usage"]["calls"]


def test_a_finished_run_is_replayed_without_the_model_or_the_judge(school):
    judged = []

    def judge(*given):
        judged.append(given)
        return exact(*given)

    first = school.learn(judge=judge)
    spent = len(school.chats), len(judged)

    assert school.learn(judge=judge) == first
    assert (len(school.chats), len(judged)) == spent
    with pytest.raises(SetupError, match="the prompt was"):
        school.learn(judge=judge, prompt="Something else.")


def test_the_cap_on_tokens_holds(school):
    summary = school.learn(max_tokens=1200).summary

    assert "cap on tokens" in summary["stopped"] and 0 < 110 * len(school.chats) <= 1200


def test_a_model_that_is_down_ends_the_run_and_it_resumes_later(school):
    pupil, school.pupil = school.pupil, lambda chat: error(503, "Overloaded")

    with pytest.raises(RoleFailed, match="Overloaded"):
        school.learn()
    school.pupil = pupil

    assert scores(school.learn()) == (0, 1)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_an_interrupt_stops_the_spending_and_the_run_resumes(school, request):
    # A shell starts background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    pupil, held = school.pupil, threading.Event()

    def interrupt(chat):
        school.pupil = pupil
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        held.wait(20)

    school.pupil = interrupt
    with pytest.raises(KeyboardInterrupt):
        school.learn(concurrency=1)
    held.set()

    # The place of the cancelled call may go to one more before that is cancelled too.
    assert len(school.chats) <= 2 and read_history(Path("learned.run")).stopped == "Interrupted."
    assert scores(school.learn()) == (0, 1)


def test_a_key_that_a_foreign_models_server_repeats_is_not_shown_or_stored(school):
    school.pupil = lambda chat: error(401, f"Wrong key {KEY}")

    with pytest.raises(RoleFailed, match="Wrong key") as raised:
        school.learn()

    assert KEY not in str(raised.value)
    assert not any(KEY.encode() in p.read_bytes() for p in Path().rglob("*") if p.is_file())


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"model": "gpt-5"}, "must be LangChain chat models"),
        ({"judge": "exact"}, "judge must be"),
        ({"examples": []}, "no examples"),
        ({"examples": EXAMPLES[:1]}, "One example cannot be split"),
        ({"examples": [*EXAMPLES, {"question": "Why?"}]}, "Example 6 needs"),
        ({"examples": [{"question": 5, "reference": 5}]}, "Example 1: a question is text"),
        ({"validation": EXAMPLES[1:]}, "Validation example 1 has the same question as example 2"),
        ({"tools": [notes, notes]}, "Two tools"),
        ({"guides": "learned"}, "one folder"),
        ({"pass_mark": 10}, "pass_mark"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_bad_input_to_learn_is_a_setup_error_and_costs_nothing(school, wrong, message):
    with pytest.raises(SetupError, match=message):
        school.learn(**wrong)

    assert not school.chats


@pytest.mark.parametrize("score", [7, float("nan"), "good", (1, "a", "b")])
def test_a_judge_that_gives_something_else_than_a_score_is_told_so(school, score):
    with pytest.raises(SetupError, match="Return a score from 0 to 1"):
        school.learn(judge=lambda *given: score)
