"""What makes it quick, tested by counting. The timings are in `benchmarks/`."""

import asyncio
import gc
import os
import re
import subprocess
import sys
import weakref
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from PIL import Image

import memeagent
from memeagent.models import wire
from memeagent.models.endpoint.connection import AFFINITY_HEADER
from tests.fakes.commands import run
from tests.fakes.http import serve
from tests.fakes.models import calls, completion, fake_models
from tooling.diskset import DiskSet
from tooling.search import Sources
from tooling.tools import crop as crop_tool
from tooling.tools import tools_for
from tooling.tools.context import ToolContext
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.slots import Slots
from tracebuilder.toolbox import Toolbox

pytestmark = pytest.mark.slow


HEAVY = {"torch", "transformers", "faiss", "ray", "onnxruntime"}
LIBRARIES = {*HEAVY, "langgraph", "langchain_core", "numpy", "aiohttp", "openai"}


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "memeagent", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip().split(".")[0] for line in said.stderr.splitlines()}


@pytest.mark.parametrize("command", ["--help", "adapt --help", "guides show"])
def test_light_commands_import_no_large_library(command):
    found = imported(*command.split())

    assert "typer" in found
    assert not found & LIBRARIES


def test_explaining_through_an_endpoint_loads_no_model(meme):
    with fake_models([{"explanation": "A joke."}]) as server:
        found = imported("explain", meme, "--base-url", server.base_url)

    assert "langgraph" in found
    assert not found & HEAVY


async def test_cancelling_a_call_loses_no_slot():
    slots, served = Slots(1), []

    async def call(rank):
        with scope(str(rank), example=str(rank)):
            async with slots.taken():
                served.append(rank)

    async with slots.taken():
        tasks = {rank: asyncio.create_task(call(rank)) for rank in range(1, 6)}
        await asyncio.sleep(0)
        tasks[1].cancel()
    tasks[2].cancel()  # It has just been given the slot.
    await asyncio.wait_for(asyncio.gather(*tasks.values(), return_exceptions=True), 5)
    await asyncio.wait_for(call(6), 5)

    assert served == [3, 4, 5, 6]


async def test_rollouts_that_ask_for_the_same_crop_share_one(monkeypatch):
    made, real = [], crop_tool.data_uri
    monkeypatch.setattr(crop_tool, "data_uri", lambda *a, **k: made.append(1) or real(*a, **k))
    bench = ToolContext(lambda: Image.new("RGB", (200, 200)), Sources())

    def crop(right):
        call = {"id": "1", "name": "crop", "args": {"box": [0, 0, right, 500]}}
        return Toolbox(tools_for(bench)).answer(AIMessage("", tool_calls=[call]), 1)

    outcomes = await asyncio.gather(*map(crop, [500] * 8))
    assert len(made) == 1
    assert all(outcome.pictures for (outcome,) in outcomes)

    monkeypatch.setattr(crop_tool, "CROP_SECONDS", 0)
    await crop(600)
    await crop(600)
    assert len(made) == 3


async def test_a_meme_that_was_cropped_is_let_go_once_it_is_explained(meme, monkeypatch):
    benches, real = [], crop_tool.run
    monkeypatch.setattr(
        crop_tool,
        "run",
        lambda context, *a, **k: benches.append(weakref.ref(context)) or real(context, *a, **k),
    )
    with fake_models([calls(("crop", {"box": [0, 0, 500, 500]})), "A joke."]) as server:
        await memeagent.aexplain(meme, base_url=server.base_url)
    await asyncio.sleep(0.05)
    gc.collect()

    assert [bench() for bench in benches] == [None]


def test_a_groups_turns_only_append_and_can_be_routed_to_one_replica(world):
    world.adapt("--no-early-stop")
    turns = world.chats("rollout")
    first_turns = [chat for chat in turns if not chat.results]

    for chat in turns:
        assert any(
            (first.messages, first.body["tools"]) == (chat.messages[:2], chat.body["tools"])
            for first in first_turns
        )
    routes = {(world.meme(chat), chat.headers[AFFINITY_HEADER]) for chat in turns}
    assert len(routes) == len({route for _, route in routes}) == len(world.names)
    assert not any(AFFINITY_HEADER in chat.headers for chat in world.chats("Scores"))


def test_a_proxy_from_the_environment_is_used_unless_the_host_is_exempt(meme, monkeypatch):
    answer = '{"explanation": "A joke."}'
    with serve(lambda request: completion(answer)) as proxy, fake_models([answer]) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        for exempt, direct in (("other.example", 0), ("127.0.0.1", 1)):
            monkeypatch.setenv("no_proxy", exempt)
            run("explain", meme, "--base-url", server.base_url, "--model", "fake-vl")
            assert len(server.chats) == direct

    assert [request.method for request in proxy.requests].count("POST") == 1


@given(st.text("abc .", max_size=300), st.text("xy z", min_size=1, max_size=40), st.integers(0, 60))
def test_a_reply_is_a_loop_if_over_half_of_it_is_forty_repeats(start, unit, repeats):
    text = f"{start}{unit * repeats}".strip() or "."
    found = re.search(r"(?s)(.{1,40}?)\1{39,}", text)
    loops = found and 2 * len(found[0]) > len(text)

    with pytest.raises(ReplyError, match="repeating") if loops else nullcontext():
        assert wire.from_wire(completion(text).body, 1).text == text


@given(st.lists(st.text(st.characters(), max_size=5)), st.text(max_size=5))
def test_a_disk_set_is_a_sorted_set(texts, other):
    held = DiskSet(texts)

    assert (list(held), len(held)) == (sorted(set(texts)), len(set(texts)))
    assert (other in held) == (other in texts)
    held.close()
