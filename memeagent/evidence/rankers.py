"""The two rankers, trained and untrained, and their scores. Both are thread-safe."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from memeagent.evidence import encoders
from memeagent.evidence.cases import GradedMeme
from memeagent.evidence.encoders import Encodings, Text, is_foreign
from memeagent.evidence.features import Features, FeatureSpace
from memeagent.evidence.fusion import Network
from memeagent.evidence.overlap import clean, shared_letters, wording_of
from memeagent.intervals import classification
from tooling import embedders
from tooling.embedders.base import Vectors
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import SetupError, warn_once

log = logging.getLogger(__name__)


# The first cut-off suits the derived pairs of memeintent adapt. The second is twice that: no data
# with three grades was at hand.
_PARTLY, _FULLY = 0.2, 0.4
_BATCH = 64


class Ranked(NamedTuple):
    score: float
    """The sentence's relevance, from 0 to 1."""
    grade: int


class Ranker(ABC):
    grades: tuple[int, ...]
    """The grades that it gives. With two, the higher one means relevant."""

    @abstractmethod
    def rank(self, picture: Image.Image, words: str, sentences: Sequence[str]) -> list[Ranked]:
        """A result for each sentence, in the order given. Each is judged by itself."""

    @abstractmethod
    def rank_cases(self, cases: Sequence[GradedMeme], progress: Progress) -> list[list[Ranked]]: ...

    def scores(self, picture: Image.Image, words: str, sentences: Sequence[str]) -> list[float]:
        """Return each sentence's relevance, from 0 to 1, in the order given."""
        return [ranked.score for ranked in self.rank(picture, words, sentences)]


class UntrainedRanker(Ranker):
    """A ranker that compares the meme's words with a sentence by meaning and by spelling.

    It does not look at the picture.
    """

    grades = (0, 1, 2)

    def rank(self, picture: Image.Image, words: str, sentences: Sequence[str]) -> list[Ranked]:
        return self._rank(words, sentences, self._meanings([words, *sentences], quietly))

    def rank_cases(self, cases: Sequence[GradedMeme], progress: Progress) -> list[list[Ranked]]:
        texts = [text for case in cases for text in (case.words, *case.sentences)]
        meanings = self._meanings(texts, progress)
        return [self._rank(case.words, case.sentences, meanings) for case in cases]

    def _meanings(self, texts: Sequence[str], progress: Progress) -> dict[str, Vectors]:
        """A vector for each text in a script that the encoder knows."""
        encoder = embedders.sentence_encoder()
        cleaned = {text: clean(text).lower() for text in texts}
        known = sorted((t for t in cleaned if encoder.knows_script(cleaned[t])), key=len)
        if is_foreign(list(cleaned.values())):
            warn_once(
                log,
                "The sentence encoder was not trained on this script, so only shared words count. "
                "A ranker trained on such memes compares meanings too.",
            )
        meanings: dict[str, Vectors] = {}
        for start in range(0, len(known), _BATCH):
            batch = known[start : start + _BATCH]
            meanings.update(zip(batch, encoder.embed([cleaned[t] for t in batch]), strict=True))
            progress("Texts", len(meanings), len(known))
        return meanings

    def _rank(
        self, words: str, sentences: Sequence[str], meanings: dict[str, Vectors]
    ) -> list[Ranked]:
        own, ranked = wording_of(clean(words)), []
        for sentence in sentences:
            score = shared_letters(own, wording_of(clean(sentence)))
            if words in meanings and sentence in meanings:
                score = (score + max(float(meanings[words] @ meanings[sentence]), 0)) / 2
            ranked.append(Ranked(min(score, 1.0), _untrained_grade(score)))
        return ranked


def _untrained_grade(score: float) -> int:
    if score >= _FULLY:
        return 2
    return 1 if score >= _PARTLY else 0


@dataclass(frozen=True)
class TrainedRanker(Ranker):
    text_model: str
    picture_model: str
    grades: tuple[int, ...]
    derived: bool
    """Whether it learnt from derived labels."""
    space: FeatureSpace
    network: Network

    def rank(self, picture: Image.Image, words: str, sentences: Sequence[str]) -> list[Ranked]:
        if not sentences:
            return []
        texts = encoders.encode_texts(self.text_model, [words, *sentences])
        (looks,) = embedders.picture_embedder(self.picture_model).embed_pictures([picture])
        self._check(looks, texts[words], [words, *sentences])
        return self._grade(self.space.features(looks, texts[words], [texts[s] for s in sentences]))

    def rank_cases(self, cases: Sequence[GradedMeme], progress: Progress) -> list[list[Ranked]]:
        return self.rank_encoded(
            cases, encoders.encode(cases, self.text_model, self.picture_model, progress)
        )

    def rank_encoded(self, cases: Sequence[GradedMeme], encodings: Encodings) -> list[list[Ranked]]:
        memes = [(encodings.pictures[case.image], encodings.texts[case.words]) for case in cases]
        self._check(*memes[0], list(encodings.texts))
        if seen := sum(self.space.knows(*meme).any() for meme in memes):
            log.warning(
                "The ranker was trained on %d of these %d memes, which flatters it.",
                seen,
                len(cases),
            )
        return [self._grade(self.space.of_case(case, encodings)) for case in cases]

    def _grade(self, features: Features) -> list[Ranked]:
        chances = self.network.chances(features)
        scores = np.clip(chances @ self.grades / self.grades[-1], 0, 1)
        return [
            Ranked(float(score), self.grades[best])
            for score, best in zip(scores, chances.argmax(axis=1), strict=True)
        ]

    def _check(self, picture: Vectors, words: Text, texts: Sequence[str]) -> None:
        for model, found, trained in (
            (self.picture_model, picture, self.space.picture_centre),
            (self.text_model, words.vector, self.space.text_centre),
        ):
            if found.shape != trained.shape:
                raise SetupError(f"{model} is not the model that the ranker knew. Train it again.")
        if self.text_model == encoders.TEXT_MODELS["sentence"] and is_foreign(texts):
            warn_once(
                log,
                "This ranker's sentence encoder was not trained on this script. "
                "Compare it with one trained with --text-model xlm-r or mbert.",
            )


def score(
    cases: Sequence[GradedMeme], ranked: Sequence[Sequence[Ranked]], grades: Sequence[int]
) -> dict[str, Any]:
    """Return the accuracy, macro-F1 and confusion table of a ranker's grades.

    Unless both the data and the ranker have three `grades`, 1 and 2 both count as relevant.

    The intervals resample memes, since the sentences of one meme go right or wrong together.
    """
    top = 2 if len(grades) == 3 and {1, 2} <= {g for case in cases for g in case.grades} else 1
    counts = np.zeros((len(cases), top + 1, top + 1), dtype=np.int64)
    for table, case, results in zip(counts, cases, ranked, strict=True):
        for grade, result in zip(case.grades, results, strict=True):
            table[min(grade, top), min(result.grade, top)] += 1
    figures = classification(counts)
    return {
        "n": int(counts.sum()),
        "memes": len(cases),
        **figures["scores"],
        "interval": figures["interval"],
        "confusion": counts.sum(axis=0).tolist(),
    }
