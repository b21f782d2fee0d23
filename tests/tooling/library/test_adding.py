import shutil

import pytest

from tests.fakes.http import Reply, serve
from tests.tooling.drawing import saved
from tests.tooling.library.helpers import add, counts, ids, noise, write_pictures, write_rows
from tooling.library import catalogues
from tooling.web import fetch
from tracebuilder.runtime.errors import SetupError


def test_a_picture_and_its_note_are_one_entry(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 2)
    (folder / "p0.md").write_text("# Sad Keanu\n\nHe sits on a bench.", encoding="utf-8")
    (folder / "rick_roll.txt").write_bytes("Un leurre très célèbre.".encode("utf-16"))
    (folder / ".hidden.txt").write_text("Not for the library.", encoding="utf-8")

    report = add(library, folder)

    assert (counts(report), report.problems) == ((3, 0, 0), [])
    assert [(e.id, e.title, e.text, e.has_picture) for e in library.entries()] == [
        ("p0", "Sad Keanu", "He sits on a bench.", True),
        ("p1", "p1", "", True),
        ("rick_roll", "rick roll", "Un leurre très célèbre.", False),
    ]


def test_a_single_picture_brings_its_note_and_is_the_same_entry_in_its_folder(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 2)
    assert counts(add(library, folder / "p0.png")) == (1, 0, 0)
    (folder / "p0.txt").write_text("A later note.", encoding="utf-8")

    assert counts(add(library, folder / "p0.png")) == (0, 1, 0)
    assert counts(add(library, folder)) == (1, 0, 1)


def test_a_folder_is_read_through_its_table_without_adding_pictures_twice(library, tmp_path):
    write_pictures(tmp_path / "set/images", 2)
    row = {"id": "doge", "title": "Doge", "image": "images\\p0.png", "aliases": ["shibe"]}
    write_rows(tmp_path / "set/entries.jsonl", row)

    assert counts(add(library, tmp_path / "set")) == (2, 0, 0)
    assert [(e.id, e.has_picture) for e in library.entries()] == [("doge", True), ("p1", True)]


def test_unchanged_entries_cost_no_embedding_and_keep_the_revision(library, models, tmp_path):
    folder = write_pictures(tmp_path / "memes", 3)
    add(library, folder)
    before = (models.dinov2.embedded, models.sentences.embedded, library.revision)

    assert counts(add(library, folder)) == (0, 0, 3)
    assert (models.dinov2.embedded, models.sentences.embedded, library.revision) == before


def test_a_changed_entry_is_updated_and_only_the_change_is_embedded(library, models, tmp_path):
    write_pictures(tmp_path, 2)
    table = tmp_path / "t.jsonl"
    add(library, write_rows(table, {"id": "a", "text": "walrus", "title": "A", "image": "p0.png"}))
    revision = library.revision

    write_rows(table, {"id": "a", "text": "penguin", "title": "A", "image": "p0.png"})
    assert counts(add(library, table)) == (0, 1, 0)
    assert (models.dinov2.embedded, models.sentences.embedded) == (1, 2)
    assert library.revision != revision
    assert (ids(library.search_text("penguin")), library.search_text("walrus")) == (["a"], [])

    write_rows(table, {"id": "a", "text": "penguin", "title": "A", "image": "p1.png"})
    assert counts(add(library, table)) == (0, 1, 0)
    assert ids(library.search_picture(noise(1))) == ["a"]
    assert library.search_picture(noise(0)) == []


def test_an_id_clash_loses_nothing_and_each_entry_can_still_be_updated(library, tmp_path):
    one = write_rows(tmp_path / "one.jsonl", {"id": 1, "title": "Doge"}, {"id": 1, "title": "Pepe"})
    two = write_rows(tmp_path / "two.jsonl", {"id": 1, "title": "Wojak"})
    assert counts(add(library, one, two)) == (3, 0, 0)

    write_rows(two, {"id": 1, "title": "Feels Guy"})

    assert counts(add(library, two, one)) == (0, 1, 2)
    assert {e.id: e.title for e in library.entries()} == {
        "1": "Doge",
        "1-2": "Pepe",
        "1-3": "Feels Guy",
    }


def test_renamed_copies_and_repeated_rows_are_duplicates(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 1)
    shutil.copy(folder / "p0.png", folder / "p0 (copy).png")
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text("The same note.", encoding="utf-8")
    write_rows(folder / "t.jsonl", {"id": "x", "title": "Doge"}, {"id": "y", "title": "Doge"})

    assert counts(add(library, folder)) == (3, 0, 3)


