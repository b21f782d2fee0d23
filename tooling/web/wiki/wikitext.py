"""A page in wikitext, as a dump holds it, turned into what a reader of the wiki would see."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tooling.web.wiki import article, templates
from tooling.web.wiki.article import Article, Cell

LONGEST_SOURCE = 2_100_000
"""How many characters of a page are read. MediaWiki stores no longer one by default."""
_MOST_UNCLOSED = 200
_OPENING_TAG = re.compile(r"(?i)<(?![bh]r\b)(\w++)[^<>]*+(?<!/)>")
_STRAY_TAG = re.compile(
    r"(?i)</?(br|li|p|div|span|center|small|big|font|t[rdh]|h2|[biu])\b[^<>]*+>"
)

_FILE = re.compile(rf"(?!:|(?i:media):).+:.*{templates.MEDIA}")
_ICON = re.compile(r"\|\s*x?[0-5]?\d(x\d+)?\s*px")
_FILE_OPTION = re.compile(r"[\w ]+=.*|[\dx ]+\w{0,4}|[^\W\dA-Z]{1,12}|upright.*", re.S)
_CATEGORY = re.compile(r"(?i)(category|分类|分類|カテゴリ|분류)\s*:")
_LANGUAGE = re.compile(r"([a-z]{2,3}(-[a-z]+)*|simple):\S")
_UNSEEN = frozenset(
    {"ref", "references", "score", "timeline", "imagemap", "templatedata", "includeonly"}
    | {"graph", "mapframe", "inputbox", "dpl", "youtube", "categorytree", "indicator"}
)
_VARIANTS = re.compile(
    r"<(math|nowiki|code|pre)\b[^<>]*+(?<!/)>.*?</\1>|-\{((?:[^{}]|\{\{[^{}]*+\}\})*+)\}-", re.S
)
_VARIANT = re.compile(r"(?:^|;)(?:[^;:]*=>)?\s*(?:zh|sr|kk|gan|ku|uz|crh)(?:-\w+)?\s*:")


def from_wikitext(source: str, title: str, categories: str = "Category") -> Article:
    """Read a page that is written in wikitext. `categories` is the wiki's word for "Category"."""
    source = article.unmarked(source[:LONGEST_SOURCE])
    source = re.sub(r"{{\s*(?:BASE|SUB|FULL)?PAGENAME\s*}}", lambda _: title, source)
    source = re.sub(rf"(?i)\[\[\s*{re.escape(categories)}\s*:", "[[Category:", source)
    # Bold and italics go first, because one that is left open derails the parser.
    source = _without_unclosed(re.sub(r"'{2,}|__[A-Z]+__", "", source))
    # The parser misses a heading within a template's field.
    source = re.sub(r"(?m)^={2,6}([^=\n][^\n]{0,300}?)={2,6}[ \t]*$", r"<h2>\1</h2>", source)
    return Article.of(_read(_VARIANTS.sub(_one_variant, source)))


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


def _one_variant(found: re.Match[str]) -> str:
    """Return what `-{...}-` shows, on a wiki that converts between the scripts of a language."""
    if (rule := found[2]) is None:
        return found[0]
    if flags := re.match(r"([A-Za-z;\s-]*)\|", rule):
        if {"H", "T", "-"} & set(re.split(r"[;\s]+", flags[1])):
            return ""
        rule = rule[flags.end() :]
    return _VARIANT.split(rule)[1].strip().removesuffix(";") if _VARIANT.match(rule) else rule


def _read(source: str) -> str:
    import mwparserfromhell

    return _text(mwparserfromhell.parse(source, skip_style_tags=True))


def _text(code: Any, *, inline: bool = False) -> str:
    return "".join(_pieces([*code.nodes], inline)) if code else ""


def _pieces(parts: list[Any], inline: bool) -> Iterator[str]:
    """Yield the text of each node. `inline` says whether the first one continues a line."""
    from mwparserfromhell import nodes

    for place, node in enumerate(parts):
        if isinstance(node, nodes.Text):
            text = _STRAY_TAG.sub(" ", node.value)
        elif isinstance(node, nodes.Template):
            text = _template(node, inline=inline or _has_words_after(parts, place))
        elif isinstance(node, nodes.Wikilink):
            text = _link(node)
        elif isinstance(node, nodes.ExternalLink):
            text = _text(node.title, inline=True) if node.brackets else str(node.url)
        elif isinstance(node, nodes.Heading):
            text = article.heading(_text(node.title, inline=True))
        elif isinstance(node, nodes.HTMLEntity):
            text = article.unmarked(node.normalize())
        elif isinstance(node, nodes.Tag):
            text = _tag(node, inline=inline)
        else:
            continue
        _, ended, last = text.rpartition("\n")
        is_bullet = isinstance(node, nodes.Tag) and node.tag in ("li", "dd", "dt", "br")
        inline = is_bullet or bool(last.strip()) or (inline and not ended)
        yield text


