import bz2
import tempfile
from pathlib import Path

import py7zr
import pytest
from libzim.writer import Creator, Hint, Item, StringProvider

from tests.fakes.commands import run
from tests.fakes.http import Reply
from tests.fakes.wiki import LICENCE, Page, export, fake_wiki
from tests.fakes.world import draw
from tests.tooling.web.test_wiki_markup import REX, REX_HTML
from tooling.library import Library, add_sources
from tooling.library.wikis.export import read_export

pytestmark = pytest.mark.usefixtures("quick_embedders")


@pytest.fixture
def pages(tmp_path):
    pictures = {n: draw(tmp_path / n, n).read_bytes() for n in ("Rex front.png", "Rex back.jpg")}
    return [
        Page("Rex", REX, aliases=("Rexy", "雷克斯"), pictures=pictures, html=REX_HTML),
        Page("Category:Extras", "Not an article.", categories=("Category:Cast", "Category:Extras")),
        *(
            Page(f"Extra {n}", f"Extra {n} waves.", categories=("Category:Extras",))
            for n in range(60)
        ),
        Page("Rexford", "A town.", categories=()),
    ]


def add(source, code=0):
    return run("library", "add", source, "--library", "lib", "--json", code=code)


def entries():
    with Library("lib") as library:
        return {entry.id: entry for entry in library.entries()}


def test_a_category_becomes_entities_and_adding_again_downloads_no_picture(pages):
    lagging = iter([Reply({"error": {"code": "maxlag"}}), Reply("", 429, {"Retry-After": "0"})])
    with fake_wiki(pages, "fandom", before=lambda request: next(lagging, None)) as wiki:
        first = add(f"{wiki.home}/wiki/Category:Cast").json
        again = add(f"{wiki.home}/index.php?title=Category:Cast").json

    assert (first["added"], first["problems"], again["skipped"]) == (62, [], 62)
    rex, back = entries()["rex"], entries()["rex-2"]
    assert (rex.aliases, rex.url) == (("Rexy", "雷克斯"), f"{wiki.url}/wiki/Rex")
    assert rex.has_picture and back.has_picture and rex.entity == back.entity == "Rex"
    assert "Likes: Bones" in rex.text
    assert rex.text.endswith(f"From Castwiki, under {LICENCE}. Pictures: Fair use.")
    assert sum("/images/" in request.path for request in wiki.requests) == 2
    assert all(r.query.get("maxlag") == "5" for r in wiki.requests if r.query)
    hit = run("library", "search", "--image", "Rex back.jpg", "--library", "lib").out
    assert "Rex" in hit


@pytest.mark.parametrize(
    ("path", "count"), [("", 63), ("/wiki/Main_Page", 63), ("/wiki/Rexford", 1)]
)
def test_an_address_names_the_whole_wiki_or_one_page(pages, path, count):
    with fake_wiki(pages) as wiki:
        assert add(wiki.url + path).json["added"] == count


def test_a_run_that_stops_keeps_what_it_read_and_resumes(pages):
    down = [Reply("", 404)]

    def before(request):
        return down and "Extra 59" in request.query.get("titles", "") and down.pop()

    with fake_wiki(pages, before=before) as wiki:
        first, second = (add(f"{wiki.url}/wiki/Category:Cast").json for _ in range(2))

    assert "same command resumes" in first["problems"][0]
    assert (first["added"], second["added"]) == (51, 11)


def test_a_page_that_fails_to_render_costs_only_itself(pages):
    def before(request):
        return request.query.get("page") == "Extra 7" and Reply("", 500)

    with fake_wiki(pages, before=before) as wiki:
        report = add(f"{wiki.url}/wiki/Category:Cast").json

    assert report["added"] == 61 and report["problems"][0].startswith("Extra 7 on")


def test_a_site_is_read_as_it_is_rendered(meme):
    html = "<p>Rex is no friend of Tom.</p>"
    page = Page("Rex", "{{Rivalry}}", html=html, pictures={"Rex.png": meme.read_bytes()})
    with fake_wiki([page]) as wiki:
        add(f"{wiki.url}/wiki/Rex")

    assert entries()["rex"].text.startswith("Rex is no friend of Tom.")
    assert sum(request.query.get("prop") == "imageinfo" for request in wiki.requests) == 1


@pytest.mark.parametrize("source", ["", "/wiki/Category:Cast", "cast.xml"])
def test_a_content_namespace_is_added_and_one_that_may_be_is_named(source):
    pages = [Page(title, "Words.") for title in ("Rex", "Lore:War", "User:Ann", "User blog:Ann")]
    Path("cast.xml").write_text("".join(export(pages)), encoding="utf-8")
    with fake_wiki(pages) as wiki:
        ran = add(source if source == "cast.xml" else wiki.url + source)

    assert {entry.title for entry in entries().values()} == {"Rex", "Lore:War"}
    assert ("1 in 'User blog'" in ran.err) == bool(source)


def test_a_host_that_refuses_pictures_is_soon_left_alone():
    pages = [Page(f"Extra {n}", "Waves.", pictures={f"Extra {n}.png": b""}) for n in range(20)]

    with (
        fake_wiki(pages, before=lambda r: "/images/" in r.path and Reply("", 403)) as wiki,
        Library("lib", create=True) as library,
    ):
        report = add_sources(library, [wiki.url])

    asked = [request for request in wiki.requests if "/images/" in request.path]
    assert report.added == 20 and 3 <= len(asked) <= 4
    assert not any("Referer" in request.headers for request in asked)
    assert "refuses downloads" in report.problems[-1] and "CONTACT" not in str(report.problems)


