"""LangChain's callbacks hear our models and tools, and LangSmith nothing when offline."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool

import memeagent
from tests.fakes.http import Reply, serve
from tests.fakes.models import MODEL, calls, fake_models

KEY = "sk-canary123456"
SCRIPT = [
    calls(("text_search", {"query": "lighthouse"})),
    calls(("crop", {"description": "the tower"})),
    {"bbox_2d": [0, 0, 500, 500]},
    {"explanation": "A joke."},
]


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.models, self.replies, self.tools, self.results = [], [], [], []

    def on_chat_model_start(self, serialized, messages, **more):
        self.models.append((serialized, more))

    def on_llm_end(self, response, **more):
        self.replies.append(response)

    def on_tool_start(self, serialized, input_str, **more):
        self.tools.append(serialized["name"])

    def on_tool_end(self, output, **more):
        self.results.append(output)


def explain(meme, script=SCRIPT, **more):
    with fake_models(script) as server:
        return memeagent.explain(meme, base_url=server.base_url, api_key=KEY, **more), server.chats


def test_a_handler_sees_every_model_call_and_tool_call_once_and_no_key(meme, web):
    heard = Recorder()
    answer, chats = explain(meme, callbacks=[heard])

    assert len(heard.models) == len(heard.replies) == len(chats) == 4
    assert heard.tools == [step.tool for step in answer.steps] == ["text_search", "crop"]
    assert [result.text for result in heard.results] == [step.result for step in answer.steps]
    assert heard.models[0][1]["metadata"]["ls_model_name"] == MODEL
    assert KEY not in repr(heard.models)


def test_listening_changes_no_request_and_no_answer(meme, web):
    (plain, first), (heard, second) = explain(meme), explain(meme, callbacks=[Recorder()])

    assert plain == heard
    assert [chat.body for chat in first] == [chat.body for chat in second]


@pytest.mark.slow
def test_a_method_without_the_graph_is_heard_too(meme, web):
    heard, script = Recorder(), [{"statements": ["Towers guide."]}, {"explanation": "A joke."}]
    explain(meme, script, method="background", callbacks=[heard])

    assert len(heard.models) == 2


def test_the_callbacks_of_a_surrounding_chain_are_inherited(meme, web):
    heard = Recorder()
    RunnableLambda(lambda _: explain(meme)).invoke(None, {"callbacks": [heard]})

    assert (len(heard.models), len(heard.tools)) == (4, 2)


def test_a_handler_that_is_set_up_globally_counts_the_tokens(meme, web):
    with get_usage_metadata_callback() as counter:
        answer, _ = explain(meme)

    assert counter.usage_metadata[MODEL]["input_tokens"] == answer.usage.prompt_tokens


def test_without_a_listener_langchains_bookkeeping_is_skipped(meme, web, monkeypatch):
    for owner, slow in ((BaseChatModel, "agenerate"), (BaseTool, "arun")):
        monkeypatch.setattr(owner, slow, lambda *_, **__: pytest.fail("took the slow path"))

    assert not any(step.result.startswith("Error") for step in explain(meme)[0].steps)


def test_adapt_reports_every_role_and_nothing_that_is_replayed(world):
    first, again = Recorder(), Recorder()
    for heard in (first, again):
        settings = {"base_url": world.server.base_url, "epochs": 1, "group_size": 2}
        memeagent.adapt(
            world.data, "out", validation=world.validation, callbacks=[heard], **settings
        )

    assert len(first.models) == len(world.server.chats) and first.tools
    assert not again.models and not again.tools


@pytest.mark.slow
@pytest.mark.parametrize("command", ["explain", "detect --task humour --method agent"])
@pytest.mark.parametrize("offline", [False, True])
def test_langsmith_gets_the_run_unless_it_is_offline(meme, command, offline):
    script = [calls(("crop", {"box": [0, 0, 500, 500]})), "Yes. A joke."]
    with serve(lambda request: Reply({})) as langsmith, fake_models(script) as server:
        tracing = {
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_ENDPOINT": langsmith.url,
            "LANGSMITH_API_KEY": "k",
        }
        ran = subprocess.run(
            [
                sys.executable,
                "-m",
                "memeagent",
                *command.split(),
                meme,
                "--base-url",
                server.base_url,
                *["--offline"] * offline,
            ],
            env=os.environ | tracing | {"PYTHONPATH": str(Path(__file__).parents[2])},
            capture_output=True,
            text=True,
            check=True,
        )

    posted = b"".join(request.body for request in langsmith.requests)
    assert bool(langsmith.requests) == ("uploads each picture" in ran.stderr) == (not offline)
    assert offline or (b"EndpointModel" in posted and b'"crop"' in posted)
