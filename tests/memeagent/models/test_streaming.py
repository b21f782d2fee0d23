"""Streams as servers really send them, and what a broken one costs."""

import pytest

import memeagent
from tests.fakes.http import Reply
from tests.fakes.models import completion, delta, error, events, fake_models, offered, said
from tests.memeagent.models.test_endpoint import KEY, TOOL, served
from tracebuilder.runtime.budget import Budget, Caps
from tracebuilder.runtime.errors import BudgetReached, Outage, RoleFailed
from tracebuilder.runtime.meter import Meter


def call(name=None, arguments="", **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


async def test_a_reply_is_streamed_with_its_usage():
    with served(["A frog 🐸."]) as (model, chats):
        reply = await model.reply(said("?"))

    assert (reply.text, reply.usage_metadata["total_tokens"]) == ("A frog 🐸.", 110)
    assert chats[0].body["stream"] and chats[0].body["stream_options"] == {"include_usage": True}


async def test_a_character_or_a_key_that_is_split_over_chunks_is_joined_first():
    pieces = ["\ud83d", "\udc38 ", KEY[:6], KEY[6:]]
    stream = events(*(delta(role="assistant", content=piece) for piece in pieces), delta("stop"))
    with served([stream]) as (model, _):
        assert (await model.reply(said("?"))).text == "🐸 [key]"


@pytest.mark.parametrize(
    "chunks",
    [
        [
            call("a", index=0, id="1"),
            call("b", '{"n"', index=1, id="2"),
            call(None, '{"n": 1}', index=0),
            call(None, ": 2}", index=1),
        ],
        [call("a", '{"n": 1}'), call("b", '{"n": '), call(None, "2}")],
        [call("a", '{"n": 1}', index=0, id="1"), call("b", '{"n": 2}', index=0, id="2")],
        [
            call("a", '{"n"', index=0, id="1"),
            call("a", ": 1}", index=0, id="1"),
            call("b", {"n": 2}, index=1),
        ],
    ],
    ids=["interleaved", "no index", "one index", "the name repeated"],
)
async def test_calls_are_joined_however_they_are_numbered(chunks):
    with served([events(*chunks, delta("stop"))]) as (model, _):
        made = (await model.reply(said("?"))).tool_calls

    assert [(one["name"], one["args"]) for one in made] == [("a", {"n": 1}), ("b", {"n": 2})]


async def test_a_signature_in_a_chunk_of_its_own_stays_with_its_call():
    extra = {"google": {"thought_signature": "abc"}}
    stream = events(
        call("look", "{}", id="c"), delta(tool_calls=[{"extra_content": extra}]), delta("stop")
    )
    with served([stream]) as (model, _):
        reply = await model.reply(said("?"), tools=offered(TOOL))

    assert reply.additional_kwargs["tool_call_extras"] == {"c": extra}


@pytest.mark.parametrize(
    ("refused", "complaint", "kept"),
    [
        ("stream_options", "Extra inputs are not permitted: stream_options", {"stream"}),
        ("stream", "Your organization must be verified to stream this model.", set()),
    ],
)
async def test_what_a_server_refuses_of_streaming_is_dropped_once(refused, complaint, kept):
    with served(lambda c: error(422, complaint) if refused in c.body else "Fine.") as (
        model,
        chats,
    ):
        assert [(await model.reply(said("?"))).text for _ in range(2)] == ["Fine."] * 2

    assert len(chats) == 3
    assert chats[-1].body.keys() & {"stream", "stream_options"} == kept


def test_a_server_may_ignore_the_wish_for_a_stream(meme):
    with fake_models([{"explanation": "A joke."}], streams=False) as server:
        assert memeagent.explain(meme, base_url=server.base_url).explanation == "A joke."


async def test_a_stream_under_another_content_type_is_read():
    stream = Reply(
        events(delta("stop", content="Fine.")).body, headers={"Content-Type": "text/plain"}
    )
    with served([stream]) as (model, _):
        assert (await model.reply(said("?"))).text == "Fine."


async def test_the_timeout_is_for_a_silence_and_not_for_the_whole_reply():
    slow = [piece for word in "abcdef" for piece in (delta(content=word), 0.1, ": alive\n\n")]
    with served([events(*slow, delta("stop"))], timeout=0.5) as (model, chats):
        assert (await model.reply(said("?"))).text == "abcdef"

    assert len(chats) == 1


BROKEN = {
    "stops short": lambda chat: events(delta(content="The joke is " * 20), done=False),
    "garbled": lambda chat: events(delta(content="The joke is " * 20), "data: {oops\n\n"),
    "error": lambda chat: events(delta(content="The joke is " * 20), {"error": {"code": 502}}),
    "silence": lambda chat: events(delta(content="The joke is " * 20), 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
async def test_a_reply_that_breaks_off_is_paid_for_and_tried_once_more(broken):
    meter = Meter()
    with served([broken, "Fine."], timeout=0.3) as (model, _):
        assert (await meter.model("agent", model).reply(said("?"))).text == "Fine."
    with served([broken], timeout=0.3) as (model, chats), pytest.raises(Outage):
        await model.reply(said("?"))

    assert len(chats) == meter.budget.total.calls == 2
    assert meter.budget.total.completion_tokens > 10 + 60


async def test_a_server_that_never_begins_is_charged_its_prompt_and_tried_once_more():
    meter = Meter()
    with (
        served([lambda chat: events(1)], timeout=0.2) as (model, chats),
        pytest.raises(Outage, match="timeout"),
    ):
        await meter.model("agent", model).reply(said("word " * 300))

    assert len(chats) == 2 and meter.budget.total.prompt_tokens > 2 * 500


async def test_signs_of_life_do_not_keep_a_call_going_for_ever(monkeypatch):
    monkeypatch.setattr("memeagent.models.endpoint.connection.SILENCES_IN_A_REPLY", 1)
    with (
        served([lambda chat: events(*[": alive\n\n", 0.05] * 100)], timeout=0.3) as (model, _),
        pytest.raises(Outage),
    ):
        await model.reply(said("?"))


async def test_an_error_in_a_stream_is_sorted_like_any_other():
    stream = events({"error": {"code": 402, "message": f"No credit for {KEY}"}})
    with served([stream]) as (model, _), pytest.raises(RoleFailed, match="billing") as raised:
        await model.reply(said("?"))

    assert KEY not in str(raised.value)


async def test_the_sdk_retries_nothing_behind_the_cap():
    meter = Meter(Budget(Caps(calls=2)))
    with (
        served([error(500, "Down"), error(500, "Down"), completion("Fine.")]) as (model, chats),
        pytest.raises(BudgetReached),
    ):
        await meter.model("agent", model).reply(said("?"))

    assert len(chats) == 2
