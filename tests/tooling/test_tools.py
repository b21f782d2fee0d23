import base64

import pytest
from langchain_core.tools import ToolException
from PIL import Image

from tests.tooling.drawing import page
from tests.tooling.library.helpers import add, noise, write_rows
from tooling.hits import Found, Hit
from tooling.library import Library
from tooling.search import Sources
from tooling.tools import definitions, image_search, text_search
from tooling.tools.context import DOUBT, LEAD, ToolContext
from tooling.tools.image_search import NO_MATCH
from tooling.vision.pictures import load_picture

LONG = " ".join(f"Sentence {number} is about Rex." for number in range(300))


@pytest.fixture
def sources(quick_embedders, tmp_path):
    rows = [{"id": f"e{n}", "image": f"{n}.png", "text": f"Number {n}."} for n in range(1, 4)]
    for number in range(4):
        noise(number).save(tmp_path / f"{number}.png")
    rex = {"id": "rex", "image": "0.png", "text": LONG}
    with Library(tmp_path / "library", create=True) as library:
        add(library, write_rows(tmp_path / "cast.jsonl", rex, *rows))
        yield Sources(library)


def like(seed):
    return Image.blend(noise(seed), noise(50), 0.35)


async def test_a_look_alike_is_marked_as_a_lead_and_a_copy_is_not(sources):
    text, artifact = await image_search.run(ToolContext(lambda: like(1), sources))
    assert "(library; look-alike, matches whole picture)" in text and DOUBT not in text
    assert artifact["leads"] == ["e1"]

    text, artifact = await image_search.run(ToolContext(lambda: noise(1), sources))
    assert "(library; copy, matches whole picture)" in text and LEAD not in text
    assert artifact["leads"] == []


async def test_a_stranger_gets_nothing_close(sources):
    text, artifact = await image_search.run(ToolContext(lambda: noise(77), sources))

    assert (text, artifact["pictures"], artifact["failed"]) == (NO_MATCH, [], False)


async def test_look_alikes_that_are_level_are_said_to_be(sources):
    level = [Hit(id=id, title=id, score=0.4, match="similar") for id in ("e1", "e2")]
    text, _ = await ToolContext(lambda: noise(1), sources).report(Found(level, []), "")

    assert DOUBT in text


async def test_all_the_hits_share_one_sheet_with_what_they_matched(sources):
    left, right = (like(seed).resize((300, 300)) for seed in (1, 2))
    meme = page((620, 300), [(left, (0, 0)), (right, (320, 0))])
    _, artifact = await image_search.run(ToolContext(lambda: meme, sources))

    assert {(hit["id"], hit["region"]) for hit in artifact["hits"]} == {
        ("e1", "panel 1"),
        ("e2", "panel 2"),
    }
    (sheet,) = artifact["pictures"]
    first, second = (hit["id"] for hit in artifact["hits"])
    assert sheet["label"] == f"1 is [{first}], 2 is [{second}]"
    picture = load_picture(base64.b64decode(sheet["url"].partition(",")[2]))
    # Two rows: the two panels, and then the two hits.
    seen = picture.crop((0, picture.height - 240, 240, picture.height)).resize((1, 1))
    assert seen.getpixel((0, 0)) == pytest.approx(
        noise(int(first[1])).resize((1, 1)).getpixel((0, 0)), abs=4
    )


async def test_a_hit_that_is_cut_short_can_be_read_to_its_end(sources):
    context = ToolContext(lambda: noise(0), sources)
    assert (await image_search.run(context))[0].endswith("…")

    first, _ = await text_search.run(context, id="[rex]")
    second, artifact = await text_search.run(context, id="rex#2")

    assert first.endswith("under the id rex#2") and artifact["hits"][0]["id"] == "rex"
    assert " ".join(text.split("\n")[1] for text in (first, second)) == LONG
    with pytest.raises(ToolException, match="last page is 2"):
        await text_search.run(context, id="rex#3")


async def test_a_web_hit_can_be_read_once_it_was_found(sources):
    context = ToolContext(lambda: noise(0), sources)
    hit = Hit(id="web-1", title="Rex", text=LONG[:900].strip(), origin="tavily")
    with pytest.raises(ToolException, match="No result has that id"):
        await text_search.run(context, id="web-1")

    assert hit.text not in (await context.report(Found([hit], []), ""))[0]
    assert hit.text in (await text_search.run(context, id="web-1"))[0]


async def test_an_unknown_id_beside_a_query_is_a_search_and_neither_is_an_error(sources):
    context = ToolContext(lambda: noise(0), sources)

    assert "[e2]" in (await text_search.run(context, "Number 2", id="invented"))[0]
    with pytest.raises(ToolException, match="Give a query"):
        await text_search.run(context)


async def test_a_withheld_hit_cannot_be_read_by_its_id(sources):
    async def withhold(hit):
        return "Sentence 299" in hit.text

    with pytest.raises(ToolException, match="No result has that id"):
        await text_search.run(ToolContext(lambda: noise(0), sources, withhold=withhold), id="rex")


def test_the_exported_search_keeps_the_arguments_that_users_functions_take():
    arguments = definitions()[0]["function"]["parameters"]

    assert (list(arguments["properties"]), arguments["required"]) == (
        ["query", "pictures"],
        ["query"],
    )
