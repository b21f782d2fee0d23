import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from langchain_core.tools import StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from guides.format import Guide, Guides, parse, save_guides
from memeagent import SetupError, apply_guides, load_guides
from tests.fakes.commands import run
from tests.fakes.models import fake_models

STARTING = load_guides()


def rules(guide):
    return [rule for _, rule in guide.rules]


def guides_of(shared, **tools):
    parsed = {name: parse(f"## Planning\n{text}", name, tool=True) for name, text in tools.items()}
    return Guides(parse(shared, "shared", tool=False), parsed)


def saved(guides, **about):
    save_guides(replace(guides, about=about), Path("learned"))
    return "learned"


def export(*arguments, code=0):
    return run("guides", "export", *arguments, code=code)


def read_skill(folder):
    """The front matter and the body, checked against the Agent Skills specification."""
    nothing, head, body = (Path(folder) / "SKILL.md").read_text(encoding="utf-8").split("---", 2)
    head = yaml.safe_load(head)
    assert not nothing and set(head) == {"name", "description"}
    assert head["name"] == Path(folder).name and len(head["name"]) <= 64
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", head["name"])
    assert 1 <= len(head["description"]) <= 1024 and body.count("\n") < 500
    return head, body


def web(words: str) -> str:
    """Search the web."""
    return f"Found {words}."


@tool
def zoom(region: str) -> str:
    """Enlarge a region."""
    return region


def test_the_prompt_is_the_one_our_own_agent_is_given(meme, quick_embedders):
    run("library", "add", meme.parent)
    with fake_models(["A joke."]) as server:
        run("explain", meme, "--base-url", server.base_url)
    (chat,) = server.chats
    exported = json.loads(export("--format", "json").out)

    # What the other agent can search is not ours to say.
    searchable = re.compile(r"You can search only this:.*?</data>\n", re.S)
    assert export().out == searchable.sub("", chat.system) + "\n"
    for ours, theirs in zip(chat.body["tools"], exported["tools"], strict=True):
        assert theirs["function"].pop("description").startswith(ours["function"].pop("description"))
        assert theirs == ours


def test_json_has_each_guide_in_its_tools_description_and_nowhere_else():
    exported = json.loads(export("--format", "json").out)
    described = {t["function"]["name"]: t["function"]["description"] for t in exported["tools"]}

    assert all(rule in exported["system_prompt"] for rule in rules(STARTING.shared))
    assert described.keys() == STARTING.tools.keys()
    for name, guide in STARTING.tools.items():
        assert all(rule in described[name] for rule in rules(guide))
        assert not any(rule in exported["system_prompt"] for rule in rules(guide))


def test_a_skill_meets_the_specification_and_holds_every_rule():
    assert "explain-memes" in export("--format", "skill").err

    head, body = read_skill("explain-memes")
    assert "Use when" in head["description"]
    assert all(r in body for g in (STARTING.shared, *STARTING.tools.values()) for r in rules(g))


@pytest.mark.parametrize(
    ("out", "folder"),
    [
        ("skills/my-memes", "skills/my-memes"),
        ("My Skills", "My Skills/explain-memes"),
        ("a--b", "a--b/explain-memes"),
        ("taken", "taken/explain-memes"),
    ],
)
def test_a_skill_is_named_after_its_folder_or_gets_a_folder_of_its_own(out, folder):
    Path("taken/other-skill").mkdir(parents=True)

    export("--format", "skill", "--out", out)
    export("--format", "skill", "--out", out)

    assert read_skill(folder)
    assert len(list(Path().rglob("SKILL.md"))) == 1


def test_long_guides_move_out_of_the_skills_main_file():
    long = "\n".join(f"- Rule {number}." for number in range(600))
    export(saved(guides_of("- Look.", crop=long)), "--format", "skill", "--out", "long")

    assert "(references/crop.md)" in read_skill("long")[1]
    assert long in Path("long/references/crop.md").read_text(encoding="utf-8")


def test_guides_for_another_agent_are_exported_with_its_prompt_and_tools():
    prompt = 'Answer: "briefly"\n---\n# 中文 ' + "and well " * 200
    agent = {"prompt": prompt, "tools": [convert_to_openai_tool(t) for t in (web, zoom)]}
    folder = saved(guides_of("- Look.", web="- Be brief."), agent=agent)

    exported = json.loads(export(folder, "--format", "json").out)
    export("--guides", folder, "--format", "skill")

    assert exported["system_prompt"].startswith(prompt) and "- Look." in exported["system_prompt"]
    assert "- Be brief." in exported["tools"][0]["function"]["description"]
    assert exported["tools"][1] == agent["tools"][1]
    head, body = read_skill("learned-guides")
    assert "web, zoom" in head["description"] and prompt in body
    assert "meme" not in (export(folder).out + str(exported) + str(head) + body).lower()


TOOLS = [convert_to_openai_tool(t) for t in (web, zoom)]


