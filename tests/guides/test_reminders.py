"""Which rules are said again, and when."""

from guides.format import from_files
from guides.reminders import reminders

GUIDES = from_files(
    {
        "shared.md": "- Be kind.\n- Trust `look`.\n- Avoid look_up.\n## Examples\n- Act: look.",
        "tools/Look.md": "## Planning\n- Call it first.\n## Reasoning\n- Take the first hit.",
        "tools/absent.md": "## Planning\n- Never offered.",
    }
)


def test_planning_follows_the_request_and_reasoning_the_tools_own_result():
    assert reminders(GUIDES, ["look", "listen"]) == {
        "": "Your guide to look:\n- Call it first.\nYour guide to this task:\n- Trust `look`.",
        "look": "Your guide to this result:\n- Take the first hit.\n- Trust `look`.",
        "listen": "",
    }


def test_nothing_is_said_of_tools_that_are_not_offered():
    assert reminders(GUIDES, []) == {"": ""}


def test_skipped_rules_are_not_said_again_and_the_rest_are():
    assert reminders(GUIDES, ["look"], skip={"Call it first.", "Trust `look`."}) == {
        "": "",
        "look": "Your guide to this result:\n- Take the first hit.",
    }
