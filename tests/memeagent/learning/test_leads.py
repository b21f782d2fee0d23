"""A look-alike is a lead, in the methods that choose the evidence for the model."""

import pytest
from langchain_core.messages import AIMessage

from memeagent.agent.answers import hits_of, parse_answer
from memeagent.agent.policies import Assignment
from memeagent.agent.policies.assisted import AssistedPolicy
from memeagent.models.profile import Profile
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tooling.hits import Found, Hit
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Step

LEAD = "look-alike, which is not confirmed: Toad"
SCRIPT = {
    "Caption": {"caption": "Dots.", "people": []},
    "Questions": {"questions": []},
    "Verdict": {"reason": "Kind.", "verdict": "no"},
    "rollout": {"explanation": "Dots."},
}


def toad(match):
    how = {"match": "similar" if match == "weak" else match, "confident": match == "similar"}
    return Hit(id="toad", title="Toad", text="A toad.", region="whole", entity="t", **how)


def found(*hits):
    data = {"hits": [hit.model_dump() for hit in hits]}
    return Step(round=1, tool="image_search", arguments={}, result="", data=data)


class Brief:
    profile = Profile(max_pictures=0, tool_calls="none")

    async def reply(self, messages, **options):
        return AIMessage(" something odd.")


@pytest.mark.parametrize("match", ["copy", "similar", "weak"])
@pytest.mark.parametrize(
    "job",
    [
        ("explain", "--method", "rag"),
        ("explain", "--method", "qrc"),
        ("detect", "--task", "hatefulness", "--method", "qrc"),
        ("detect", "--task", "hatefulness"),
    ],
)
def test_a_prompt_marks_a_look_alike_and_has_no_weak_lead(
    meme, quick_embedders, monkeypatch, job, match
):
    async def search(sources, picture, similar, web):
        return Found([toad(match)], [])

    run("library", "add", meme)
    monkeypatch.setattr("tooling.search.Sources.search_picture", search)
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "")
    with fake_models(lambda chat: SCRIPT[chat.kind]) as server:
        result = run(*job, meme, "--base-url", server.base_url, "--json").json

    assert ("Toad" in server.chats[0].text) == (match != "weak")
    assert (LEAD in server.chats[0].text) == (match == "similar")
    if "rag" in job and match != "weak":
        assert [(s["match"], s["entity"]) for s in result["sources"]] == [(match, "t")]


async def test_an_assisted_answer_names_a_copy_and_never_a_weak_lead():
    policy = AssistedPolicy(Brief(), Toolbox([]), Assignment("", []))
    copy = parse_answer(await policy.answer([], [found(toad("copy"))]))
    weak = await policy.answer([], [found(toad("weak"))])

    assert ("Toad" in copy.explanation, copy.entities, copy.unidentified) == (True, ["Toad"], [])
    assert [(one.id, one.quote) for one in copy.sources] == [("toad", "A toad.")]
    assert "toad" not in weak.lower()


async def test_a_confident_look_alike_is_described_as_unconfirmed():
    policy = AssistedPolicy(Brief(), Toolbox([]), Assignment("", []))
    lead = toad("similar")
    answer = parse_answer(await policy.answer([], [found(lead)]))

    assert "looks like “Toad”, though that is not confirmed. A toad." in answer.explanation
    assert not answer.entities and LEAD in answer.unidentified[-1]


def test_a_hit_that_was_found_twice_keeps_its_best_match():
    steps = [found(toad(match)) for match in (None, "similar", "copy", "similar")]

    assert [hit.match for hit in hits_of(steps)] == ["copy"]
