"""An entry is known by where it came from, and adding neither deletes nor ages what is there."""

import shutil
from pathlib import Path

import pytest
from libzim.writer import Creator

from tests.fakes.commands import run
from tests.fakes.http import Reply
from tests.fakes.wiki import Page, fake_wiki
from tests.tooling.drawing import saved
from tests.tooling.library.helpers import add, counts, noise, write_pictures, write_rows
from tests.tooling.library.test_wikis import Stored
from tooling.library import Library
from tooling.library.files import MAX_NOTE_BYTES
from tooling.vision.pictures import MAX_BYTES

FORMATS = Path(__file__).parents[2] / "formats"
CATS = {"Tom": "Tom is a cat villager.", "Red": "Red is a fox.", "RED": "RED is a team."}
NEWS = {"Tom": "Tom was convicted of fraud."}

pytestmark = pytest.mark.usefixtures("models")


def dump(host, pages, date="2024-01-01"):
    body = "".join(
        f"<page><title>{title}</title><ns>0</ns><revision><timestamp>{date}T00:00:00Z</timestamp>"
        f"<text>{text}</text></revision></page>"
        for title, text in pages.items()
    )
    site = f"<siteinfo><sitename>{host}</sitename><base>https://{host}/wiki/Home</base></siteinfo>"
    (path := Path(f"{host}-{date}.xml")).write_text(f"<mediawiki>{site}{body}</mediawiki>")
    return path


def zim(flavour, date, text):
    picture = '<tr><td><img src="../I/rex.png"></td></tr>' if flavour == "maxi" else ""
    page = f'<table class="infobox">{picture}</table><p>{text}</p>'
    with Creator(name := f"{flavour}-{date}.zim").config_indexing(False, "eng") as archive:
        archive.add_item(Stored("A/Rex", "Rex", "text/html", page))
        archive.add_item(Stored("I/rex.png", "", "image/png", saved(noise(1))))
        for key, value in {"Name": "cast", "Title": "Cast", "Flavour": flavour}.items():
            archive.add_metadata(key, value)
        archive.add_metadata("Date", date)
    return name


def entities(library):
    return [entry.entity for entry in library.entries()]


def test_pages_of_one_title_are_separate_entities(library):
    add(library, dump("cats.example", CATS), dump("news.example", NEWS))

    assert entities(library) == ["Tom", "Red", "RED (cats.example)", "Tom (news.example)"]
    assert "fraud" not in library.in_full("tom").text
    assert {hit.url for hit in library.search_text("Tom")} == {
        "https://cats.example/wiki/Tom",
        "https://news.example/wiki/Tom",
    }


def test_a_page_stays_apart_from_the_users_entity_until_they_are_joined(library, tmp_path):
    table = write_rows(tmp_path / "mine.jsonl", {"text": "Tom is my uncle.", "entity": "Tom"})
    add(library, table, dump("news.example", NEWS))
    assert entities(library) == ["Tom", "Tom (news.example)"]

    join = ("library", "join", "--library", library.folder, "Tom")
    assert "no entity 'Tim'" in run(*join, "Tim", code=2).err
    run(*join, "Tom (news.example)")
    add(library, dump("news.example", {"Tom": "Tom was acquitted."}, "2025-01-01"))

    assert entities(library) == ["Tom", "Tom"] and "acquitted" in library.in_full("tom").text


def test_a_released_library_has_its_pages_separated_at_the_first_write(tmp_path):
    with Library(shutil.copytree(FORMATS / "62681c6" / "wiki-library", tmp_path / "old")) as old:
        before = [entry.model_dump(exclude={"entity"}) for entry in old.entries()]
        assert entities(old) == ["Tom", "Red", "Red", "Tom", "Tom"]
        add(old)

        assert [entry.model_dump(exclude={"entity"}) for entry in old.entries()] == before
        assert entities(old) == ["Tom", "Red", "RED (cats.example)", "Tom (news.example)", "Tom"]
        report = add(old, dump("cats.example", CATS), dump("news.example", NEWS))
        assert (report.added, len(set(entities(old)))) == (0, 4)


def test_an_older_dump_replaces_nothing_and_adds_what_only_it_has(library):
    add(library, dump("cats.example", {"Tom": "Tom retired."}, "2025-01-01"))

    assert counts(add(library, dump("cats.example", CATS, "2020-01-01"))) == (2, 0, 1)
    assert library.in_full("tom").text.startswith("Tom retired.")


def test_an_unchanged_page_takes_the_newer_date(library):
    for year, text in [(2020, "Tom works."), (2025, "Tom works."), (2022, "Tom is jobless.")]:
        add(library, dump("cats.example", {"Tom": text}, f"{year}-01-01"))

    assert library.in_full("tom").text.startswith("Tom works.")


@pytest.mark.parametrize(
    "editions",
    [
        [
            ("maxi", "2024-01-01", "Rex bakes."),
            ("nopic", "2025-01-01", "Rex sings at dawn."),
        ],
        [
            ("nopic", "2025-01-01", "Rex sings at dawn."),
            ("maxi", "2024-01-01", "Rex bakes."),
        ],
        [("maxi", "2024-01-01", "Rex sings at dawn."), ("mini", "2025-01-01", "Rex sings.")],
        [("mini", "2025-01-01", "Rex sings."), ("maxi", "2024-01-01", "Rex sings at dawn.")],
    ],
)
def test_editions_of_an_archive_give_the_picture_and_the_newest_whole_text(library, editions):
    add(library, *(zim(*edition) for edition in editions))

    (rex,) = library.entries()
    assert rex.has_picture and rex.text.startswith("Rex sings at dawn.")


