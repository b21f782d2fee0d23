"""The faults and quirks of real servers, each enforced by a loopback fake."""

import json
from contextlib import contextmanager

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from PIL import Image
from pydantic import BaseModel, SecretStr

from memeagent.evaluation.judges.model import Scores
from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.endpoint.connection import Connection
from memeagent.models.roles import Roles
from memeagent.settings import load_settings
from tests.fakes.http import Reply, serve
from tests.fakes.models import calls, completion, error, fake_models, offered, said
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import ask, bounded
from tracebuilder.runtime.concurrency import run_sync
from tracebuilder.runtime.errors import CallFailed, Outage, Refusal, ReplyError, RoleFailed
from tracebuilder.runtime.prompts import as_data

KEY = "sk-canary123456"
TOOL = {"name": "look", "parameters": {"type": "object", "properties": {}}}


@contextmanager
def served(script, name="fake-vl", *, listed=None, pages=None, timeout=10, **options):
    with fake_models(script, models=[{"id": name, **(listed or {})}], pages=pages) as server:
        connection = Connection(server.base_url, SecretStr(KEY), timeout)
        yield EndpointModel(model_name=name, connection=connection, **options), server.chats


def picture(shade):
    url = data_uri(Image.new("RGB", (40, 40), (shade, shade, shade)))
    return {"type": "image_url", "image_url": {"url": url}}


def conversation(rounds, *, words=5, pictures=True):
    messages = [
        SystemMessage("Guides."),
        HumanMessage([picture(0), {"type": "text", "text": "Why?"}]),
    ]
    for number in range(1, rounds + 1):
        messages += [
            AIMessage("", tool_calls=[{"id": f"c{number}", "name": "look", "args": {}}]),
            ToolMessage(as_data(f"result{number} " * words), tool_call_id=f"c{number}"),
            *[HumanMessage([picture(40 * number)])] * pictures,
        ]
    return messages


def shades(chat):
    return [round(image.getpixel((0, 0))[0] / 40) for image in chat.pictures]


class Count(BaseModel):
    label: str = bounded(characters=9)
    count: int | None = None


@pytest.mark.parametrize(
    "bad",
    [
        completion("ha " * 900, finish="length"),
        completion("ha " * 900),
        completion("The joke is that", finish="length"),
        completion(""),
        Reply({"choices": []}),
    ],
)
async def test_an_unfinished_reply_is_retried_once_and_then_fails(bad):
    with served([bad, "Fine."]) as (model, _):
        assert (await model.reply(said("?"))).text == "Fine."
    with served([bad]) as (model, chats), pytest.raises(ReplyError):
        await model.reply(said("?"))
    assert len(chats) == 2


@pytest.mark.parametrize(
    "reply",
    [
        completion("", finish="length", reasoning="Hmm. " * 50),
        completion(None, finish="length", reasoning_content="Hmm."),
        completion("<think>Hmm, so", finish="length"),
        completion(
            "", finish="length", usage={"completion_tokens_details": {"reasoning_tokens": 9}}
        ),
    ],
)
async def test_thinking_that_uses_the_budget_names_the_remedy(reply):
    with served([reply]) as (model, _), pytest.raises(ReplyError, match=r"Thinking.*Instruct"):
        await model.reply(said("?"))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(
            {"choices": [{"index": 0, "message": None, "finish_reason": "content_filter: OTHER"}]}
        ),
        completion(None, refusal="I can't help with that."),
        completion("Partly", finish="content_filter"),
        error(403, "Your input was flagged by moderation"),
        error(400, "Inappropriate content", code="data_inspection_failed"),
    ],
)
async def test_a_refusal_is_a_refusal_and_is_not_repeated(reply):
    with served([reply]) as (model, chats), pytest.raises(Refusal):
        await model.reply(said("?"))
    assert len(chats) == 1


async def test_a_flagged_result_is_withheld_from_then_on():
    def script(chat):
        if "result2" in chat.text:
            return error(400, "Inappropriate content", code="data_inspection_failed")
        return calls(("look", {}))

    with served(script) as (model, chats):
        messages = conversation(2)
        reply = await model.reply(messages)
        await model.reply([*messages, reply, ToolMessage("more", tool_call_id="call_0")])

    assert len(chats) == 3
    assert "result1" in chats[2].text
    assert "more" in chats[2].results
    assert shades(chats[2]) == [0, 1]


async def test_an_item_that_stays_flagged_is_blocked_after_one_changed_try():
    flagged = error(400, "Inappropriate content", code="data_inspection_failed")
    with served([flagged]) as (model, chats), pytest.raises(Refusal, match="Blocked"):
        await model.reply(conversation(1))
    assert len(chats) == 2
    assert chats[0].body != chats[1].body