def test_a_source_that_moved_still_updates_its_entries(library, tmp_path):
    add(library, write_rows(tmp_path / "old/t.jsonl", {"id": "a", "title": "Doge"}))
    (tmp_path / "old").rename(tmp_path / "new")
    assert counts(add(library, tmp_path / "new")) == (0, 0, 1)

    write_rows(tmp_path / "new/t.jsonl", {"id": "a", "title": "Shibe"})

    assert counts(add(library, tmp_path / "new")) == (0, 1, 0)


def test_broken_files_and_rows_are_named_and_the_rest_is_added(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 1)
    (folder / "cut.png").write_bytes(saved(noise(5))[:200])
    (folder / "empty.txt").touch()
    (folder / "gone.jpg").symlink_to(folder / "nowhere")
    (folder / "t.jsonl").write_text(
        '{"title": "Good"}\n{"title": \n{"size": 3}\n{"title": "\\ud83d", "image": "\\u0000"}\n',
        encoding="utf-8",
    )

    report = add(library, folder)

    assert ids(library.entries()) == ["good", "p0"]
    names = ["t.jsonl"] * 3 + ["cut.png", "empty.txt", "gone.jpg"]
    assert [name in said for name, said in zip(names, report.problems, strict=True)] == [True] * 6
    assert report.skipped == 6


def test_a_missing_picture_costs_neither_the_text_nor_a_stored_picture(library, tmp_path):
    row = {"id": "a", "title": "Doge", "text": "A dog.", "image": "p0.png"}
    table = write_rows(tmp_path / "t.jsonl", row)
    report = add(library, table)
    assert report.added == 1
    assert "p0.png" in report.problems[0]

    write_pictures(tmp_path, 1)
    assert counts(add(library, table)) == (0, 1, 0)

    (tmp_path / "p0.png").unlink()
    assert counts(add(library, table)) == (0, 0, 1)
    assert library.picture("a") is not None


@pytest.mark.parametrize(
    ("source", "message"),
    [("nowhere", "not a file"), ("", "not a file"), ("a.pdf", "export"), ("imgflip", "--offline")],
)
def test_a_bad_source_is_refused_before_anything_is_added(library, tmp_path, source, message):
    (tmp_path / "a.pdf").touch()
    with pytest.raises(SetupError, match=message):
        add(library, write_pictures(tmp_path / "memes", 1), source, offline=True)
    assert len(library) == 0


@pytest.mark.parametrize(
    "cell", ["shibe, dog", "shibe; dog", "shibe|dog", "['shibe', 'dog']", "shibe、dog"]
)
def test_aliases_in_one_cell_are_split(library, tmp_path, cell):
    (tmp_path / "t.csv").write_text(f'Name,Alternate Names\r\nDoge,"{cell}"\r\n', "utf-8-sig")
    add(library, tmp_path / "t.csv")
    assert [(e.id, e.aliases) for e in library.entries()] == [("doge", ("shibe", "dog"))]


def test_what_exports_do_to_a_row_is_undone(library, tmp_path):
    table = write_rows(tmp_path / "t.jsonl", {"id": "12.0", "title": "\x1b[32mSad\nKeanu\x1b[0m"})
    (tmp_path / "header.csv").write_text("id,title\n", encoding="utf-8")

    report = add(library, table, tmp_path / "header.csv")

    assert [(e.id, e.title) for e in library.entries()] == [("12", "Sad Keanu")]
    assert "header.csv has no rows" in report.problems[0]


def test_a_memegen_checkout_gives_one_entry_a_template(library, tmp_path):
    folder = tmp_path / "templates/fry"
    folder.mkdir(parents=True)
    noise(0).save(folder / "default.png")
    config = "name: Futurama Fry\nkeywords:\n  - squint\nexample:\n  - no\n  - or yes\n"
    (folder / "config.yml").write_text(config, encoding="utf-8")

    add(library, folder.parent)

    (entry,) = library.entries()
    assert (entry.id, entry.aliases, entry.has_picture) == ("fry", ("squint",), True)
    assert entry.text.endswith("no / or yes")


def test_the_upstream_samples_are_read(library, data):
    report = add(library, data / "library/upstream-sample", offline=True)

    assert (report.added, report.problems) == (21, [])
    entries = {entry.title: entry for entry in library.entries()}
    assert "distracted bf" in entries["Distracted Boyfriend"].aliases
    assert "Stoner Stanley" in entries["10 Guy"].text
    assert "left on read" in entries["Drakeposting"].text


