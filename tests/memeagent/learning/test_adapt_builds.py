"""What the builder and the verifier accept, through the command line."""

import pytest

from tests.fakes.models import calls
from tests.fakes.world import World
from tests.memeagent.learning.test_adapt import builds, invented


def test_built_traces_hold_what_the_tools_really_returned(world, web):
    world.adapt()

    search, crop = builds(world)["hard1"].trace.steps
    assert "stands for guidance" in search.result
    assert web.requests[0].json["query"] == "lighthouse"
    assert crop.data["box"] == [0, 0, 0.5, 0.5]


def test_an_invented_quote_is_repaired(world):
    world.draft = lambda c: World.draft(world, c) if "sent back" in c.text else invented(world, c)
    world.adapt()

    build = builds(world)["hard1"]
    assert build.accepted
    assert "not in observation 1" in build.objections[0][0]
    assert all("pirates" not in chat.text for chat in world.chats("Checks"))


def test_a_quote_that_stays_invented_is_refused_and_never_curated(world):
    world.draft = lambda chat: invented(world, chat)
    summary = world.adapt("--json").json

    assert summary["traces_built"] == 0
    assert len(builds(world)["hard1"].objections) == 3
    assert "built trace" not in world.told().lower() and "pirates" not in world.told()


def test_an_unsupported_claim_leads_to_a_targeted_query_and_a_rewrite(world):
    def plan(chat):
        if "says nothing of ships" in chat.text and "Observation 3" not in chat.text:
            return calls(("text_search", {"query": "ships"}))
        return World.plan(world, chat)

    def checks(chat):
        found = "Observation 3" in chat.text
        return {"checks": [{"claim": 1, "supported": found, "reason": "says nothing of ships"}]}

    world.plan, world.checks = plan, checks
    world.adapt()

    build = builds(world)["hard1"]
    assert build.accepted
    assert build.trace.steps[-1].arguments == {"query": "ships"}


@pytest.mark.parametrize(
    "checks",
    [
        {"checks": [{"claim": 1, "supported": False}]},
        {"checks": [{"claim": 1, "supported": True}], "unlisted": ["It stands in Dover."]},
        {"checks": []},
    ],
)
def test_a_claim_that_stays_unsupported_is_refused_within_five_rounds(world, checks):
    world.plan = lambda chat: calls(("text_search", {"query": f"try {len(chat.text)}"}))
    world.checks = lambda chat: checks

    assert world.adapt("--json").json["traces_built"] == 0
    assert max(step.round for step in builds(world)["hard1"].trace.steps) <= 5


def test_a_supported_trace_that_the_judge_fails_is_refused(world):
    world.draft = lambda chat: World.draft(world, chat) | {"answer": "A tower."}

    assert world.adapt("--json").json["traces_built"] == 0


def test_a_clairvoyant_query_is_sent_back_and_never_run(world, web):
    def plan(chat):
        if "only the reference gives" in chat.text or "Observation 1" in chat.text:
            return World.plan(world, chat)
        return calls(("text_search", {"query": "marlowe QUIST"}))

    world.plan = plan
    world.adapt()

    assert builds(world)["hard1"].accepted
    assert {request.json["query"] for request in web.requests} == {"lighthouse"}


def test_a_guess_that_is_kept_is_marked_for_the_curator(world):
    world.plan = lambda chat: calls(("text_search", {"query": "Quist"}))
    world.adapt()

    assert builds(world)["hard1"].trace.steps[0].guessed == ("Quist",)
    assert "a guess that was then checked" in world.told()
