"""A wiki page as plain text, and the pieces that the readers of HTML and wikitext build it from.

A reader turns a page into lines. A private-use character at the start of a line marks it as a
heading, a fact or an aside, and `Article.of` then puts the lines in order.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from tooling.sentences import split_sentences

_HEADING, _ASIDE, _FACT, _BREAK = "\ue000\ue001\ue002\ue003"
_MARKS = re.compile("[\ue000-\ue003]")
_SAYS_SOMETHING = re.compile(r"[^\s\ue000-\ue003.,;:|*•·]")
_STOPS = tuple(".!?…。！？।")
_MOST_FACTS, _LONGEST_FACT = 40, 200

_LAYOUT_TAGS = frozenset(
    {"head", "script", "style", "noscript", "nav", "footer", "button", "select", "svg", "rp"}
    | {"audio", "video", "h1"}
)
_LAYOUT_CLASSES = re.compile(
    r"navbox.*|navbar|vertical-navbox|sidebar|toc|hatnote|dablink|rellink|[acfiot]?mbox|metadata"
    r"|noprint|references?|reflist|refbegin|mw-ref|mw-references-wrap|mw-editsection|error"
    r"|shortdescription|sortkey|catlinks|printfooter|zim-footer|sistersitebox|portalbox"
    r"|coordinates|pi-header|pi-navigation|mw-collapsible-toggle"
)
_BLOCKS = frozenset(
    {"p", "div", "br", "hr", "ul", "ol", "li", "dl", "dt", "dd", "blockquote", "pre", "center"}
    | {"section", "article", "details", "summary", "tr", "td", "th", "poem"}
)


class Cell(NamedTuple):
    """One cell of a table."""

    text: str
    is_header: bool = False


class Article(NamedTuple):
    """What was read from one wiki page."""

    prose: str
    facts: Sequence[str] = ()
    """The short fields of the page's infobox, each as a sentence."""
    pictures: Sequence[str] = ()
    """The addresses of the infobox's pictures. Wikitext has none."""
    url: str = ""
    licence: str = ""
    """The page's licence. Like `url`, it is known only where an archived page has kept it."""

    @classmethod
    def of(cls, text: str) -> "Article":
        """Return the article that a reader's lines make.

        The opening paragraphs come first, then the asides that stood among them. An infobox below
        a heading stays there, since it may describe only that section's subject.
        """
        lines = _lines(text)
        end = next((n for n, line in enumerate(lines) if line[0] == _HEADING), len(lines))
        opening = [line for line in lines[:end] if line[0] not in (_ASIDE, _FACT)]
        asides = [line for line in lines[:end] if line[0] == _ASIDE]
        fields = list(dict.fromkeys(line for line in lines[:end] if line[0] == _FACT))
        short = [line for line in fields if line.count(_BREAK) == 1 and _is_short(line)]
        short = short[:_MOST_FACTS]
        rest = [*opening, *asides, *(line for line in fields if line not in short), *lines[end:]]
        shown = (
            _plain(line)
            for line, after in pairwise([*rest, _HEADING])
            if not line[0] == after[0] == _HEADING
        )
        return cls("\n".join(shown), [_plain(line) for line in short])

    @property
    def text(self) -> str:
        """The prose, with the facts after its first sentence, where a search result shows them."""
        first = next(iter(split_sentences(self.prose.partition("\n")[0])), "")
        first = "" if first.endswith(":") else first
        parts = " ".join([first, *self.facts]), self.prose.replace(first, "", 1)
        return "\n\n".join(filter(None, map(str.strip, parts)))


def from_extract(text: str) -> Article:
    """Read MediaWiki's own plain text, in which headings are still marked."""
    return Article.of(re.sub(r"(?m)^=+ (.*) =+$", lambda found: heading(found[1]), unmarked(text)))


def unmarked(text: str) -> str:
    return _MARKS.sub("", text)


def heading(text: str) -> str:
    return f"\n{_HEADING}{' '.join(unmarked(text).split())}\n"


def aside(text: str) -> str:
    """Mark text that is not the page's own prose, such as a caption or a quotation."""
    return _joined(line if _MARKS.match(line) else _ASIDE + line for line in _lines(text))


def fact(name: str, value: str) -> str:
    """Mark a field of an infobox. The fields of an infobox within it stay fields of their own."""
    lines = _lines(value)
    own = [_plain(line) for line in lines if line[0] != _FACT]
    inner = [line for line in lines if line[0] == _FACT]
    name = one_line(name).strip(":：• ")
    if not own or not name:
        return aside(value)
    parts = [listed] if _is_short(listed := one_line("\n".join(own))) else own
    return _joined([_FACT + _BREAK.join([name[:1].upper() + name[1:], *parts]), *inner])


