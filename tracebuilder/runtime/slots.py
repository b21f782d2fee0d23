"""A limit on calls at once, under which the most needed go first, and of those the oldest."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from itertools import count


class Need(IntEnum):
    NOW = 0
    LATER = 1
    PERHAPS = 2


@dataclass
class Priority:
    """Shared by all tasks of one piece of work, so that a change reaches their next calls."""

    need: Need

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _priority.set(self)
        try:
            yield
        finally:
            _priority.reset(token)


_priority: ContextVar[Priority | None] = ContextVar("priority", default=None)


class Slots:
    """First come, first served would finish all groups at once, and only then start the curator."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: list[tuple[Need, int, int, asyncio.Future[None]]] = []
        self._arrivals = count()
        self.used = False
        """Whether a call has been made. A run that only replays its journal makes none."""

    @asynccontextmanager
    async def taken(self, rank: int) -> AsyncIterator[None]:
        """Of those who wait with the same need, the lowest rank gets the next slot."""
        self.used = True
        if self._free:
            self._free -= 1
        else:
            turn = asyncio.get_running_loop().create_future()
            need = priority.need if (priority := _priority.get()) else Need.NOW
            heapq.heappush(self._waiting, (need, rank, next(self._arrivals), turn))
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