@pytest.mark.parametrize("message", ["At most 4 image(s) may be provided.", "Too many images"])
async def test_too_many_pictures_cost_the_oldest_but_never_the_meme(message):
    async def ask_once():
        await (await roles.model("agent", 0)).reply(conversation(5))

    with fake_models(lambda c: error(400, message) if len(c.urls) > 4 else "Fine.") as server:
        async with Roles(load_settings(base_url=server.base_url)) as roles:
            await roles.repeating_refused(ask_once)
            chats, before = server.chats, len(server.chats)
            await roles.repeating_refused(ask_once)

    assert shades(chats[-1]) == [0, 3, 4, 5]
    assert len(chats) == before + 1


OVERFLOWS = [
    Reply({"message": "This model's maximum context length is 4096 tokens.", "code": 400}, 400),
    error(400, "The prompt is longer than the maximum model length of 4096.", code=400),
    error(400, "too long", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=4096),
    error(400, "Your input is too large.", code="context_length_exceeded"),
]


@pytest.mark.parametrize("overflow", OVERFLOWS)
async def test_an_overflow_shortens_results_and_keeps_the_meme_and_the_guides(overflow):
    with served(lambda c: overflow if len(c.text) > 4000 else "Fine.") as (model, chats):
        assert (await model.reply(conversation(4, words=700))).text == "Fine."

    assert (shades(chats[-1])[0], chats[-1].system) == (0, "Guides.")
    assert all(f"result{number}" in chats[-1].text for number in (1, 4))


async def test_a_window_that_nothing_fits_in_names_the_remedy():
    with served([OVERFLOWS[0]]) as (model, _), pytest.raises(CallFailed, match="larger context"):
        await model.reply(conversation(1))


@pytest.mark.parametrize(
    ("listed", "pages", "window"),
    [
        ({"max_model_len": 4096}, None, 4096),
        ({"owned_by": "library"}, None, 4096),
        (
            {"owned_by": "library"},
            {"/api/ps": {"models": [{"name": "q:8b", "context_length": 6000}]}},
            6000,
        ),
    ],
    ids=["vLLM", "Ollama", "Ollama with the model loaded"],
)
async def test_a_known_window_is_kept_to_unasked(listed, pages, window):
    with served(["Fine."], "q:8b", listed=listed, pages=pages) as (model, chats):
        await model.reply(conversation(5, words=700))

    (chat,) = chats
    assert model.context_tokens == window
    assert len(chat.text) / 3 + 1024 * len(chat.urls) + chat.body["max_tokens"] <= window
    assert shades(chat)[0] == 0


async def test_ollama_gets_the_fields_that_it_reads():
    with served(["Fine."], "qwen3-vl:8b-instruct") as (model, chats):
        await model.reply(said("?"))

    sent = {name: chats[0].body[name] for name in ("max_tokens", "temperature", "top_p", "top_k")}
    assert sent == {"max_tokens": 1024, "temperature": 0.7, "top_p": 0.8, "top_k": 20}


async def test_ollamas_failure_to_parse_a_call_is_sampled_again():
    with served([error(500, "error parsing tool call: unexpected end"), "Fine."]) as (model, _):
        assert (await model.reply(said("?"))).text == "Fine."


