"""Tool calls that a server drops, cannot parse or refuses."""

import pytest

import memeagent
from tests.fakes.models import calls, completion, delta, error, events, fake_models, offered, said
from tests.memeagent.models.test_endpoint import TOOL, served
from tracebuilder.runtime.errors import ReplyError

ANSWER = {"explanation": "A joke."}
PLAN = "I need a closer look at the lever."
XML_CALL = (
    "<tool_call>\n<function=crop>\n<parameter=box>\n[0, 0, 500, 500]\n</parameter>\n"
    "</function>\n</tool_call>"
)


def explain(meme, script, **settings):
    with fake_models(script) as server:
        return memeagent.explain(meme, base_url=server.base_url, **settings), server.chats


def written(tokens):
    return {"prompt_tokens": 100, "completion_tokens": tokens}


@pytest.mark.parametrize(
    ("before", "tokens"),
    [(PLAN, 9), ("有个拉杆。让我放大看看。", 9), ("The lever matters.", 45), ("", 40)],
)
def test_a_call_that_the_stream_drops_is_asked_for_again_unstreamed(meme, before, tokens):
    def hermes(chat):
        if chat.results:
            return ANSWER
        text = before if chat.body.get("stream") else before + XML_CALL
        return completion(text, usage=written(tokens))

    answer, chats = explain(meme, hermes)

    assert answer.explanation == "A joke." and answer.usage.calls == 3
    assert [step.box for step in answer.steps] == [(0, 0, 0.5, 0.5)]
    assert [bool(chat.body.get("stream")) for chat in chats] == [True, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "A joke.",
        'The cat says "I need to look at the menu".',
        "Let me look at it. The cat is in charge.",
        "The cat is in charge. Let me know if you want to see more.",
    ],
)
def test_a_plain_answer_takes_one_call(meme, text):
    answer, chats = explain(meme, [text])
    assert (answer.explanation, len(chats)) == (text, 1)


def test_a_plain_answer_after_hidden_thinking_gets_through(meme):
    answer, chats = explain(meme, [completion("A joke.", usage=written(300))])
    assert (answer.explanation, len(chats)) == ("A joke.", 2)


FAILURES = {
    "empty chunk": lambda: events(delta(content="The lever."), delta(content=""), done=False),
    "parser's error": lambda: error(500, "invalid character '<' looking for beginning of value"),
    "unclosed call": lambda: completion(PLAN),
    "Groq": lambda: error(400, "Failed to call a function.", code="tool_use_failed"),
    "Gemini": lambda: completion("", finish="function_call_filter: MALFORMED_FUNCTION_CALL"),
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_a_call_that_is_lost_twice_moves_the_tools_into_the_prompt(meme, failure, caplog):
    answer, chats = explain(meme, lambda chat: failure() if chat.tools else ANSWER)

    assert answer.explanation == "A joke." and "listed in its prompt" in caplog.text
    assert [bool(chat.tools) for chat in chats] == [True, True, False]


async def test_a_model_whose_calls_have_long_worked_keeps_them():
    with served([*[calls(("look", {}))] * 20, PLAN]) as (model, _):
        for _ in range(20):
            await model.reply(said("?"), tools=offered(TOOL))
        with pytest.raises(ReplyError, match="no call followed"):
            await model.reply(said("?"), tools=offered(TOOL))


def test_a_model_that_only_streams_is_sampled_again_in_a_stream(meme):
    answer, chats = explain(
        meme, [PLAN, error(400, "This model only supports stream mode"), ANSWER]
    )
    assert answer.explanation == "A joke." and chats[-1].body["stream"]


def test_a_call_in_the_text_under_tool_choice_none_gets_no_warning(meme, caplog):
    def vllm(chat):
        if chat.body.get("tool_choice") == "none":
            return '<tool_call>{"name": "crop", "arguments": {"panel": 1}}</tool_call>'
        return calls(("crop", {"box": [0, 0, 500, 500]})) if chat.tools else ANSWER

    answer, _ = explain(meme, vllm, max_rounds=1)

    assert answer.explanation == "A joke." and not caplog.text


def test_tools_that_no_reasoning_effort_allows_go_into_the_prompt(meme, caplog):
    def script(chat):
        if chat.body.get("reasoning_effort") == "none":
            return error(400, "Unsupported value: 'reasoning_effort' does not support 'none'.")
        refusal = error(400, "Function tools with reasoning_effort are not supported.")
        return refusal if chat.tools else ANSWER

    answer, chats = explain(meme, script, model="gpt-6-astra")

    assert answer.explanation == "A joke." and "reasoning_effort" not in chats[-1].body
    assert "listed in its prompt" in caplog.text and "reasoning is off" not in caplog.text


@pytest.mark.parametrize("traced", [False, True])
def test_a_box_is_read_under_qwens_name_for_it(meme, monkeypatch, traced):
    monkeypatch.setattr("tooling.tools.is_traced", lambda: traced)
    zoom = calls(("crop", {"bbox_2d": [0, 0, 500, 500], "label": "the lever"}))

    answer, chats = explain(meme, [zoom, ANSWER])

    assert [step.box for step in answer.steps] == [(0, 0, 0.5, 0.5)]
    assert "box" in chats[0].body["tools"][-1]["function"]["parameters"]["properties"]
