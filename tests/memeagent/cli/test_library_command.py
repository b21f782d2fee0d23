from pathlib import Path

import pytest
from PIL import Image

from tests.fakes.commands import run
from tests.fakes.world import draw
from tests.tooling.library.helpers import noise

pytestmark = pytest.mark.usefixtures("quick_embedders")


def test_add_search_list_and_remove(meme):
    Path("meme.txt").write_text("A joke about dots.")
    Path("broken.png").write_text("not a picture")
    added = run("library", "add", meme, "broken.png", "--json")

    assert (added.json["added"], added.json["skipped"]) == (1, 1)
    assert "broken.png" in added.err
    assert run("library", "add", meme, "--json").json["added"] == 0
    assert run("library", "search", "--text", "dots", "--json").json["hits"][0]["id"] == "meme"
    found = run("library", "search", "--image", meme, draw("other.png", 3), "--json").lines
    assert [[hit["id"] for hit in line["hits"]] for line in found] == [["meme"], []]
    assert run("library", "list").out.startswith("meme\t")
    assert "no entry nope" in run("library", "remove", "meme", "nope", code=2).err
    assert run("library", "list").out == ""


def test_similar_gives_five_entities_each_marked_or_says_that_nothing_is_close():
    for number in range(12):
        (folder := Path("cast", f"Dog {number // 2}")).mkdir(parents=True, exist_ok=True)
        noise(number).save(folder / f"pose-{number}.png")
    Image.blend(noise(3), noise(50), 0.35).save("alike.png")
    noise(77).save("stranger.png")
    run("library", "add", "cast", "--entity-folders")
    search = ("library", "search", "--image", "alike.png", "stranger.png")

    alike, stranger = (line["hits"] for line in run(*search, "--similar", "--json").lines)
    assert (alike[0]["entity"], alike[0]["match"], stranger) == ("Dog 1", "similar", [])
    assert len({hit["entity"] for hit in alike}) == 5
    assert [line["hits"] for line in run(*search, "--json").lines] == [[], []]
    printed = run(*search, "--similar").out
    assert "looks like whole picture" in printed and "Nothing close." in printed
    assert "--image" in run("library", "search", "--text", "dog", "--similar", code=2).err


def test_a_query_with_another_embedder_is_refused_until_reembedded(meme):
    run("library", "add", meme)
    query = ("library", "search", "--image", meme, "--embedder", "open_clip")

    assert "library reembed" in run(*query, code=2).err
    run("library", "reembed", "--embedder", "open_clip")
    assert "[meme]" in run(*query).out


def test_a_mistyped_source_leaves_no_empty_library_behind():
    assert "nope.csv" in run("library", "add", "nope.csv", "--library", "lib", code=2).err
    assert not Path("lib").exists()