def test_stored_pictures_are_bounded_and_progress_counts_entries(library, tmp_path):
    noise(0, (2000, 1000)).save(tmp_path / "big.jpg")
    steps = []
    add(library, tmp_path / "big.jpg", progress=steps.append)
    assert (library.picture("big").size, steps) == ((512, 256), [1])


@pytest.fixture
def collections(monkeypatch):
    """Both APIs and their pictures on loopback. The second picture of each is missing."""

    def answer(request):
        if request.path == "/memegen":
            example = {"text": ["not sure if", "or just"], "url": f"{server.url}/example.png"}
            fry = {"id": "fry", "name": "Futurama Fry", "keywords": ["squint"], "example": example}
            return Reply(
                [
                    fry | {"blank": f"{server.url}/0.png", "source": "http://example.org/fry"},
                    {"id": "x", "name": "Lost", "blank": f"{server.url}/gone", "source": None},
                    {"name": "No id"},
                ]
            )
        if request.path == "/imgflip":
            meme = {"id": "61579", "name": "Boromir", "url": f"{server.url}/1.png", "box_count": 2}
            return Reply({"success": True, "data": {"memes": [meme]}})
        if request.path.endswith(".png"):
            return Reply(saved(noise(int(request.path[1]))))
        return Reply("<html>Down</html>", 200 if request.path == "/page" else 404)

    def point(name, path):
        moved = catalogues.CATALOGUES[name]._replace(url=server.url + path)
        monkeypatch.setitem(catalogues.CATALOGUES, name, moved)

    with serve(answer) as server:
        monkeypatch.setattr(fetch, "fetch", fetch.Fetcher(allowed=lambda a: a.is_loopback).fetch)
        point("memegen", "/memegen")
        point("imgflip", "/imgflip")
        yield server, point


def test_collections_are_added_and_their_pictures_downloaded_once(library, collections):
    server, _ = collections
    report = add(library, "memegen", "imgflip")

    assert [(e.id, e.has_picture) for e in library.entries()] == [
        ("memegen-fry", True),
        ("memegen-x", False),
        ("imgflip-61579", True),
    ]
    assert ["Lost" in report.problems[0], "template 3" in report.problems[1]] == [True, True]
    assert ids(library.search_text("squint")) == ["memegen-fry"]
    assert ids(library.search_picture(noise(1))) == ["imgflip-61579"]

    assert add(library, "memegen", "imgflip").added == 0
    assert sum(request.path.endswith(".png") for request in server.requests) == 2


@pytest.mark.parametrize(("path", "said"), [("/page", "list of templates"), ("/gone", "404")])
def test_a_collection_that_is_down_costs_only_itself(library, collections, path, said):
    collections[1]("memegen", path)
    report = add(library, "memegen", "imgflip")
    assert report.added == 1
    assert said in report.problems[0]


def test_offline_fetches_no_picture_that_a_row_links_to(library, collections, tmp_path):
    server, _ = collections
    table = write_rows(tmp_path / "t.jsonl", {"title": "Doge", "image": f"{server.url}/0.png"})

    assert "--offline" in add(library, table, offline=True).problems[0]
    assert server.requests == []
    assert add(library, table).added == 1


def test_the_only_other_column_of_words_is_the_text(library, tmp_path, caplog):
    (tmp_path / "notes.csv").write_text("title,year,gist\nKettle,2019,Disappointment\n")
    with caplog.at_level("INFO"):
        add(library, tmp_path / "notes.csv")

    assert [entry.text for entry in library.entries()] == ["Disappointment"]
    assert "text from 'gist'" in caplog.text


def test_several_columns_of_prose_are_named_and_can_be_chosen(library, tmp_path, caplog):
    (table := tmp_path / "notes.csv").write_text("title,gist,origin\nA,It is cold,It was hot\n")

    assert "'gist' or 'origin'. Give --column" in add(library, table).problems[0]
    add(library, table, columns=[("text", "gist"), ("text", "origin")])
    assert [entry.text for entry in library.entries()] == ["It is cold\nIt was hot"]

    add(library, write_rows(tmp_path / "more.jsonl", {"text": "B", "origin": "It was hot"}))
    assert "left out 'origin'" in caplog.text


def test_an_id_among_namesakes_takes_few_lookups(library, tmp_path):
    statements = []
    with library.database.reading() as db:
        db.set_trace_callback(statements.append)
    rows = ({"title": "Same", "text": f"Note {n}"} for n in range(300))
    add(library, write_rows(tmp_path / "notes.jsonl", *rows))

    assert [entry.id for entry in library.entries()][-2:] == ["same-299", "same-300"]
    assert 300 <= sum("FROM entries WHERE id =" in one for one in statements) < 300 * 20
