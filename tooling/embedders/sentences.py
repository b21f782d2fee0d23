"""Sentence vectors that put the same meaning close together across some fifty languages."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import regex
from boltons.cacheutils import LRU
from numpy.typing import NDArray

from tooling.embedders.base import Encoder, LazyModel, Precision, Vectors, in_batches
from tooling.embedders.runtime import Running, cache_file, keep
from tooling.hub import LOADING, load_model, load_tokenizer

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MAX_TOKENS = 128  # The length it was trained on.
_TOKENS = [((-1, -1), np.int64)] * 2
_REMEMBERED = 4096
_LETTER = regex.compile(r"\p{L}")
_TRAINED_LETTER = regex.compile(
    r"(?V1)[\p{L}&&[\p{Latin}\p{Cyrillic}\p{Greek}\p{Armenian}\p{Georgian}\p{Arabic}\p{Hebrew}"
    r"\p{Devanagari}\p{Gujarati}\p{Thai}\p{Myanmar}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]]"
)


class SentenceEncoder:
    precision: Precision = "int8"

    def __init__(self, name: str = MODEL) -> None:
        self.name = name
        self._tokenizer = LazyModel(name, lambda: _tokenizer(name))
        self._model = Running(
            Encoder(name, lambda: load_model(name), _last_states, _TOKENS, self.precision)
        )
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

    def token_states(self, texts: Sequence[str]) -> list[tuple[Vectors, NDArray[np.intp]]]:
        """Return, for each text of one batch, its tokens' states and the places where they end."""
        # The tokenizer refuses lone surrogates, which JSON and command lines can carry.
        whole = [text.encode("utf-8", "replace").decode("utf-8") for text in texts]
        with self._tokenizer.use() as tokenizer:
            batch = tokenizer.encode_batch(whole)
        masks = np.array([one.attention_mask for one in batch], np.int64)
        (states,) = self._model(np.array([one.ids for one in batch], np.int64), masks)
        return [
            (row[real], np.array(one.offsets)[real, 1])
            for one, row, real in zip(batch, states, masks > 0, strict=True)
        ]

    def _embed(self, texts: Sequence[str]) -> list[Vectors]:
        return [states.mean(axis=0) for states, _ in self.token_states(texts)]


def _last_states(model: Any, ids: Any, mask: Any) -> tuple[Any]:
    return (model(input_ids=ids, attention_mask=mask).last_hidden_state,)


def _tokenizer(name: str) -> Any:
    """Return the model's tokenizer as transformers sets it up, which is kept for next time."""
    from tokenizers import Tokenizer

    path = cache_file(name, ".json", _MAX_TOKENS)
    with suppress(Exception):  # For a file that is missing or damaged it raises nothing narrower.
        return Tokenizer.from_file(str(path))
    with LOADING:
        wrapped = load_tokenizer(name)
    tokenizer = wrapped.backend_tokenizer
    tokenizer.enable_truncation(_MAX_TOKENS)
    tokenizer.enable_padding(pad_id=wrapped.pad_token_id, pad_token=wrapped.pad_token)
    keep(path, tokenizer.to_str().encode())
    return tokenizer
