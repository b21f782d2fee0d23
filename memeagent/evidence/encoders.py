"""The frozen models: a multilingual text encoder and a vision transformer."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memeagent.evidence.cases import GradedMeme
from memeagent.evidence.overlap import WORD, Wording, clean, rarity, wording_of
from tooling import embedders
from tooling.embedders.base import NEEDS, Vectors, unit
from tooling.embedders.sentences import MODEL, SentenceEncoder
from tooling.hub import require
from tooling.vision.pictures import load_picture
from tracebuilder.runtime.concurrency import Progress, quietly

log = logging.getLogger(__name__)

TEXT_MODELS = {
    "sentence": MODEL,
    "mbert": "google-bert/bert-base-multilingual-cased",
    "xlm-r": "FacebookAI/xlm-roberta-base",
}
_BATCH = 16


class Text(NamedTuple):
    """A text as the text encoder sees it."""

    vector: Vectors
    """The whole text's vector, of unit length."""
    pieces: NDArray[np.float16]
    """The encoder's state for each piece of each word. A text without words has one."""
    starts: NDArray[np.intp]
    """The index in `pieces` of each word's first piece."""
    rarities: Vectors
    """The rarity of each word."""
    wording: Wording


class PieceEncoder(SentenceEncoder):
    """A text encoder that keeps each token's state as well as their mean. It takes any BERT."""

    precision = "float32"  # Nothing is known of what fewer bits do to another model's tokens.

    def encode(self, texts: Sequence[str]) -> list[Text]:
        """Encode one batch of texts.

        They are put in lower case first, since a meme's capitals would break its words into other
        pieces.
        """
        texts = [clean(text).lower() for text in texts]
        return [
            from_states(text, states, ends - 1)
            for text, (states, ends) in zip(texts, self.token_states(texts), strict=True)
        ]


def from_states(text: str, states: Vectors, places: NDArray[np.intp]) -> Text:
    """Return a `Text` made from the encoder's state for each token.

    `places` says where in the text each token ends. Punctuation counts only in the mean.
    """
    words = [
        (word[0], pieces)
        for word in WORD.finditer(text, 0, int(places.max()) + 40)
        if len(pieces := states[(places >= word.start()) & (places < word.end())])
    ]
    mean = states.mean(axis=0)
    words = words or [("", mean[None])]
    return Text(
        vector=unit(mean),
        pieces=np.concatenate([pieces for _, pieces in words]).astype(np.float16),
        starts=np.cumsum([0, *(len(pieces) for _, pieces in words[:-1])]),
        rarities=np.array([rarity(word) for word, _ in words], dtype=np.float32),
        wording=wording_of(text),
    )


@cache
def text_encoder(name: str) -> PieceEncoder:
    require("local", "The evidence ranker", *NEEDS)
    return PieceEncoder(name)


def is_foreign(texts: Iterable[str]) -> bool:
    """Whether most letters are in a script that the sentence encoder lacks, such as Bengali."""
    joined = " ".join(texts)
    return any(map(str.isalpha, joined)) and not SentenceEncoder().knows_script(joined)


def full_text_model(name: str) -> str:
    """Return a text model's hub id or absolute folder, which is what a ranker records."""
    if name.lower() not in TEXT_MODELS and (folder := Path(name).expanduser()).is_dir():
        return str(folder.resolve())
    return TEXT_MODELS.get(name.lower(), name)


@dataclass(frozen=True)
class Encodings:
    """The frozen models' vectors for the texts and pictures of some cases."""

    text_model: str
    picture_model: str
    texts: dict[str, Text]
    pictures: dict[Path, Vectors]


def encode_texts(model: str, texts: Iterable[str], progress: Progress = quietly) -> dict[str, Text]:
    # Texts of like length share a batch, so little of the work goes on padding.
    ordered = sorted(dict.fromkeys(texts), key=len)
    encoded: dict[str, Text] = {}
    for start in range(0, len(ordered), _BATCH):
        batch = ordered[start : start + _BATCH]
        encoded.update(zip(batch, text_encoder(model).encode(batch), strict=True))
        progress("Texts", len(encoded), len(ordered))
    return encoded


def encode(
    cases: Sequence[GradedMeme], text_model: str, picture_model: str, progress: Progress = quietly
) -> Encodings:
    embedder = embedders.picture_embedder(picture_model)
    texts = (text for case in cases for text in (case.words, *case.sentences))
    encodings = Encodings(text_model, embedder.name, encode_texts(text_model, texts, progress), {})
    paths = list(dict.fromkeys(case.image for case in cases))
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        vectors = embedder.embed_pictures([load_picture(path) for path in batch])
        encodings.pictures.update(zip(batch, vectors, strict=True))
        progress("Pictures", len(encodings.pictures), len(paths))
    return encodings
