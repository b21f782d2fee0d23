"""A wiki page, written as wikitext or as HTML, turned into prose, facts and picture names."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from tooling.sentences import split_sentences
from tooling.vision.pictures import STILL_SUFFIXES

LONGEST_SOURCE = 300_000
"""How many characters of a page are read. The wikitext parser is slow on unclosed markup."""
_MOST_FACTS, _LONGEST_FACT = 40, 200
_MOST_UNCLOSED, _DEEPEST = 200, 48
_OPENING_TAG = re.compile(r"(?i)<(?![bh]r\b)(\w++)[^<>]*+(?<!/)>")
_HEADING = "\ue000"
"""A private-use character that marks a heading's line until the text is finished."""

_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(STILL_SUFFIXES | {".svg"}))
_FILE = re.compile(rf"(?i)([^\[\]{{}}|<>:=\n]{{1,240}}?(?:{_SUFFIX}))(?!\w)")
_MEDIA = re.compile(rf"(?i).*(?:{_SUFFIX}|\.og[agv]|\.webm|\.mp[34]|\.wav|\.pdf)")
_CATEGORY_OR_LANGUAGE = re.compile(
    r"(?i:category|分类|分類|カテゴリ|분류):|[a-z]{2,3}(-[a-z]+)*:\S"
)
_UNSEEN = frozenset(
    {"ref", "references", "gallery", "table", "math", "score", "timeline", "imagemap", "script"}
    | {"style", "templatedata", "includeonly"}
)
_LAYOUT = re.compile(r"(?i).*(size|width|height|style|class|colou?r|align|upright)|alt|caption\d*")
_INFOBOX = re.compile(r"(?i).*(info ?box|信息|基礎情報|정보)")
_NOTE = re.compile(r"(?i)cit[ae]|sfn|efn|refn|harv|cn$|fact$|when$|clarify|ipa|anchor")
_NOT_PROSE = "script, style, sup.reference, .mw-ref, .mw-editsection, .navbox, .hatnote, .reflist"


class Article(NamedTuple):
    """What was read from one wiki page."""

    prose: str
    facts: dict[str, str]
    """The names and values in the page's infobox."""
    pictures: list[str]
    """The infobox's pictures: file names in wikitext, and addresses in HTML."""
    url: str = ""
    licence: str = ""
    """The page's licence. Like `url`, it is known only where an archived page has kept it."""

    @property
    def text(self) -> str:
        """The prose, with the facts after its first sentence, where a search result shows them."""
        first = next(iter(split_sentences(self.prose.partition("\n")[0])), "")
        facts = [
            _fact_sentence(name, value)
            for name, value in list(self.facts.items())[:_MOST_FACTS]
            if len(value) <= _LONGEST_FACT
        ]
        parts = " ".join([first, *facts]), self.prose.replace(first, "", 1)
        return "\n\n".join(filter(None, map(str.strip, parts)))


def _fact_sentence(name: str, value: str) -> str:
    sentence = f"{name[:1].upper()}{name[1:]}: {value}"
    return f"{sentence}." if value[-1].isalnum() else sentence


def from_wikitext(source: str, title: str, categories: str = "Category") -> Article:
    """Read a page that is written in wikitext. `categories` is the wiki's word for "Category"."""
    import mwparserfromhell

    source = re.sub(
        r"{{\s*(?:BASE|SUB|FULL)?PAGENAME\s*}}", lambda _: title, source[:LONGEST_SOURCE]
    )
    source = re.sub(rf"(?i)\[\[\s*{re.escape(categories)}\s*:", "[[Category:", source)
    # Bold and italics go first, because one that is left open derails the parser.
    source = _without_unclosed(re.sub(r"'{2,}|__[A-Z]+__", "", source))
    code = mwparserfromhell.parse(source, skip_style_tags=True)
    facts: dict[str, str] = {}
    pictures: list[str] = []
    for template in filter(_is_infobox, code.filter_templates(recursive=False)):
        for field in (field for field in template.params if field.showkey):
            name = " ".join(str(field.name).replace("_", " ").split())
            files = _FILE.findall(str(field.value)[:2000]) if "//" not in field.value else []
            shown = re.sub(r"\s*\n[\s*]*", ", ", _words(field.value, inline=True).strip(" \n*"))
            if files and (not shown or _FILE.search(shown)):
                pictures += [" ".join(file.replace("_", " ").split()) for file in files]
            elif shown and not _LAYOUT.fullmatch(name):
                facts.setdefault(name, _tidy(shown))
    return Article(_paragraphs(_words(code)), facts, list(dict.fromkeys(pictures)))


def _without_unclosed(source: str) -> str:
    """Return the source without the kinds of opening markup that it often leaves unclosed.

    For each unclosed opening the parser reads to the end of the page, which takes quadratic time.
    """
    opened = Counter(name.lower() for name in _OPENING_TAG.findall(source))
    opened.subtract(name.lower() for name in re.findall(r"</(\w+)", source))
    if (+opened).total() > _MOST_UNCLOSED:
        source = _OPENING_TAG.sub(lambda tag: " " if opened[tag[1].lower()] > 0 else tag[0], source)
    for opening, closing in (("{{", "}}"), ("{|", "|}"), ("[", "]"), ("<!--", "-->"), ("<", ">")):
        if source.count(opening) - source.count(closing) > _MOST_UNCLOSED:
            source = source.replace(opening, " ")
    return source


