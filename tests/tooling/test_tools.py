import base64
import re

import pytest
from langchain_core.tools import ToolException
from PIL import Image

from tests.tooling.drawing import page
from tests.tooling.library.helpers import add, noise, write_rows
from tooling.hits import Found, Hit
from tooling.library import Library
from tooling.search import Sources
from tooling.tools import definitions, image_search, text_search
from tooling.tools.context import ToolContext
from tooling.tools.image_search import NO_MATCH
from tooling.tools.results import MORE_LEADS, WEAK_LEADS, report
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
    assert re.search(r"\(library; (confident look-alike|weak lead), matches whole picture\)", text)
    assert artifact["leads"] == ["e1"]

    text, artifact = await image_search.run(ToolContext(lambda: noise(1), sources))
    assert "(library; copy, matches whole picture)" in text and WEAK_LEADS not in text
    assert artifact["leads"] == []


async def test_a_stranger_gets_nothing_close(sources):
    text, artifact = await image_search.run(ToolContext(lambda: noise(77), sources))

    assert (text, artifact["pictures"], artifact["failed"]) == (NO_MATCH, [], False)


LEFT, RIGHT = (0, 0, 50, 100), (50, 0, 100, 100)


def alike(id, box, confident=False):
    return Hit(id=id, title=id, text=LONG[:400], match="similar", box=box, confident=confident)


async def written(sources, *hits, caption="", **options):
    context = ToolContext(lambda: noise(1), sources, words=caption, **options)
    return await report(context, Found([*hits], []), NO_MATCH, words=lambda: context.words)


async def test_the_best_hit_of_each_figure_gets_its_entry_and_a_runner_up_a_line(sources):
    hits = alike("e1", LEFT, True), alike("e2", (5, 5, 45, 90)), alike("e3", RIGHT)
    text, artifact = await written(sources, *hits)

    first, second, third, note = (part.split("\n") for part in text.split("\n\n"))
    assert first == ["[e1] e1 (library; confident look-alike, matches whole picture)", "Number 1."]
    assert "weak lead" in second[0] and second[1] == LONG[:100].rstrip() + "…"
    assert (third[1], note) == ("Number 3.", [WEAK_LEADS])
    assert artifact["hits"][0]["text"] == "Number 1.", "a source holds what the model was shown"


async def test_a_long_entry_gives_its_start_and_the_passages_nearest_the_caption(sources):
    text, _ = await written(sources, alike("rex", LEFT, True), caption="What about 250?")

    assert "Sentence 0 is" in text and " … " in text and "Sentence 250 is about Rex." in text
    assert len(text) < 1700


async def test_the_part_of_an_entry_that_is_withheld_does_not_come_with_its_hit(sources):
    async def withhold(hit):
        return "Sentence 250" in hit.text

    text, _ = await written(sources, alike("rex", LEFT, True), caption="250", withhold=withhold)

    assert "Sentence 0 is" in text and "Sentence 250" not in text


async def test_a_model_that_cannot_compare_pictures_is_told_of_no_weak_lead(sources):
    text, artifact = await written(sources, alike("e1", LEFT), show_weak_leads=False)

    assert (text, artifact["hits"]) == (NO_MATCH, [])


async def test_the_first_search_only_says_that_there_are_weak_leads(sources, monkeypatch):
    async def search(picture, similar, web):
        return Found([alike("e1", LEFT, True), alike("e2", RIGHT)], [])

    monkeypatch.setattr(sources, "search_picture", search)
    text, artifact = await image_search.run_first(ToolContext(lambda: noise(1), sources))

    assert text.endswith(f"Number 1.\n\n{MORE_LEADS}") and "e2" not in text
    assert [hit["id"] for hit in artifact["hits"]] == ["e1"]
    assert artifact["pictures"][0]["label"] == "1 is [e1]"


@pytest.mark.parametrize("part", [{"panel": 2}, {"box": [516, 0, 1000, 1000]}])
async def test_a_panel_or_a_box_is_searched_without_a_crop(sources, part):
    left, right = (noise(seed).resize((300, 300)) for seed in (1, 2))
    meme = page((620, 300), [(left, (0, 0)), (right, (320, 0))])
    _, artifact = await image_search.run(ToolContext(lambda: meme, sources), **part)

    assert [hit["id"] for hit in artifact["hits"]] == ["e2"]
    assert image_search.corner_of(artifact["searched"])[0] == pytest.approx(320, abs=12)


def test_a_library_is_summed_up_without_naming_an_entry(quick_embedders, tmp_path):
    rows = [
        {"id": f"{n}-{copy}", "entity": f"n{n}", "title": f"Name{n}", "kind": "character"}
        | {"text": f"Name{n} Brown{n} lives in Maple Town. Note {copy}."}
        for n in range(9)
        for copy in range(2)
    ]
    with Library(tmp_path / "library", create=True) as library:
        add(library, write_rows(tmp_path / "cast.jsonl", *rows, {"id": "x", "text": "A place."}))

        assert Sources(library).summary == (
            "a library of 9 character entries, 1 entry, mostly on Maple Town (text only); no web"
        )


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

    assert hit.text not in (await report(context, Found([hit], []), ""))[0]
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


def test_the_exported_search_has_the_id_that_its_guide_asks_for():
    arguments = definitions()[0]["function"]["parameters"]

    assert list(arguments["properties"]) == ["query", "pictures", "id"]
