"""Working through any number of pictures, here or on a cluster. One bad item stops no other."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from PIL import Image
from pydantic import BaseModel

from memeagent.agent.agent import EXPLAIN, MemeAgent, open_agent
from memeagent.agent.request import UserRequest
from memeagent.batch.checksums import checksum, stamp_of
from memeagent.batch.cluster import open_cluster
from memeagent.batch.results import ResultsFile
from memeagent.datasets.inputs import load, name_of, read_bytes
from memeagent.datasets.posts import Post
from memeagent.models.defaults import agent_is_embedded, default_concurrency
from memeagent.settings import Settings
from tracebuilder.runtime.concurrency import in_order
from tracebuilder.runtime.errors import CallFailed, Outage, RoleFailed, SetupError
from tracebuilder.runtime.streaks import OUTAGES_IN_A_ROW, Streak

Result = TypeVar("Result", bound=BaseModel)
Work = Callable[[MemeAgent, str, Image.Image, UserRequest], Awaitable[Result]]


@dataclass(frozen=True)
class Failure:
    """A picture that got no result, and why."""

    image: str
    error: str
    kind: str
    """The error's kind, or `input` for an unreadable picture, or `stopped` if the batch ends."""
    sha256: str = ""
    """The checksum of the picture's file, if that could be read."""
    context: str = ""
    text: str = ""
    """The post and the meme's words, which a reviewer needs in order to decide."""


@dataclass(frozen=True)
class Recipe(Generic[Result]):
    """What to do with each picture. It holds no model, so it can be sent to a worker."""

    work: Work[Result]
    advise: Callable[[MemeAgent], str | None] = lambda agent: agent.advice
    prepare: Callable[[Settings], Awaitable[None]] | None = None
    """Loads what the work needs, before the model is opened."""
    task: str = EXPLAIN


class Batch(Generic[Result]):
    """Applies a recipe to pictures in this process.

    The model is opened only once a picture has been read, so that a mistyped path costs nothing.
    """

    def __init__(self, settings: Settings, recipe: Recipe[Result]) -> None:
        self.settings = settings
        self.advice: str | None = None
        self._recipe = recipe
        self._width = default_concurrency(settings)
        self._agent: MemeAgent | None = None
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def each(
        self, posts: Iterable[Post], done: ResultsFile | None = None
    ) -> AsyncGenerator[Result | Failure, None]:
        """Yield a result or a failure for each post that `done` lacks, in their order.

        When the model stops serving, nothing more is begun, but what succeeds is still given.
        """
        outages, stopped = Streak(OUTAGES_IN_A_ROW), False

        async def unless_stopped(post: Post) -> Result | Failure | None:
            if stopped:
                return None
            name = name_of(post.source)
            given = {"context": post.context.strip(), "text": post.words}
            try:
                if post.problem:
                    raise SetupError(post.problem)
                stamp, data = stamp_of(post.source), await read_bytes(post.source)
            except SetupError as error:
                # A picture that has gone since it got its result is no failure.
                if done and done.has_name(name, post.context):
                    return None
                return Failure(name, str(error), "input", **given)
            sha256 = checksum(data)
            if done and stamp:
                done.checksums.note_file(stamp, sha256)
            if done and done.has(name, post.context, sha256):
                return None
            request = UserRequest(
                context=post.context, question=self.settings.question, transcript=post.words
            )
            result = await self.one(name, data, request)
            if isinstance(result, Failure):
                return replace(result, sha256=sha256, **given)
            return result.model_copy(update={"sha256": sha256})

        changed = (post for post in posts if not done or not _is_unchanged(post, done))
        wanted = takewhile(lambda _: not stopped, changed)
        async with in_order(unless_stopped, wanted, limit=self._width) as results:
            async for result in results:
                if result is None:
                    continue
                if not isinstance(result, Failure):
                    outages.clear()
                    yield result
                elif not stopped:
                    if result.kind == Outage.kind:
                        outages.add()
                    else:
                        outages.clear()
                    stopped = outages.is_too_long or result.kind == "stopped"
                    yield replace(result, kind="stopped") if stopped else result

    async def one(self, name: str, data: bytes, request: UserRequest) -> Result | Failure:
        try:
            picture = await asyncio.to_thread(load, data, name)
        except SetupError as error:
            return Failure(name, str(error), "input")
        try:
            agent = await self._opened()
            try:
                return await self._recipe.work(agent, name, picture, request)
            except SetupError as error:
                return Failure(name, str(error), CallFailed.kind)
        except CallFailed as error:
            return Failure(name, str(error), error.kind)
        except RoleFailed as error:
            return Failure(name, str(error), "stopped")

    async def _opened(self) -> MemeAgent:
        async with self._opening:
            if self._agent is None:
                if self._recipe.prepare:
                    await self._recipe.prepare(self.settings)
                opening = open_agent(self.settings, task=self._recipe.task)
                self._agent = await self._stack.enter_async_context(opening)
                self.advice = self._recipe.advise(self._agent)
        return self._agent


def _is_unchanged(post: Post, done: ResultsFile) -> bool:
    """Whether a post has its result, as far as that can be told without reading its picture."""
    stamp = None if post.problem else stamp_of(post.source)
    sha256 = done.checksums.of_file(stamp) if stamp else None
    return sha256 is not None and done.has(name_of(post.source), post.context, sha256)


class ClusterBatch(Batch[Result]):
    """A batch whose work runs on a cluster.

    Pictures are read and results are collected in this process, so a retried item is given only
    once.
    """

    async def __aenter__(self) -> Self:
        here = self.settings
        # Workers start in a folder of their own.
        self.settings = here.model_copy(
            update={name: value.absolute() for name, value in here if isinstance(value, Path)}
        )
        self._cluster = self._stack.enter_context(
            open_cluster(here, slots=self._width, gpus=agent_is_embedded(here))
        )
        self._width = self._cluster.width
        return self

    async def one(self, name: str, data: bytes, request: UserRequest) -> Result | Failure:
        sent: asyncio.Future[tuple[Result | Failure, str | None]] = asyncio.wrap_future(
            self._cluster.submit(_on_worker, self.settings, self._recipe, name, data, request)
        )
        try:
            result, advice = await sent
        except CallFailed as error:
            return Failure(name, str(error), CallFailed.kind)
        self.advice = self.advice or advice
        return result


_workers_batch: list[Batch[Any]] = []
"""This worker's one batch, which keeps its models open from picture to picture of a command."""


async def _on_worker(
    settings: Settings, recipe: Recipe[Result], name: str, data: bytes, request: UserRequest
) -> tuple[Result | Failure, str | None]:
    if not _workers_batch:
        _workers_batch.append(Batch(settings, recipe))
    return await _workers_batch[0].one(name, data, request), _workers_batch[0].advice