def _is_infobox(template: Any) -> bool:
    """Whether a template is an infobox: it is named so, or has a field on each line."""
    named = sum(field.showkey for field in template.params)
    listed = named >= 3 and str(template).count("\n") >= named
    name = str(template.name).strip()
    return not _NOTE.match(name) and (listed or bool(_INFOBOX.match(name)))


def _words(code: Any, *, inline: bool = False) -> str:
    return "".join(_pieces(code, inline)) if code else ""


def _pieces(code: Any, inline: bool) -> Iterator[str]:
    """Yield the visible text of parsed wikitext, piece by piece.

    Templates cannot be expanded here. One within a line usually wraps words, so those are kept.
    """
    from mwparserfromhell import nodes

    for place, node in enumerate(code.nodes):
        if isinstance(node, nodes.Text):
            inline = not node.value.rstrip(" ").endswith("\n") and (inline or bool(node.strip()))
            yield node.value
        elif isinstance(node, nodes.Template):
            after = str(code.nodes[place + 1]).lstrip(" ") if place + 1 < len(code.nodes) else ""
            if (inline or after[:1] not in "\n{<") and not _is_infobox(node):
                yield _wrapped(node)
        elif isinstance(node, nodes.Wikilink):
            target = str(node.title).strip()
            if not _CATEGORY_OR_LANGUAGE.match(target) and not _MEDIA.fullmatch(target):
                inline = True
                yield _words(node.text, inline=True) or target.lstrip(":")
        elif isinstance(node, nodes.ExternalLink):
            yield _words(node.title, inline=True)
        elif isinstance(node, nodes.Heading):
            yield f"\n{_HEADING}{_words(node.title, inline=True).strip()}\n"
        elif isinstance(node, nodes.HTMLEntity):
            yield node.normalize()
        elif isinstance(node, nodes.Tag) and (tag := str(node.tag).lower()) not in _UNSEEN:
            yield (
                "\n"
                if tag in ("br", "li", "dd", "dt") and not node.contents
                else _words(node.contents, inline=inline)
            )


def _wrapped(template: Any) -> str:
    """Return the words that a template within a line wraps."""
    name = str(template.name).strip()
    if _NOTE.match(name) or name.startswith("#"):
        return ""
    given = [
        _words(field.value, inline=True).strip() for field in template.params if not field.showkey
    ]
    # A language's code comes before its words, and a date is written as its numbers.
    given = [
        one
        for one in given
        if one and not re.fullmatch(r"[a-z]{2}(-\w+)?", one) and not _MEDIA.fullmatch(one)
    ]
    return ("-" if all(map(str.isdigit, given)) else " ").join(given)


def from_html(source: str) -> Article:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(source[: 4 * LONGEST_SOURCE], "html.parser")
    # Unclosed tags nest without end, and each level would read all the text below it again.
    level: list[Any] = [page]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in node.find_all(recursive=False)]
    for node in level:
        node.string = node.get_text(" ")
    original = page.select_one("link[rel=canonical][href^=http], a[title^='Last edited'][href]")
    terms = page.select_one("a[href*='creativecommons.org/licenses'], a[rel=license][href]")
    url, licence = (str(node["href"]) if node else "" for node in (original, terms))
    for node in page.select(_NOT_PROSE):
        node.extract()
    for node in page.select("br, li"):
        node.insert_before("\n")
    boxes, facts = page.select(".infobox, aside"), dict[str, str]()
    for row in page.select(":is(.infobox, aside) :is(tr, .pi-data)"):
        cells = [
            _tidy(re.sub(r"\s*\n\s*", ", ", cell.get_text().strip()))
            for cell in row.find_all(recursive=False)
        ]
        if len(cells) == 2 and all(cells):
            facts.setdefault(cells[0].rstrip(":："), cells[1])
    images = [image for box in boxes for image in box.select("img[src]")] or page.select(
        "img[src]"
    )[:1]
    # The narrow ones are flags and icons.
    pictures = [str(i["src"]) for i in images if not re.fullmatch(r"[0-5]?\d", str(i.get("width")))]
    for node in (*boxes, *page.select("table, figure, nav, footer, .thumb, .toc, .references")):
        node.extract()
    blocks = []
    for node in page.select("p, li, dd, h2, h3, h4"):
        if not node.find_parent(["li", "dd"]):
            text = " ".join(node.get_text().split())
            blocks.append(_HEADING + text if node.name.startswith("h") else text)
    return Article(_paragraphs("\n".join(blocks)), facts, [*dict.fromkeys(pictures)], url, licence)


def from_extract(text: str) -> str:
    """Return the prose of MediaWiki's own plain text, in which headings are still marked."""
    return _paragraphs(re.sub(r"(?m)^=+ (.*) =+$", rf"{_HEADING}\1", text))


def _tidy(line: str) -> str:
    """Return a line without the empty brackets and stray spaces that dropped markup leaves."""
    line = re.sub(r"[(（][ ,;，；]*[)）]", "", " ".join(line.split()))
    return re.sub(r" +(?=[,.;)])|(?<=\()[ ,;]+|(?<= ) ", "", line).strip()


def _paragraphs(text: str) -> str:
    """Return the text's tidied lines, without any heading that has no text below it."""
    lines = [line for line in map(_tidy, text.split("\n")) if re.search(r"\w", line)]
    return "\n".join(
        f"{line[1:]}:" if line.startswith(_HEADING) else line
        for line, after in pairwise([*lines, _HEADING])
        if not (line.startswith(_HEADING) and after.startswith(_HEADING))
    )
