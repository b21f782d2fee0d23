import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from tests.fakes.http import serve
from tests.tooling.library.helpers import add, counts, ids, jina, jina_options, noise, write_rows
from tooling.library import Library, likeness
from tracebuilder.runtime.errors import ModelUnavailable, SetupError

RELEASED = Path(__file__).parents[2] / "formats" / "1" / "library"


def entities(library):
    return {entry.id: entry.entity for entry in library.entries()}


def lay_out(folder, names):
    for number, name in enumerate(names):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            noise(number).save(path)
        else:
            path.write_text(f"Note number {number} on walking.", encoding="utf-8")
    return folder


def like(seed, other):
    """Near one picture, but no copy of it."""
    return Image.blend(noise(seed), noise(other), 0.35)


@pytest.fixture
def cast(library, tmp_path):
    """Eight characters. Rex has three pictures and a note."""
    rows = [{"id": f"e{n}", "image": f"{n}.png", "entity": f"c{n}"} for n in range(3, 10)]
    rows += [{"id": f"rex{n}", "image": f"{n}.png", "entity": "Rex"} for n in range(3)]
    for number in range(10):
        noise(number).save(tmp_path / f"{number}.png")
    note = {"id": "rex-note", "text": "Rex fears the postman.", "character": "REX"}
    add(library, write_rows(tmp_path / "cast.jsonl", *rows, note))
    return library


def test_look_alikes_come_only_when_asked_for_and_one_for_each_entity(cast):
    query = Image.blend(like(1, 50), noise(2), 0.2)
    hits = cast.search_picture(query, similar=True, fill=True)

    assert cast.search_picture(query) == []
    assert (hits[0].id, hits[0].entity, hits[0].text) == ("rex1", "Rex", "Rex fears the postman.")
    assert len({hit.entity for hit in hits}) == 5 and {hit.match for hit in hits} == {"similar"}
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert ids(cast.search_picture(query, similar=True)) == ["rex1"]


def test_an_entity_typed_in_another_case_is_the_same_one(cast):
    assert entities(cast)["rex-note"] == "Rex"


def test_a_copy_comes_before_the_look_alikes_and_is_not_repeated(cast):
    hits = cast.search_picture(noise(4), similar=True, fill=True)

    assert [hit.match for hit in hits] == ["copy", *["similar"] * 4]
    assert ids(hits).count("e4") == 1 and hits[0].score > hits[1].score


def test_nothing_is_offered_when_nothing_is_close(cast):
    assert cast.search_picture(noise(77), similar=True, fill=True) == []


def test_a_further_picture_finds_a_view_that_the_others_miss(cast, tmp_path):
    assert cast.search_picture(like(20, 50), similar=True) == []
    noise(20).save(tmp_path / "back.png")
    add(cast, write_rows(tmp_path / "more.jsonl", {"image": "back.png", "entity": "Rex"}))

    assert cast.search_picture(like(20, 50), similar=True)[0].entity == "Rex"


def test_text_search_gives_an_entity_once_and_reading_gives_all_its_notes(library, tmp_path):
    texts = ["Rex walks at dawn.", "Rex walks at dawn.", "Rex walks at dusk too."]
    rows = [{"id": f"r{n}", "text": text, "entity": "Rex"} for n, text in enumerate(texts)]
    add(library, write_rows(tmp_path / "notes.jsonl", *rows, {"id": "Rex", "text": "Rex walks."}))

    assert sorted(str(hit.entity) for hit in library.search_text("Rex walks")) == ["None", "Rex"]
    assert library.in_full("r2").text == "Rex walks at dusk too.\n\nRex walks at dawn."
    assert library.in_full("Rex").text == "Rex walks." and library.in_full("none") is None


