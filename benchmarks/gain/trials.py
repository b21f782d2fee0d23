"""What guides can be scored on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gain.results import Scored
from tracebuilder.runtime.errors import SetupError

OTHER_GAMES = ("tuxemon", "sekai")
LANGCHAIN = "langchain"
"""The guides are given to a plain LangChain agent, through `apply_guides`."""
STRANGERS = "strangers"
"""The meme's characters are withheld from the searches, so that any name is wrong."""

Score = Callable[[str], Awaitable[Scored]]
"""Rolls out the item with this id, and scores it."""


@dataclass(frozen=True)
class Trial:
    dataset: str
    split: str = "test"
    way: str = ""

    @property
    def name(self) -> str:
        """The name of its sheet."""
        return "-".join(filter(None, [self.dataset, self.split, self.way]))

    def file(self, data: Path) -> Path:
        if not (path := data / self.dataset / f"{self.split}.jsonl").is_file():
            raise SetupError(f"There is no {path}. Give the folder that holds {self.dataset}/.")
        return path
