"""A judge and a verifier for users with no capable model. Both are proxies built on embeddings.

A plain cosine is easy to fool. "The meme is making fun of people" is as close to a typical
reference as the meme's own caption is, and the two together pass for a real explanation. So both
directions are taken out first, and only agreement beyond them counts.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import cache

import numpy as np

from memeagent.datasets import Meme
from memeagent.evaluation import FULL_MARKS
from memeagent.models.defaults import SIMILARITY
from memeagent.references import explanations_in, explanations_of
from tooling.embedders import sentence_encoder
from tooling.embedders.base import Vectors
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.toolbox import Pictures
from tracebuilder.traces import Example, Task, Trace, Verdict
from tracebuilder.verifier import Objection, lead_faults
from tracebuilder.words import unseen_names

log = logging.getLogger(__name__)

POINTS_PER_UNIT = 29
"""Set by benchmarks/similarity_scale.py, so that a second reference averages the pass mark."""
SUPPORT = 0.6
"""The cosine that a claim needs with its quote."""

_BOILERPLATE = (
    "This is a meme.",
    "The meme says something.",
    "The meme is making fun of someone.",
    "The meme criticizes people.",
    "The picture shows something, with a caption. It is a joke.",
    "这是一个表情包。",
    "表情包中配有文字，通过谐音表达幽默，用来调侃。",
)
_EXTRAS_WEIGHT = 0.15
_LEAST_NORM = 0.75
"""What is left of an echo of the caption is short, and must not be blown up to full length."""


@cache
def _boilerplate() -> Vectors:
    return sentence_encoder().embed([text.lower() for text in _BOILERPLATE])


def agreement(answer: str, reference: str, caption: str) -> float:
    """Return the cosine between an answer and its reference, beyond boilerplate and the caption."""
    # Lower case throughout, or a caption in capitals would not be recognised in the answer.
    compared = [answer, reference, *explanations_in(reference)]
    texts = [*compared, caption] if caption else compared
    vectors = sentence_encoder().embed([" ".join(text.lower().split()) for text in texts])
    given = np.vstack([_boilerplate(), vectors[-1:]]) if caption else _boilerplate()
    basis = np.linalg.qr(given.T)[0]
    rest = vectors[: len(compared)]
    rest = rest - rest @ basis @ basis.T
    norms = np.linalg.norm(rest, axis=1).clip(1e-6)
    whole, *each = rest[1:] @ rest[0] / norms[1:] / max(norms[0], _LEAST_NORM)
    return float((1 - _EXTRAS_WEIGHT) * max(each) + _EXTRAS_WEIGHT * whole)


def to_points(agreement: float) -> float:
    return round(min(max(agreement * POINTS_PER_UNIT, 0), FULL_MARKS), 2)


class SimilarityJudge:
    name = SIMILARITY
    parts = ("similarity",)
    is_proxy = True

    async def __call__(self, example: Example, answer: str) -> Verdict:
        if not all(map(sentence_encoder().knows_script, explanations_in(example.reference))):
            raise CallFailed("The proxy cannot read this reference's script. Name a --judge-model.")
        found = await asyncio.to_thread(agreement, answer, example.reference, example.task.words)
        points = to_points(found)
        return Verdict(
            scores={"similarity": points},
            feedback=f"Similarity proxy: {points:g} of {FULL_MARKS}. It measures what the answer "
            "shares with the reference beyond the caption.",
        )


def warn_about_proxy(memes: Sequence[Meme]) -> None:
    log.info("Scores come from a sentence-embedding proxy, which cannot tell right from wrong.")
    if unknown := [m for m in memes if not sentence_encoder().knows_script(explanations_of(m)[0])]:
        log.warning(
            "The proxy was not trained on the script of %d references, such as %s. "
            "They are left unscored: name a --judge-model.",
            len(unknown),
            unknown[0].where,
        )


async def verify(task: Task, trace: Trace, pictures: Sequence[Pictures] = ()) -> list[Objection]:
    """Object to names that no observation has, and to claims that are unlike their quotes."""
    seen = [task.words, *(step.result for step in trace.steps)]
    objections = [
        Objection(name, "appears in no observation and not in the meme's words.")
        for name in unseen_names(trace.answer, trace.answer, seen)
    ]
    objections += lead_faults(task, trace)
    outside = [claim for claim in trace.claims if claim.kind == "outside"]
    closeness = await asyncio.to_thread(
        _cosines, [claim.text for claim in outside], [claim.quote for claim in outside]
    )
    return objections + [
        Objection(claim.text, "does not say what its quote says (embedding proxy).")
        for claim, cosine in zip(outside, closeness, strict=True)
        if cosine < SUPPORT
    ]


def _cosines(first: Sequence[str], second: Sequence[str]) -> list[float]:
    if not first:
        return []
    vectors = sentence_encoder().embed([*first, *second])
    return [float(a @ b) for a, b in zip(vectors[: len(first)], vectors[len(first) :], strict=True)]
