"""What the tools share while they work on one meme."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextvars import Context
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from PIL import Image

from tooling.hits import Hit
from tooling.search import Sources
from tooling.vision import ocr
from tooling.vision.boxes import Box, Scale
from tooling.vision.panels import find_panels

Result = tuple[str, dict[str, Any]]
"""What a tool returns: text for the model, and an artifact for code."""
Shared = TypeVar("Shared")


@dataclass
class ToolContext:
    """One meme with its searches. The rollouts of a meme share it, and so share their results."""

    load: Callable[[], Image.Image]
    sources: Sources
    scale: Scale | None = "thousandths"
    show_hits: bool = True
    """Whether a search's result comes with a sheet of the pictures that it found."""
    show_weak_leads: bool = True
    """Whether weak leads are listed. A model that cannot compare pictures would only name them."""
    withhold: Callable[[Hit], Awaitable[bool]] | None = None
    language: str = ""
    """The code of the meme's language, where it is known."""
    words: str = ""
    """The words in the meme, where they are known without OCR."""
    seen: dict[str, Hit] = field(default_factory=dict)
    """The web's hits so far, which can be read in full by their ids."""
    _searches: dict[Hashable, "asyncio.Future[Any]"] = field(default_factory=dict)

    @cached_property
    def panels(self) -> list[Box]:
        return find_panels(self.load())

    @cached_property
    def caption(self) -> str:
        """The words in the meme, which are read now if they are not known."""
        return self.words or (ocr.read_words(self.load()) if ocr.available() else "")

    async def once(
        self, key: Hashable, search: Callable[[], Coroutine[Any, Any, Shared]], seconds: int = -1
    ) -> Shared:
        """Run a search once for all who ask, and remember it for so many seconds, or for good."""
        if key not in self._searches:
            # Neither the task nor the timer may lead back here, or the picture stays in memory.
            self._searches[key] = asyncio.create_task(search(), context=Context())
            if seconds >= 0:
                later = asyncio.get_running_loop().call_later
                later(seconds, _forget, weakref.ref(self), key, context=Context())
        # Shielded, because other rollouts may be waiting for the same search.
        result: Shared = await asyncio.shield(self._searches[key])
        return result

    def forget(self, key: Hashable) -> None:
        """Have the next `once` with this key search again, as after a provider has failed."""
        self._searches.pop(key, None)

    async def withholds(self, hit: Hit) -> bool:
        return bool(self.withhold and await self.withhold(hit))


def _forget(context: "weakref.ref[ToolContext]", key: Hashable) -> None:
    if alive := context():
        alive.forget(key)
