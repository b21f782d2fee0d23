"""The answer: its language, its form, and keeping only the sources that are real."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

from json_repair import repair_json
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tooling.hits import Hit, Match
from tracebuilder.quotes import is_quoted_from, is_telling
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.chat import json_objects, json_schema_of
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import clip, escape_markup, scrubbed
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Step, Trace

_LONGEST_TO_REPAIR = 8000
"""In characters. Repairing takes time with the square of the length, and answers are short."""

_NAMES = {
    "ar": "Arabic", "bn": "Bengali", "de": "German", "en": "English", "es": "Spanish",
    "fr": "French", "hi": "Hindi", "id": "Indonesian", "it": "Italian", "ja": "Japanese",
    "ko": "Korean", "nl": "Dutch", "pl": "Polish", "pt": "Portuguese", "ru": "Russian",
    "th": "Thai", "tr": "Turkish", "uk": "Ukrainian", "vi": "Vietnamese", "zh": "Chinese",
    "zh-tw": "Traditional Chinese", "zh-hk": "Traditional Chinese",
    "zh-hant": "Traditional Chinese",
}  # fmt: skip


def _lines(value: Any) -> list[str]:
    """Return a field as lines. Models give a list of strings or objects, one string, or null."""
    items = value if isinstance(value, list) else [value]
    texts = (": ".join(map(str, i.values())) if isinstance(i, dict) else i for i in items)
    return [str(text).strip() for text in texts if text and str(text).strip()]


Lines = Annotated[list[str], BeforeValidator(_lines)]


Line = Annotated[str, BeforeValidator(lambda value: " ".join(_lines(value)))]


class Citation(BaseModel):
    """A source as the model names it, with the words that it says it took from there."""

    id: str
    quote: str = ""


def _citations(value: Any) -> list[Citation] | None:
    """Read the sources. Models give objects, bare ids or titles, or a table of quotes by id."""
    if value is None:
        return None
    if isinstance(value, dict) and not value.keys() & {"id", "quote"}:
        value = [{"id": id, "quote": quote} for id, quote in value.items()]
    found = []
    for item in value if isinstance(value, list) else [value]:
        item = item.model_dump() if isinstance(item, Citation) else item
        fields = dict(item) if isinstance(item, dict) else {"id": item}
        quotes = _lines(fields.pop("quote", None)) or [""]
        for name in _lines(fields.get("id") or fields)[:1]:
            found += [Citation(id=name.strip("[] "), quote=quote) for quote in quotes]
    return found


class Answer(BaseModel):
    """The final reply in the form that the system prompt asks for. Only one field is needed."""

    summary: Line = ""
    explanation: str
    translation: Line = ""
    entities: Lines = []
    sources: Annotated[list[Citation] | None, BeforeValidator(_citations)] = None
    """None where the model did not say what it relied on."""
    unidentified: Lines = []
    background: Lines = []


class _CitationForm(BaseModel):
    id: str = Field(max_length=120)
    quote: str = Field(max_length=200)


class _AnswerForm(BaseModel):
    summary: str = Field(max_length=240)
    explanation: str = Field(min_length=1, max_length=1200)
    translation: str = Field(max_length=400)
    entities: list[Annotated[str, Field(max_length=160)]] = Field(max_length=8)
    sources: list[_CitationForm] = Field(max_length=4)
    unidentified: list[Annotated[str, Field(max_length=160)]] = Field(max_length=5)


ANSWER_FORM = json_schema_of(_AnswerForm)["schema"]
"""The schema of `Answer` for a grammar. Its bounds stop a small model that repeats itself."""


def parse_answer(text: str) -> Answer:
    """Read a final reply. If the model ignored the form, all of its text is the explanation.

    The reply must be whole: the client refuses one that was cut off, which repairing would hide.
    """
    for value in chain(json_objects(text), _repaired(text)):
        try:
            answer = Answer.model_validate(value)
        except ValidationError:
            continue
        if answer.explanation.strip():
            return answer
    if text.strip("`\n ").removeprefix("json").lstrip().startswith("{"):
        raise ReplyError(f"The answer holds no explanation: {clip(text, 80)!r}")
    return Answer(explanation=text.strip())


def _repaired(text: str) -> Iterator[Any]:
    """Yield the answer in broken JSON, which usually has a quotation mark that is not escaped."""
    if '"explanation"' in text and len(text) <= _LONGEST_TO_REPAIR:
        with suppress(ValueError):
            yield scrubbed(repair_json(text, return_objects=True, skip_json_loads=True))


class Source(Record):
    """A search result that a tool really returned."""

    id: str
    title: str
    url: str | None
    text: str
    origin: str
    """`library`, or a web provider's name."""
    region: str | None
    """For a picture search, the part of the searched picture that matched."""
    match: Match | None = None
    """For a picture search: `copy`, or `similar` for a look-alike."""
    confident: bool = False
    """Whether a look-alike is very likely the same character. If not, it is a weak lead."""
    entity: str | None = None
    licence: str | None = None
    """Of a wiki's text."""
    quote: str = ""
    """The words of it that support the answer. Code has found them in its text or title."""
    cited: bool
    """Whether it supports the answer. If not, it was only consulted."""


