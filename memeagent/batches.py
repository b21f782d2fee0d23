"""Working through any number of pictures. One bad item never stops the rest."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import takewhile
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
            explainer = await self._opened()
            try:
                return await work(explainer, name, picture)
            except BadInput as error:
                return Failure(name, str(error), CallFailed.kind)
        except CallFailed as error:
            return Failure(name, str(error), error.kind)
        except RoleFailed as error:
            return Failure(name, str(error), "stopped")

    async def each(
        self, work: Work[Result], sources: Iterable[str]
    ) -> AsyncGenerator[Result | Failure, None]:
        """Results in the order of the sources.

        When the model stops serving, nothing more is begun, but what succeeds is still given.
        """
        outages, stopped = 0, False

        async def unless_stopped(source: str) -> Result | Failure | None:
            return None if stopped else await self.one(work, source)

        wanted = takewhile(lambda _: not stopped, sources)
        async with in_order(
            unless_stopped, wanted, limit=default_concurrency(self.settings)
        ) as results:
            async for result in results:
                if not isinstance(result, Failure):
                    outages = 0
                    if result is not None:
                        yield result
                elif not stopped:
                    outages = outages + 1 if result.kind == Outage.kind else 0
                    stopped = outages >= DEAD_AFTER or result.kind == "stopped"
                    yield replace(result, kind="stopped") if stopped else result

    async def _opened(self) -> Explainer:
        async with self._opening:
            if self.explainer is None:
                self.explainer = await self._stack.enter_async_context(
                    open_explainer(self.settings)
                )
        return self.explainer
