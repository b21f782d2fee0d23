"""What the builder, the verifier, the curator and the screen are sent, for each kind of agent."""

import re

import pytest
from langchain_openai import ChatOpenAI

import memeagent
from memeagent.learning.plan import Plan
from tests.fakes.learner import LESSON, Pupil, role_of
from tests.fakes.models import MODEL, fake_models
from tests.fakes.world import World

pytestmark = pytest.mark.slow

PROMPT = "You handle refunds for a shop. Be brief."
FACT = "Returns go through the Zephyrix portal."
TEACHERS = {"needs", "plan", "draft", "checks", "finding", "lesson", "screening"}
OF_MEMES = re.compile(
    r"(?i)\b(meme|face|panel|picture|image|figure|look-alike|joke|wordplay|pun|tone|sight|pose"
    r"|species|crop|a character|lead)s?\b"
)


def policy(topic: str) -> str:
    """Read the shop's policy on a topic."""
    return FACT


def teach_refunds(rule=LESSON):
    """Return the guides, and the text that each role was sent."""
    pupil = Pupil(lambda chat: "Use Zephyrix.", ("policy", {"topic": "returns"}), FACT)
    pupil.rollout = lambda chat: "Use Zephyrix." if rule in chat.system else "No idea."
    pupil.lesson = lambda chat: World.teach(rule)
    rows = [{"question": f"How do I return lamp {n}?", "reference": FACT} for n in range(4)]
    with fake_models(pupil) as server:
        learned = memeagent.learn(
            ChatOpenAI(model=MODEL, base_url=server.base_url, api_key="none", max_tokens=99),
            [policy],
            rows[:2],
            lambda question, answer, reference: "Zephyrix" in answer,
            validation=rows[2:],
            prompt=PROMPT,
            out="out",
            epochs=1,
            group_size=1,
        )
    return learned.guides, {role_of(chat): chat.text for chat in server.chats}


def test_a_refund_agents_teachers_are_told_its_job_and_nothing_of_memes():
    _, sent = teach_refunds()

    assert {role: OF_MEMES.findall(sent[role]) for role in TEACHERS} == {r: [] for r in TEACHERS}
    assert all(PROMPT in sent[role] for role in TEACHERS - {"screening"})


def test_the_meme_agents_teachers_keep_their_rules(world):
    world.adapt()
    sent = {chat.kind: chat.text for chat in world.server.chats}

    assert "A region is a panel" in sent["Needs"]
    assert all("A face is no clue" in sent[kind] for kind in ("Draft", "Checks"))
    assert sent["Lesson"].count("only a face gives") == 1
    assert sent["Screening"].count("These tasks are memes") == 1
    assert "image_search" not in sent["plan"], "it has no such tool here"


@pytest.mark.parametrize("keep_facts", [False, True])
def test_the_curator_and_the_screen_follow_keep_facts(monkeypatch, keep_facts):
    plan = Plan.from_arguments
    monkeypatch.setattr(
        Plan,
        "from_arguments",
        lambda given, **more: plan(given | {"keep_facts": keep_facts}, **more),
    )
    guides, sent = teach_refunds(FACT)

    assert (FACT in guides.prompt()) == keep_facts
    assert ("may hold a name or a fact of the business" in sent["lesson"]) == keep_facts
    for against_facts in ("no rule can supply it", "only private knowledge could have given"):
        assert (against_facts in sent["lesson"]) != keep_facts
