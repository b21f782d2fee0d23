"""A reply counts only when it is whole, and a gateway's or a model's habits lose none of it."""

import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import memeagent
from memeagent.models.callers import CallersModel
from tests.fakes.http import Reply
from tests.fakes.models import completion, delta, error, events, fake_models, said
from tests.memeagent.models.test_endpoint import served
from tracebuilder.runtime.errors import CallFailed, Outage, Refusal, ReplyError

HALF = "The joke is that the man is not"
START, END, STOP = delta(content="A fr"), delta(content="og."), delta("stop")
DATA = [f"data: {json.dumps(chunk)}" for chunk in (START, END, STOP)]


@pytest.mark.parametrize(
    "reason",
    ["abort", "error", "repetition", "insufficient_system_resource", "MAX_TOKENS", "brand_new"],
)
@pytest.mark.parametrize("then", [[], [STOP]], ids=["alone", "before a gateway's stop"])
async def test_a_reason_that_is_not_known_to_mean_finished_gives_no_answer(reason, then):
    def cut(chat):
        return events(delta(content=HALF), delta(reason), *then)

    with served([cut, "Fine."]) as (model, _):
        assert (await model.reply(said("?"))).text == "Fine."
    with served([cut]) as (model, _), pytest.raises(ReplyError, match=f"{reason}|cut off"):
        await model.reply(said("?"))


@pytest.mark.parametrize("reason", ["STOP", "eos", "eos_token", "end", "end_turn", "", None])
@pytest.mark.parametrize("streams", [True, False])
def test_other_names_for_finished_are_answers(meme, reason, streams):
    with fake_models([completion("A frog.", finish=reason)], streams=streams) as server:
        assert memeagent.explain(meme, base_url=server.base_url).explanation == "A frog."
    assert len(server.chats) == 1


@pytest.mark.parametrize("reason", ["sensitive", "SAFETY", "refusal", "RECITATION"])
async def test_other_names_for_a_filter_are_refusals(reason):
    with served([completion(HALF, finish=reason)]) as (model, _), pytest.raises(Refusal):
        await model.reply(said("?"))


@pytest.mark.parametrize("about", [{"finish_reason": "abort"}, {"stop_reason": "max_tokens"}])
async def test_a_langchain_models_unfinished_reply_is_no_answer(about):
    inner = GenericFakeChatModel(messages=iter([AIMessage(HALF, response_metadata=about)]))
    with pytest.raises(ReplyError):
        await CallersModel.of(inner).reply(said("?"))


def cut_short():
    return Reply(events(START, END, STOP, done=False).body, headers={"Content-Length": "99999"})


