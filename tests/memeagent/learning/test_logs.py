"""One conversation, as each interface logs it."""

import json
from pathlib import Path

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from memeagent.learning.logs import read_logs
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tracebuilder.runtime.errors import SetupError

ASKED = {"role": "user", "content": "Price?"}
ANSWERED = {"role": "assistant", "content": "42."}
TOPICS = {"a": "lamp", "b": "unit"}
RESULTS = {"a": "4200", "b": "Cents"}


def each(make):
    return [make(id, {"topic": topic}, RESULTS[id]) for id, topic in TOPICS.items()]


def text(words, kind="text"):
    return {"type": kind, "text": words}


USES = each(lambda id, args, _: {"type": "tool_use", "id": id, "name": "notes", "input": args})
RETURNS = each(lambda id, _, r: {"type": "tool_result", "tool_use_id": id, "content": [text(r)]})
CALLS = each(lambda id, args, _: {"name": "notes", "args": args, "id": id})
LANGCHAIN = [
    HumanMessage("Price?"),
    AIMessage([text("Let me see."), *USES], tool_calls=CALLS),
    *each(lambda id, _, result: ToolMessage(result, tool_call_id=id)),
    AIMessage("42."),
]
FORMS = {
    "anthropic": [
        {"role": "user", "content": [{"type": "image", "source": {"type": "url"}}, text("Price?")]},
        {"role": "assistant", "content": [{"type": "thinking"}, text("Let me see."), *USES]},
        {"role": "user", "content": RETURNS},
        {"role": "assistant", "content": [text("42.")]},
    ],
    "anthropic's own tools": [
        ASKED,
        {
            "role": "assistant",
            "content": [
                text("Let me see."),
                *(use | {"type": "server_tool_use"} for use in USES),
                *(result | {"type": "web_search_tool_result"} for result in RETURNS),
                text("42."),
            ],
        },
    ],
    "responses": [
        {"role": "user", "content": [text("Price?", "input_text")]},
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "message", "role": "assistant", "content": [text("Let me see.", "output_text")]},
        *each(
            lambda id, args, _: {
                "type": "function_call",
                "id": "fc",
                "call_id": id,
                "name": "notes",
                "arguments": json.dumps(args),
            }
        ),
        *each(lambda id, _, r: {"type": "function_call_output", "call_id": id, "output": r})[::-1],
        {"type": "message", "role": "assistant", "content": [text("42.", "output_text")]},
    ],
    "langchain's calls": [
        ASKED,
        {"role": "assistant", "content": "Let me see.", "tool_calls": CALLS},
        *each(lambda id, _, result: {"role": "tool", "tool_call_id": id, "content": result}),
        ANSWERED,
    ],
    "langchain's objects": LANGCHAIN,
    "model_dump": [message.model_dump() for message in LANGCHAIN],
    "messages_to_dict": messages_to_dict(LANGCHAIN),
    "dumpd": dumpd(LANGCHAIN),
    "ollama": [
        ASKED,
        {
            "role": "assistant",
            "content": "Let me see.",
            "tool_calls": each(lambda _, a, __: {"function": {"name": "notes", "arguments": a}}),
        },
        *each(lambda _, __, result: {"role": "tool", "content": result}),
        ANSWERED,
    ],
}


def trace_of(messages):
    [attempt] = read_logs([{"messages": messages, "score": 1}], 0.66).attempts.values()
    return attempt.trace


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_question_the_calls_their_results_and_the_answer(form):
    logs = read_logs([{"id": "1", "messages": FORMS[form], "score": 1}], 0.66)
    trace = logs.attempts["1"].trace

    assert (logs.examples[0].task.words, trace.answer) == ("Price?", "42.")
    assert [(s.round, s.tool, s.arguments, s.result, s.thought) for s in trace.steps] == each(
        lambda _, arguments, result: (1, "notes", arguments, result, "Let me see.")
    )


def test_a_remark_beside_a_result_is_not_the_question():
    results = {"role": "user", "content": [*RETURNS, text("Be brief.")]}
    trace = trace_of([ASKED, {"role": "assistant", "content": USES}, results, ANSWERED])

    assert [step.result for step in trace.steps] == ["4200", "Cents\nBe brief."]


def test_a_result_that_is_data_and_arguments_that_are_broken_are_kept():
    call = {"id": "a", "function": {"name": "notes", "arguments": '{"topic'}}
    result = {"role": "tool", "tool_call_id": "a", "content": [{"price": 4200}]}
    [step] = trace_of([ASKED, {"role": "assistant", "tool_calls": [call]}, result, ANSWERED]).steps

    assert (step.arguments, step.result) == ({"unreadable": '{"topic'}, '[{"price": 4200}]')


def test_a_search_that_the_provider_ran_is_a_step():
    search = {"type": "web_search_call", "id": "w", "action": {"query": "lamp"}}
    [step] = trace_of([ASKED, search, ANSWERED]).steps

    assert (step.tool, step.arguments) == ("web_search", {"query": "lamp"})


def test_a_block_that_cannot_be_read_is_never_dropped_in_silence(caplog):
    with pytest.raises(SetupError):
        trace_of([ASKED, {"role": "assistant", "content": [{"toolUse": {}}]}, ANSWERED])
    assert "message 2 cannot be read" in caplog.text and "toolUse" in caplog.text


@pytest.mark.parametrize(
    ("prompt", "schema"), [("system", "input_schema"), ("instructions", "parameters")]
)
def test_a_prompt_and_tools_beside_the_messages_are_read(prompt, schema):
    topic = {"type": "object", "properties": {"topic": {"type": "string"}}}
    tools = [{"name": "notes", "description": "Our notes.", schema: topic}, {"type": "web_search"}]
    row = {"messages": [ASKED, ANSWERED], "score": "0,5", "tools": tools, prompt: "Be right."}

    logs = read_logs([row], 0.66)

    assert [(t.name, t.description, [*t.args]) for t in logs.tools] == [
        ("notes", "Our notes.", ["topic"])
    ]
    assert [*logs.prompts] == ["Be right."]


@pytest.mark.parametrize(
    ("scores", "scale"), [([1, 5, 4, 1], "1 to 5"), ([1, -1], "-1 to 1"), (["0", "80"], "0 to 80")]
)
def test_another_scale_is_named_before_any_call(scores, scale):
    rows = ({"id": n, "messages": [ASKED, ANSWERED], "score": s} for n, s in enumerate(scores))
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))

    with fake_models(lambda chat: "") as server:
        options = ("--out", "out", "--limit", "1", "--base-url", server.base_url)
        ran = run("learn", "log.jsonl", *options, code=2)

    assert f"scores run from {scale}" in ran.err and not server.chats