class ToolStep(Record):
    tool: str
    arguments: dict[str, Any]
    result: str
    box: tuple[float, float, float, float] | None = None
    """For a crop: left, top, right and bottom, as shares of the picture's width and height."""


class Turn(Record):
    """An earlier answer about the same meme."""

    question: str
    explanation: str
    steps: tuple[ToolStep, ...]


class Explanation(BaseModel):
    """What `explain` returns, and `explain --json` prints."""

    model_config = ConfigDict(frozen=True)

    image: str
    summary: str = ""
    """The point in one sentence, if the model gave it."""
    explanation: str
    translation: str = ""
    """The meme's words in the answer's language, where they are in another."""
    entities: tuple[str, ...]
    unidentified: tuple[str, ...]
    background: tuple[str, ...]
    """From `qrc` and `background`: what a reader needs to know, with the sources' ids."""
    sources: tuple[Source, ...]
    steps: tuple[ToolStep, ...]
    method: str
    model: str
    usage: Usage
    context: str = ""
    question: str = ""
    earlier: tuple[Turn, ...] = ()
    """For a follow-up, the answers before it."""
    uncited: tuple[Source, ...] = ()
    """The other results that were found, which a follow-up may cite."""
    sha256: str = ""
    """The checksum of the picture's file, where that is known."""
    pixels: str = ""
    """A digest of what the picture shows, by which a follow-up knows it in any form."""
    notice: str | None = None
    """What the model saw, if that was only a few frames of a video or an animation."""

    def __str__(self) -> str:
        return self.explanation


def hits_of(steps: Sequence[Step]) -> list[Hit]:
    """Return each hit once, in the order found, as its strongest kind of match."""
    return strongest(hit for step in steps for hit in _hits_in(step))


def strongest(hits: Iterable[Hit]) -> list[Hit]:
    """Return each hit once. A copy says most, then a confident look-alike, then a weak lead."""

    def strength(hit: Hit) -> tuple[bool, bool, bool]:
        return hit.match == "copy", hit.confident, hit.match == "similar"

    kept: dict[str, Hit] = {}
    for hit in hits:
        if hit.id not in kept or strength(hit) > strength(kept[hit.id]):
            kept[hit.id] = hit
    return list(kept.values())


def holds_quote(hit: Hit, quote: str) -> bool:
    """Whether the quote is long enough to show anything, and stands in the hit's title or text."""
    return is_telling(quote, [hit.title]) and is_quoted_from(quote, f"{hit.title}\n{hit.text}")


def _hits_in(step: Step) -> list[Hit]:
    """Return a step's hits. A caller's tool has some only if its artifact is shaped like ours."""
    try:
        return [Hit(**{"origin": step.tool, **fields}) for fields in step.data.get("hits", ())]
    except (ValidationError, TypeError):
        return []


def heading(hit: Hit) -> str:
    """Return a hit's title, marked if it is a look-alike, which must not pass as a name."""
    if hit.match == "similar":
        return f"A look-alike, which is not confirmed: {hit.title}"
    return hit.title


