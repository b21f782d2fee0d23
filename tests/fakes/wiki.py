"""A MediaWiki site on loopback, in the manner of Wikipedia, Fandom or Moegirlpedia."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import quote, unquote
from xml.sax.saxutils import escape, quoteattr

from tests.fakes.http import Reply, serve

LICENCE = "CC BY-SA 4.0"
_API = {"wikipedia": "/w/api.php", "fandom": "/de/api.php", "moegirl": "/api.php"}
_IN_ONE_REPLY = 20


@dataclass
class Page:
    title: str
    wikitext: str
    extract: str = ""
    categories: tuple = ("Category:Cast",)
    aliases: tuple = ()
    pictures: dict = field(default_factory=dict)
    """Bytes by file name."""


class _Site:
    def __init__(self, pages, kind):
        self.pages, self.kind = {page.title: page for page in pages}, kind
        self.files = {name: data for page in pages for name, data in page.pictures.items()}

    def __call__(self, request):
        if self.before and (reply := self.before(request)):
            return reply
        if not re.fullmatch(r"memeagent/\S+ \(.+\)", request.headers["User-Agent"]):
            return Reply("Set a user agent.", 403)
        if request.path.startswith("/images/"):
            return Reply(self.files[unquote(request.path[8:])])
        if request.path != _API[self.kind]:
            return Reply("<html>No such page</html>", 404)
        asked = request.query
        assert (asked["format"], asked["formatversion"]) == ("json", "2")
        wants = {asked.get(name) for name in ("list", "generator")} - {None}
        if self.kind == "moegirl" and (wants or "revisions" in asked.get("prop", "")):
            return Reply({"error": {"code": "action-notallowed", "info": "Unauthorized API call"}})
        if asked["action"] == "opensearch":
            return Reply(
                [asked["search"], [t for t in self.pages if t.startswith(asked["search"])]]
            )
        return Reply(self.query(asked))

    def query(self, asked):
        if asked.get("meta"):
            general = {"sitename": "Castwiki", "mainpage": "Main Page"}
            return {"query": {"general": general, "rightsinfo": {"text": LICENCE}}}
        if name := asked.get("list"):
            wanted = [
                p for p in self.pages.values() if asked.get("cmtitle") in (None, *p.categories)
            ]
            rows = [{"title": page.title, "ns": _namespace(page.title)} for page in wanted]
            return _paged(name, [r for r in rows if name != "allpages" or not r["ns"]], asked)
        if query := asked.get("gsrsearch"):
            if len(query) > 300:
                return {"error": {"code": "request_too_long"}}
            titles = [p.title for p in self.pages.values() if query.split()[0] in p.wikitext]
            pages = [self.page(t, asked) | {"index": n} for n, t in enumerate(titles, 1)]
            return {"query": {"pages": pages[::-1]}} if pages else {"batchcomplete": True}
        titles = asked["titles"].split("|")
        assert len(titles) <= 50
        return _paged("pages", [self.page(title, asked) for title in titles], asked)

    def page(self, title, asked):
        found, wanted = {"title": title, "ns": _namespace(title)}, asked.get("prop", "").split("|")
        if "imageinfo" in wanted and title[5:] in self.files:
            about = {"thumburl": self.picture(title[5:])}
            about["extmetadata"] = {"LicenseShortName": {"value": "Fair use"}}
            return found | {"imageinfo": [about]}
        if not (page := self.pages.get(title)):
            return found | {"missing": True}
        if "info" in wanted:
            found["fullurl"] = f"{self.url}/wiki/{quote(title.replace(' ', '_'))}"
        if "extracts" in wanted and self.kind != "fandom":
            found["extract"] = page.extract.split("\n")[0] if "exintro" in asked else page.extract
        if "revisions" in wanted:
            found["revisions"] = [{"slots": {"main": {"content": page.wikitext}}}]
        if "redirects" in wanted and page.aliases:
            found["redirects"] = [{"title": alias} for alias in page.aliases]
        if "pageimages" in wanted and page.pictures and asked.get("pilicense") == "any":
            first = next(iter(page.pictures))
            found |= {
                "pageimage": first.replace(" ", "_"),
                "thumbnail": {"source": self.picture(first)},
            }
        return found

    def picture(self, name):
        return f"{self.url}/images/{quote(name)}"


def _namespace(title):
    return {"Category": 14, "File": 6}.get(title.partition(":")[0], 0)


def _paged(name, rows, asked):
    end = int(asked.get("from", 0)) + _IN_ONE_REPLY
    more = {"continue": {"from": str(end), "continue": "||"}} if end < len(rows) else {}
    return {"query": {name: rows[end - _IN_ONE_REPLY : end]}, **more}


@contextmanager
def fake_wiki(pages, kind="wikipedia", before=None):
    """`before(request)` may answer first. The server has `.home`, the address of the wiki."""
    site = _Site(pages, kind)
    with serve(site) as server:
        site.url, site.before = server.url, before
        server.home = server.url + "/de" * (kind == "fandom")
        yield server


def export(pages):
    """The pages as `Special:Export` writes them, piece by piece. Redirects follow their page."""
    yield '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/"><siteinfo>'
    yield "<sitename>Castwiki</sitename><base>https://cast.example/wiki/Main_Page</base></siteinfo>\n"
    for page in pages:
        texts = "".join(
            f"<revision><text>{escape(t)}</text></revision>" for t in ("Old.", page.wikitext)
        )
        target = f"<redirect title={quoteattr(page.title)}/>"
        for title, body in [(page.title, texts), *((alias, target) for alias in page.aliases)]:
            yield f"<page><title>{escape(title)}</title><ns>{_namespace(title)}</ns>{body}</page>\n"
    yield "</mediawiki>"
