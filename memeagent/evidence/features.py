"""What a ranker sees of a meme and one sentence. The other sentences play no part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memeagent.evidence.cases import GradedMeme
from memeagent.evidence.encoders import Encodings, Text
from memeagent.evidence.overlap import rarest_shared, shared_letters
from tooling.embedders.base import Vectors, unit

TEXT_SIGNALS, PICTURE_SIGNALS = 16, 2
"""How many columns are comparisons. The rest are coordinates of the encoders' vectors."""

_AXES, _CROSSED_AXES = 32, 6
_SAME = 0.999
_TEXTS_FOR_WHITENING = 2000


class Features(NamedTuple):
    """The network's text inputs and picture inputs, each with a row for each sentence."""

    text: Vectors
    picture: Vectors


class _Words(NamedTuple):
    vectors: Vectors
    rarities: Vectors


@dataclass(frozen=True)
class FeatureSpace:
    """The measurements of the training memes from which features are computed.

    It holds vectors, and none of the memes' text.
    """

    piece_centre: Vectors
    whitening: Vectors
    text_centre: Vectors
    text_axes: Vectors
    picture_centre: Vectors
    picture_axes: Vectors
    pictures: Vectors
    captions: Vectors
    topics: Vectors
    """For each meme, its words and its relevant sentences in one vector."""
    statements: Vectors
    owners: NDArray[np.int64]
    """The meme that each statement is relevant to."""

    def knows(self, picture: Vectors, words: Text) -> NDArray[np.bool_]:
        """Return a mask of the training memes that have this same picture and these same words."""
        same = (self.pictures @ picture > _SAME) & (self.captions @ words.vector > _SAME)
        return np.asarray(same)

    def features(self, picture: Vectors, words: Text, sentences: Sequence[Text]) -> Features:
        vectors = np.stack([sentence.vector for sentence in sentences])
        # A training meme must not vouch for itself or its own sentences, since a new one cannot.
        strangers = ~self.knows(picture, words)
        usable = np.tile(strangers, (len(sentences), 1))
        rows, statements = np.nonzero(vectors @ self.statements.T > _SAME)
        usable[rows, self.owners[statements]] = False

        caption, centred = unit(words.vector - self.text_centre), unit(vectors - self.text_centre)
        nearest = np.sort((self.statements @ words.vector)[strangers[self.owners]])[-20:]
        own = self._words(words)
        signals = [
            [
                *(
                    value
                    for pair in zip(own, self._words(s), strict=True)
                    for value in _align(*pair)
                ),
                rarest_shared(words.wording, s.wording),
                shared_letters(words.wording, s.wording),
                # Long or commonplace texts resemble everything, which the next four allow for.
                math.log1p(len(words.starts)),
                math.log1p(len(s.starts)),
                nearest.sum() / max(len(nearest), 1),
            ]
            for s in sentences
        ]
        commonness = _mean(vectors @ self.captions.T, usable)
        caption_at, sentence_at = caption @ self.text_axes, centred @ self.text_axes
        text = [np.array(signals), commonness, vectors @ words.vector, centred @ caption]
        text += [np.tile(caption_at, (len(sentences), 1)), sentence_at, sentence_at * caption_at]

        # DINOv2 shares no space with words. Look-alike training memes are the bridge.
        looks = unit(picture - self.picture_centre)
        alike = unit(self.pictures - self.picture_centre) @ looks
        on_topic, picture_at = centred @ self.topics.T, looks @ self.picture_axes
        on_topic -= _mean(on_topic, usable)[:, None]
        crossed = sentence_at[:, :_CROSSED_AXES, None] * picture_at[:_CROSSED_AXES]
        visual = [
            _mean(on_topic, np.where(usable, np.exp(alike / 0.2), 0)),
            np.where(usable, on_topic, 0) @ np.maximum(alike, 0) ** 2,
            np.tile(picture_at, (len(sentences), 1)),
            crossed.reshape(len(sentences), -1),
        ]
        return Features(
            np.column_stack(text).astype(np.float32), np.column_stack(visual).astype(np.float32)
        )

    def of_case(self, case: GradedMeme, encodings: Encodings) -> Features:
        texts, picture = encodings.texts, encodings.pictures[case.image]
        return self.features(picture, texts[case.words], [texts[s] for s in case.sentences])

    def _words(self, text: Text) -> tuple[_Words, _Words]:
        """Return a text's word pieces as they are, and its whole words whitened.

        The pieces match by topic, and the whitened words by sense.
        """
        pieces = text.pieces - self.piece_centre
        sizes = np.diff(text.starts, append=len(pieces))
        return (
            _Words(unit(pieces), np.repeat(text.rarities, sizes)),
            _Words(unit(np.add.reduceat(pieces, text.starts) @ self.whitening), text.rarities),
        )


