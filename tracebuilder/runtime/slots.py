"""A limit on calls at once, under which the oldest example goes first."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count


class Slots:
    """First come, first served would finish all groups at once, and only then start the curator."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = count()
        self.used = False
        """Whether a call has been made. A run that only replays its journal makes none."""

    @asynccontextmanager
    async def taken(self, rank: int) -> AsyncIterator[None]:
        """Of those who wait, the lowest rank gets the next slot."""
        self.used = True
        if self._free:
            self._free -= 1
        else:
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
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
            if not (turn := heapq.heappop(self._waiting)[2]).done():
                turn.set_result(None)
                return
        self._free += 1