@pytest.mark.parametrize(
    ("about", "when"),
    [
        (
            {"agent": {"prompt": "", "tools": TOOLS, "withheld": "system prompt"}},
            "Use when a request needs one of these: Search the web (web); Enlarge a region (zoom).",
        ),
        (
            {"agent": {"prompt": "<role>You handle refunds.</role>\nBe kind.", "tools": []}},
            "You handle refunds.",
        ),
        ({}, "Use when a request needs one of these: Call it for any news (web)."),
        (
            {"agent": {"prompt": "Judge.", "tools": TOOLS}, "judge": "the labels for misogyny"},
            "asks whether it should be flagged for misogyny.",
        ),
        (
            {"agent": {"prompt": "Judge.", "tools": TOOLS}, "judge": "the labels for policy-1a2b"},
            "asks whether it breaks the moderation policy",
        ),
    ],
    ids=["prompt withheld", "prompt recorded", "written by hand", "a task", "a policy"],
)
def test_a_skills_description_says_when_to_use_it(about, when):
    export(saved(guides_of("- Look.", web="- Call it for any news."), **about), "--format", "skill")

    description = read_skill("learned-guides")[0]["description"]
    assert "Use when" in description and when in description and "<" not in description


def test_a_skills_description_can_be_given_and_is_asked_for_where_nothing_tells_it():
    folder = saved(guides_of("- Look."), agent={"prompt": "", "tools": []})

    assert "--description" in export(folder, "--format", "skill", "--out", "bare").err
    export(folder, "--format", "skill", "--description", "Use for refunds.")
    assert read_skill("learned-guides")[0]["description"] == "Use for refunds."
    assert "is empty" in export(folder, "--format", "skill", "--description", " ", code=2).err
    assert "--format skill" in export(folder, "--description", "Refunds.", code=2).err


def test_a_guide_to_a_tool_that_has_no_definition_stays_in_the_prompt():
    exported = json.loads(export(saved(guides_of("", sql="- Count.")), "--format", "json").out)

    assert exported["tools"] == []
    assert exported["system_prompt"] == "# Guide to sql\n\n## Planning\n\n- Count."


@pytest.mark.parametrize("agent", [None, "mine", {"prompt": "Hi"}, {"prompt": "", "tools": [{}]}])
def test_a_damaged_record_of_the_agent_is_named(agent):
    assert 'guides.json: "agent"' in export(saved(STARTING, agent=agent), code=2).err