def test_giving_a_row_an_entity_updates_it_without_embedding_it_again(library, models, tmp_path):
    noise(0).save(tmp_path / "0.png")
    row = {"id": "rex", "image": "0.png"}
    add(library, write_rows(tmp_path / "cast.jsonl", row))
    report = add(library, write_rows(tmp_path / "cast.jsonl", row | {"entity": 12.0}))

    assert counts(report) == (0, 1, 0) and entities(library) == {"rex": "12"}
    assert models.figures.thumbnails.embedded == 1


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Rex/1.png", "Rex/IMG_2.png", "Rex/about.md"], {"Rex"}),
        (["Mr_Rex/mr-rex-front.png", "Tom/tom.png"], {"Mr Rex", "Tom"}),
        (["Rex/angry.png", "Rex/asleep.png", "Rex/Rex.md"], {"Rex"}),
        (["初音/1.png", "初音/初音2.png"], {"初音"}),
        (["dogs/rex.png", "dogs/tom.png"], {None}),
        (["cat/grumpy-cat.png", "cat/keyboard-cat.png"], {None}),
        (["politics/1.png", "politics/1.txt", "politics/2.png", "politics/2.txt"], {None}),
        (["images/1.png", "2024/2.png", "3.png"], {None}),
    ],
)
def test_a_folder_is_an_entity_when_its_files_name_nothing_else(library, tmp_path, names, expected):
    add(library, lay_out(tmp_path / "source", names))

    assert set(entities(library).values()) == expected


def test_every_folder_is_an_entity_on_request(library, tmp_path):
    names = ["Rex/angry.png", "Rex/2023/asleep.png", "Tom/angry.png"]
    add(library, lay_out(tmp_path / "source", names), entity_folders=True)

    assert entities(library) == {"rex-angry": "Rex", "rex-asleep": "Rex", "tom-angry": "Tom"}
    assert {entry.title for entry in library.entries()} == {"Rex", "Tom"}


def test_a_picture_beside_the_entities_folders_keeps_its_own_name(library, tmp_path):
    add(library, lay_out(tmp_path / "pics", ["Rex/angry.png", "Blok.png"]), entity_folders=True)

    assert {(entry.title, entry.entity) for entry in library.entries()} == {
        ("Rex", "Rex"),
        ("Blok", None),
    }


@pytest.mark.parametrize("error", [SetupError, ModelUnavailable])
def test_without_the_likeness_model_a_search_goes_on_and_says_so(cast, monkeypatch, caplog, error):
    def broken():
        raise error("It is not there.")

    monkeypatch.setattr(likeness, "figure_encoder", broken)

    assert cast.search_picture(like(5, 50), similar=True)[0].id == "e5"
    assert "only roughly" in caplog.text and "It is not there." in caplog.text


def version(folder):
    with closing(sqlite3.connect(folder / "library.sqlite")) as db:
        assert not db.execute("PRAGMA foreign_key_check").fetchall()
        return db.execute("PRAGMA user_version").fetchone()[0]


def test_a_released_library_is_searched_as_it_is(models, tmp_path, meme, caplog):
    folder = shutil.copytree(RELEASED, tmp_path / "old")
    with Library(folder) as library:
        assert library.search_picture(Image.open(meme), similar=True)[0].id == "dots"
        assert library.in_full("tower").text

    assert "library reembed" in caplog.text
    assert (folder / "library.sqlite").read_bytes() == (RELEASED / "library.sqlite").read_bytes()


@pytest.mark.parametrize("write", [Library.reembed, add], ids=["reembed", "add"])
def test_a_released_library_gains_figures_and_loses_nothing(models, tmp_path, meme, caplog, write):
    folder = shutil.copytree(RELEASED, tmp_path / "old")
    with Library(folder) as library, Library(folder) as open_meanwhile:
        before = list(library.entries()), library.search_text("圆点")
        write(library)

        for one in (library, open_meanwhile):
            assert (list(one.entries()), one.search_text("圆点")) == before
            assert one.search_picture(ImageOps.posterize(Image.open(meme), 5), similar=True)
        assert open_meanwhile.remove(["dots"]) == ["dots"]

    assert version(folder) == 3 and not caplog.text
    assert models.figures.thumbnails.embedded


def test_a_hosted_embedder_runs_no_local_picture_model(models, tmp_path, caplog):
    source = lay_out(tmp_path / "source", ["rex.png"])
    with (
        serve(jina) as server,
        Library(
            tmp_path / "hosted", create=True, embedder="jina", **jina_options(server)
        ) as hosted,
    ):
        add(hosted, source)
        assert hosted.search_picture(like(0, 50), similar=True) == []

    assert not models.figures.thumbnails.embedded and "--embedder dinov2" in caplog.text