def tool_step(step: Step) -> ToolStep:
    box = step.data.get("box") if step.tool == "crop" else None
    return ToolStep(tool=step.tool, arguments=step.arguments, result=step.result, box=box)


def sources_of(steps: Sequence[Step], named: Sequence[str] | None, text: str) -> list[Source]:
    """Return the hits that the model named, or cited in its text. Any other name is dropped.

    Where it says nothing of its sources, these are the hits that it was shown, weak leads aside.
    """
    hits = hits_of(steps)
    in_text = _cited_in(text)
    cited = [h for h in hits if any(_names(n, h) for n in named or ()) or h.id in in_text]
    if named is None and not cited:
        return [_source(hit, cited=False) for hit in hits if not hit.is_weak_lead]
    return [_source(hit, cited=True) for hit in cited]


def _cited_in(text: str) -> set[str]:
    """Return what stands in square brackets. Models put several ids into one pair too."""
    groups = re.findall(r"[\[【［]([^\[\]【】［］\n]+)[\]】］]", text)
    return {name.strip() for group in groups for name in (group, *re.split("[,;，；、]", group))}


def _names(name: str, hit: Hit) -> bool:
    """Whether this is the hit's id, title or address, alone or before a colon."""
    return any(n.strip("[] ") in (hit.id, hit.title, hit.url) for n in (name, name.split(": ")[0]))


def _source(hit: Hit, *, cited: bool) -> Source:
    return Source(**hit.model_dump(include=set(Source.model_fields)), cited=cited)


def quoted_sources(steps: Sequence[Step], answer: Answer) -> list[Source]:
    """Return the answer's sources, those with a true quote first. Only those count as cited.

    A source for which the model gave only false quotes is left out.
    """
    citations = answer.sources or []
    versions = [hit for step in steps for hit in _hits_in(step)]
    named = None if answer.sources is None else [citation.id for citation in citations]
    sources = []
    for source in sources_of(steps, named, answer.explanation):
        # Each search may have shown another passage of it, and any of them can be quoted.
        own = [hit for hit in versions if hit.id == source.id]
        quotes = [c.quote for c in citations if c.quote and _names(c.id, own[0])]
        if true := [(q, hit.text) for q in quotes for hit in own if holds_quote(hit, q)]:
            quote, text = true[0]
            sources.append(source.model_copy(update={"quote": quote, "text": text, "cited": True}))
        elif not quotes:
            sources.append(source.model_copy(update={"cited": False}))
    return sorted(sources, key=lambda source: not source.cited)


def to_explanation(trace: Trace, before: Sequence[Step] = (), **known: Any) -> Explanation:
    """Return a trace as the result of `explain`.

    `before` holds the results of earlier turns, and `known` the fields that no model writes.
    """
    answer = parse_answer(trace.answer)
    # A small model may copy the tags that it has seen around a result.
    text = re.sub(r"\A<data>\n?|\n?</data>\Z", "", answer.explanation)
    if answer.explanation and not text.strip():
        raise ReplyError("The model's answer is only a <data> tag. Try a larger model.")
    steps = [*before, *trace.steps]
    sources = quoted_sources(steps, answer)
    listed = {source.id for source in sources}
    for dropped in {citation.id for citation in answer.sources or ()} - listed:
        text = re.sub(rf" ?\[{re.escape(dropped)}\]", "", text)
    return Explanation(
        summary=answer.summary,
        explanation=text,
        translation=answer.translation,
        entities=tuple(answer.entities),
        unidentified=tuple(answer.unidentified),
        background=tuple(answer.background),
        sources=tuple(sources),
        steps=tuple(map(tool_step, trace.steps)),
        uncited=tuple(_source(hit, cited=False) for hit in hits_of(steps) if hit.id not in listed),
        **known,
    )


def language_name(lang: str | None) -> str:
    """Return the English name for a code such as `zh`. Anything else is taken for a name."""
    given = " ".join((lang or "").split()) or "en"
    code = given.casefold().replace("_", "-")
    return _NAMES.get(code) or _NAMES.get(code.partition("-")[0]) or escape_markup(given).title()
