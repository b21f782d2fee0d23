"""Running calls side by side, with results in the order they were asked for."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")


async def gather(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like `asyncio.gather`, but the first failure cancels the rest before it is raised."""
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


def in_order(
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item], *, limit: int
) -> "aclosing[AsyncGenerator[Result, None]]":
    """Map over any number of items in bounded memory, with `limit` of them running at once.

    Use it with `async with`, which cancels the unfinished items when the block is left.
    """
    return aclosing(_in_order(function, items, limit))


async def _in_order(
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item], limit: int
) -> AsyncGenerator[Result, None]:
    slots = asyncio.Semaphore(limit)

    async def run(item: Item) -> Result:
        async with slots:
            return await function(item)

    # The window is wider than the limit, so that one slow item does not idle the other slots.
    window: deque[asyncio.Task[Result]] = deque()
    try:
        for item in items:
            window.append(asyncio.create_task(run(item)))
            if len(window) >= 8 * limit:
                yield await window.popleft()
        while window:
            yield await window.popleft()
    finally:
        await cancel(window)


def blocking(
    function: Callable[Arguments, Coroutine[Any, Any, Result]],
) -> Callable[Arguments, Result]:
    """The synchronous face of an asynchronous function, named as it is without the `a`."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return run_sync(function(*args, **kwargs))

    run.__name__ = run.__qualname__ = function.__name__.removeprefix("a")
    return run


def run_sync(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end, even where an event loop already runs, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_beside(coroutine)
    return asyncio.run(coroutine)


def _run_beside(coroutine: Coroutine[Any, Any, Result]) -> Result:
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(loop.run_until_complete, task).result()
            finally:
                # An interrupt lands on this thread, and must not leave the other one spending.
                loop.call_soon_threadsafe(task.cancel)
    finally:
        loop.close()