@pytest.mark.parametrize(
    ("form", "out", "file"),
    [("prompt", "a.txt", "a.txt"), ("json", "a.json", "a.json"), ("skill", "a", "a/SKILL.md")],
)
def test_someone_elses_file_is_replaced_only_by_force(form, out, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(b"mine")

    assert "--force" in export("--format", form, "--out", out, code=2).err
    assert Path(file).read_bytes() == b"mine"
    export("--format", form, "--out", out, "--force")
    assert rules(STARTING.shared)[0].encode() in Path(file).read_bytes()


def test_a_file_and_a_folder_are_not_mistaken_for_each_other():
    Path("file").write_bytes(b"mine")

    assert "is a folder" in export("--out", ".", "--force", code=2).err
    assert "is a file" in export("--format", "skill", "--out", "file", "--force", code=2).err


@pytest.mark.parametrize("form", ["prompt", "json", "skill"])
def test_demonstrations_are_not_exported(form):
    Path("icl").mkdir()
    Path("icl/demonstrations.json").write_text('{"format": 1}', encoding="utf-8")

    assert "reference answers" in export("icl", "--format", form, "--out", "out", code=2).err
    assert not Path("out").exists()


def test_applied_tools_still_work_and_the_originals_are_untouched():
    before = convert_to_openai_tool(zoom)
    folder = saved(guides_of("- Look.", web="- Be brief.", zoom="- Leave out words."))

    (new_web, new_zoom), prompt = apply_guides(folder, [web, zoom], "Be kind.")

    sent = convert_to_openai_tool(new_zoom)["function"]
    assert sent["description"].startswith("Enlarge a region.\n\n")
    assert "Leave out words." in sent["description"] and "Be brief." not in sent["description"]
    assert sent["parameters"] == before["function"]["parameters"]
    assert new_web.invoke({"words": "frogs"}) == "Found frogs."
    assert prompt.startswith("Be kind.\n\n") and "- Look." in prompt and "brief" not in prompt
    assert convert_to_openai_tool(zoom) == before and web.__doc__ == "Search the web."


def test_a_tool_with_a_json_schema_gets_its_guide_too():
    schema = {"type": "object", "description": "Old.", "properties": {"q": {"type": "string"}}}
    remote = StructuredTool(name="web", description="Search.", args_schema=schema, func=web)

    (guided,) = apply_guides(guides_of("", web="- Be brief."), [remote]).tools

    assert "Be brief." in convert_to_openai_tool(guided)["function"]["description"]


def test_applying_again_replaces_the_guides():
    names = {"text_search": "web", "crop": "zoom"}
    once = apply_guides(STARTING, [web, zoom], "Be kind.", names=names)
    twice = apply_guides(STARTING, *once, names=names)
    removed = apply_guides(Guides(), twice.tools, twice.prompt + "\nBe quick.")

    assert twice.prompt == once.prompt
    assert [t.description for t in twice.tools] == [t.description for t in once.tools]
    assert removed.prompt == "Be kind.\nBe quick."
    assert [t.description for t in removed.tools] == ["Search the web.", "Enlarge a region."]


@pytest.mark.parametrize(
    ("rule", "renamed"),
    [
        ("Act: crop it, then text_search.", "Act: zoom it, then web."),
        ("Do a text_search on the crop's words.", "Do a web on the crop's words."),
        ("Call the crop tool, or `crop`.", "Call the zoom tool, or `zoom`."),
        ("先调用text_search再回答", "先调用web再回答"),
        (
            "cropped crops, crop-1-2-3-4, my_text_search",
            "cropped crops, crop-1-2-3-4, my_text_search",
        ),
    ],
)
def test_mentions_of_a_tool_are_renamed_but_plain_words_are_not(rule, renamed):
    guides = guides_of(rule, crop=rule, text_search="")

    tools, prompt = apply_guides(guides, [web, zoom], names={"text_search": "web", "crop": "zoom"})

    assert f"- {renamed}\n" in prompt and f"- {renamed}\n" in tools[1].description


def test_a_reminded_agent_is_told_once_to_begin_with_its_picture_search():
    how = {"names": {"image_search": "web"}, "remind": True}

    once = apply_guides(STARTING, [web], "Be kind.", **how)

    assert "Your first step, for every meme, is to call web on" in once.prompt.splitlines()[-2]
    assert "first step" not in once.tools[0].invoke({"words": "frogs"})
    assert apply_guides(STARTING, *once, **how).prompt == once.prompt
    assert apply_guides(Guides(), *once).prompt == "Be kind."


def test_each_guided_tool_of_a_reminded_agent_says_when_its_turn_comes():
    how = {"names": {"image_search": "web", "crop": "zoom"}, "remind": True}

    once = apply_guides(STARTING, [web, zoom], **how)

    first, later = (tool.description for tool in once.tools)
    assert "## Planning\n\n- Call it first, on the whole meme" in first
    assert "## Planning\n\n- Call it only after web has given its result." in later
    assert [tool.description for tool in apply_guides(STARTING, *once, **how).tools] == [
        first,
        later,
    ]
    _, unguided = apply_guides(STARTING, [web, zoom], names={"image_search": "web"}, remind=True)[0]
    assert "Call it" not in unguided.description


@pytest.mark.parametrize(
    ("about", "names", "remind"),
    [
        ({}, {"image_search": "web"}, False),
        ({}, {"text_search": "web"}, True),
        ({"agent": {"prompt": "Find products.", "tools": []}}, {"image_search": "web"}, True),
    ],
    ids=["not reminded", "no picture search", "learned for another agent"],
)
def test_no_other_agent_is_told_to_search_first(about, names, remind):
    [tool], prompt = apply_guides(replace(STARTING, about=about), [web], names=names, remind=remind)

    assert "## Principles" in prompt and "first step" not in prompt
    assert "Call it first" not in tool.description and "only after" not in tool.description


def test_a_first_step_that_the_user_wrote_is_kept():
    guides = replace(STARTING, shared=Guide({"First step": ("Read the caption.",)}))

    _, prompt = apply_guides(guides, [web], names={"image_search": "web"}, remind=True)

    assert "- Read the caption.\n- Your first step" in prompt


def test_two_names_can_be_swapped():
    guides = guides_of("Use web before zoom.", web="First.", zoom="Second.")

    tools, prompt = apply_guides(guides, [web, zoom], names={"web": "zoom", "zoom": "web"})

    assert "Use zoom before web." in prompt
    assert "Second." in tools[0].description and "First." in tools[1].description


@pytest.mark.parametrize(
    ("tools", "names", "message"),
    [
        ([web], {"web": "text_search"}, "key 'web', but the guides know crop, image_search, text_"),
        ([web], {"text_search": "wbe"}, r"'text_search' to 'wbe', which is not .*\(web\)"),
        ([web], {"text_search": "web", "crop": "web"}, "two guides to 'web'"),
        ([web, web], None, "Two tools are called 'web'"),
        ([web, lambda words: words], None, "Tool 2 .* a function with a docstring"),
        ([{"type": "function"}], None, r"Tool 1 \(dict\)"),
    ],
)
def test_a_wrong_mapping_or_tool_is_named(tools, names, message):
    with pytest.raises(SetupError, match=message):
        apply_guides(STARTING, tools, names=names)


def test_a_forgotten_mapping_gets_a_warning(caplog):
    apply_guides(Guides(tools={"crop": Guide({"Planning": ("Look.",)})}), [web])

    assert "No tool got a guide: the guides are for crop" in caplog.text
