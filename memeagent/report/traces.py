"""The traces as data for the page's script, which draws a group only when it is opened.

A run has thousands of rollouts that repeat the same searches, so each picture and each tool
result is stored once.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tooling.vision.pictures import load_picture, shrink
from tracebuilder.groups import Attempt, Build, Group
from tracebuilder.runtime.errors import SetupError
from tracebuilder.traces import Claim, Example, Step
from tracebuilder.words import plain

Json = dict[str, Any]

_LONG_SIDE = 720


@dataclass(frozen=True)
class TraceRow:
    """One line in the list of traces."""

    anchor: str
    group: Group
    tags: tuple[str, ...]
    read: tuple[Attempt, ...] = ()
    """The attempts that the curator of the shared guide was shown."""
    sides: Sequence[str] = ()
    """Names for its attempts, where they are set side by side."""


@dataclass
class Traces:
    """The traces that a page lists, in sections, with the examples that they belong to."""

    sections: Mapping[str, Sequence[TraceRow]]
    examples: Sequence[Json]
    pass_mark: float
    _results: dict[str, int] = field(default_factory=dict, init=False)

    def data(self) -> Json:
        groups = {
            row.anchor: {
                "example": row.group.example,
                "attempts": [self._attempt(attempt, row) for attempt in row.group.attempts],
                "build": self._attempt(row.group.build, row) if row.group.build else None,
                "diagnosis": row.group.diagnosis and row.group.diagnosis.model_dump(),
                "followed": self._attempt(followed, row)
                if (followed := row.group.build and row.group.build.followed)
                else None,
                "sides": row.sides,
            }
            for rows in self.sections.values()
            for row in rows
        }
        return {"groups": groups, "examples": self.examples, "results": list(self._results)}

    def _attempt(self, attempt: Attempt, row: TraceRow) -> Json:
        found: Json = {"failure": attempt.failure, "passed": attempt.passed(self.pass_mark)}
        if any(attempt is other for other in row.read):
            found["read"] = True
        if verdict := attempt.verdict:
            found["total"] = _figure(verdict.total) if verdict.scores else "comment"
            found["scores"] = [(part, _figure(score)) for part, score in verdict.scores.items()]
            found["feedback"] = verdict.feedback
        if trace := attempt.trace:
            found["answer"] = trace.answer
            found["steps"] = [self._step(step) for step in trace.steps]
            found["claims"] = [_claim(claim, trace.steps) for claim in trace.claims]
        if isinstance(attempt, Build):
            found |= {"accepted": attempt.accepted, "objections": attempt.objections}
            found |= {"verified": len(attempt.verified), "role": attempt.failed_role}
            last = attempt.objections[-1] if attempt.objections and not attempt.accepted else ()
            for claim in found.get("claims", ()):
                claim["rejected"] = any(text.startswith(f'"{claim["text"]}" ') for text in last)
        return found

    def _step(self, step: Step) -> Json:
        return {
            **step.model_dump(mode="json", exclude={"data", "result"}, exclude_defaults=True),
            "result": self._results.setdefault(step.result, len(self._results)),
            "box": _box(step.data.get("box")),
            "links": _links(step.data.get("hits")),
        }


def _figure(score: float) -> str:
    return f"{round(score, 2):g}"


# Under `learn` the tools are someone else's, and `box` or `hits` may mean anything.
def _box(box: Any) -> list[float] | None:
    if not isinstance(box, list) or len(box) != 4:
        return None
    shares = all(isinstance(edge, int | float) and 0 <= edge <= 1 for edge in box)
    return box if shares and box[0] < box[2] and box[1] < box[3] else None


def _links(hits: Any) -> list[tuple[str, str]]:
    return [
        (str(hit.get("title") or hit["url"]), str(hit["url"]))
        for hit in (hits if isinstance(hits, list) else ())
        if isinstance(hit, dict) and hit.get("url")
    ]


def _claim(claim: Claim, steps: Sequence[Step]) -> Json:
    cited = claim.observation is not None and 1 <= claim.observation <= len(steps)
    result = steps[claim.observation - 1].result if cited and claim.observation else ""
    return {**claim.model_dump(), "cited": cited, "found": quoted_in(result, claim.quote)}


def quoted_in(text: str, quote: str) -> str:
    """Return the part of `text` that is quoted, ignoring case and punctuation like the verifier."""

    def letters(source: str) -> list[tuple[int, str]]:
        folded = ((i, letter) for i, c in enumerate(source) for letter in plain(c).casefold())
        return [(i, letter) for i, letter in folded if letter.isalnum()]

    places, wanted = letters(text), "".join(letter for _, letter in letters(quote))
    start = "".join(letter for _, letter in places).find(wanted)
    if not wanted or start < 0:
        return ""
    return text[places[start][0] : places[start + len(wanted) - 1][0] + 1]


def describe(example: Example) -> Json:
    blocks = example.task.content
    texts = [str(block["text"]) for block in blocks if "text" in block]
    pictures = [_picture(block.get("image_url")) for block in blocks if "text" not in block]
    words = example.task.words
    return {
        "id": example.id,
        "task": "\n".join(texts),
        "words": "" if words in "\n".join(texts) else words,
        "reference": example.reference,
        "pictures": pictures,
    }


def _picture(image: Any) -> Json | None:
    """Return a thumbnail of an inline picture. One that is only an address is never fetched."""
    url = str(image.get("url") if isinstance(image, dict) else image)
    if not url.startswith("data:"):
        return None
    try:
        return thumbnail(base64.b64decode(url.partition(",")[2]))
    except ValueError:
        return None


def thumbnail(source: Path | bytes) -> Json | None:
    try:
        picture = shrink(load_picture(source), _LONG_SIDE)
    except SetupError:
        return None
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=75)
    url = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return {"url": url, "width": picture.width, "height": picture.height}
