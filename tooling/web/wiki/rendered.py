"""A page as its wiki renders it, in HTML from a live site or an archive."""

import re
from typing import Any

from tooling.web.wiki import article
from tooling.web.wiki.article import Article, Cell

_LONGEST_SOURCE = 8_000_000
_DEEPEST = 64

_TAB_LABELS = {"wds-tabs__tab", "tabber__tab", "pi-tab-link", "pi-section-tab"}
_TAB_PANELS = {"wds-tab__content", "tabber__panel", "pi-tab-content", "pi-section-content"}
_CAPTIONS = {"thumb", "gallery", "wikia-gallery", "quotebox", "quote"}
_TAB = "data-tab-label"
"""The attribute in which a tab's panel is given its label."""


def from_html(source: str) -> Article:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(source[:_LONGEST_SOURCE], "html.parser")
    # Unclosed tags nest without end, and each level would read all the text below it again.
    level: list[Any] = [page]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in _children(node)]
    for node in level:
        node.string = node.get_text(" ")
    original = page.select_one("link[rel=canonical][href^=http], a[title^='Last edited'][href]")
    terms = page.select_one("a[href*='creativecommons.org/licenses'], a[rel=license][href]")
    url, licence = (str(node["href"]) if node else "" for node in (original, terms))
    # An archive's footer has no name of its own, but it is a line with the licence in it.
    footer = terms.parent if terms else None
    if footer and footer.name == "div" and not footer.find(["p", "div"]):
        footer.extract()
    body = page.find(id="mw-content-text") or page
    _label_tabs(body)
    for node in body.find_all(_is_layout):
        node.extract()
    text = _text(body, infobox=False)
    return Article.of(text)._replace(pictures=_pictures(body), url=url, licence=licence)


def _children(node: Any) -> list[Any]:
    return [child for child in node.children if child.name]


def _classes(node: Any) -> list[str]:
    return list(node.get("class") or ())


def _is_layout(node: Any) -> bool:
    classes, style = " ".join(_classes(node)), node.get("style", "")
    if classes == "new":  # A link to a page that does not exist, which may be a broken template.
        return bool(node.get_text().startswith(("Template:", "File:")))
    if node.get("id") in ("toc", "coordinates"):
        return True
    return not _is_infobox(node) and article.is_layout(node.name, classes, style)


def _is_infobox(node: Any) -> bool:
    named = "infobox" in " ".join(_classes(node)).lower()
    return node.name == "aside" or (named and node.name in ("table", "div"))


def _label_tabs(body: Any) -> None:
    """Move the label of each tab to its panel. A row of labels comes before its panels."""
    rows: list[tuple[Any, list[str]]] = []
    for node in body.find_all(class_=[*_TAB_LABELS, *_TAB_PANELS, "tabbertab"]):
        if _TAB_LABELS.intersection(_classes(node)):
            if not rows or rows[-1][0] is not node.parent:
                rows.append((node.parent, []))
            rows[-1][1].append(node.extract().get_text(" "))
        elif "tabbertab" in _classes(node) or not rows:
            node[_TAB] = node.get("data-title") or node.get("title", "")
        else:
            node[_TAB] = rows[-1][1].pop(0)
            rows = [row for row in rows if row[1]]


def _text(node: Any, *, infobox: bool) -> str:
    """Return the lines that a reader sees in a node. `infobox` says whether it is within one."""
    if not node.name:
        is_text = type(node).__name__ in ("NavigableString", "RubyTextString")
        return re.sub(r"\s+", " ", article.unmarked(node)) if is_text else ""
    classes = _classes(node)
    if node.name == "img":
        return str(node.get("alt", "")) if any("mwe-math" in one for one in classes) else ""
    infobox = infobox or _is_infobox(node)
    if node.name == "table":
        return article.table(_rows(node, infobox), infobox=infobox)
    if infobox and (fields := _fields(node)):
        return "".join(article.fact(_value(name), _value(value)) for name, value in fields)
    text = "".join([_text(child, infobox=infobox) for child in node.children])
    if node.has_attr(_TAB):
        return article.tab(node[_TAB], text)
    is_heading = re.fullmatch(r"h\d", node.name)
    if _is_infobox(node) or _CAPTIONS.intersection(classes) or (infobox and is_heading):
        return article.aside(text)
    return article.element(node.name, text)


def _value(node: Any) -> str:
    """Return the text of an infobox's label or value, or else the names of the icons in it."""
    text = "".join([_text(child, infobox=True) for child in node.children])
    names = (image["alt"] for image in node.find_all("img", alt=True) if _is_icon(image))
    return text if text.strip() else article.unmarked("\n".join(names))


def _rows(table: Any, infobox: bool) -> list[list[Cell]]:
    rows = []
    for child in _children(table):
        if child.name in ("thead", "tbody", "tfoot"):
            rows += _rows(child, infobox)
            continue
        cells = _children(child) if child.name == "tr" else [child]
        texts = [_value(one) if infobox else _text(one, infobox=False) for one in cells]
        rows.append([Cell(text, one.name == "th") for text, one in zip(texts, cells, strict=True)])
    return rows


def _fields(node: Any) -> list[tuple[Any, Any]]:
    """Return the labels and values of a row of an infobox that is not a table."""
    parts = _children(node)
    if len(parts) != 2:
        return []
    if "pi-smart-group" in _classes(node):
        labels, values = map(_children, parts)
        return list(zip(labels, values, strict=True)) if len(labels) == len(values) else []
    labelled = [
        part.name in ("h3", "dt") or any(one.endswith("-label") for one in _classes(part))
        for part in parts
    ]
    return [(parts[0], parts[1])] if labelled == [True, False] else []


def _is_icon(image: Any) -> bool:
    return bool(re.fullmatch(r"[0-5]?\d", str(image.get("width"))))


def _pictures(body: Any) -> list[str]:
    """Return the addresses of the infoboxes' pictures, or of the page's first picture."""
    boxes = [node.find_all("img") for node in body.find_all(_is_infobox)]
    images = [image for box in boxes for image in box if not _is_icon(image)]
    others = (image for image in body.find_all("img") if not _is_icon(image))
    # A picture that loads late has a placeholder as its `src`.
    addresses = [
        address
        for image in images or others
        if (address := image.get("data-src") or image.get("src")) and "/math/" not in address
    ]
    return list(dict.fromkeys(addresses if images else addresses[:1]))
