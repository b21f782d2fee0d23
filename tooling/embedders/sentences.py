"""Sentence vectors that put the same meaning close together across some fifty languages."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from boltons.cacheutils import LRU

from tooling.embedders.base import LazyModel, Vectors, in_batches
from tooling.hub import load_text_model

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MAX_TOKENS = 128  # The length it was trained on.
_REMEMBERED = 4096
_LETTER = regex.compile(r"\p{L}")
_TRAINED_LETTER = regex.compile(
    r"(?V1)[\p{L}&&[\p{Latin}\p{Cyrillic}\p{Greek}\p{Armenian}\p{Georgian}\p{Arabic}\p{Hebrew}"
    r"\p{Devanagari}\p{Gujarati}\p{Thai}\p{Myanmar}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]]"
)


class SentenceEncoder:
    def __init__(self, name: str = MODEL) -> None:
        self.name = name
        self._parts = LazyModel(name, lambda: load_text_model(name))
        self._queries = LRU(_REMEMBERED)
        self.waiting: set[str] = set()
        """The queries that have been asked for and have no vector yet."""
        self._batching = threading.Lock()

    def embed_query(self, text: str) -> Vectors:
        """Return one vector. Queries that come while the model is busy share its next pass."""
        while (vector := self._queries.get(text)) is None:
            self.waiting.add(text)
            with self._batching:
                if text in self.waiting:
                    texts = sorted(self.waiting.copy())
                    self._queries.update(zip(texts, self.embed(texts), strict=True))
                    self.waiting.difference_update(texts)
        return np.asarray(vector)

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a vector for each text, of which the first 128 tokens count."""
        # Texts of like length share a batch, so little of the work goes on padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        rows = in_batches([texts[index] for index in order], 16, self._embed)
        return rows[np.argsort(order)]

    def knows_script(self, text: str) -> bool:
        """Whether most of the text is in a script that the model was trained on.

        Bengali and Tamil are not: two unrelated Bengali sentences can have a cosine of 0.8.
        """
        if text.isascii():
            return bool(_LETTER.search(text))
        return 2 * len(_TRAINED_LETTER.findall(text)) > len(_LETTER.findall(text))

    def _embed(self, texts: Sequence[str]) -> Any:
        # The tokenizer refuses lone surrogates, which JSON and command lines can carry.
        whole = [text.encode("utf-8", "replace").decode("utf-8") for text in texts]
        with self._parts.use() as (tokenizer, model):
            tokens = tokenizer(
                whole, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            ).to(model.device)
            mask = tokens["attention_mask"].unsqueeze(-1)
            states = model(**tokens).last_hidden_state
            return ((states * mask).sum(dim=1) / mask.sum(dim=1)).cpu().numpy()
