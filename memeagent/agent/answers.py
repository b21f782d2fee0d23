"""The answer: its language, its form, and keeping only the sources that are real."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

from json_repair import repair_json
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tooling.hits import Hit, Match
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.chat import json_objects, json_schema_of
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import clip, escape_markup, scrubbed
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Step, Trace

_STRENGTH = {None: 0, "similar": 1, "copy": 2}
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


class Answer(BaseModel):
    """The final reply in the form that the system prompt asks for."""

    explanation: str
    entities: Lines = []
    sources: Lines | None = None
    """None where the model did not say what it relied on."""
    unidentified: Lines = []
    background: Lines = []


class _AnswerForm(BaseModel):
    explanation: str = Field(min_length=1, max_length=1200)
    entities: list[Annotated[str, Field(max_length=160)]] = Field(max_length=8)
    sources: list[Annotated[str, Field(max_length=120)]] = Field(max_length=8)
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
    """For a picture search: `copy`, or `similar` for a look-alike, which is only a lead."""
    entity: str | None = None
    licence: str | None = None
    """Of a wiki's text."""
    cited: bool
    """False where the model named no sources, and this one was only put before it."""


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
    explanation: str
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

    def __str__(self) -> str:
        return self.explanation


def hits_of(steps: Sequence[Step]) -> list[Hit]:
    """Return each hit once, in the order found, as its strongest kind of match."""
    hits: dict[str, Hit] = {}
    for hit in (hit for step in steps for hit in _hits_in(step)):
        if hit.id not in hits or _STRENGTH[hit.match] > _STRENGTH[hits[hit.id].match]:
            hits[hit.id] = hit
    return list(hits.values())


def _hits_in(step: Step) -> list[Hit]:
    """Return a step's hits. A caller's tool has some only if its artifact is shaped like ours."""
    try:
        return [Hit(**{"origin": step.tool, **fields}) for fields in step.data.get("hits", ())]
    except (ValidationError, TypeError):
        return []


def heading(hit: Hit) -> str:
    """Return a hit's title, marked if it is a look-alike, which must not pass as a name."""
    if hit.match == "similar":
        return f"A look-alike, which is only a lead and may be something else: {hit.title}"
    return hit.title


def tool_step(step: Step) -> ToolStep:
    box = step.data.get("box") if step.tool == "crop" else None
    return ToolStep(tool=step.tool, arguments=step.arguments, result=step.result, box=box)


def sources_of(steps: Sequence[Step], named: Sequence[str] | None, text: str) -> list[Source]:
    """Return the hits that the model named or cited. A name that no tool gave is dropped."""
    names = {part.strip("[] ") for name in named or () for part in (name, name.split(": ")[0])}
    hits = hits_of(steps)
    cited = [h for h in hits if names & {h.id, h.title, h.url} or f"[{h.id}]" in text]
    fields = set(Source.model_fields) - {"cited"}
    return [
        Source(**hit.model_dump(include=fields), cited=hit in cited)
        for hit in (hits if named is None and not cited else cited)
    ]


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
    sources = sources_of(steps, answer.sources, answer.explanation)
    listed = {source.id for source in sources}
    for invented in {n.strip("[] ") for n in answer.sources or ()} - listed:
        text = re.sub(rf" ?\[{re.escape(invented)}\]", "", text)
    return Explanation(
        explanation=text,
        entities=tuple(answer.entities),
        unidentified=tuple(answer.unidentified),
        background=tuple(answer.background),
        sources=tuple(sources),
        steps=tuple(map(tool_step, trace.steps)),
        uncited=tuple(one for one in sources_of(steps, None, "") if one.id not in listed),
        **known,
    )


def language_name(lang: str | None) -> str:
    """Return the English name for a code such as `zh`. Anything else is taken for a name."""
    given = " ".join((lang or "").split()) or "en"
    code = given.casefold().replace("_", "-")
    return _NAMES.get(code) or _NAMES.get(code.partition("-")[0]) or escape_markup(given).title()
