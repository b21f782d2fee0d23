"""What the embedders have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from tooling.accounts import Accounts, Service
from tooling.hub import LOADING
from tracebuilder.runtime.errors import ModelUnavailable

Vectors = NDArray[np.float32]
"""One row of unit length for each input, so that a dot product is a cosine."""

Run = Callable[..., Sequence[Vectors]]
"""A loaded encoder. It takes a batch as arrays, and returns arrays."""

Precision = Literal["float32", "bfloat16", "int8"]
T = TypeVar("T")

NEEDS = ("torch", "transformers", "openvino")
"""The modules of the `local` extra that the encoders use."""


class PictureEmbedder(Service, ABC):
    """A model that turns pictures into vectors. One with a `default_url` is hosted.

    Nothing is loaded or sent until it is used.
    """

    default_model: ClassVar[str]
    extra: ClassVar[tuple[str, ...]] = ("local", *NEEDS)
    """The extra that it needs, and then the modules that show it to be there."""
    sure: float | None = None
    """The cosine that makes two pictures a match without more evidence, where it is known."""

    def __init__(self, model: str, accounts: Accounts) -> None:
        super().__init__(accounts)
        self.model = model
        self.name = f"{self.service}:{model}"
        """Vectors are comparable only under the same name."""

    @abstractmethod
    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors: ...

    def are_people(self, vectors: Vectors) -> NDArray[np.bool_]:
        """Return, for each of this embedder's vectors, whether it may be a photograph of a person.

        An embedder that has no probe cannot rule that out for any.
        """
        return np.ones(len(vectors), np.bool_)


@runtime_checkable
class WordEmbedder(Protocol):
    """A picture embedder that puts words near the pictures they describe."""

    def embed_words(self, texts: Sequence[str]) -> Vectors: ...


@dataclass(frozen=True)
class Encoder:
    """What is needed to load a pretrained model and to export it."""

    model: str
    """A hub id or a folder."""
    load: Callable[[], Any]
    """Return the model in PyTorch."""
    forward: Callable[..., tuple[Any, ...]]
    """Take that model and the input tensors, and return the output tensors."""
    inputs: Sequence[tuple[Sequence[int], type]]
    """The shape and type of each input. A size of -1 may vary."""
    precision: Precision
    """The lowest that leaves its vectors comparable with those stored in float32."""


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
        with self._lock:
            if self._model is None:
                try:
                    self._model = self._load()
                except ModelUnavailable:
                    raise
                except Exception as error:  # Weights, configurations and tokenizers fail apart.
                    cause = str(error).partition("\n")[0]
                    raise ModelUnavailable(
                        f"Could not load {self._name} ({type(error).__name__}: {cause}). "
                        "Check that it is a model of that family and that its files are whole."
                    ) from error
            yield self._model


class TorchModel(LazyModel[T]):
    """A model that always runs in PyTorch."""

    def __init__(self, name: str, load: Callable[[], T]) -> None:
        def load_alone() -> T:
            with LOADING:
                return load()

        super().__init__(name, load_alone)

    @contextmanager
    def use(self) -> Iterator[T]:
        with super().use() as model:
            import torch

            with torch.inference_mode():
                yield model


def unit(rows: Vectors) -> Vectors:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12))


def in_batches(items: Sequence[T], size: int, embed: Callable[[Sequence[T]], ArrayLike]) -> Vectors:
    """Embed `size` items at a time, and scale the rows to unit length."""
    if not items:
        return np.empty((0, 0), dtype=np.float32)
    parts = [embed(items[start : start + size]) for start in range(0, len(items), size)]
    return unit(np.concatenate([np.asarray(part, dtype=np.float32) for part in parts]))
