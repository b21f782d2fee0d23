"""What a reader sees of a template, judged from its name and its fields.

A dump's templates cannot be expanded. So a template keeps its words unless it is known as layout.
"""

import re
from collections.abc import Sequence

from tooling.vision.pictures import STILL_SUFFIXES
from tooling.web.wiki import article

Fields = Sequence[tuple[str, str]]

_SUFFIXES = "|".join(re.escape(suffix) for suffix in sorted(STILL_SUFFIXES))
MEDIA = rf"(?i:{_SUFFIXES}|\.(?:svg|gif|og[agv]|webm|mp[34]|wav|flac|mid|pdf))"
"""A pattern for the end of a file's name."""

_FILE = re.compile(rf"(?m)^[^\n/|]{{1,240}}?{MEDIA} *(\||$)")
_PICTURE_NAME = re.compile(r"(?i)(.* )?(image|img|picture|photo|caption)( ?\d+)?")
_UNSEEN = re.compile(
    r"#.*|v?cit(e|ar|a) .*|sfn.*|efn.*|refn?|ref[ -]?(begin|end|label|list)|r|rp|harv.*|s-\w+"
    r"|notelist.*|cn|fact|clarify|citation needed|webarchive|wayback|ipac-.*|respell|audio"
    r"|listen|anchors?|short description|use .*|pp(-.*)?|main( article| category)?|see ?also"
    r"|further|details|about|for|other ?(uses|people).*|redirect.*|distinguish|hatnote|.*stub"
    r"|nav(box.*|igation)?|.* navbox|toc( .*|left|right)?|clear|clr|-|portal( bar|-inline)?"
    r"|commons.*|wik(tionary|iquote|isource|ibooks|inews|ispecies|ivoyage|iversity).*"
    r"|sister project.*|authority control|defaultsort|displaytitle|italic title|noteta|coord"
    r"|flag(icon|deco)|(div )?col[ -]?(begin|break|end|\d)?|multiple issues|cbignore|bots"
)
_MONTH = re.compile(r"[A-Z][a-z]+ \d{4}")
_CHARACTERS = {
    "!": "|",
    "=": "=",
    "'": "'",
    "'s": "'s",
    "nbsp": " ",
    "spaces": " ",
    "thinsp": " ",
    "ndash": "–",
    "mdash": "—",
    "snd": " – ",
    "spaced ndash": " – ",
    "snds": " – ",
    **dict.fromkeys(("·", "•", "*", "dot", "middot"), ", "),
    **dict.fromkeys(("br", "break", "pb"), "\n"),
}
_STYLES = re.compile(
    r"em|strong|b|i|u|small(er)?|big(ger)?|large|nowrap|nobr|nobold|noitalic|center|sub|sc|code"
    r"|smallcaps|math|mvar|var|nts|formatnum|val|lc|uc|lcfirst|ucfirst|spoiler|黑幕"
)
_SETTING_FIRST = re.compile(
    r"langx?|rtl-lang|transl(it(eration)?)?|native name|legend|script"
    r"|(font ?|text ?)?colou?r|resize|sort"
)
_TAGS = {"s": "s", "strike": "s", "strikethrough": "s", "del": "s", "删除线": "s", "sup": "sup"}
_LISTS = re.compile(r".*list|ubl|ubil|ul|ol|bull|br separated entries")
_INFOBOX = re.compile(r".*(info ?box|信息|基礎情報|정보).*")
_QUOTATION = re.compile(r".*(quot|dialog|zitat|цитата|image).*")
_SWITCH = re.compile(r"(?i)y(es)?|no?|on|off|true|false")
_FIGURE = re.compile(r"[-−+]?[\d.,]+")

_LAYOUT_NAME = re.compile(
    r"(?i)(?!image colou?r)(.* )?(image|img|picture|photo|logo|map|signature|flag|icon|font|text"
    r"|title|header|label|data|box|border|background|bg|above|below|caption|table|cell|row|col)"
    r" ?\d* ?(size|width|height|style|class|colou?r|align|upright|alt)( ?\d+)?"
    r"|body(style|class)|(.* )?(alt|align|upright|px|css|url)( ?\d+)?|embed|collaps(ed?|ible)"
)
_LAYOUT_VALUE = re.compile(
    r"x?\d+(x\d+)? ?(px|em)|(background|color|font|text|border|width|margin|padding)[\w-]*:.*"
)


