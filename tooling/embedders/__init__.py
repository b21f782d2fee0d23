"""Models that turn pictures and sentences into vectors. Each loads on first use."""

from tooling.embedders.base import PictureEmbedder, Vectors, WordEmbedder
from tooling.embedders.choice import DEFAULT_EMBEDDER, full_name, picture_embedder
from tooling.embedders.jina import JINA_URL
from tooling.embedders.sentences import SentenceEncoder, sentence_encoder

__all__ = [
    "DEFAULT_EMBEDDER",
    "JINA_URL",
    "PictureEmbedder",
    "SentenceEncoder",
    "Vectors",
    "WordEmbedder",
    "full_name",
    "picture_embedder",
    "sentence_encoder",
]
