"""A model's explanation as a reference should read: plain prose that cites nothing.

The judge compares answers with a reference, and the curator learns from it. Neither has seen the
searches behind the draft.
"""

import re
from collections.abc import Collection
from urllib.parse import unquote

from memeagent.serve.markdown import render
from memeagent.serve.messages import Tree

_BLOCKS = ("p", "li", "h3", "blockquote", "ul", "ol")
_CITED = "\ue000"
"""Stands where a citation stood, until the words that led to it are removed too."""
_BRACKETED = re.compile(r"[\[【［(（]([^\[\]【】［］()（）\n]+)[\]】］)）]")
_LABEL = r"(?:sources?|references?|citations?|来源|來源|出处|参考|出典)"
_LEAD = re.compile(rf"(?i)^(?:{_LABEL}|see(?: also)?|id|cf\.|per|via)(?:\s*[:：]\s*|\s+)")
_WEB_SOURCE = re.compile(r"web-[0-9a-f]{10}|https?://\S+")
_CITATIONS = rf"{_CITED}(?:(?:[ ,;，、]|and)*{_CITED})*"
_ATTRIBUTION = (
    rf"(?i:(?:according to|as \w+ (?:in|by)|based on) (?:the )?(?:{_LABEL} )?){_CITATIONS}"
)
_SOURCES_HEADING = re.compile(rf"(?i)(?:^|(?<=[.!?。\n])) ?{_LABEL} ?[:：\n]")
_OPENING = re.compile(
    r"(?i)\A(?:(?:sure|certainly|of course)[!,.]\s*)?"
    r"(?:here(?:['’]s| is) (?:an?|the|my) (?:\w+ )?(?:explanation|breakdown)[^:.\n]*:"
    r"|(?:meme )?explanation(?:\s*:|\n))\s*"
)


def plain_prose(text: str, sources: Collection[str]) -> str:
    """Return a text without Markdown, citations, a list of sources or an opening formula.

    `sources` holds each source's id, or its address where the id is not known.
    """
    text = _words(render(text.replace(_CITED, ""), ()))
    # An id may hold brackets or commas itself.
    for name in sources:
        text = text.replace(f"[{name}]", _CITED)
    text = _BRACKETED.sub(lambda group: _CITED if _cites(group, sources) else group[0], text)
    text = re.sub(rf"[(（]\s*(?i:{_LABEL}|see)?[:： ]*{_CITATIONS}[)）]", _CITED, text)
    text = _without_source_list(text)
    text = re.sub(rf"(^|[.!?]\s+){_ATTRIBUTION},? *(\w)", lambda m: m[1] + m[2].upper(), text)
    text = re.sub(rf"(?:,? {_ATTRIBUTION},?| ?{_CITATIONS})", "", text)
    lines = (" ".join(line.split()) for line in _OPENING.sub("", text.strip()).split("\n"))
    return "\n".join(filter(None, lines))


def _words(nodes: Tree) -> str:
    return "".join(
        node
        if isinstance(node, str)
        else _words(node.children) + ("\n" if node.tag in _BLOCKS else "")
        for node in nodes
    )


def _without_source_list(text: str) -> str:
    for heading in _SOURCES_HEADING.finditer(text):
        lines = filter(str.strip, text[heading.end() :].split("\n"))
        if all(_CITED in line or _WEB_SOURCE.search(line) for line in lines):
            return text[: heading.start()]
    return text


def _cites(group: re.Match[str], sources: Collection[str]) -> bool:
    """Whether a pair of brackets is a citation. A meme's own words may be in one."""
    is_square = group[0][0] in "[【［"

    def is_citation(name: str) -> bool:
        if _WEB_SOURCE.fullmatch(name):
            return True
        is_slug = bool(re.fullmatch(r"\w+(?:[-_:/.]\w+)+", name))
        if not is_square:  # In "the frog (Kermit)", a source's id is also a word of the sentence.
            return name in sources and (is_slug or bool(_LEAD.match(group[1])))
        is_number = bool(sources) and bool(re.fullmatch(r"\^?[1-9]\d?", name))
        return (
            name in sources or is_number or any(_stands_for(name, one, is_slug) for one in sources)
        )

    names = [name.strip() for name in re.split("[,;，；、]", _LEAD.sub("", group[1].strip()))]
    return all(map(is_citation, names)) or (is_square and any(name in sources for name in names))


def _stands_for(name: str, source: str, is_slug: bool) -> bool:
    """Whether a name may be the id of a source of which only the address is known."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, unquote(text).casefold()))

    page = letters(source.rstrip("/").rpartition("/")[2])
    return "://" in source and (is_slug or (bool(page) and letters(name) == page))
