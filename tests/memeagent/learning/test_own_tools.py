"""The meme agent on a caller's chat model, with a caller's tools."""

import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import memeagent
from tests.fakes.models import MODEL, calls, fake_models
from tests.fakes.world import LESSON

RULE = "Ask the glossary about any odd word before answering."


@tool(response_format="content_and_artifact")
def glossary(word: str) -> tuple[str, dict]:
    """Look a word up."""
    return "[g1] Doge is a dog.", {"hits": [{"id": "g1", "title": "Doge"}], "box": "odd"}


def chat_model(server):
    return ChatOpenAI(model=MODEL, base_url=server.base_url, api_key="k", max_tokens=99)


@pytest.mark.parametrize("text_only", [False, True])
def test_explain_uses_the_model_and_cites_the_tool_time_after_time(meme, text_only, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)

    def script(chat):
        answer = {"explanation": "A dog.", "sources": ["g1"]}
        return answer if chat.results else calls(("glossary", {"word": "doge"}))

    with fake_models(script) as server:
        given = {"model": chat_model(server), "tools": [glossary], "text_only": text_only}
        first, second = (memeagent.explain(meme, **given) for _ in range(2))

    assert first == second and (first.model, first.usage.calls) == (MODEL, 2)
    assert [(source.id, source.origin) for source in first.sources] == [("g1", "glossary")]
    assert bool(server.chats[0].pictures) != text_only


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tools": [glossary.model_copy(update={"name": "crop"})]}, "another name"),
        ({"tools": [glossary], "method": "rag"}, "Only the method agent"),
        ({"model": object()}, "LangChain chat model"),
    ],
)
def test_what_cannot_be_used_is_refused(meme, given, message):
    with pytest.raises(memeagent.SetupError, match=message):
        memeagent.explain(meme, **given)


def test_adapt_writes_a_guide_for_an_extra_tool(world):
    rollout, rule = world.rollout, f"{RULE} {LESSON}"
    world.rollout = lambda c: rollout(c) if c.results else calls(("glossary", {"word": "tower"}))
    world.lesson = lambda chat: world.teach(rule, guide="tools/glossary.md", section="Planning")
    teachers = {"judge_base_url": world.server.base_url, "builder_base_url": world.server.base_url}
    given = {"model": chat_model(world.server), "tools": [glossary], **teachers}

    learned = memeagent.adapt(
        world.data, "out", validation=world.validation, epochs=1, group_size=1, **given
    )
    del given["builder_base_url"]
    summary, rows = memeagent.evaluate(
        str(world.validation), guides=learned.guides, against="start", **given
    )

    assert learned.guides.tools["glossary"].rules == [("Planning", rule)]
    assert summary["difference"]["scores"]["total"] == 6 and len(rows) == 3
    assert any(rule in chat.system for chat in world.chats("rollout"))
