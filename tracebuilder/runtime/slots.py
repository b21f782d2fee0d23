"""A limit on the calls that run at once, under which the oldest work goes first."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from tracebuilder.runtime.journal import current_scope


class Slots:
    """A semaphore that serves the example that was begun first, and background work last.

    If calls were served in order of arrival, all groups would finish at the same time, and the
    curator would start late.
    """

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._waiting: list[tuple[bool, int, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            here, turn = current_scope(), asyncio.get_running_loop().create_future()
            place = here.in_background, here.rank, next(self._arrivals)
            heapq.heappush(self._waiting, (*place, turn))
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():  # The slot came together with the cancellation.
                    self._pass_on()
                raise
        try:
            yield
        finally:
            self._pass_on()

    def _pass_on(self) -> None:
        while self._waiting:
            if not (turn := heapq.heappop(self._waiting)[-1]).done():
                turn.set_result(None)
                return
        self._free += 1
