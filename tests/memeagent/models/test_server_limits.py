"""A server's context window, its list of models, and its queue."""

import asyncio
import threading

import pytest

from memeagent.models.endpoint.faults import fault_in
from memeagent.models.roles import Roles
from memeagent.settings import load_settings
from tests.fakes.commands import run
from tests.fakes.models import MODEL, error, fake_models, said
from tests.memeagent.models.test_endpoint import Count, conversation, served
from tracebuilder.runtime.chat import ask
from tracebuilder.runtime.prompts import to_json

SIZED = [
    "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
    "Input length 5000 exceeds the maximum allowed input length of 4096 tokens.",
    "Unable to submit request because the input token count is 5000 but model only supports up "
    "to 4096.",
    "prompt token count of 5,000 exceeds the limit of 4,096",
]
UNSIZED = [
    "Input is too long for requested model.",
    "Please reduce the length of the messages or completion.",
    "invalid params, context window exceeds limit",
    "prompt too long; exceeded max context length by 2500 tokens",
    "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 3500 `inputs` tokens",
    "Range of input length should be [1, 3072]",
    "Too many tokens in the request",
    "输入长度超过模型上限",
]


@pytest.mark.parametrize("message", [*SIZED, *UNSIZED])
async def test_a_full_context_is_known_in_any_wording(message):
    with served(lambda c: error(400, message) if len(c.text) > 9000 else "Fine.") as (model, _):
        assert (await model.reply(conversation(2, words=700, pictures=False))).text == "Fine."

    assert model.context_tokens == (4096 if message in SIZED else None)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (429, "Rate limit reached: limit 30000 input tokens per minute.", "busy"),
        (429, "Too many tokens, please wait before trying again.", "busy"),
        (429, "Token limit exceeded", "busy"),
        (500, "context deadline exceeded", "busy"),
        (401, "The token has exceeded its maximum age.", "key"),
        (
            400,
            "max_tokens is too large: this model supports at most 99 completion tokens.",
            "other",
        ),
        (400, "The input image's size exceeds the limit.", "other"),
        (400, "Invalid model output", "other"),
        (400, "Model Not Exist", "missing"),
        (400, "The model `x` has been decommissioned", "missing"),
        (400, "Invalid model name passed in model=x", "missing"),
    ],
)
def test_other_limits_are_not_taken_for_a_full_context(status, message, kind):
    body = {"error": {"message": message, "type": "invalid_request_error", "param": "messages"}}
    assert fault_in(status, to_json(body), {}).kind == kind


async def test_a_refused_schema_is_not_taken_for_a_full_context():
    refusal = error(400, "Invalid response_format: in context=(), 'maxLength' is not permitted.")
    with served([refusal, {"label": "a"}]) as (model, chats):
        assert (await ask(model, Count, "?")).label == "a"

    assert chats[1].body["response_format"] == {"type": "json_object"}


def test_an_invalid_model_id_stops_the_batch_with_the_remedy(meme):
    with fake_models([error(400, "qwen/typo is not a valid model ID", code=400)]) as server:
        options = ("--base-url", server.base_url, "--concurrency", 1)
        ran = run("explain", *[meme] * 8, *options, code=1)

    assert len(server.chats) < 8 and "Check the model's name" in ran.err


async def test_the_reply_gives_up_room_before_evidence_is_cut(caplog):
    with served(["Fine."], context_tokens=4096, max_tokens=2048) as (model, chats):
        await model.reply(conversation(1, words=800, pictures=False))
        assert not caplog.text
        await model.reply(conversation(2, words=800, pictures=False))

    whole, cut = chats
    assert whole.text.count("result1") == 800 and 512 <= whole.body["max_tokens"] < 1024
    assert min(map(len, cut.results)) > 3000 and "Evidence is cut short" in caplog.text


async def test_openrouters_list_gives_the_context_size():
    with fake_models(["Fine."], models=[{"id": MODEL, "context_length": 131072}]) as server:
        async with Roles(load_settings(base_url=server.base_url, model=MODEL)) as roles:
            assert (await roles.model("agent", 0)).context_tokens == 131072

    assert [request.path for request in server.requests] == ["/v1/models"]


@pytest.mark.parametrize(("concurrency", "overlaps"), [(None, False), (2, True)])
async def test_ollama_gets_one_request_at_a_time_unless_more_are_asked_for(concurrency, overlaps):
    both = threading.Barrier(2)

    def script(chat):
        try:
            both.wait(20 if overlaps else 0.3)
        except threading.BrokenBarrierError:
            return "Alone."
        return "Together."

    with fake_models(script, models=[{"id": MODEL, "owned_by": "library"}]) as server:
        async with Roles(load_settings(base_url=server.base_url, concurrency=concurrency)) as roles:
            models = [await roles.model(role, 0) for role in ("agent", "judge")]
            replies = await asyncio.gather(*(model.reply(said("?")) for model in models))

    assert {reply.text for reply in replies} == {"Together." if overlaps else "Alone."}
