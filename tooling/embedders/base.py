"""What the embedders have in common."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from tooling.errors import ModelUnavailable
from tooling.hub import LOADING

Vectors = NDArray[np.float32]
"""One row of unit length for each input, so that a dot product is a cosine."""

T = TypeVar("T")

_REMEMBERED = 64


class PictureEmbedder(Protocol):
    name: str
    """`family:model`. Vectors are comparable only under the same name."""
    sure: float | None
    """The cosine that makes two pictures a match without more evidence, where it is known."""

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors: ...


@runtime_checkable
class WordEmbedder(Protocol):
    """A picture embedder that puts words near the pictures they describe."""

    def embed_words(self, texts: Sequence[str]) -> Vectors: ...


class LazyModel(Generic[T]):
    """A model that loads on first use and serves one thread at a time.

    Fast tokenizers are not thread-safe, and one forward pass already fills every core.
    """

    def __init__(self, name: str, load: Callable[[], T]) -> None:
        self._name = name
        self._load = load
        self._model: T | None = None
        self._lock = threading.Lock()

    @contextmanager
    def use(self) -> Iterator[T]:
        import torch

        with self._lock:
            if self._model is None:
                try:
                    with LOADING:
                        self._model = self._load()
                except ModelUnavailable:
                    raise
                except Exception as error:  # Weights, configurations and tokenizers fail apart.
                    cause = str(error).partition("\n")[0]
                    raise ModelUnavailable(
                        f"Could not load {self._name} ({type(error).__name__}: {cause}). "
                        "Check that it is a model of that family and that its files are whole."
                    ) from error
            with torch.inference_mode():
                yield self._model


class Recent:
    """A model's outputs for its last few pictures, so that one crop is encoded once."""

    def __init__(self, encode: Callable[[Vectors], Vectors]) -> None:
        self._encode = encode
        self._outputs: dict[bytes, Vectors] = {}

    def __call__(self, inputs: Sequence[Vectors]) -> Vectors:
        keys = [hashlib.sha256(one.tobytes()).digest() for one in inputs]
        known = dict(self._outputs)
        if new := {key: one for key, one in zip(keys, inputs, strict=True) if key not in known}:
            known.update(zip(new, self._encode(np.stack(list(new.values()))), strict=True))
        self._outputs = dict(list(known.items())[-_REMEMBERED:])
        return np.stack([known[key] for key in keys])


def in_batches(items: Sequence[T], size: int, embed: Callable[[Sequence[T]], ArrayLike]) -> Vectors:
    """Embed `size` items at a time, and scale the rows to unit length."""
    if not items:
        return np.empty((0, 0), dtype=np.float32)
    parts = [embed(items[start : start + size]) for start in range(0, len(items), size)]
    rows = np.concatenate([np.asarray(part, dtype=np.float32) for part in parts])
    rows /= np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return rows
