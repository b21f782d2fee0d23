"""Hosted providers' errors and replies, in the words that their users have reported."""

from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, ToolMessage
from pydantic import SecretStr

import memeagent
from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.endpoint.connection import Connection
from memeagent.models.endpoint.faults import fault_in
from tests.fakes.http import Reply
from tests.fakes.models import calls, completion, delta, error, events, fake_models, offered, said
from tests.memeagent.models.test_endpoint import TOOL, Count, conversation, served, shades
from tracebuilder.runtime.chat import ask
from tracebuilder.runtime.errors import CallFailed, Refusal, ReplyError, RoleFailed
from tracebuilder.runtime.prompts import to_json

QUOTA = "You exceeded your current quota, please check your plan and billing details."
BODIES = [
    ("busy", f"{QUOTA} See https://help.example/error-code#token-limit", "insufficient_quota"),
    ("busy", "Allocated quota exceeded, please increase it.", "Throttling.AllocationQuota"),
    ("busy", f"{QUOTA} Please retry in 30.6s.", 429),
    ("billing", QUOTA, "insufficient_quota"),
    ("billing", "Your credit balance is too low to access the Anthropic API.", None),
    ("billing", "Access denied, please make sure your account is in good standing.", "Arrearage"),
    ("billing", "Your team has either used all available credits or reached its limit.", None),
    ("billing", "Your prepayment credits are depleted.", None),
    ("billing", "Insufficient Balance", None),
    ("afford", "You requested up to 4096 tokens, but can only afford 4000.", 402),
    ("other", "No endpoints found that support the provided 'tool_choice' value.", 404),
    ("tools", "No endpoints found that support tool use.", 404),
    ("order", "Unexpected role 'user' after role 'tool'", "3230"),
    ("context", "prompt is too long: 210000 tokens > 200000 maximum", None),
]


@pytest.mark.parametrize(("kind", "message", "code"), BODIES)
@given(status=st.sampled_from([200, 400, 402, 403, 404, 429, 500]), shape=st.integers(0, 3))
def test_an_error_means_the_same_under_any_status_and_in_any_wrapping(
    kind, message, code, status, shape
):
    flat = {"message": message, "code": code}
    relayed = {"message": "Provider returned error", "metadata": {"raw": to_json(flat)}}
    body = [flat, {"error": flat}, [{"error": flat}], {"error": relayed}][shape]

    fault = fault_in(status, to_json(body), {})

    assert fault.kind == kind and message in fault.message
    assert fault.wait == (30.6 if "30.6s" in message else None)


@pytest.mark.parametrize("affordable", [600, 20])
async def test_low_credit_shortens_the_reply_while_an_answer_fits(affordable):
    poor = error(402, f"This request requires more credits. You can only afford {affordable}.")
    with served(lambda c: poor if c.body["max_tokens"] > affordable else "Fine.") as (model, _):
        if affordable > 500:
            assert (await model.reply(said("?"))).text == "Fine."
        else:
            with pytest.raises(RoleFailed, match="billing"):
                await model.reply(said("?"))


async def test_a_server_that_wants_the_assistant_after_a_tool_still_sees_the_crops():
    def script(chat):
        pairs = pairwise(message["role"] for message in chat.messages)
        wrong = error(400, "Unexpected role 'user' after role 'tool'")
        return wrong if ("tool", "user") in pairs else "Fine."

    with served(script) as (model, chats):
        for rounds in (1, 3):
            await model.reply(conversation(rounds))

    assert len(chats) == 3 and shades(chats[-1]) == [0, 1, 2, 3]


async def test_reasoning_is_turned_off_only_beside_tools(caplog):
    def script(chat):
        refused = chat.tools and chat.body.get("reasoning_effort") != "none"
        return (
            error(400, "Function tools with reasoning_effort are not supported")
            if refused
            else "Fine."
        )

    with served(script, "gpt-5.6") as (model, chats):
        await model.reply(said("?"), tools=offered(TOOL))
        await model.reply(said("?"))

    assert "reasoning_effort" not in chats[-1].body and "reasoning is off" in caplog.text