def read_pages(*pages):
    spaces = '<namespaces><namespace key="1">Talk</namespace></namespaces>'
    body = "".join(f"<page><title>{title}</title>{rest}</page>" for title, rest in pages)
    xml = f"<mediawiki><siteinfo>{spaces}</siteinfo>{body}</mediawiki>"
    Path("cast.xml").write_text(xml, encoding="utf-8")
    return {one.entry.title: one.entry for one in read_export(Path("cast.xml"))}


def revision(text, year=2020):
    return f"<revision><timestamp>{year}-01-01T00:00:00Z</timestamp><text>{text}</text></revision>"


@pytest.mark.parametrize("years", [(2022, 2021, 2020), (2020, 2022, 2021), (2020, 2021, 2022)])
@pytest.mark.parametrize("padding", [0, 20_000])
def test_the_newest_revision_wins_in_any_order(years, padding):
    revisions = "".join(revision(f"From {year}.{' ' * padding}", year) for year in years)

    assert read_pages(("Rex", revisions))["Rex"].text.startswith("From 2022.")


def test_only_real_redirects_become_aliases():
    read = read_pages(
        ("Tom", revision("A cat.")),
        ("Talk:Tom", revision("Is he?")),
        ("Quest", revision("#Visit [[Tom]]")),
        ("Tommy", revision("#redirect:[[tom#Youth|him]]")),
        ("汤姆", revision("#重定向 [[Tom]]")),
        ("Tomi", "<redirect/>" + revision("#UNLISTED [[Tom]]")),
        ("T", '<redirect title="Tommy"/>'),
    )

    assert [*read] == ["Tom", "Quest"] and read["Quest"].text.startswith("Visit Tom")
    assert set(read["Tom"].aliases) == {"Tommy", "汤姆", "Tomi", "T"}


def test_a_7z_dump_has_no_file_that_a_kill_could_leave(pages, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with py7zr.SevenZipFile("cast.7z", "w") as archive:
        archive.writestr("".join(export(pages)), "cast.xml")

    reading = read_export(Path("cast.7z"))

    assert next(reading).entry.title == "Rex" and not any(folder.iterdir())


def test_a_wiki_that_forbids_copying_is_left_alone(pages):
    with fake_wiki(pages, "moegirl") as wiki:
        ran = add(f"{wiki.url}/Category:Cast", code=1)

    assert "action-notallowed" in ran.err and "--web" in ran.err


@pytest.mark.parametrize("name", ["cast.xml", "cast.xml.bz2", "cast.xml.7z"])
def test_an_export_gives_the_latest_text_with_its_redirects(pages, name):
    data = "".join(export(pages)).encode()
    Path(name).write_bytes(bz2.compress(data) if name.endswith("bz2") else data)
    if name.endswith("7z"):
        with py7zr.SevenZipFile(name, "w") as archive:
            archive.writestr(data, "cast.xml")

    assert add(name).json["added"] == 62
    rex = entries()["rex"]
    assert (rex.aliases, rex.url) == (("Rexy", "雷克斯"), "https://cast.example/wiki/Rex")
    assert rex.text.startswith("Rex (レックス) is a dog")


def test_an_export_that_is_cut_short_gives_its_whole_pages(pages):
    Path("cast.xml").write_text("".join(export(pages))[:-80], encoding="utf-8")

    report = add("cast.xml").json

    assert report["added"] == 61 and "cut short after 61 articles" in report["problems"][0]


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("a.xml", 2, "not a MediaWiki export"),
        ("a.xml.bz2", 2, "damaged"),
        ("a.7z", 2, "cannot be unpacked"),
        ("a.zim", 2, "not a whole ZIM"),
    ],
)
def test_another_file_is_named(name, code, message):
    Path(name).write_text("<rss/>")

    assert message in add(name, code).err


class Stored(Item):
    def __init__(self, path, title, kind, content):
        super().__init__()
        self.get_path, self.get_title, self.get_mimetype = lambda: path, lambda: title, lambda: kind
        self.get_contentprovider = lambda: StringProvider(content)
        self.get_hints = lambda: {Hint.FRONT_ARTICLE: bool(title)}


def test_a_zim_archive_brings_its_pictures(meme):
    page = (
        '<link rel="canonical" href="https://cast.example/wiki/Rex">'
        '<table class="infobox"><tr><td><img src="../I/Rex%20front.png"></td></tr>'
        "<tr><th>Likes</th><td>Bones</td></tr></table><p>Rex bakes.</p>"
    )
    with Creator("cast.zim").config_indexing(False, "eng") as archive:
        archive.add_item(Stored("A/Rex", "Rex", "text/html", page))
        archive.add_item(Stored("I/Rex front.png", "", "image/png", meme.read_bytes()))
        archive.add_redirection("A/Rexy", "Rexy", "A/Rex", {})
        onward = """<meta http-equiv="refresh" content="0;URL='./Rex#Hat'" /><a>The hat</a>"""
        archive.add_item(Stored("A/The_hat", "The hat", "text/html", onward))
        archive.add_metadata("License", LICENCE)

    add("cast.zim")

    (rex,) = entries().values()
    assert rex.text == f"Rex bakes. Likes: Bones.\n\nFrom cast.zim, under {LICENCE}."
    assert (rex.aliases, rex.url, rex.has_picture) == (
        ("Rexy", "The hat"),
        "https://cast.example/wiki/Rex",
        True,
    )
