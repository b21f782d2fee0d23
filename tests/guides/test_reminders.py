"""Which rules are said again, and when."""

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command

from guides.format import from_files
from guides.reminders import Reminders, reminders
from memeagent import apply_guides

GUIDES = from_files(
    {
        "shared.md": "- Be kind.\n- Trust `look`.\n- Avoid look_up.\n## Examples\n- Act: look.",
        "tools/Look.md": "## Planning\n- Call it first.\n## Reasoning\n- Take the first hit.",
        "tools/absent.md": "## Planning\n- Never offered.",
    }
)


def test_planning_follows_the_request_and_reasoning_the_tools_own_result():
    assert reminders(GUIDES, ["look", "listen"]) == Reminders(
        "Your guide to look:\n- Call it first.\nYour guide to this task:\n- Trust `look`.",
        {
            "look": "Your guide to this result:\n- Take the first hit.\n- Trust `look`.",
            "listen": "",
        },
    )


def test_nothing_is_said_of_tools_that_are_not_offered():
    assert reminders(GUIDES, []) == Reminders()


def test_skipped_rules_are_not_said_again_and_the_rest_are():
    assert reminders(GUIDES, ["look"], skip={"Call it first.", "Trust `look`."}) == Reminders(
        "", {"look": "Your guide to this result:\n- Take the first hit."}
    )


RULE = "Your guide to this result:\n- Take the first hit.\n- Trust `look`."
BLOCKS = [{"type": "text", "text": "A cat."}, {"type": "image_url", "image_url": {"url": "u"}}]
CALL = {"type": "tool_call", "id": "1", "name": "look", "args": {"at": "it"}}


def looking(result, **options):
    def look(at: str):
        """Look."""
        return result

    return StructuredTool.from_function(look, **options)


@pytest.mark.parametrize(
    ("result", "content"),
    [
        ("A cat.", f"A cat.\n\n{RULE}"),
        ({"seen": ["猫"]}, f'{{"seen": ["猫"]}}\n\n{RULE}'),
        ([{"type": "cat"}], f'[{{"type": "cat"}}]\n\n{RULE}'),
        (BLOCKS, [*BLOCKS, {"type": "text", "text": RULE}]),
        (ToolMessage("A cat.", tool_call_id="1"), f"A cat.\n\n{RULE}"),
    ],
)
def test_an_applied_tool_ends_any_result_with_its_reasoning(result, content):
    (tool,) = apply_guides(GUIDES, [looking(result)], remind=True).tools

    assert tool.invoke(CALL).content == content


async def test_an_async_tool_keeps_its_artifact_and_a_command_its_update():
    async def look(at: str):
        """Look."""
        return "A cat.", {"id": 7}

    made = StructuredTool.from_function(coroutine=look, response_format="content_and_artifact")
    update = {"seen": 1, "messages": [ToolMessage("A cat.", tool_call_id="1")]}
    (first,), (second,) = (
        apply_guides(GUIDES, [tool], remind=True).tools
        for tool in (made, looking(Command(update=update)))
    )
    reply, command = await first.ainvoke(CALL), second.invoke(CALL)

    assert (reply.content, reply.artifact) == (f"A cat.\n\n{RULE}", {"id": 7})
    assert (command.update["seen"], command.update["messages"][0].content) == (1, reply.content)


def test_a_subclass_is_reminded_under_its_own_name():
    class Peek(BaseTool):
        name: str = "peek"
        description: str = "Peek."

        def _run(self, at: str):
            return "A cat."

    once = apply_guides(GUIDES, [Peek()], names={"Look": "peek"}, remind=True).tools
    (twice,) = apply_guides(GUIDES, once, names={"Look": "peek"}, remind=True).tools

    assert (
        twice.invoke({"at": "it"}) == "A cat.\n\nYour guide to this result:\n- Take the first hit."
    )


def test_applying_again_replaces_the_reminder_and_the_original_has_none():
    original = looking("A cat.")
    once = apply_guides(GUIDES, [original], remind=True).tools
    (twice,), (plain,) = (apply_guides(GUIDES, once, remind=on).tools for on in (True, False))

    assert twice.func("it") == f"A cat.\n\n{RULE}"
    assert plain.func("it") == original.func("it") == "A cat."


def test_a_result_that_goes_straight_to_the_user_has_no_reminder():
    (tool,) = apply_guides(GUIDES, [looking("A cat.", return_direct=True)], remind=True).tools

    assert tool.invoke(CALL).content == "A cat."
