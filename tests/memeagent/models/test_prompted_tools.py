"""Served models without tool calls of their own."""

import itertools
import shutil

import jsonschema
import pytest

from memeagent.agent.policies.prompted import ToolsInPrompt
from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.endpoint.connection import Connection
from memeagent.starting_guides import STARTING_GUIDES
from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.models import calls, completion, error, fake_models, offered, said
from tests.fakes.world import FACT, LESSON, RIGHT, WRONG, scores

LLAMA = {
    "models": [{"id": "small", "owned_by": "llamacpp"}],
    "pages": {"/props": {"chat_template_caps": {"supports_tools": False}}},
}
ANSWER = {
    "summary": "It is about ships.",
    "explanation": "Ships.",
    "translation": "",
    "entities": ["a tower"],
    "sources": [],
    "unidentified": [],
}
TOOL = {"name": "look", "parameters": {"type": "object", "properties": {"at": {"type": "string"}}}}


def action(name, arguments, thought="What is the tower?"):
    return {"thought": thought, "action": {"name": name, "arguments": arguments}}


SEARCH, FINISH = action("text_search", {"query": "lighthouse"}), action("final_answer", ANSWER)


def explain(script, *arguments, **options):
    with fake_models(script, **options) as server:
        return run("explain", *arguments, "--base-url", server.base_url, "--json"), server.chats


def allows(chat, reply):
    schema = chat.body["response_format"]["json_schema"]["schema"]
    return jsonschema.Draft202012Validator(schema).is_valid(reply)


def test_llama_server_gets_the_tools_in_the_prompt_and_a_schema(meme, web):
    crop = action("crop", {"box": [0, 0, 500, 500]})
    ran, (first, second, third) = explain([SEARCH, crop, FINISH], meme, **LLAMA)

    assert (ran.json["explanation"], ran.json["entities"]) == ("Ships.", ["a tower"])
    assert [step["tool"] for step in ran.json["steps"]] == ["text_search", "crop"]
    assert ran.err.count("takes no tools") == 1
    assert not first.tools
    assert "A few keywords, or an exact phrase." in first.system
    assert all(allows(first, reply) for reply in (SEARCH, crop, FINISH))
    assert not allows(first, action("text_search", {"words": "lighthouse"}))
    assert not allows(first, action("image_search", {}))
    assert not allows(first, SEARCH | {"thought": "So. " * 200})
    assert [m["role"] for m in third.messages] == ["system", *["user", "assistant"] * 2, "user"]
    assert third.messages[:4] == second.messages
    assert second.messages[:2] == first.messages
    assert first.text.endswith("Which tool do you call: text_search or crop?")
    assert "Your guide to" not in third.text
    assert FACT in second.messages[-1]["content"].partition("Say what this result tells you")[0]
    assert third.text.count("Which tool") == 1
    assert len(third.urls) == 2


@pytest.mark.parametrize("server", [LLAMA, {}])
def test_any_model_reads_a_tools_reasoning_again_and_a_prompted_one_its_planning_too(
    meme, web, tmp_path, server
):
    (tmp_path / "mine" / "tools").mkdir(parents=True)
    (tmp_path / "mine" / "shared.md").write_text("- Be kind.")
    rules = "## Planning\n- Ask briefly.\n## Reasoning\n- Quote the hit."
    (tmp_path / "mine" / "tools" / "text_search.md").write_text(rules)
    script = [SEARCH, FINISH] if server else [calls(("text_search", {"query": "tower"})), ANSWER]

    _, (first, second) = explain(script, meme, "--guides", tmp_path / "mine", **server)

    assert first.text.endswith("- Ask briefly.") == bool(server)
    assert second.text.endswith("- Quote the hit.")
    assert second.text.count("Quote the hit.") == 2
    assert second.text.count("Be kind.") == 1


def test_one_edit_to_the_starting_guides_is_all_that_is_said_again(meme, web, tmp_path):
    shutil.copytree(STARTING_GUIDES, tmp_path / "mine")
    with (tmp_path / "mine" / "tools" / "text_search.md").open("a") as guide:
        guide.write("- Quote the hit.\n")

    _, (first, second) = explain([SEARCH, FINISH], meme, "--guides", tmp_path / "mine", **LLAMA)

    assert "Your guide to" not in first.text
    assert second.text.endswith("Your guide to this result:\n- Quote the hit.")