def test_an_emptied_cell_deletes_nothing_but_another_thing_inherits_nothing(library, tmp_path):
    table = write_pictures(tmp_path, 1) / "t.jsonl"
    held = []
    for row in [{"text": "A dog.", "image": "p0.png"}, {}, {"title": "Tom"}]:
        add(library, write_rows(table, {"id": 1, "title": "Rex"} | row))
        held += [(entry.text, entry.has_picture) for entry in library.entries()]

    assert held == [("A dog.", True), ("A dog.", True), ("", False)]


def test_a_released_table_of_gaps_replaces_no_earlier_one(library, tmp_path):
    table = write_pictures(tmp_path, 1) / "gaps.csv"
    for cells in ["Rex bakes.,p0.png", "Rex sings.,", "Rex sings.,"]:
        table.write_text(f"need,memes,title,text,image\nRex,m1,Rex,{cells}\n")
        add(library, table)

    held = [(entry.text, entry.has_picture) for entry in library.entries()]
    assert held == [("Rex bakes.", True), ("Rex sings.", False)]


def test_folders_taken_for_entities_are_named_and_can_be_undone(library):
    Path("saved/Camera Roll").mkdir(parents=True)
    noise(0).save("saved/Camera Roll/IMG_0001.jpg")
    command = ("library", "add", "saved", "--library", library.folder)

    said = " ".join(run(*command).err.split())
    assert "'Camera Roll'" in said and "--no-entity-folders" in said
    assert "Camera Roll" not in run(*command, "--no-entity-folders").err
    assert [(entry.title, entry.entity) for entry in library.entries()] == [("IMG 0001", None)]


@pytest.mark.parametrize(("name", "limit"), [("a.png", MAX_BYTES), ("a.txt", MAX_NOTE_BYTES)])
def test_a_file_over_a_limit_is_bad_input(name, limit):
    with Path(name).open("wb") as file:
        file.truncate(limit + 1)

    assert run("library", "add", name, code=2).err.startswith(f"Error: {name} is over the limit")


def test_a_host_that_refuses_pictures_is_left_alone_and_named_once(library):
    pages = [Page(f"Cat {n}", f"Cat {n} naps.", pictures={f"Cat{n}.png": b""}) for n in range(30)]

    def refuse(request):
        return Reply("", 403) if "/images/" in request.path else None

    with fake_wiki(pages, before=refuse) as wiki:
        ran = run("library", "add", wiki.url, "--library", library.folder, "--json", code=1)

    (problem,) = ran.json["problems"]
    assert "127.0.0.1 refuses downloads (status 403). Pictures left out: 30." in problem
    asked = [request for request in wiki.requests if "/images/" in request.path]
    assert len(asked) <= 6 and not any("Referer" in request.headers for request in asked)
    assert len(library) == 30


def test_a_users_entity_stays_apart_from_an_earlier_page_of_its_name(library, tmp_path, caplog):
    mine = write_rows(tmp_path / "mine.jsonl", {"text": "Tom is my uncle.", "entity": "Tom"})
    more = write_rows(tmp_path / "more.jsonl", {"text": "Tom keeps bees.", "entity": "TOM"})
    add(library, dump("news.example", NEWS), mine, more)

    assert entities(library) == ["Tom", "Tom (mine.jsonl)", "Tom (mine.jsonl)"]
    assert "uncle" not in library.in_full("tom").text and "--join" in caplog.text


@pytest.mark.parametrize("order", [1, -1], ids=["wiki first", "wiki last"])
def test_adding_again_with_join_joins_every_namesake(library, tmp_path, order):
    rows = [{"text": f"{name} naps.", "entity": name} for name in ("Tom", "Ann")]
    wiki = dump("news.example", NEWS | {"Ann": "Ann reports."})
    first, second = [wiki, write_rows(tmp_path / "mine.jsonl", *rows)][::order]
    add(library, first, second)
    ran = run("library", "add", second, "--join", "--library", library.folder, "--json")
    add(library, first, second)

    assert ran.json["updated"] == 2 and entities(library) == ["Tom", "Ann", "Tom", "Ann"]


def test_a_name_that_holds_the_pages_source_joins_it(library, tmp_path):
    mine = write_rows(tmp_path / "mine.jsonl", {"text": "In 2019.", "entity": "Tom (news.example)"})
    add(library, dump("cats.example", CATS), dump("news.example", NEWS), mine)

    assert entities(library)[-2:] == ["Tom (news.example)"] * 2


def test_an_archives_pages_of_one_title_are_all_kept_apart(library):
    pages = {"Tom": "Tom naps.", "Tom_(dog)": "Tom barks.", "Zoo/Tom": "Tom roars."}
    with Creator("toms.zim").config_indexing(False, "eng") as archive:
        for path, text in pages.items():
            archive.add_item(Stored(path, "Tom", "text/html", f"<p>{text}</p>"))
    add(library, "toms.zim")

    assert [entry.text.split("\n")[0] for entry in library.entries()] == [*pages.values()]
    assert len(set(entities(library))) == 3
    assert counts(add(library, "toms.zim")) == (0, 0, 3)
