"""The queue, and the work on one picture as a series of events."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

from PIL import Image

from memeagent.agent.agent import MemeAgent
from memeagent.agent.answers import Explanation, hits_of, tool_step
from memeagent.agent.request import UserRequest
from memeagent.api import explain_picture
from memeagent.datasets.inputs import load
from memeagent.serve import messages
from memeagent.serve.markdown import explained
from memeagent.serve.messages import Declined, Event, Failed, Kind
from tooling.hits import Hit
from tooling.tools.image_search import corner_of
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.concurrency import cancel, gather
from tracebuilder.runtime.errors import CallFailed, Error, SearchError, SetupError
from tracebuilder.traces import Step

log = logging.getLogger(__name__)

_THUMBNAIL_PIXELS = 200 * 200
_STOPPING = Failed(status=503, kind="stopped", error="The server is shutting down.")


@dataclass(frozen=True)
class Order:
    name: str
    picture: Image.Image
    request: UserRequest
    method: str
    lang: str | None
    notice: str | None = None
    sha256: str = ""


class Work:
    """One explanation under way."""

    def __init__(self, queue: "RequestQueue", order: Order) -> None:
        self.order = order
        self._queue = queue
        self._progress: asyncio.Queue[Step | messages.Started | None] = asyncio.Queue()
        self._waiting = max(0, queue.running + queue.waiting + 1 - queue.concurrency)
        self.task = asyncio.create_task(self._explain())
        self.task.add_done_callback(lambda _: self._progress.put_nowait(None))

    async def _explain(self) -> Explanation | Failed:
        try:
            async with self._queue.turn():
                self._progress.put_nowait(messages.Started(loading=self._queue.is_cold))
                return await explain_picture(
                    self._queue.agent,
                    self.order.name,
                    self.order.picture,
                    self.order.request,
                    method=self.order.method,
                    lang=self.order.lang,
                    sha256=self.order.sha256,
                    on_step=lambda _, step: self._progress.put_nowait(step),
                )
        except SetupError as error:
            return Failed(status=422, kind="input", error=str(error))
        except Error as error:
            log.warning("A request failed: %s", error)
            kind = cast(Kind, error.kind) if isinstance(error, CallFailed) else "failed"
            return Failed(status=502, kind=kind, error=str(error))
        except Exception as error:  # A stream has begun by now, and must still end with an event.
            log.error("A request failed: %r", error)
            return Failed(status=500, kind="failed", error="The server failed. Its log says why.")

    async def outcome(self) -> Explanation | Failed:
        await asyncio.wait([self.task])
        return _STOPPING if self.task.cancelled() else self.task.result()

    async def events(self) -> AsyncIterator[Event]:
        picture = self.order.picture
        yield messages.Accepted(
            picture=await asyncio.to_thread(data_uri, picture),
            width=picture.width,
            height=picture.height,
            waiting=self._waiting,
            notice=self.order.notice,
        )
        while news := await self._progress.get():
            yield await self._stepped(news) if isinstance(news, Step) else news
        if isinstance(outcome := await self.outcome(), Failed):
            yield outcome
        else:
            yield explained(outcome)

    async def _stepped(self, step: Step) -> messages.Stepped:
        hits = await gather(self._result(hit, step) for hit in hits_of([step]))
        self._queue.is_cold &= not hits
        return messages.Stepped(
            step=tool_step(step), thought=step.thought, failed=step.failed, hits=tuple(hits)
        )

    async def _result(self, hit: Hit, step: Step) -> messages.Result:
        fields = hit.model_dump(include=set(messages.Result.model_fields))
        if hit.box:
            corner, size = corner_of(step.data.get("searched", "")), self.order.picture.size
            edges = zip(hit.box, corner * 2, size * 2, strict=True)
            fields["box"] = [(edge + offset) / side for edge, offset, side in edges]
        picture = await self._queue.agent.sources.picture_of(hit)
        small = partial(data_uri, max_pixels=_THUMBNAIL_PIXELS)
        thumbnail = await asyncio.to_thread(small, picture) if picture else None
        return messages.Result(**fields, thumbnail=thumbnail)


class RequestQueue:
    """Takes in a bounded number of requests, and explains `concurrency` of them at a time."""

    def __init__(self, agent: MemeAgent, concurrency: int, length: int) -> None:
        self.agent, self.concurrency = agent, concurrency
        self.running, self.is_cold = 0, agent.sources.library is not None
        self._limit, self._taken = concurrency + length, 0
        self._turns = asyncio.Semaphore(concurrency)
        self._works: set[Work] = set()
        self._closed = False
        # A small file can decode to hundreds of megabytes, so few are decoded at once.
        self._decoders = ThreadPoolExecutor(2, thread_name_prefix="decoder")

    @property
    def waiting(self) -> int:
        return sum(not work.task.done() for work in self._works) - self.running

    @contextmanager
    def admit(self) -> Iterator[None]:
        """Entered before the upload is read, so that the limit bounds memory too."""
        if self._taken >= self._limit:
            said = f"The server is busy with as many requests as it takes ({self._limit})."
            raise Declined(503, "busy", f"{said} Try again in a few seconds.")
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turns:
            self.running += 1
            try:
                yield
            finally:
                self.running -= 1

    async def download(self, url: str, max_bytes: int) -> bytes:
        """Whoever can reach the server chose the address, so it must be a public one."""
        if self.agent.settings.offline:
            raise Declined(422, "input", "This server is offline. Save the picture, and send that.")
        try:
            return await self.agent.sources.fetcher.fetch(url, max_bytes=max_bytes)
        except SearchError as error:
            raise Declined(422, "input", f"{error} Save the picture, and send that.") from None

    async def decode(self, upload: bytes) -> tuple[Image.Image, str | None]:
        """The picture, and how it was rearranged if it was."""
        loop, notices = asyncio.get_running_loop(), list[str]()
        try:
            picture = await loop.run_in_executor(self._decoders, load, upload, None, notices.append)
            return picture, " ".join(notices) or None
        except SetupError as error:
            raise Declined(422, "input", str(error)) from None

    @asynccontextmanager
    async def work_on(self, order: Order) -> AsyncIterator[Work]:
        """Leaving the block cancels whatever is unfinished."""
        if self._closed:
            raise Declined(_STOPPING.status, _STOPPING.kind, _STOPPING.error)
        work = Work(self, order)
        self._works.add(work)
        try:
            yield work
        finally:
            try:
                if not work.task.done():
                    await cancel([work.task])
            finally:
                self._works.discard(work)

    def close(self) -> None:
        """End all work, so that each client is told rather than cut off."""
        self._closed = True
        for work in self._works:
            work.task.cancel()