async def test_reasoning_goes_back_as_it_came_unless_that_is_refused():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "x"},
    )
    call = calls(("look", {})).body["choices"][0]["message"]["tool_calls"]
    first = events(
        delta(reasoning_content="Hm, ", reasoning_details=[text | {"text": "Hm, "}]),
        delta(
            reasoning_content="so.", reasoning_details=[text | {"text": "so.", "signature": "s"}]
        ),
        delta("tool_calls", reasoning_details=[sealed], tool_calls=call),
    )
    with served([first, error(400, "reasoning_content is not allowed"), "Fine."]) as (model, chats):
        reply = await model.reply(said("?"))
        await model.reply([HumanMessage("?"), reply, ToolMessage("x", tool_call_id="call_0")])

    returned, trimmed = (chat.messages[1] for chat in chats[1:])
    assert returned["reasoning_content"] == "Hm, so." and "reasoning_content" not in trimmed
    assert trimmed["reasoning_details"] == [text | {"text": "Hm, so.", "signature": "s"}, sealed]


@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1610}, 1510),
        (
            {
                "prompt_tokens": 1,
                "completion_tokens": 9,
                "completion_tokens_details": {"reasoning_tokens": 8},
            },
            9,
        ),
        ({"prompt_tokens": "100", "completion_tokens": "10", "prompt_tokens_details": 3}, 10),
        ({"prompt_tokens": "many", "completion_tokens": -1}, 10),
    ],
)
def test_thinking_is_counted_once_and_bad_counts_are_estimated(meme, usage, billed):
    with fake_models([completion("Fine.", usage=usage)]) as server:
        assert memeagent.explain(meme, base_url=server.base_url).usage.completion_tokens == billed


def test_a_model_that_turns_out_to_think_gets_more_room_unless_the_user_set_it(meme):
    thinking = completion("", finish="length", reasoning="Hm.")
    with fake_models(lambda c: "Fine." if c.body["max_tokens"] > 4000 else thinking) as server:
        assert memeagent.explain(meme, base_url=server.base_url).usage.calls == 2
        with pytest.raises(CallFailed, match="Thinking used up"):
            memeagent.explain(meme, base_url=server.base_url, max_reply_tokens=2048)


@pytest.mark.parametrize(
    ("text", "refuses"),
    [
        ("I'm sorry, I can't help with that.", True),
        ("I’m unable to assist with this image.", True),
        ("Sorry, but I cannot analyze this. Is there anything else?", True),
        ("抱歉，我无法协助处理这张图片。", True),
        ("\"I'm sorry, I can't help with that\" is the caption: it mocks a chatbot.", False),
        ("I can't help with who he is. The joke is that the cat is in charge.", False),
    ],
)
async def test_a_reply_that_only_refuses_is_a_refusal(text, refuses):
    with served([text]) as (model, _):
        if refuses:
            with pytest.raises(Refusal):
                await model.reply(said("?"))
        else:
            assert (await model.reply(said("?"))).text == text


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda chat: Reply('{"choices":' + "[" * 5000 + "]" * 5000 + "}"), "nested"),
        (lambda chat: Reply(b"x" * 10**6 for _ in range(1000)), "limit of 32 MB"),
    ],
)
async def test_a_monstrous_reply_fails_its_item(reply, message):
    with served(reply) as (model, _), pytest.raises(ReplyError, match=message):
        await model.reply(said("?"))


async def test_endless_white_space_is_asked_for_again_without_the_schema(caplog):
    blank = completion('{"label":' + " \n" * 200, finish="length")
    with served(lambda c: blank if "response_format" in c.body else {"label": "a"}) as (model, _):
        assert (await ask(model, Count, "?")).label == "a"

    assert "disable_any_whitespace" in caplog.text


async def test_a_cold_ollama_model_is_loaded_to_learn_its_window():
    loaded = []

    def load(request):
        loaded.append({"name": request.json["model"], "context_length": 32768})
        return Reply({"done": True})

    pages = {"/api/ps": {"models": loaded}, "/api/generate": load}
    with served(["Fine."], "q:8b", listed={"owned_by": "library"}, pages=pages) as (model, _):
        await model.reply(said("?"))

    assert model.context_tokens == 32768


async def test_a_crop_that_does_not_fit_gets_a_warning(caplog):
    with served(["Fine."], context_tokens=2048) as (model, _):
        await model.reply(conversation(1))

    assert "larger context window" in caplog.text


@pytest.mark.parametrize(
    "spell", [lambda key: quote(key, safe=""), lambda key: key.replace("/", "\\/")]
)
async def test_no_spelling_of_a_key_is_printed(spell):
    key = "canary/12+34=="
    with fake_models([error(401, f"Bad ?key={spell(key)}")]) as server:
        model = EndpointModel(connection=Connection(server.base_url, SecretStr(key), 10))
        with pytest.raises(RoleFailed, match=r"key=\[key\]\."):
            await model.reply(said("?"))
