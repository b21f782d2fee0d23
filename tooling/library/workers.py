"""Where the heavy part of adding runs: in this process, or spread over an executor."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """Workers get bytes and text, and never the library, so they can be on other machines."""

    executor: Executor | None = None
    count: int = 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list((self.executor.map if self.executor else map)(function, items))


HERE = Workers()
