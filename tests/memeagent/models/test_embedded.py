"""The in-process model: Qwen3-VL's code path on random weights, and SmolVLM for real."""

import logging
from pathlib import Path

import pytest
import torch
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from guides.optimizers.curator import Proposal
from guides.optimizers.grpo import Operations
from guides.run.leaks import Screening
from memeagent.agent.policies import Assignment
from memeagent.agent.policies.assisted import AssistedPolicy, echo
from memeagent.evaluation.judges.model import Scores
from memeagent.models.local import embedded
from memeagent.models.local.embedded import EmbeddedModel
from memeagent.models.local.engine import Engine, Prompt
from memeagent.models.local.responder import to_chat
from memeagent.models.profile import Profile
from memeagent.models.wire import object_schema
from tests.fakes.commands import run
from tests.fakes.models import offered
from tests.fakes.tiny_qwen import save_tiny_qwen
from tests.tooling.drawing import scene
from tooling.tools import image_search
from tooling.tools.text_search import TextSearch
from tooling.vision.pictures import data_uri
from tracebuilder.builder import Draft, Needs
from tracebuilder.runtime.chat import ask
from tracebuilder.runtime.errors import ModelUnavailable, ReplyError
from tracebuilder.toolbox import Toolbox
from tracebuilder.verifier import Checks

pytestmark = pytest.mark.slow

ImageSearch = image_search.arguments("thousandths")


EXAMPLES = Path(__file__).parents[3] / "examples"
SMALLEST = "local:HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_tiny_qwen(tmp_path_factory.mktemp("qwen"))


def shown(seed, text, size=(320, 240)):
    picture = {"type": "image_url", "image_url": {"url": data_uri(scene(seed, size))}}
    return HumanMessage([picture, {"type": "text", "text": text}])


def test_reused_caches_give_what_plain_generate_gives(qwen, monkeypatch):
    engine = Engine.load(qwen, torch.float32)
    first = [shown(1, "What is it?")]
    second = [
        *first,
        AIMessage("crop"),
        ToolMessage("ok", tool_call_id="1"),
        shown(2, "", (90, 300)),
    ]
    both = [shown(2, "And", (90, 300)), shown(1, "these?")]
    turns = [first, second, first, [*second, AIMessage("It is")], [shown(3, "What is it?")], both]
    turns.append([HumanMessage("No picture")])
    expected = []
    for chat, pictures in map(to_chat, turns):
        inputs = engine.reader.tokenize(engine.render(chat), pictures)
        plain = engine.model.generate(
            **inputs, max_new_tokens=12, do_sample=False, suppress_tokens=engine.banned
        )
        new = plain[0, inputs["input_ids"].shape[1] :]
        expected.append(engine.processor.tokenizer.decode(new, skip_special_tokens=True))
    encoded = []
    engine.model.model.visual.register_forward_hook(lambda *_: encoded.append(1))
    monkeypatch.setattr("memeagent.models.local.prefill.SPARE_TOKENS", 4)

    assert [engine.generate(Prompt(*to_chat(t), max_tokens=12)).text for t in turns] == expected
    assert len(set(expected)) == len(turns) - 1
    assert len(encoded) == 3


@pytest.mark.parametrize("temperature", [0, 1])
async def test_even_random_weights_make_valid_calls_and_records(qwen, temperature):
    torch.manual_seed(0)
    model = EmbeddedModel(folder=qwen, temperature=temperature, max_tokens=4000)
    search = {"name": "text_search", "parameters": object_schema(query={"type": "string"})}
    reply = await model.reply([shown(1, "?")], tools=offered(search), tool_choice="required")

    (call,) = reply.tool_calls
    assert 1 <= len(TextSearch(**call["args"]).query) <= 64
    reply = await model.reply([shown(1, "?")], tools=offered(ImageSearch), tool_choice="required")
    assert ImageSearch(**reply.tool_calls[0]["args"]).image.startswith(("meme", "crop-"))
    assert 0 <= (await ask(model, Scores, "Score it.")).story <= 5


@pytest.mark.parametrize("form", [Draft, Needs, Checks, Proposal, Screening, Operations])
async def test_every_form_of_the_learning_loop_has_a_working_grammar(qwen, form):
    model = EmbeddedModel(folder=qwen, max_tokens=8)

    # Writing a whole record would take long. A faulty grammar fails before the first token.
    with pytest.raises(ReplyError, match="cut off"):
        await ask(model, form, "Fill it in.")


def test_explain_runs_on_qwen3_vls_classes(qwen, meme):
    result = run("explain", meme, "--model", f"local:{qwen}", "--json").json

    assert result["explanation"].startswith("The meme is making fun of")
    assert result["usage"]["completion_tokens"] > 0


def test_a_folder_without_a_model_is_a_plain_error(meme, tmp_path):
    assert "could not be loaded" in run("explain", meme, "--model", f"local:{tmp_path}", code=1).err


@pytest.mark.parametrize(
    ("served", "fits", "chosen", "said"),
    [
        ("Qwen 500M 256M", 9e9, "Qwen", ""),
        ("500M 256M", 9e9, "500M", "could not be downloaded"),
        ("Qwen 500M 256M", 1e9, "500M", "more memory"),
        ("Qwen 500M 256M", 0, "256M", "more memory"),
    ],
)
def test_the_default_is_the_best_model_that_can_run(
    monkeypatch, caplog, served, fits, chosen, said
):
    def fetch(name):
        if not any(part in name for part in served.split()):
            raise ModelUnavailable(name)

    monkeypatch.setattr(embedded, "fetch_model", fetch)
    monkeypatch.setattr(embedded, "fits_in_memory", lambda parameters: parameters < fits)
    with caplog.at_level(logging.INFO, "memeagent"):
        assert chosen in embedded.default_model.__wrapped__()

    assert said in caplog.text
    assert len(caplog.records) == bool(said)


class Parrot:
    """Repeats the caption, except after one opening."""

    profile = Profile(tool_calls="none")

    async def reply(self, messages, **options):
        if messages[-1].text == "The picture shows":
            return AIMessage(' a cat, with the words "Monday again".')
        if messages[-1].text == "The joke is that":
            return AIMessage(" nobody likes going back to work.")
        return AIMessage(" it is Monday again.")


async def test_an_answer_that_repeats_the_caption_is_asked_for_again():
    assignment = Assignment("", [], picture={"type": "text", "text": ""}, words="MONDAY AGAIN")
    policy = AssistedPolicy(Parrot(), Toolbox([]), assignment)

    expected = "The joke is that nobody likes going back to work. The picture shows a cat."
    assert expected in await policy.answer([], [])


@pytest.mark.models
def test_the_real_model_explains_an_example_from_a_library_hit():
    run("library", "add", EXAMPLES / "library")
    result = run("explain", EXAMPLES / "memes/trolley.png", "--model", SMALLEST, "--json").json

    assert result["steps"][0]["tool"] == "image_search"
    assert result["sources"][0]["id"] == "trolley-problem"
    caption = "You can stop the trolley at any time, but you have to make a phone call"
    assert echo(result["explanation"], caption) < 0.5
