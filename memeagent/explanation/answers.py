"""The answer: its language, its form, and keeping only the sources that are real."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tooling.hits import Hit, Match
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.chat import bounded, json_objects, strict_schema
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import clip, escape_markup
from tracebuilder.runtime.records import Record
from tracebuilder.traces import Step, Trace

_STRENGTH = {None: 0, "similar": 1, "copy": 2}
_BROKEN_JSON = re.compile(r'\A(?>.*?"explanation"\s*:\s*")(.+?)"\s*(?:,\s*"\w+"\s*:|}|$)', re.S)

_NAMES = {
    "ar": "Arabic", "bn": "Bengali", "de": "German", "en": "English", "es": "Spanish",
    "fr": "French", "hi": "Hindi", "id": "Indonesian", "it": "Italian", "ja": "Japanese",
    "ko": "Korean", "nl": "Dutch", "pl": "Polish", "pt": "Portuguese", "ru": "Russian",
    "th": "Thai", "tr": "Turkish", "uk": "Ukrainian", "vi": "Vietnamese", "zh": "Chinese",
    "zh-tw": "Traditional Chinese", "zh-hk": "Traditional Chinese",
    "zh-hant": "Traditional Chinese",
}  # fmt: skip


def _lines(value: Any) -> list[str]:
    """Models give a list of strings, a list of objects, one string, or null."""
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
    entities: list[str] = bounded([], items=8, characters=160)
    sources: list[str] = bounded([], items=8, characters=120)
    unidentified: list[str] = bounded([], items=5, characters=160)


ANSWER_FORM = strict_schema(_AnswerForm)
"""`Answer` for a grammar. Its bounds stop a small model that has begun to repeat itself."""


def parse_answer(text: str) -> Answer:
    """A model that ignores the form is taken at its word: all of its text is the explanation."""
    for value in json_objects(text):
        try:
            answer = Answer.model_validate(value)
        except ValidationError:
            continue
        if answer.explanation.strip():
            return answer
    if found := _BROKEN_JSON.search(text):  # Usually an unescaped quotation mark.
        return Answer(explanation=found[1].replace('\\"', '"').replace("\\n", "\n"))
    if text.strip("`\n ").removeprefix("json").lstrip().startswith("{"):
        raise ReplyError(f"The answer holds no explanation: {clip(text, 80)!r}")
    return Answer(explanation=text.strip())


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
    """Each result once, in the order found. A copy says most, and a text match least."""
    hits: dict[str, Hit] = {}
    for hit in (hit for step in steps for hit in _hits_in(step)):
        if hit.id not in hits or _STRENGTH[hit.match] > _STRENGTH[hits[hit.id].match]:
            hits[hit.id] = hit
    return list(hits.values())


def _hits_in(step: Step) -> list[Hit]:
    """A caller's tool may return hits as ours do. Any other artifact holds none."""
    try:
        return [Hit(**{"origin": step.tool, **fields}) for fields in step.data.get("hits", ())]
    except (ValidationError, TypeError):
        return []


def heading(hit: Hit) -> str:
    """A hit's title for a prompt or an answer, in which a look-alike must not pass as a name."""
    if hit.match == "similar":
        return f"A look-alike, which is only a lead and may be something else: {hit.title}"
    return hit.title


def tool_step(step: Step) -> ToolStep:
    box = step.data.get("box") if step.tool == "crop" else None
    return ToolStep(tool=step.tool, arguments=step.arguments, result=step.result, box=box)


def sources_of(steps: Sequence[Step], named: Sequence[str] | None, text: str) -> list[Source]:
    """The results that the model named or cited in its text. A name that no tool gave is lost."""
    names = {part.strip("[] ") for name in named or () for part in (name, name.split(": ")[0])}
    hits = hits_of(steps)
    cited = [h for h in hits if names & {h.id, h.title, h.url} or f"[{h.id}]" in text]
    fields = set(Source.model_fields) - {"cited"}
    return [
        Source(**hit.model_dump(include=fields), cited=hit in cited)
        for hit in (hits if named is None and not cited else cited)
    ]


def to_explanation(trace: Trace, before: Sequence[Step] = (), **known: Any) -> Explanation:
    """`before` holds the results of earlier turns, and `known` the fields that no model writes."""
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
    """The English name for a code such as `zh` or `pt-BR`. Anything else is taken for a name."""
    given = " ".join((lang or "").split()) or "en"
    code = given.casefold().replace("_", "-")
    return _NAMES.get(code) or _NAMES.get(code.partition("-")[0]) or escape_markup(given).title()
