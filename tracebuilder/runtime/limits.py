"""The one thing that the learning loop may know of a model: how many pictures it takes."""

from collections.abc import Sized
from typing import Protocol


class Limits(Protocol):
    """The part of a model's profile that the loop reads. It never changes."""

    @property
    def max_pictures(self) -> int:
        """The most pictures in one request. It is 0 for a model without vision."""


def room_for_pictures(limits: Limits, beside: Sized = ()) -> int:
    """Return how many more pictures fit in a request that already has these."""
    return max(0, limits.max_pictures - len(beside))