def is_unseen(name: str) -> bool:
    """Whether a template is known to be a footnote, a notice or navigation."""
    return bool(_UNSEEN.fullmatch(name))


def shown(name: str, given: Sequence[str], named: Fields, *, inline: bool) -> str:
    """Return the text of a template. `inline` says whether it stands within a line of text."""
    kind = name.lower()
    if kind in _CHARACTERS:
        return _CHARACTERS[kind]
    words = [word for word in map(_without_layout, given) if word]
    fields = [
        (field, value)
        for field, whole in named
        if not _LAYOUT_NAME.fullmatch(field) and (value := _without_layout(whole))
    ]
    is_dated = any(field == "date" and _MONTH.fullmatch(value.strip()) for field, value in named)
    if is_dated and not given and len(named) <= 2:  # It is a note for the wiki's editors.
        return ""
    if kind == "citation" and not given:  # With words of its own, it is French for a quotation.
        return ""
    if kind in ("convert", "cvt") and words:
        return _measure(words)
    if _LISTS.fullmatch(kind) and words:
        items = "\n".join([*words, *(value for field, value in fields if field == "title")])
        return article.one_line(items) if inline else article.aside(items)
    is_box = not inline and len(named) > 1 and not _QUOTATION.fullmatch(kind)
    if is_box or _INFOBOX.fullmatch(kind):
        facts = "".join(_field(*field) for field in fields)
        return facts + article.aside("\n".join(words))
    fields = [(field, value) for field, value in fields if not _SWITCH.fullmatch(value)]
    if not inline:
        return article.record([("", _wrapped(name, words) if words else ""), *fields])
    if not given and not named:
        return name
    if not words and fields and fields[0][0] in ("text", "content", "quote"):
        words, fields = [fields[0][1]], fields[1:]
    rest = article.one_line(article.record(fields))
    return f"{_wrapped(name, words)} ({rest})" if words and rest else rest or _wrapped(name, words)


def _field(name: str, value: str) -> str:
    """Return a field of an infobox as a fact, or as a caption if it is a picture's."""
    if _PICTURE_NAME.fullmatch(name):
        return article.aside(re.sub(rf"(?m)^.{{1,240}}?{MEDIA}", "", value))
    return article.fact(name, value)


def _without_layout(value: str) -> str:
    value = _FILE.sub("", value.strip()).strip()
    return "" if _LAYOUT_VALUE.fullmatch(value) else value


def _wrapped(name: str, words: Sequence[str]) -> str:
    """Return a template's unnamed fields as they read in a sentence."""
    kind = name.lower()
    if _SETTING_FIRST.fullmatch(kind) or not words:
        return "".join(words[-1:])
    if kind in _TAGS:
        return article.element(_TAGS[kind], words[0])
    if kind in ("frac", "sfrac", "fraction"):
        return " " + " ".join([*words[:-2], "/".join(["1", *words][-2:])])
    if kind in ("chem", "chem2"):
        return "".join(words)
    if all(map(_FIGURE.fullmatch, words)) and not _STYLES.fullmatch(kind):
        if re.search(r"\bdate\b|dts", kind):
            return "-".join(words[:3])
        # The figures mean nothing without the name, as in "circa 1900".
        return f"{name} {', '.join(words)} "
    first, *rest = words
    return f"{first} ({', '.join(map(article.one_line, rest))})" if rest else first


def _measure(words: Sequence[str]) -> str:
    """Return a measure's figures and units, without the units that it is converted to."""
    kept = [words[0]]
    for word in words[1:]:
        follows_figure = _FIGURE.fullmatch(kept[-1][:1]) or _FIGURE.fullmatch(kept[-1])
        if not follows_figure and not _FIGURE.fullmatch(word):
            break
        kept.append(word)
    # A figure after the last unit is the precision.
    return " ".join(kept[:-1] if len(kept) > 2 and _FIGURE.fullmatch(kept[-1]) else kept)