def gpt5(chat):
    if "max_tokens" in chat.body:
        return error(400, "Unsupported: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if chat.body.get("temperature", 1) != 1:
        return error(400, "Unsupported value: 'temperature' does not support 0.7")
    return "Fine."


@pytest.mark.parametrize(("name", "requests"), [("gpt-5", 2), ("my-deployment", 4)])
async def test_gpt5s_rules_are_known_by_name_or_learned_once(name, requests):
    with served(gpt5, name) as (model, chats):
        await model.reply(said("?"))
        await model.reply(said("?"))

    assert len(chats) == requests
    assert chats[-1].body["max_completion_tokens"] == 1024


async def test_geminis_array_errors_teach_which_fields_to_drop():
    def gemini(chat):
        unknown = sorted({"top_k", "presence_penalty", "seed"} & chat.body.keys())
        complaint = [{"error": {"message": f'Unknown name "{name}"'}} for name in unknown]
        return Reply(complaint[:1], 400) if unknown else "Fine."

    with served(gemini, "qwen3-vl") as (model, _):
        assert (await model.reply(said("?"))).text == "Fine."


async def test_geminis_thought_signatures_go_back():
    signed = calls(("look", {}))
    extra = {"google": {"thought_signature": "abc"}}
    signed.body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = extra
    with served([signed, "Fine."], "gemini-3-pro") as (model, chats):
        reply = await model.reply(said("?"))
        await model.reply([HumanMessage("?"), reply, ToolMessage("x", tool_call_id="call_0")])

    assert chats[1].messages[1]["tool_calls"][0]["extra_content"] == extra
    assert not {"seed", "top_k", "frequency_penalty"} & chats[0].body.keys()


async def test_calls_without_ids_or_with_parsed_arguments_are_usable():
    call = {"function": {"name": "look", "arguments": {"at": 1}}}
    with served([completion(None, tool_calls=[call, call])]) as (model, _):
        first, second = (await model.reply(said("?"))).tool_calls

    assert first["args"] == {"at": 1}
    assert first["id"] != second["id"]


async def test_tool_choice_is_a_plain_string_and_is_dropped_where_refused():
    def script(chat):
        return error(400, "tool_choice is unsupported") if "tool_choice" in chat.body else "Fine."

    with served(script) as (model, chats):
        await model.reply(said("?"), tools=offered(TOOL), tool_choice="required")
        await model.reply(said("?"), tools=offered(TOOL), tool_choice="none")

    assert chats[0].body["tool_choice"] == "required"
    assert [chat.tools for chat in chats[1:]] == [["look"], []]


@pytest.mark.parametrize("form", [Count, Scores])
async def test_schemas_are_strict_as_openai_requires(form):
    with served(["{}"]) as (model, chats), pytest.raises(ReplyError):
        await ask(model, form, "?")

    schema = chats[0].body["response_format"]["json_schema"]["schema"]
    assert schema["additionalProperties"] is False
    assert schema["required"] == list(schema["properties"])
    assert not any(word in json.dumps(schema) for word in ("$ref", "maxLength", "default"))
    assert len(chats) == 2


async def test_a_server_without_schemas_still_gives_records():
    def script(chat):
        refused = error(400, "response_format is not supported")
        return refused if "response_format" in chat.body else 'So: {"label": "a long label"}'

    with served(script) as (model, chats):
        assert (await ask(model, Count, "?")).label == "a long label"

    kinds = [chat.body.get("response_format", {}).get("type") for chat in chats]
    assert kinds == ["json_schema", "json_object", None]


@pytest.mark.parametrize(
    "passing",
    [
        *(error(status, "Try again") for status in (408, 409, 429, 500, 502, 503)),
        Reply({"error": {"code": 502, "message": "Provider died"}}),
        Reply({"choices": [{"error": {"code": 502, "message": "Died"}, "finish_reason": "error"}]}),
        Reply("<html>Gateway</html>"),
        None,
    ],
)
async def test_passing_faults_are_retried_and_lasting_ones_are_an_outage(passing):
    with served([passing, passing, "Fine."]) as (model, _):
        assert (await model.reply(said("?"))).text == "Fine."
    with served([passing], retries=1) as (model, _), pytest.raises(Outage):
        await model.reply(said("?"))


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after-ms": "250", "Retry-After": "9"}, 0.25),
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
    ],
)
async def test_the_servers_wait_is_obeyed(monkeypatch, headers, wait):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("asyncio.sleep", sleep)
    with served([error(429, "Slow down", headers), "Fine."]) as (model, _):
        await model.reply(said("?"))

    assert waits == [wait]


async def test_a_wait_of_hours_is_an_outage():
    with (
        served([error(429, "Later", {"Retry-After": "7200"})]) as (model, _),
        pytest.raises(Outage),
    ):
        await model.reply(said("?"))


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (
            error(429, "Quota", type="insufficient_quota", code="credit_balance_exhausted"),
            "billing",
        ),
        (error(429, "Limit", code="project_spend_limit_exceeded"), "billing"),
        (error(429, "Inactive", code="billing_not_active"), "billing"),
        (error(402, "No credit"), "billing"),
        (error(401, f"Incorrect API key: {KEY}"), "MEMEAGENT_API_KEY"),
        (error(404, "The model does not exist"), "model's name"),
        (error(400, '"auto" tool choice requires --enable-auto-tool-choice'), "hermes"),
        (error(500, "tools param requires --jinja flag"), "--jinja"),
        (error(500, "image input is not supported - hint: provide the mmproj"), "mmproj"),
    ],
)
async def test_permanent_faults_stop_at_once_with_the_remedy_and_no_key(reply, remedy):
    with served([reply]) as (model, chats), pytest.raises(RoleFailed, match=remedy) as raised:
        await model.reply(said("?"))

    assert len(chats) == 1
    failure = raised.value
    while failure:
        assert KEY not in repr(failure)
        failure = failure.__cause__ or failure.__context__


async def test_usage_may_be_partly_null():
    usage = {"prompt_tokens": 7, "completion_tokens": None, "prompt_tokens_details": None}
    cached = {"prompt_tokens": 7, "prompt_tokens_details": {"cached_tokens": 5}}
    with served([completion("a", usage=usage), completion("b", usage=cached)]) as (model, _):
        assert (await model.reply(said("?"))).usage_metadata["total_tokens"] == 7
        assert (await model.reply(said("?"))).usage_metadata["input_token_details"][
            "cache_read"
        ] == 5


async def test_a_redirect_is_not_followed_with_the_key():
    with serve(lambda request: Reply({})) as elsewhere:
        moved = Reply("", 307, {"Location": f"{elsewhere.url}/v1/chat/completions"})
        with served([moved]) as (model, _), pytest.raises(CallFailed, match="307"):
            await model.reply(said("?"))

    assert not elsewhere.requests


def test_it_works_synchronously_call_after_call():
    with served(["Fine."]) as (model, _):
        assert [run_sync(model.reply(said("?"))).text for _ in range(2)] == ["Fine.", "Fine."]
