"""Descriptions as hosts cut them, and calls as hosts send them."""

import json

import pytest

from tests.memeagent.mcp.test_mcp import host, text


@pytest.mark.parametrize("count", [4, 24, 60])
@pytest.mark.parametrize("section", ["Planning", "Reasoning"])
async def test_every_rule_reaches_a_host_that_cuts_descriptions(meme, tmp_path, section, count):
    rules = [f"Rule {number:02} 🐸: {'look closely, ' * 5}twice." for number in range(count)]
    (tmp_path / "mine" / "tools").mkdir(parents=True)
    (tmp_path / "mine" / "shared.md").write_text("- Be kind.")
    guide = "\n- ".join([f"## {section}", *rules])
    (tmp_path / "mine" / "tools" / "crop.md").write_text(guide, encoding="utf-8")

    async with host(meme.parent, guides=tmp_path / "mine") as client:
        description = (await client.list_tools()).tools[-1].description
        result = text(await client.call_tool("crop", {"image": meme.name}))

    assert len(description.encode("utf-16-le")) <= 2 * 2048 and rules[0] in description
    assert all(rule in description + result and result.count(rule) < 2 for rule in rules)


@pytest.mark.parametrize(
    "arguments",
    [
        {"box": [0, 0, 500, 500], "panel": None},
        {"box": "[0, 0, 500, 500]", "panel": ""},
        {"box": "0,0,500,500", "panel": "null"},
        {"box": ["0", "0", "500", "500"], "panel": "0"},
        {"bbox_2d": [0, 0, 500, 500], "box": ["null"]},
    ],
)
async def test_a_box_is_read_however_a_host_sends_it(meme, arguments):
    async with host(meme.parent) as client:
        plain = await client.call_tool("crop", {"image": meme.name, "box": [0, 0, 500, 500]})
        result = await client.call_tool("crop", {"image": meme.name, **arguments})

    assert text(result) == text(plain) and text(plain).startswith("Cut out")


@pytest.mark.parametrize("query", [67, "null"])
async def test_a_query_that_looks_like_json_is_searched_for(web, query):
    async with host() as client:
        await client.call_tool("text_search", {"query": query, "pictures": None, "id": None})

    assert web.requests[0].json["query"] == str(query)


async def test_no_schema_has_a_union_which_some_hosts_refuse(web):
    async with host(model="m") as client:
        schemas = [tool.input_schema for tool in (await client.list_tools()).tools]

    assert "anyOf" not in json.dumps(schemas)
