"""Running calls side by side, with results in the order they were asked for."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, closing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""A function that is told a stage's name, how much of it is done, and its size."""

_this_thread = threading.local()


def quietly(stage: str, done: int, size: int) -> None:
    """Show no progress."""


async def gather(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Await the work as `asyncio.gather` does, but cancel the rest before raising a failure."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(tasks)


async def cancel(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Cancel tasks and wait until they have let go of what they hold."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def in_order(
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item], *, limit: int
) -> AsyncIterator[AsyncIterator[Result]]:
    """Map over any number of items in bounded memory, with `limit` of them running at once.

    Leaving the block cancels the unfinished items.
    """
    slots = asyncio.Semaphore(limit)
    window: deque[asyncio.Task[Result]] = deque()

    async def run(item: Item) -> Result:
        async with slots:
            return await function(item)

    async def results() -> AsyncGenerator[Result, None]:
        for item in items:
            window.append(asyncio.create_task(run(item)))
            # The window is wider than the limit, so that one slow item does not idle other slots.
            if len(window) >= 8 * limit:
                yield await window.popleft()
        while window:
            yield await window.popleft()

    try:
        async with aclosing(results()) as ordered:
            yield ordered
    finally:
        await cancel(window)


def blocking(
    function: Callable[Arguments, Coroutine[Any, Any, Result]],
    *,
    keep_loop: Callable[[dict[str, Any]], bool] = lambda keywords: False,
) -> Callable[Arguments, Result]:
    """Return a synchronous version of an asynchronous function, named without its leading `a`.

    If `keep_loop` is true of a call's keywords, the call reuses this thread's event loop. A
    caller's model or tools need that, because their connections belong to the loop that first used
    them.
    """

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not keep_loop(kwargs):
            return run_sync(function(*args, **kwargs))
        if not hasattr(_this_thread, "loop"):
            _this_thread.loop = asyncio.new_event_loop()
        return _run_beside(function(*args, **kwargs), _this_thread.loop)

    run.__name__ = run.__qualname__ = function.__name__.removeprefix("a")
    return run


def run_sync(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end, even where an event loop already runs, as in a notebook."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(coroutine)
    with closing(asyncio.new_event_loop()) as loop:
        return _run_beside(coroutine, loop)


def _run_beside(coroutine: Coroutine[Any, Any, Result], loop: asyncio.AbstractEventLoop) -> Result:
    """Run a coroutine on `loop` in another thread, and wait for its result."""
    task = loop.create_task(coroutine)
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(loop.run_until_complete, task).result()
        finally:
            # An interrupt lands on this thread, and must not leave the other one spending.
            loop.call_soon_threadsafe(task.cancel)