def _has_words_after(parts: list[Any], place: int) -> bool:
    """Whether text or a link follows a node on its line."""
    for node in parts[place + 1 : place + 5]:
        kind = type(node).__name__
        if kind == "Wikilink" and ":" not in node.title:
            return True
        if kind == "Text" and (start := node.value.lstrip(" ")):
            return not start.startswith("\n")
    return False


def _template(node: Any, *, inline: bool) -> str:
    whole = " ".join(_text(node.name).replace("_", " ").split())
    whole = re.sub(r"(?i)^(template|subst|safesubst): ?", "", whole)
    name, colon, argument = whole.partition(":")
    if name.lower() == "#tag" and argument.strip().lower() == "tabber":
        return _tabs("|".join(map(str, node.params)).replace("{{!}}", "|"))
    if templates.is_unseen(name.lower()):
        return ""
    # A function such as {{formatnum:1200}} has its first field after the colon.
    is_function = colon and name.lower() in ("formatnum", "lc", "uc", "lcfirst", "ucfirst")
    given, named = [argument] if is_function else [], []
    for field in node.params:
        key = " ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", _text(field.name)).split())
        # A module is an infobox within an infobox.
        value = _text(field.value, inline=not key.lower().startswith("module"))
        if key.isdigit():
            given.append(value)
        else:
            named.append((key, value))
    inline = inline and not _is_listed(node)
    return templates.shown(name if is_function else whole, given, named, inline=inline)


def _is_listed(template: Any) -> bool:
    """Whether a template has a named field on each line, as an infobox has."""
    return sum(field.showkey and "\n" in field.value for field in template.params) >= 3


def _link(node: Any) -> str:
    target = _text(node.title, inline=True).strip()
    if _CATEGORY.match(target) or (_LANGUAGE.match(target) and not node.text):
        return ""
    label = _text(node.text, inline=True)
    if not _FILE.fullmatch(target):
        return label or target.lstrip(":")
    return "" if _ICON.search(f"|{label}") else _caption(label)


def _caption(options: str) -> str:
    """Return the caption among a picture's options, which are separated by `|`."""
    rest = [part for part in options.split("|") if not _FILE_OPTION.fullmatch(part.strip())]
    return article.aside(rest[-1]) if rest and rest[-1].strip() else ""


def _tag(node: Any, *, inline: bool) -> str:
    tag = str(node.tag).lower()
    classes, style = (str(node.get(n).value) if node.has(n) else "" for n in ("class", "style"))
    if tag in _UNSEEN or article.is_layout(tag, classes, style):
        return ""
    if tag == "tabber":
        return _tabs(str(node.contents))
    if tag == "gallery":
        lines = str(node.contents).split("\n")
        return "".join(_caption(_read(line.partition("|")[2])) for line in lines)
    if tag == "table":
        return article.table(_rows(node), infobox="infobox" in classes.lower())
    return article.element(tag, _text(node.contents, inline=inline))


def _tabs(source: str) -> str:
    tabs = (re.fullmatch(r"(?s)(?:([^={\[<]*)=)?(.*)", one) for one in source.split("|-|"))
    return "".join(article.tab(one[1] or "", _read(one[2])) for one in tabs if one)


def _rows(node: Any) -> list[list[Cell]]:
    """Return the rows of a table. Its first cells may stand in no row."""
    rows: list[list[Cell]] = [[]]
    for part in node.contents.nodes:
        tag = str(getattr(part, "tag", "")).lower()
        if tag in ("tr", "thead", "tbody", "tfoot"):
            rows += _rows(part)
        elif tag not in ("td", "th"):
            if (text := "".join(_pieces([part], inline=False))).strip():
                rows += [[Cell(text)], []]
        elif str(part).startswith("|+"):
            rows += [[Cell(_text(part.contents, inline=True).removeprefix("+"))], []]
        else:
            rows[-1].append(Cell(_text(part.contents, inline=True), tag == "th"))
    return rows
