"""An answer that can be checked: its point, its translation and its quoted sources."""

import json
import re

import pytest

from memeagent.agent.answers import parse_answer
from tests.fakes.commands import run
from tests.fakes.models import calls, fake_models
from tests.fakes.world import FACT

POINT, TEXT = "It mocks bad advice.", "The tower is a lighthouse [ID]."


def explain(meme, *flags, **fields):
    def answer(chat):
        id = re.search(r"\[(web-\w+)\]", chat.results[0])[1]
        return json.dumps({"explanation": TEXT} | fields).replace("ID", id)

    with fake_models([calls(("text_search", {"query": "tower"})), answer]) as server:
        return run("explain", meme, "--base-url", server.base_url, *flags)


@pytest.mark.parametrize(
    "sources",
    [
        [{"id": "ID", "quote": "stands for guidance"}],
        [{"id": "[ID]", "quote": ["Made up words.", "stands for guidance"]}],
        [{"title": "Lighthouse", "quote": "stands for guidance"}],
        {"id": "ID", "quote": "stands for guidance"},
        {"ID": "stands for guidance"},
    ],
)
def test_a_true_quote_makes_a_source_support(meme, web, sources):
    (source,) = explain(meme, "--json", sources=sources).json["sources"]

    assert (source["quote"], source["cited"], source["text"]) == ("stands for guidance", True, FACT)


@pytest.mark.parametrize("quote", ["stands for danger", "A", "guidance stands", "web"])
def test_a_source_with_a_false_quote_is_no_support_anywhere(meme, web, quote):
    sources = [{"id": "ID", "quote": quote}]
    result = explain(meme, "--json", sources=sources).json

    assert (result["sources"], result["explanation"]) == ([], "The tower is a lighthouse.")
    assert [(one["quote"], one["cited"]) for one in result["uncited"]] == [("", False)]
    assert "Sources" not in explain(meme, sources=sources).out


def test_a_model_that_ignores_the_new_fields_is_answered_and_its_source_only_consulted(meme, web):
    result = explain(meme, "--json", sources=["ID"]).json
    printed = explain(meme, sources=["ID"]).out

    assert (result["summary"], result["translation"]) == ("", "")
    assert [(one["title"], one["cited"]) for one in result["sources"]] == [("Lighthouse", False)]
    assert "Consulted, with no quote" in printed and "Sources" not in printed


def test_the_terminal_opens_with_the_point_and_ends_with_what_was_spent(meme, web):
    sources = [{"id": "ID", "quote": "stands for guidance"}]
    ran = explain(
        meme, "--price", "1000/2000", summary=POINT, translation="Follow me.", sources=sources
    )

    parts = POINT, "The tower is", "Translation", "Follow me.", "Sources", "“stands for guidance”"
    assert ran.out.strip().startswith(POINT) and re.search(".*".join(parts), ran.out, re.S)
    assert re.search(r"2 model calls, 220 tokens, \d+\.\d s, costing 0\.24\.\n$", ran.err)


@pytest.mark.parametrize(
    "reply",
    [
        '{"summary": null, "explanation": "Ships.", "translation": {"a": "b"}, "sources": [3]}',
        '{"summary": "He says "no".", "explanation": "Ships.", "sources": [{"id": "a"}]}',
    ],
)
def test_odd_new_fields_do_not_cost_the_explanation(reply):
    assert parse_answer(reply).explanation == "Ships."


@pytest.mark.parametrize("citation", ["[ID]", "[other, ID]", "【ID】"])
def test_a_source_that_only_the_text_cites_is_listed(meme, web, citation):
    answer = explain(meme, "--json", explanation=f"A lighthouse {citation}.", sources=[]).json

    assert [source["title"] for source in answer["sources"]] == ["Lighthouse"]
