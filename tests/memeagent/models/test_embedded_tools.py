"""Embedded models whose templates take tools, and those without vision, on random weights."""

import json

import llguidance
import pytest
import torch
from langchain_core.messages import HumanMessage

from memeagent.models.local import grammar
from memeagent.models.local.embedded import EmbeddedModel
from memeagent.models.local.engine import Engine, Prompt
from memeagent.models.local.responder import to_chat
from tests.fakes.commands import run
from tests.fakes.models import offered, said
from tests.fakes.tiny_qwen import TEMPLATE, TOOL_TEMPLATE, save_tiny_llama, save_tiny_qwen
from tests.fakes.world import FACT
from tooling.tools import image_search

pytestmark = pytest.mark.slow

ImageSearch = image_search.arguments("thousandths")


QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_tiny_qwen(tmp_path_factory.mktemp("qwen"), TOOL_TEMPLATE)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def dictate(monkeypatch):
    """Make the weights favour some replies, one for each turn. The grammar still has its say."""
    prompts, generate = [], Engine.generate

    def install(*replies):
        def dictated(engine, request):
            if not request.begun:
                prompts.append(engine.render(request.chat, request.tools))
            rest = replies[len(prompts) - 1].removeprefix(request.begun) + "<|im_end|>"
            wanted, lengths_read = engine.tokenizer.encode(rest), []

            def favour_next_token(model, args, kwargs, output):
                lengths_read.append(kwargs["input_ids"].shape[1])
                written = sum(lengths_read[1:])  # The first pass reads the prompt.
                output.logits[0, -1, wanted[written]] += 1000

            with engine.model.register_forward_hook(favour_next_token, with_kwargs=True):
                return generate(engine, request)

        monkeypatch.setattr(Engine, "generate", dictated)
        return prompts

    return install


def tagged(name, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def test_a_template_with_tools_gets_the_ordinary_loop(qwen, meme, web, dictate):
    query = '"this is fine" {meme} ' + "with a caption that runs well past 64 characters, 《原神》"
    search, crop = tagged("text_search", query=query), tagged("crop", box=[0, 0, 500, 500])
    again = tagged("text_search", query="#lighthouse")
    prompts = dictate(f"I need the source.\n{search}\n{crop}", again, '{"explanation": "Ships."}')
    result = run("explain", meme, "--model", f"local:{qwen}", "--json").json

    assert result["explanation"] == "Ships."
    assert [step["tool"] for step in result["steps"]] == ["text_search", "crop", "text_search"]
    assert result["steps"][0]["arguments"] == {"query": query}
    assert '<tools>[{"type": "function", "function": {"name": "text_search"' in prompts[0]
    assert f"I need the source.{search}" in prompts[1]
    assert FACT in prompts[1].partition("<tool_response>")[2].partition("</tool_response>")[0]
    assert prompts[1].count("<|image_pad|>") == 2
    assert prompts[2].startswith(prompts[1])


async def test_a_native_call_always_fits_its_schema(qwen):
    model = EmbeddedModel(folder=qwen, max_tokens=4000)
    closed = ImageSearch.model_json_schema() | {"required": ["image"]}
    tool = {"name": "find", "parameters": closed}
    reply = await model.reply(said("?"), tools=offered(tool), tool_choice="required")

    assert reply.tool_calls[0]["name"] == "find"
    assert reply.tool_calls[0]["args"]["image"].startswith(("meme", "crop-"))


def test_tools_in_an_unknown_syntax_are_offered_as_json_actions(tmp_path, meme, web, dictate):
    folder = save_tiny_qwen(tmp_path / "other", "{{ tools | tojson if tools }}" + TEMPLATE)
    prose = {"summary": "Ships.", "explanation": "Ships. " * 20, "translation": ""}
    answer = prose | {"entities": [], "sources": [], "unidentified": []}
    actions = [("text_search", {"query": "#lighthouse"}), ("final_answer", answer)]
    prompts = dictate(
        *(json.dumps({"thought": "So.", "action": {"name": n, "arguments": a}}) for n, a in actions)
    )
    result = run("explain", meme, "--model", f"local:{folder}", "--json").json

    assert result["explanation"] == answer["explanation"]
    assert result["steps"][0]["arguments"] == {"query": "#lighthouse"}
    assert FACT in prompts[1]


def test_text_only_keeps_pictures_from_an_embedded_model_with_vision(qwen, meme, dictate):
    prompts = dictate("Dots.")
    run("explain", meme, "--model", f"local:{qwen}", "--text-only")

    assert "<|image_pad|>" not in prompts[0]
    assert "The meme is a single picture" in prompts[0]


@pytest.mark.parametrize(
    ("text", "narrow", "allowed"),
    [
        *((text, True, True) for text in ('"this is fine" meme', "#GameStop", "《原神》", "@cat")),
        *((text, True, False) for text in ("...", "a" * 65, "a {b}")),
        *((text, False, True) for text in ("...", "a" * 300, "a {b}\nc")),
    ],
)
def test_only_the_narrow_grammar_goes_beyond_the_schema(text, narrow, allowed):
    tokenizer = llguidance.LLTokenizer("byte")
    matcher = llguidance.LLMatcher(tokenizer, grammar.for_schema(QUERY, narrow=narrow), log_level=0)
    written = json.dumps({"query": text}, ensure_ascii=False)

    assert matcher.consume_tokens(tokenizer.tokenize_str(written)) == allowed


def test_a_language_models_reused_cache_gives_what_plain_generate_gives(llama):
    engine = Engine.load(llama, torch.float32)
    for question in ("What is it?", "What is it for?", "What is it?"):
        chat, _ = to_chat([HumanMessage(question)])
        inputs = engine.reader.tokenize(engine.render(chat), [])
        plain = engine.model.generate(
            **inputs, max_new_tokens=12, do_sample=False, suppress_tokens=engine.banned
        )
        new = plain[0, inputs["input_ids"].shape[1] :]
        expected = engine.tokenizer.decode(new, skip_special_tokens=True)

        assert engine.generate(Prompt(chat, max_tokens=12)).text == expected


def test_a_language_model_is_text_only_unasked_and_describes_no_picture(llama, meme):
    ran = run("explain", meme, "--model", f"local:{llama}", "--json")

    assert ran.err.count("takes no pictures") == 1
    assert "The picture shows" not in ran.json["explanation"]
    assert "meme" in ran.json["explanation"] or "The joke is" in ran.json["explanation"]