@pytest.mark.slow
@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("prompted", [True, False])
def test_the_preset_and_never_the_model_decides_whether_edits_are_tried_at_once(
    world, prompted, paper
):
    def agent(chat):
        if prompted and chat.tools:
            return error(400, "registry.ollama.ai/library/gemma3:4b does not support tools")
        if chat.kind == "probe":
            return "OK"
        answer = {"explanation": RIGHT if rule in chat.system else WRONG}
        if prompted:
            return action("final_answer", answer) if "Result of" in chat.text else SEARCH
        return answer if chat.results else calls(("text_search", {"query": "tower"}))

    def proposal(chat):
        is_shared = "You edit the shared guide" in chat.text
        return {"action": "none"} if is_shared or rule in chat.text else world.add(rule, "Planning")

    rule, world.proposal = "Ask in two words.", proposal
    world.lesson = lambda chat: world.teach(rule, guide="tools/text_search.md", section="Planning")
    with fake_models(agent) as small:
        arguments = [
            *("--base-url", small.base_url, "--no-tracebuilder", "--batch-size", 2),
            *("--curator-base-url", world.server.base_url, "--curator-model", "curator"),
            *("--judge-base-url", world.server.base_url, "--judge-model", "judge"),
            *(("--preset", "paper") if paper else ()),
        ]
        world.adapt(*arguments)
        made = len(small.chats), len(world.server.chats)
        # A replay meets no refusal of tools, and must take the same path all the same.
        world.adapt(*arguments)
        assert (len(small.chats), len(world.server.chats)) == made

    curating = world.chats("Proposal" if paper else "Lesson")
    assert not world.chats("Lesson" if paper else "Proposal")
    assert {"said to the agent again" in chat.text for chat in curating} == {not paper}
    assert {"picks one action" in chat.text for chat in curating} == {prompted}
    assert not any("final_answer" in chat.text for chat in curating)
    rollouts = [chat for chat in small.chats if chat.kind != "probe"]
    assert any(rule in c.system for c in rollouts if world.meme(c) == "hard2") != paper


@pytest.mark.slow
def test_an_edit_that_loses_its_race_does_not_take_the_good_one_with_it(world):
    def agent(chat):
        right = LESSON in chat.system and harm not in chat.system
        right &= not world.meme(chat).startswith("lost")
        return action("final_answer", {"explanation": RIGHT if right else WRONG})

    harm, lessons = "Answer from the colours alone.", itertools.count()
    world.lesson = lambda chat: world.teach(*[[LESSON], [harm], []][next(lessons)])
    world.data = world.write("adapt", ["hard1", "lost1", "lost2"])
    with fake_models(agent, **LLAMA) as small:
        world.adapt(
            *("--base-url", small.base_url, "--no-tracebuilder", "--epochs", 3),
            *("--curator-base-url", world.server.base_url, "--curator-model", "curator"),
            *("--judge-base-url", world.server.base_url, "--judge-model", "judge"),
        )

    assert {e.new: e.fate for e in world.history().edits if e.new} == {LESSON: "kept", harm: "race"}
    assert harm.encode() not in world.files()["shared.md"]
    assert f"{harm} Outcome: it gained nothing" in world.chats("Lesson")[-1].text


def test_after_the_last_round_the_schema_leaves_only_the_answer(meme, web):
    def script(chat):
        search = action("text_search", {"query": f"lighthouse {len(chat.messages)}"})
        return search if allows(chat, search) else FINISH

    _, chats = explain(script, meme, **LLAMA)

    assert len(chats) == 6
    assert allows(chats[-1], FINISH)
    assert chats[-1].system == chats[0].system


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        error(400, "registry.ollama.ai/library/gemma3:4b does not support tools"),
        error(404, "No endpoints found that support tool use."),
    ],
)
def test_a_refusal_of_tools_falls_back_with_one_notice_and_the_remedy(meme, web, refusal):
    def script(chat):
        return refusal if chat.tools else FINISH if FACT in chat.text else SEARCH

    ran, chats = explain(script, meme, meme, "--concurrency", 1)

    assert [len(line["steps"]) for line in ran.lines] == [1, 1]
    assert ran.err.count("--tool-call-parser hermes") == 1
    assert [bool(chat.tools) for chat in chats] == [True, False, False, False, False]


@pytest.mark.parametrize(
    "call",
    [
        'Let me look.\n```json\n{"name": "text_search", "arguments": {"query": "tower"}}\n```',
        {"thought": "Hm.", "action": "text_search", "arguments": {"query": "tower"}},
        '<tool_call>{"name": "text_search", "arguments": {"query": "tower"}}</tool_call>',
    ],
)
@pytest.mark.parametrize("answer", ["Ships.", ANSWER, action("final_answer", "Ships.")])
def test_a_server_that_ignores_the_schema_is_still_understood(meme, web, call, answer):
    ran, _ = explain([call, answer], meme, **LLAMA)

    assert ran.json["steps"][0]["arguments"] == {"query": "tower"}
    assert ran.json["explanation"] == "Ships."