def fit_space(cases: Sequence[GradedMeme], encodings: Encodings) -> FeatureSpace:
    texts = encodings.texts
    relevant = [
        (owner, sentence)
        for owner, case in enumerate(cases)
        for sentence, grade in zip(case.sentences, case.grades, strict=True)
        if grade
    ]
    owners = np.array([owner for owner, _ in relevant], dtype=np.int64)
    statements = np.stack([texts[sentence].vector for _, sentence in relevant])
    captions = np.stack([texts[case.words].vector for case in cases])
    pictures = np.stack([encodings.pictures[case.image] for case in cases])

    seen = list(dict.fromkeys(text for case in cases for text in (case.words, *case.sentences)))
    sample = seen[:: math.ceil(len(seen) / _TEXTS_FOR_WHITENING)]
    pieces = np.concatenate([texts[text].pieces for text in sample]).astype(np.float32)
    piece_centre, spreads, directions = _principal(pieces)
    text_centre, _, text_axes = _principal(np.stack([texts[text].vector for text in seen]))
    picture_centre, _, picture_axes = _principal(pictures)
    topics = np.zeros_like(captions)
    np.add.at(topics, owners, unit(statements - text_centre))
    return FeatureSpace(
        piece_centre=piece_centre,
        # Only half-way, or directions that the sample barely has would be blown up.
        whitening=directions / np.sqrt(spreads + spreads.mean() + 1e-9),
        text_centre=text_centre,
        text_axes=text_axes[:, :_AXES],
        picture_centre=picture_centre,
        picture_axes=picture_axes[:, :_AXES],
        pictures=pictures,
        captions=captions,
        topics=unit(unit(topics) + unit(captions - text_centre)),
        statements=statements,
        owners=owners,
    )


def _principal(rows: Vectors) -> tuple[Vectors, Vectors, Vectors]:
    """Return the rows' mean, and their principal variances and directions, widest first."""
    centre = rows.mean(axis=0)
    spreads, directions = np.linalg.eigh((rows - centre).T @ (rows - centre) / len(rows))
    return centre, np.maximum(spreads[::-1], 0), directions[:, ::-1]


def _align(first: _Words, second: _Words) -> tuple[float, float, float, float]:
    """How well each text covers the other, their best match, and the cosine of their sums."""
    cosines = first.vectors @ second.vectors.T
    matches = np.maximum(cosines, 0) ** 2
    telling = np.sqrt(np.outer(np.minimum(first.rarities, 2), np.minimum(second.rarities, 2)))
    return (
        matches.max(axis=0) @ second.rarities / second.rarities.sum(),
        matches.max(axis=1) @ first.rarities / first.rarities.sum(),
        (cosines * telling).max(),
        float(unit(first.rarities @ first.vectors) @ unit(second.rarities @ second.vectors)),
    )


def _mean(values: Vectors, weights: NDArray[np.bool_] | Vectors) -> Vectors:
    return np.asarray((values * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-9))
