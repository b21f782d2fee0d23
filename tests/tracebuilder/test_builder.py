"""TraceBuilder with a model of its own, and for an agent that cannot see."""

import json

import pytest

import memeagent
from tests.fakes.models import MODEL, calls, error, fake_models
from tests.fakes.world import World

BUILDER = ("--builder-model", "strong")
BUILDING = {"Needs", "plan", "Draft"}


def kinds_of(world, model):
    return {chat.kind for chat in world.server.chats if chat.body["model"] == model} - {"probe"}


def facts(world):
    return json.loads((world.folder / "learned.run" / "run.json").read_text())["facts"]


def test_the_builder_builds_and_locates_and_pays_for_it(world):
    def plan(chat):
        if "Observation 1" in chat.text:
            return "done"
        return calls(("text_search", {"query": "lighthouse"}), ("crop", {"description": "top"}))

    world.plan, world.located = plan, lambda chat: {"bbox_2d": [0, 0, 500, 500]}
    summary = world.adapt(*BUILDER, "--builder-price", "1000/0", "--json").json

    assert summary["traces_built"] == 2
    assert kinds_of(world, "strong") == {*BUILDING, "Located"}
    assert not kinds_of(world, MODEL) & {*BUILDING, "Located"}
    usage = world.history().usage["builder"]
    assert (usage.calls, usage.cost) == (11, pytest.approx(1.1))
    assert facts(world)["builder"] == "strong"


def test_without_a_builder_the_agent_builds_and_pays(world):
    estimate = world.adapt("--dry-run", "--json").json
    world.adapt()

    assert set(world.history().usage) == {"agent", "judge", "verifier", "curator"}
    assert set(estimate["likely"]) == {*world.history().usage, "total"}
    assert facts(world)["builder"] == "the agent"


def test_a_dry_run_moves_the_building_from_the_agent_to_the_builder(world):
    alone = world.adapt("--dry-run", "--json").json["worst"]
    split = world.adapt(*BUILDER, "--dry-run", "--json").json["worst"]

    assert split["builder"]["calls"] == alone["agent"]["calls"] - split["agent"]["calls"] > 0
    assert "--builder-price" in world.adapt(*BUILDER, "--max-cost", 1, "--price", "1/1", code=2).err


def test_python_names_a_builder_on_another_server_whose_key_stays_there(world):
    with fake_models(world) as other:
        learned = memeagent.adapt(
            world.data,
            "learned",
            validation=world.validation,
            epochs=1,
            group_size=1,
            base_url=world.server.base_url,
            builder_base_url=other.base_url,
            builder_api_key="canary",
        )

    assert learned.summary["traces_built"] == 2
    assert {chat.kind for chat in other.chats} == {"probe", *BUILDING}
    assert {chat.headers["Authorization"] for chat in other.chats} == {"Bearer canary"}
    assert all("canary" not in str(request.headers) for request in world.server.requests)
    assert all(b"canary" not in content for content in world.files("learned.run").values())


@pytest.mark.parametrize(
    ("first", "then", "said"),
    [
        ((), BUILDER, "builder was the agent and is now strong"),
        (BUILDER, (), "builder was strong and is now the agent"),
        ((), ("--text-only",), "text_only was False and is now True"),
    ],
)
def test_a_run_does_not_resume_with_another_builder_or_without_sight(world, first, then, said):
    world.adapt(*first, "--max-calls", 1)

    assert said in " ".join(world.adapt(*then, code=2).err.split())


@pytest.fixture
def blind(world, monkeypatch):
    """The agent is sent no picture, so every meme is hard for it."""
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    world.meme = lambda chat: "hard"
    return world


@pytest.mark.slow
def test_for_a_text_only_agent_the_builder_works_unseeing_with_the_agents_tools(blind):
    assert blind.adapt(*BUILDER, "--text-only", "--json").json["traces_built"] == 2

    building = [chat for kind in BUILDING for chat in blind.chats(kind)]
    assert all("The agent cannot see pictures" in c.text and not c.urls for c in building)
    assert all("anyone can see" not in chat.text for chat in blind.chats("Draft"))
    assert all("could not see pictures" in chat.text for chat in blind.chats("Checks"))
    assert blind.chats("plan")[0].body["tools"] == blind.chats("rollout")[0].body["tools"]
    assert "The agent cannot see pictures" in blind.told()


@pytest.mark.slow
@pytest.mark.parametrize(
    "query", ["Quist", "tower", "crimson stripes"], ids=["name", "reference", "sight"]
)
def test_for_a_text_only_agent_a_query_that_it_could_not_write_is_never_run(blind, web, query):
    def plan(chat):
        if "sent back" not in chat.text:
            return World.plan(blind, chat)
        return calls(("text_search", {"query": query}), ("text_search", {"query": "caption"}))

    def checks(chat):
        found = '"caption"' in chat.text
        return {"checks": [{"claim": 1, "supported": found, "reason": "It has crimson stripes."}]}

    blind.plan, blind.checks = plan, checks

    assert blind.adapt(*BUILDER, "--text-only", "--json").json["traces_built"] == 2
    assert {request.json["query"] for request in web.requests} == {"lighthouse", "caption"}
    assert any("only sight or the reference gives" in chat.text for chat in blind.chats("plan"))


@pytest.mark.slow
def test_an_agent_whose_server_refuses_pictures_is_built_for_as_a_text_only_one(blind):
    refusal = error(400, "This is not a multimodal model")
    blind.rollout = lambda chat: refusal if chat.urls else World.rollout(blind, chat)
    options = (*BUILDER, "--verifier-model", "strong", "--json")
    summary = blind.adapt(*options).json

    assert summary["traces_built"] == 2
    assert not any(chat.urls for chat in blind.chats("plan"))
    assert all("caption of" in chat.text for chat in blind.chats("plan"))
    blind.server.chats.clear()
    blind.adapt(*options)
    assert {chat.kind for chat in blind.server.chats} <= {"rollout"}, "only the refusal again"