def test_a_broken_action_is_sent_back_and_never_taken_for_the_answer(meme, web):
    ran, chats = explain(['{"thought": "Hm", "action": {"name": "text_se', FINISH], meme, **LLAMA)

    assert "not a complete JSON object" in chats[1].messages[-1]["content"]
    assert ran.json["explanation"] == "Ships."


async def test_a_required_call_leaves_no_answer_and_keeps_its_thought():
    with fake_models([action("look", {"at": "it"})], **LLAMA) as server:
        model = EndpointModel(model_name="small", connection=Connection(server.base_url, None, 10))
        reply = await ToolsInPrompt(model).reply(
            said("?"), tools=offered(TOOL), tool_choice="required"
        )
        await model.connection.aclose()

    assert (reply.text, reply.tool_calls[0]["args"]) == ("What is the tower?", {"at": "it"})
    assert not allows(server.chats[0], action("final_answer", {"text": "Done."}))
    assert "tool_choice" not in server.chats[0].body


def test_a_server_that_was_still_loading_is_asked_again(meme):
    def answer(request):
        if len(server.requests) <= 3:
            return error(503, "Loading model")
        if request.method == "POST":
            return completion("Done.")
        return Reply(LLAMA["pages"].get(request.path) or {"data": LLAMA["models"]})

    with serve(answer) as server:
        run("explain", meme, "--base-url", f"{server.url}/v1", "--model", "small")

    assert "tools" not in server.requests[-1].json
    assert '"crop"' in server.requests[-1].json["messages"][0]["content"]


def test_the_setting_prompts_a_server_that_takes_tools_as_one_that_takes_none(
    meme, web, monkeypatch
):
    _, forced = explain([SEARCH, FINISH], meme, **LLAMA)
    monkeypatch.setenv("MEMEAGENT_PROMPTED_TOOLS", "1")
    ran, asked = explain([SEARCH, FINISH], meme)

    assert [chat.messages for chat in asked] == [chat.messages for chat in forced]
    assert not asked[0].tools
    assert "Native calls" not in ran.err


def test_the_setting_leaves_a_builder_of_another_model_its_own_calls(world, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_PROMPTED_TOOLS", "1")
    world.action = lambda chat: FINISH
    world.adapt("--builder-model", "builder")

    assert {chat.body["model"] for chat in world.server.chats if chat.tools} == {"builder"}


def test_a_model_that_never_calls_a_tool_is_pointed_out_once(meme, web):
    ran, _ = explain(["Ships."], *[meme] * 12)

    assert ran.err.count("has called no tool") == 1


def test_a_role_that_is_offered_no_tool_is_not_suspected_of_dropping_them(world):
    ran = world.adapt("--judge-model", "judge", "--no-early-stop")

    assert len(world.chats("Scores")) > 10
    assert "has called no tool" not in ran.err


def test_a_call_that_is_repeated_leaves_only_the_answer(meme, web):
    _, chats = explain(lambda chat: SEARCH if allows(chat, SEARCH) else FINISH, meme, **LLAMA)

    assert len(chats) == 3


def test_demonstrations_are_not_asked_for_a_tool_that_they_never_call(world):
    run("adapt", world.data, "--method", "icl", "--out", "shown", "--validation", world.validation)
    arguments = ("--method", "icl", "--demonstrations", "shown", "--limit", 1)

    with fake_models([FINISH, scores(3)], **LLAMA) as server:
        run("eval", world.validation, *arguments, "--base-url", server.base_url)

    asked = ["Which tool" in str(message) for message in server.chats[0].messages[1::2]]
    assert asked == [False, False, False, True]


def test_a_rule_about_the_final_answer_names_the_action_only_to_this_model(meme, web, tmp_path):
    (tmp_path / "mine" / "tools").mkdir(parents=True)
    (tmp_path / "mine" / "shared.md").write_text("- Be kind.")
    (tmp_path / "mine/tools/text_search.md").write_text("## Reasoning\n- Give the final answer.")

    _, chats = explain([SEARCH, FINISH], meme, "--guides", tmp_path / "mine", **LLAMA)

    assert chats[1].text.endswith("- Give the final_answer.")


def test_a_result_that_the_provider_blocks_is_withheld_from_a_prompted_model_too(meme, web):
    def script(chat):
        if FACT in chat.text:
            return error(400, "Inappropriate content", code="data_inspection_failed")
        turns = sum(message["role"] == "assistant" for message in chat.messages)
        return [SEARCH, action("crop", {"panel": 1}), FINISH][turns]

    ran, chats = explain(script, meme, **LLAMA)

    assert ran.json["explanation"] == "Ships."
    assert [FACT in chat.text for chat in chats] == [False, True, False, False]
