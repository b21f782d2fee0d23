"""Working through any number of pictures. One bad item never stops the rest."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Self, TypeVar

from PIL import Image

from memeagent.explainer import Explainer, default_concurrency, open_explainer
from memeagent.inputs import name_of, read_picture
from memeagent.settings import Settings
from tooling.errors import BadInput
from tracebuilder.concurrency import in_order
from tracebuilder.errors import CallFailed, Outage, RoleFailed
from tracebuilder.metering import DEAD_AFTER

Result = TypeVar("Result")
Work = Callable[[Explainer, str, Image.Image], Awaitable[Result]]


@dataclass(frozen=True)
class Failure:
    image: str
    error: str
    kind: str
    """`input` for an unreadable picture, `stopped` if the batch ends here, else the call's."""


class Batch:
    """Opens the model only once a picture has been read, so that a mistyped path costs nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.explainer: Explainer | None = None
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def one(self, work: Work[Result], source: str) -> Result | Failure:
        name = name_of(source)
        try:
            picture = await read_picture(source)
        except BadInput as error:
            return Failure(name, str(error), "input")
        try:
            return await work(await self._opened(), name, picture)
        except CallFailed as error:
            return Failure(name, str(error), error.kind)
        except RoleFailed as error:
            return Failure(name, str(error), "stopped")

    async def each(
        self, work: Work[Result], sources: Iterable[str]
    ) -> AsyncGenerator[Result | Failure, None]:
        """Results in the order of the sources. It ends early when the model stops serving."""
        outages, limit = 0, default_concurrency(self.settings)
        async with in_order(lambda source: self.one(work, source), sources, limit=limit) as results:
            async for result in results:
                failure = result if isinstance(result, Failure) else None
                outages = outages + 1 if failure and failure.kind == Outage.kind else 0
                if failure and outages >= DEAD_AFTER:
                    result = failure = Failure(failure.image, failure.error, "stopped")
                yield result
                if failure and failure.kind == "stopped":
                    return

    async def _opened(self) -> Explainer:
        async with self._opening:
            if self.explainer is None:
                self.explainer = await self._stack.enter_async_context(
                    open_explainer(self.settings)
                )
        return self.explainer
