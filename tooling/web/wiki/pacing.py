"""When each host may next be asked. All of a process's clients share this record."""

import asyncio
import math
import time
from collections import deque
from threading import Lock

from tooling.web.fetch import StatusError

_MINUTE = 61.0
"""A minute, and a second for the differences in how long requests travel."""


class Pace:
    """The turns of the requests to one host."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._turns: deque[float] = deque(maxlen=200)
        self._held_until = -math.inf

    def hold(self, seconds: float) -> None:
        """Let no request start for this long, as the host has asked."""
        with self._lock:
            self._held_until = max(self._held_until, time.monotonic() + seconds)

    async def wait(self, pause: float, *, per_minute: int | None, longest_hold: float) -> None:
        """Wait for a request's turn, which is at least `pause` seconds after the one before.

        Raises:
            StatusError: The host is held for longer than `longest_hold` seconds.
        """
        while True:
            with self._lock:
                now, turns = time.monotonic(), self._turns
                if (held := self._held_until - now) > longest_hold:
                    cause = f"it asked to be left alone for {held:.0f} more seconds"
                    raise StatusError(cause, 429, held)
                turn = max(now, self._held_until, turns[-1] + pause if turns else now)
                if per_minute and len(turns) >= per_minute:
                    turn = max(turn, turns[-per_minute] + _MINUTE)
                turns.append(turn)
            await asyncio.sleep(turn - now)
            if self._held_until <= turn:  # Otherwise a hold began during the wait.
                return


_paces: dict[str, Pace] = {}


def pace_of(host: str) -> Pace:
    return _paces.setdefault(host, Pace())
