"""MIND: rules drawn from similar unlabelled memes, in both orders, and then a debate."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from memeagent.agent.job import Job
from memeagent.datasets import read_dataset
from memeagent.datasets.inputs import load
from memeagent.detection.policies import Policy
from memeagent.detection.ruling import Ruling, rule
from tooling import embedders
from tooling.embedders.base import PictureEmbedder, Vectors, WordEmbedder, unit
from tooling.vision import ocr
from tooling.vision.duplicates import fingerprint, same_picture
from tooling.vision.pictures import data_uri, find_pictures
from tracebuilder.runtime.chat import bounded, picture_block
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import Refusal, ReplyError, SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.prompts import clip

log = logging.getLogger(__name__)

NEIGHBOURS = 3
_MOST_RULES = 5
_WORDS_WEIGHT = 0.2

Neighbour = tuple[Image.Image, str]


class Rules(BaseModel):
    rules: list[str] = bounded(items=_MOST_RULES, characters=120)


def _vector(model: PictureEmbedder, picture: Image.Image, words: str) -> Vectors:
    """Return one vector for a meme's picture and words.

    A model such as CLIP embeds both in one space, so the two are mixed, as published. Otherwise
    they are joined end to end, which mixes their cosines with the same weights.
    """
    looks = model.embed_pictures([picture])[0]
    if isinstance(model, WordEmbedder):
        mixed = (1 - _WORDS_WEIGHT) * looks + _WORDS_WEIGHT * model.embed_words([words])[0]
    else:
        says = embedders.sentence_encoder().embed([words])[0]
        says = says if words else np.zeros_like(says)
        mixed = np.concatenate([(1 - _WORDS_WEIGHT) ** 0.5 * looks, _WORDS_WEIGHT**0.5 * says])
    return unit(mixed).astype(np.float32)


@dataclass(frozen=True)
class Pool:
    """Memes to learn from. Their labels are never read."""

    model: PictureEmbedder
    memes: list[tuple[Path, str]]
    vectors: Vectors

    @classmethod
    def load(cls, source: Path, model: PictureEmbedder) -> "Pool":
        if source.is_dir():
            listed = [(path, "") for path in find_pictures(source)]
        else:
            listed = [(m.image, m.text) for m in read_dataset(source, need="picture").memes]
        log.info("Embedding the pool of %d memes.", len(listed))
        memes, vectors = [], []
        for path, words in listed:
            try:
                picture = load(path)
            except SetupError as error:
                log.warning("Left out of the pool: %s", error)
                continue
            memes.append((path, words or (ocr.read_words(picture) if ocr.available() else "")))
            vectors.append(_vector(model, picture, memes[-1][1]))
        if not memes:
            raise SetupError(
                f"{source} has no picture to read. Give a folder or a data set of memes."
            )
        return cls(model, memes, np.stack(vectors))

    def nearest(self, picture: Image.Image, words: str) -> list[Neighbour]:
        cosines, own = self.vectors @ _vector(self.model, picture, words), fingerprint(picture)
        found: list[Neighbour] = []
        for index in np.argsort(-cosines, kind="stable"):
            if cosines[index] <= 0 or len(found) == NEIGHBOURS:
                break
            path, text = self.memes[index]
            if not same_picture(own, fingerprint(other := load(path))):
                found.append((other, text))
        return found


async def detect(job: Job, policy: Policy, pool: Pool) -> Ruling:
    neighbours = await asyncio.to_thread(lambda: pool.nearest(job.context.load(), job.words))

    async def debate(name: str, order: Sequence[Neighbour]) -> Ruling:
        with scope(name):
            rules = await _derive(job, policy, order)
            return await rule(
                job, policy, {"Advice from similar memes, which may be biased": rules}
            )

    first, second = await gather([debate("forward", neighbours), debate("back", neighbours[::-1])])
    if first.label is not None and first.label == second.label:
        return first.model_copy(
            update={"probability": (first.probability + second.probability) / 2}
        )
    sides = [f"Verdict {side.verdict}: {clip(side.reason, 1200)}" for side in (first, second)]
    return await rule(job, policy, {"Two debaters could not agree. Decide between them": sides})


async def _derive(job: Job, policy: Policy, neighbours: Sequence[Neighbour]) -> list[str]:
    rules: list[str] = []
    for picture, words in neighbours:
        shown = [picture_block(data_uri(picture))]
        try:
            reply = await job.ask(
                Rules, "mind_rules", shown=shown, words=words, policy=policy, rules=rules
            )
        except (ReplyError, Refusal):  # The rules so far stand.
            continue
        rules = reply.rules[:_MOST_RULES]
    return rules
