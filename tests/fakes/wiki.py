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
_NAMESPACES = {"User": 2, "File": 6, "Category": 14, "Lore": 112, "User blog": 500}


@dataclass
class Page:
    title: str
    wikitext: str
    extract: str = ""
    categories: tuple = ("Category:Cast",)
    aliases: tuple = ()
    pictures: dict = field(default_factory=dict)
    """Bytes by file name."""
    html: str = ""
    """What the wiki renders below the pictures. Without it, the wikitext is one paragraph."""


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
        if self.kind == "moegirl" and (wants or asked["action"] == "parse"):
            return Reply({"error": {"code": "action-notallowed", "info": "Unauthorized API call"}})
        if asked["action"] == "opensearch":
            return Reply(
                [asked["search"], [t for t in self.pages if t.startswith(asked["search"])]]
            )
        return Reply(self.parse(asked) if asked["action"] == "parse" else self.query(asked))

    def parse(self, asked):
        if not (page := self.pages.get(asked["page"])):
            return {"error": {"code": "missingtitle"}}
        names = (quote(name.replace(" ", "_")) for name in page.pictures)
        images = "".join(f'<img src="/thumbs/a/{name}/revision/latest?cb=1">' for name in names)
        html = page.html or f"<p>{escape(page.wikitext)}</p>"
        return {"parse": {"text": f"<div><aside>{images}</aside>{html}</div>"}}

    def query(self, asked):
        if asked.get("meta"):
            general = {"sitename": "Castwiki", "mainpage": "Main Page"}
            spaces = {n: {"id": n, "content": name == "Lore"} for name, n in _NAMESPACES.items()}
            about = {"general": general, "rightsinfo": {"text": LICENCE}, "namespaces": spaces}
            return {"query": about}
        if name := asked.get("list"):
            wanted = [
                p for p in self.pages.values() if asked.get("cmtitle") in (None, *p.categories)
            ]
            rows = [{"title": page.title, "ns": _namespace(page.title)} for page in wanted]
            rows = [r for r in rows if name != "allpages" or str(r["ns"]) == asked["apnamespace"]]
            return _paged(name, rows, asked)
        if query := asked.get("gsrsearch"):
            if len(query) > 300:
                return {"error": {"code": "request_too_long"}}
            titles = [p.title for p in self.pages.values() if query.split()[0] in p.wikitext]
            pages = [self.page(t, asked) | {"index": n} for n, t in enumerate(titles, 1)]
            return {"query": {"pages": pages[::-1]}} if pages else {"batchcomplete": True}
        titles = asked["titles"].split("|")
        assert len(titles) <= 50
        reply = _paged("pages", [self.page(title, asked) for title in titles], asked)
        if len(titles) == 1 and asked.get("prop") == "imageinfo" and "iistart" not in asked:
            reply["continue"] = {"iistart": "2020-01-01T00:00:00Z", "continue": "||"}
        return reply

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
    return _NAMESPACES.get(title.partition(":")[0], 0)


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