HABITS = {
    "retry": lambda: events("retry: 3000\n\n", START, END, STOP),
    "empty data": lambda: events("data:\n\n", START, "data: \n\n", END, STOP),
    "id and comment": lambda: events("id: 1\n", START, ": ping\n\n", END, STOP),
    "pings": lambda: events("event: ping\ndata: ping\n\n", START, "data: null\n\n", {}, END, STOP),
    "no reason": lambda: events(START, END),
    "no done": lambda: events(START, END, STOP, done=False),
    "cut after the reason": cut_short,
    "half a chunk after it": lambda: events(START, END, STOP, 'data: {"usa', done=False),
    "silence after it": lambda: events(START, END, STOP, 1, done=False),
    "error after it": lambda: events(START, END, STOP, {"error": {"message": "No ledger"}}),
    "no blank lines": lambda: events("\n".join(DATA), done=False),
    "no space, CRLF": lambda: events(*(f"{d.replace(': ', ':', 1)}\r\n\r\n" for d in DATA)),
    "byte order mark": lambda: events("\ufeff", START, END, STOP),
    "null choices": lambda: events({"choices": None}, START, {"choices": [{}]}, END, STOP),
    "several lines": lambda: events(DATA[0].replace("[", "[\ndata: ") + "\n\n", END, STOP),
    "one event": lambda: events(completion("A frog.").body),
    "no event": lambda: events(json.dumps(completion("A frog.").body, indent=1), done=False),
    "plain type": lambda: Reply(events("event: message\n", START, END, STOP).body),
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
async def test_a_harmless_habit_of_a_stream_loses_nothing(habit):
    with served(lambda chat: habit(), timeout=0.5) as (model, chats):
        assert (await model.reply(said("?"))).text == "A frog."
    assert len(chats) == 1


async def test_a_unicode_line_break_in_a_chunk_does_not_end_it():
    chunk = json.dumps(delta("stop", content="A\u2028frog\x85."), ensure_ascii=False)
    with served([events(f"data: {chunk}\n\n")]) as (model, _):
        assert (await model.reply(said("?"))).text == "A\u2028frog\x85."


@pytest.mark.parametrize(
    "rest",
    [
        ['data: {"choices": [{"del\n\n', END, STOP],
        ['event: error\ndata: {"message": "Died"}\n\n'],
        ['error: {"message": "Died"}\n\n'],
        [{"object": "error", "message": "Died"}],
        ['{"error": {"message": "Died"}}\n'],
        ["data: Internal Server Error\n\n"],
    ],
)
async def test_a_lost_chunk_or_an_error_before_done_is_no_answer(rest):
    with served(lambda chat: events(START, *rest)) as (model, _), pytest.raises(Outage):
        await model.reply(said("?"))


@pytest.mark.parametrize(
    "written",
    [
        "Hm.\n</think>\n\nA frog.",
        "Hm.</think>A frog.",
        "<thought>Hm.</thought>A frog.",
        "<mm:think>Hm.</mm:think> A frog.",
        "[THINK]Hm.[/THINK]A frog.",
        "◁think▷Hm.◁/think▷A frog.",
        "<|channel>thought\nHm.<channel|>A frog.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"
        "A frog.<|return|>",
        "<think>Hm.</think>\n<answer>A <|begin_of_box|>frog<|end_of_box|>.</answer>",
        "A frog.<|im_end|>\n<|endoftext|>",
        "A frog.<｜end▁of▁sentence｜>",
        "A frog.<end_of_turn>",
        "A frog.</s>",
    ],
)
async def test_a_templates_markers_are_left_out(written):
    with served([written]) as (model, _):
        assert (await model.reply(said("?"))).text == "A frog."


@pytest.mark.parametrize(
    "written",
    [
        "The bot prints <think> and then nothing.",
        "It shows <think>no</think> as the bot's whole mind.",
        "A stray </think> tag and <|im_end|> give the bot away.",
        '{"explanation": "The bot says no</think> and then <tool_call>."}',
    ],
)
async def test_an_answer_about_a_marker_keeps_it(written):
    with served([written]) as (model, _):
        assert (await model.reply(said("?"))).text == written


def test_an_answer_keeps_words_that_are_also_a_key_or_a_header(meme):
    answer = "It mocks content moderation, and says that anything goes."
    secrets = {"api_key": "anything", "extra_headers": {"X-Team": "moderation"}}
    with fake_models([{"explanation": answer}]) as server:
        assert memeagent.explain(meme, base_url=server.base_url, **secrets).explanation == answer


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(400, "Held for moderation, key swordfish"), Refusal),
        (Reply({"choices": "key swordfish"}), ReplyError),
        (completion(None, refusal="Not with key swordfish"), Refusal),
    ],
)
def test_such_words_are_hidden_in_an_error_which_is_still_understood(meme, reply, kind):
    secrets = {"api_key": "swordfish", "extra_headers": {"X-Team": "moderation"}}
    with fake_models([reply], streams=False) as server, pytest.raises(CallFailed) as raised:
        memeagent.explain(meme, base_url=server.base_url, **secrets)

    assert isinstance(raised.value, kind) and "key [key]" in str(raised.value)
