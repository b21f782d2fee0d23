"""Telling a host that slow work goes on, so that it does not give up."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from mcp.server.mcpserver import Context

LONGEST_SILENCE = 15


@asynccontextmanager
async def reporting(host: Context) -> AsyncIterator[Callable[[str], None]]:
    """Yield a function that reports a step to the host. The last step repeats during a silence."""
    steps: asyncio.Queue[str] = asyncio.Queue()

    async def send() -> None:
        step = "Waiting"
        for number in count(1):
            await host.report_progress(number, message=step)
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_SILENCE):
                    step = await steps.get()

    sending = asyncio.create_task(send())
    try:
        yield steps.put_nowait
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
