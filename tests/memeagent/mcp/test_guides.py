"""Which guides the MCP server serves."""

from pathlib import Path

import pytest

from guides.format import Guide, Guides, save_guides
from tests.fakes.commands import run
from tests.memeagent.mcp.test_mcp import host
from tooling.tools import definitions

RULES = Guide({"Planning": ("Be exact.",), "Reasoning": ()})


def saved(*tools, **about):
    save_guides(Guides(RULES, dict.fromkeys(tools, RULES), about), Path("mine"))
    return Path("mine")


def agent(*names):
    tools = [{"function": {"name": name, "description": "Find an order."}} for name in names]
    return {"prompt": "", "tools": tools}


@pytest.mark.parametrize(
    ("tools", "about", "named"),
    [
        (["lookup"], {"agent": agent("lookup", "refund")}, "lookup, refund"),
        (["text_search"], {"agent": agent("text_search")}, "text_search"),
        ([], {"agent": agent()}, "none"),
        (["sql"], {}, "sql"),
    ],
    ids=["learned", "a tool of the same name", "no tools", "written by hand"],
)
def test_guides_for_other_tools_are_refused_with_the_cause_and_the_remedy(tools, about, named):
    refusal = run("mcp", "--guides", saved(*tools, **about), code=2)

    said = " ".join(refusal.err.split())
    assert f"another agent's tools ({named})" in said and "leave out --guides" in said
    assert not refusal.out


@pytest.mark.parametrize(
    ("tools", "about", "warning"),
    [
        (["crop", "sql"], {}, "tools/sql.md fits no tool"),
        (["crop"], {"agent": agent("crop"), "judge": "the labels for humour"}, "for humour"),
        (["crop"], {"agent": {"prompt": "", "tools": definitions()}, "judge": "j"}, "another"),
    ],
)
async def test_guides_for_our_tools_are_served_with_a_warning_if_in_doubt(
    caplog, tools, about, warning
):
    async with host(guides=saved(*tools, **about)) as client:
        assert "Be exact." in (await client.list_tools()).tools[-1].description

    assert warning in caplog.text
