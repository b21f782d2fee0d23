"""`learn(agent=...)`, with the scripted model as its teacher."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError

import memeagent
from guides.format import from_files
from guides.run.folder import read_history
from memeagent import RoleFailed, SetupError
from tests.fakes.commands import run
from tests.fakes.learner import LESSON, TOOL_LESSON, Pupil, role_of
from tests.fakes.models import MODEL, fake_models

pytestmark = pytest.mark.slow


NOTE = "Prices are in cents."
EXAMPLES = [{"id": f"q{n}", "question": f"Price {n}?", "reference": "42"} for n in range(8)]


def notes(topic: str) -> str:
    """Read the notes."""
    return NOTE


def is_taught(tools, prompt):
    return LESSON in prompt or TOOL_LESSON in tools[0].description


def plain_agent(tools, prompt):
    def answer(question):
        tools[0].invoke({"topic": question})
        return "It is 42." if is_taught(tools, prompt) else "No idea."

    return answer


@pytest.fixture
def server():
    pupil = Pupil(lambda chat: "It is 42.", ("notes", {"topic": "unit"}), NOTE)
    with fake_models(pupil) as server:
        server.pupil = pupil
        server.model = ChatOpenAI(model=MODEL, base_url=server.base_url, api_key="k", max_tokens=99)
        yield server


def learn(server, agent, **more):
    usual = {"tools": [notes], "examples": EXAMPLES[:6], "validation": EXAMPLES[6:], "epochs": 1}
    usual |= {"group_size": 1, "out": "out", "judge": lambda _, answer, right: right in answer}
    return memeagent.learn(agent=agent, model=server.model, **usual | more)


def scores(learned):
    return learned.summary["validation"]["before"], learned.summary["validation"]["after"]


def as_coroutine(tools, prompt):
    async def answer(question):
        await tools[0].ainvoke({"topic": question})
        return "It is 42." if is_taught(tools, prompt) else "No idea."

    return answer


@pytest.mark.parametrize("make", [plain_agent, as_coroutine])
def test_a_function_is_taught_from_the_calls_that_it_made_and_resumes(server, make):
    made, server.pupil.for_tool = [], True

    def agent(tools, prompt):
        made.append(tools[0].description)
        return make(tools, prompt)

    learned = learn(server, agent)
    rollouts = len(made)

    assert scores(learned) == (0, 1) and TOOL_LESSON in made[-1]
    (step,) = read_history(learned.run).groups[0].attempts[0].trace.steps
    assert (step.tool, step.arguments, step.result) == ("notes", {"topic": "Price 0?"}, NOTE)
    assert not [chat for chat in server.chats if chat.kind == "rollout"]
    assert learn(server, agent).guides == learned.guides and len(made) == rollouts


@dataclass
class Tenant:
    secret: str


@pytest.mark.parametrize("own", [True, False], ids=["own graph", "our loop"])
def test_tools_get_their_injected_arguments_which_no_record_holds(server, own):
    @tool("notes")
    def guarded(topic: str, runtime: ToolRuntime[Tenant]) -> str:
        """Read the notes."""
        assert runtime.context.secret == "canary" and runtime.state["messages"]
        return NOTE

    def agent(tools, prompt):
        saver = InMemorySaver()
        return create_agent(server.model, tools, system_prompt=prompt, checkpointer=saver)

    learned = learn(server, agent if own else None, tools=[guarded], context=Tenant("canary"))

    history = read_history(learned.run)
    assert scores(learned) == (0, 1) and learned.summary["traces_built"] == 2
    assert history.groups[0].attempts[0].trace.steps[0].result == NOTE
    assert {step.result for step in history.groups[0].build.trace.steps} == {NOTE}
    assert "canary" not in history.model_dump_json() + "".join(c.text for c in server.chats)


def raises(question):
    raise KeyError("sk-abcdef123456")


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (raises, "raised KeyError: '[key]'"),
        (lambda question: {"answer": 1}, "returned a dict"),
        (lambda question: threading.Event().wait(), "no answer in 1 seconds"),
    ],
)
def test_a_failure_of_the_agent_costs_that_example(server, broken, message):
    def agent(tools, prompt):
        return lambda asked: (broken if "2" in asked else plain_agent(tools, prompt))(asked)

    learned = learn(server, agent, timeout=1)

    assert scores(learned) == (0, 1) and learned.summary["unscored"] == 1
    assert message in read_history(learned.run).groups[2].attempts[0].failure


def test_five_failures_in_a_row_stop_the_run_and_are_tried_again(server):
    down = {example["question"] for example in EXAMPLES[:6]}

    def agent(tools, prompt):
        return lambda asked: (raises if asked in down else plain_agent(tools, prompt))(asked)

    with pytest.raises(RoleFailed, match=r"5 examples in a row.*KeyError"):
        learn(server, agent, concurrency=1)
    down.clear()
    learned = learn(server, agent, concurrency=1)

    assert scores(learned) == (0, 1) and learned.summary["unscored"] == 0


@pytest.mark.parametrize(
    ("agent", "message"), [("agent", "must be a function"), (lambda *_: 3, "returned a int")]
)
def test_what_is_no_agent_is_refused(server, agent, message):
    with pytest.raises(SetupError, match=message):
        learn(server, agent)


@pytest.mark.parametrize("record", [False, True])
def test_a_system_prompt_is_shared_only_on_request(server, record):
    learn(server, plain_agent, prompt="Our private prompt.", record_prompt=record)
    exported = run("guides", "export", "out")

    assert ("private" in Path("out/guides.json").read_text()) == record
    assert ("private" in exported.out) == record and LESSON in exported.out
    assert ("do not record the system prompt" in exported.err) != record


def conversation(number, **feedback):
    call = {"id": "c", "function": {"name": "notes", "arguments": '{"topic": "unit"}'}}
    messages = [
        {"role": "system", "content": "Our private prompt."},
        {"role": "user", "content": [{"type": "text", "text": f"Price {number}?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": NOTE},
        {"role": "assistant", "content": "No idea."},
    ]
    return {"messages": messages, **feedback}


def write_log(*rows):
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    Path("log.jsonl").write_text("\n".join(lines), encoding="utf-8")


@pytest.mark.parametrize("for_tool", [False, True])
def test_logs_alone_teach_and_it_is_said_that_nothing_was_validated(server, for_tool):
    server.pupil.for_tool = for_tool
    write_log(
        conversation(1, score=0),
        '{"messages": [',
        conversation(2, comment="It ignored the unit."),
        conversation(3, corrected_answer="It is 42 dollars."),
        conversation(4),
        conversation(5, score="good"),
    )

    ran = run("learn", "log.jsonl", "--out", "out", "--base-url", server.base_url)

    guides = memeagent.load_guides("out")
    assert server.pupil.rule in (guides.tools["notes"] if for_tool else guides.shared).markdown()
    assert "no validation to gate on, so nothing shows" in ran.out
    assert "row 2" in ran.err and "row 6: score" in ran.err and "no feedback" in ran.err
    read = next(chat.text for chat in server.chats if role_of(chat) == "lesson")
    assert "It ignored the unit." in read and "42 dollars" in read and NOTE in read
    assert "private" not in Path("out/guides.json").read_text()


def test_logs_are_gated_where_the_agent_can_be_run(server):
    logs = [conversation(n, score=0) for n in (11, 12)]

    learned = learn(server, plain_agent, examples=(), logs=logs)

    assert scores(learned) == (0, 1) and learned.summary["groups"] == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([conversation(1)], "No logged conversation has feedback"),
        ([{"messages": [], "score": 1}] * 5, "5 rows in a row"),
    ],
)
def test_a_useless_log_costs_no_call(server, rows, message):
    write_log(*rows)

    ran = run("learn", "log.jsonl", "--out", "out", "--base-url", server.base_url, code=2)

    assert message in ran.err and not server.chats


@pytest.mark.parametrize("remind", [False, True])
def test_with_remind_the_agent_reads_the_reasoning_and_the_trace_does_not_hold_it(server, remind):
    heard = set()

    def agent(tools, prompt):
        return lambda question: heard.add(tools[0].func("unit")) or "It is 42."

    guides = from_files({"shared.md": "", "tools/notes.md": "## Reasoning\n- Mind the unit."})
    learned = learn(server, agent, guides=guides, remind=remind)

    assert {"- Mind the unit." in text for text in heard} == {remind}
    assert read_history(learned.run).baseline["q6"].trace.steps[0].result == NOTE


def test_an_empty_answer_scores_nothing_whatever_the_judge_would_say(server):
    def agent(tools, prompt):
        return lambda question: " " if "7" in question else "It is 42."

    assert scores(learn(server, agent, judge=lambda *_: 1.0)) == (0.5, 0.5)


def test_a_dry_run_prices_the_roles_that_call_a_model_and_calls_none(server):
    estimate = learn(server, plain_agent, dry_run=True, price="1/2", limit=4).summary

    assert (estimate["examples"], estimate["validation"]) == (4, 2)
    assert set(estimate["likely"]) == {"builder", "verifier", "curator", "total"}
    assert estimate["likely"]["curator"]["cost"] > 0
    assert not server.chats and not Path("out.run").exists()


def test_a_cap_on_the_cost_needs_a_price_and_holds(server):
    with pytest.raises(SetupError, match="--price"):
        learn(server, plain_agent, max_cost=2)
    summary = learn(server, plain_agent, max_cost=2, price="1000/1000").summary

    assert "cap on cost" in summary["stopped"] and 0 < summary["usage"]["cost"] <= 2


def test_the_ablations_of_adapt_apply(server):
    learned = learn(server, plain_agent, tracebuilder=False, tool_guides=False)

    assert scores(learned) == (0, 1)
    assert not learned.summary["traces_built"] and not learned.guides.tools


def test_a_graph_that_goes_round_until_its_limit_scores_nothing(server):
    def answer(question):
        if "7" in question:
            raise GraphRecursionError("Recursion limit of 25 reached.")
        return "It is 42."

    assert scores(learn(server, lambda tools, prompt: answer)) == (0.5, 0.5)