def tab(label: str, text: str) -> str:
    """Return what one tab holds, with the tab's label above its text and in each fact's name."""
    label, lines = one_line(label), _lines(text)
    if not label:
        return _joined(lines)
    facts = [line.replace(_BREAK, f" ({label}){_BREAK}", 1) for line in lines if line[0] == _FACT]
    rest = [line for line in lines if line[0] != _FACT]
    if rest and rest[0][0] != _HEADING:
        rest[0] = f"{_ASIDE if rest[0][0] == _ASIDE else ''}{label}: {unmarked(rest[0])}"
    elif rest:
        rest.insert(0, f"{_ASIDE}{label}:")
    return _joined([*facts, *rest])


def table(rows: Iterable[Sequence[Cell]], *, infobox: bool) -> str:
    """Return a table's rows as lines, with each value under the name of its column or row."""
    lines, names = [], list[str]()
    for row, below in pairwise([*filter(None, rows), []]):
        texts = [cell.text for cell in row]
        if len(row) == len(below) > 1 and _is_header(row) and not _is_header(below):
            names = texts
            continue
        if _is_header(row) and len(row) > 1:
            names = []
        if len(row) == len(names) and not (infobox and row[0].is_header):
            fields = list(zip(names, texts, strict=True))
        elif len(row) == 2 and (infobox or row[0].is_header):
            fields = [(texts[0], texts[1])]
        else:
            fields = [("", text) for text in texts]
        lines.append("".join(fact(*field) for field in fields) if infobox else record(fields))
    return aside("\n".join(lines))


def record(fields: Sequence[tuple[str, str]]) -> str:
    """Return named values on one line, unless a value has paragraphs or an infobox of its own."""
    if any(_FACT in value or (_lines(value)[1:] and not _is_short(value)) for _, value in fields):
        return "".join(aside(tab(name, value)) for name, value in fields)
    shown = ((one_line(name).rstrip(":： "), one_line(value)) for name, value in fields)
    return aside("; ".join(f"{name}: {value}" if name else value for name, value in shown if value))


def is_layout(tag: str, classes: str, style: str) -> bool:
    """Whether an HTML element is navigation, a notice, a footnote or hidden.

    A hidden block is kept, since it is usually a tab or a folded box that a click opens.
    """
    hidden = tag == "span" and "display:none" in style.replace(" ", "")
    return hidden or tag in _LAYOUT_TAGS or any(map(_LAYOUT_CLASSES.fullmatch, classes.split()))


def element(tag: str, text: str) -> str:
    """Return an HTML element's text, with the meaning that the element gives it."""
    if tag in ("s", "del", "strike") and text.strip():
        return f"[struck out: {one_line(text)}]"
    if tag == "sup" and re.fullmatch(r"[-−+]?\d+", text):
        return f"^{text}"
    if tag == "rt":
        return f"({text})"
    if re.fullmatch(r"h[2-6]", tag):
        return heading(text)
    if tag in ("blockquote", "figure", "caption"):
        return aside(text)
    return f"\n{text}\n" if tag in _BLOCKS else text


def one_line(text: str) -> str:
    """Return the lines of a value or a list on one line, with commas between them."""
    joined = "\n".join(map(_plain, _lines(text)))
    return re.sub(r"(?<=[,;:.，、；：。])\n|\n(?=[(（])", " ", joined).replace("\n", ", ")


def _is_header(row: Sequence[Cell]) -> bool:
    return all(cell.is_header for cell in row)


def _is_short(text: str) -> bool:
    return len(text.rpartition(_BREAK)[2]) <= _LONGEST_FACT


def _joined(lines: Iterable[str]) -> str:
    return "\n" + "\n".join(lines) + "\n"


def _lines(text: str) -> list[str]:
    return [line for line in map(_tidy, text.split("\n")) if _SAYS_SOMETHING.search(line)]


def _plain(line: str) -> str:
    if line[0] == _HEADING:
        return f"{unmarked(line)}:"
    if line[0] != _FACT:
        return unmarked(line)
    name, *values = map(unmarked, line.split(_BREAK))
    if len(values) != 1:
        return "\n".join([f"{name}:", *values])
    return f"{name}: {values[0]}" if values[0].endswith(_STOPS) else f"{name}: {values[0]}."


def _tidy(line: str) -> str:
    """Return a line without the empty brackets and stray spaces that dropped markup leaves."""
    line = re.sub(r"[(（][ ,;，；]*[)）]", "", " ".join(line.split()))
    return re.sub(r"(?<=\()[ ,;]+| +(?=[,.;)](?!\w))|(?<= ) ", "", line).strip()
