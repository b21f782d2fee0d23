"""The features that are timed, their inputs, and the model server's script."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from PIL import Image

from benchmarks import data
from tests.fakes.models import Chat, calls, error
from tests.fakes.world import scores

Row = dict[str, Any]
Setup = Literal["plain", "texts", "pictures", "ocr", "embedded"]
"""What an interface is started with. Features with the same setup share a process."""

EMBEDDED_MODEL = "local:HuggingFaceTB/SmolVLM-256M-Instruct"
SEARCH_FAILED = "search failed"
"""A search that fails only says so in its result, and would be timed as a fast one."""
_NUMBERS = itertools.count(2)


class Feature(NamedTuple):
    name: str
    setup: Setup
    operation: str
    """The method that an interface has if it offers the feature."""
    inputs: str = ""
    """The property of `Inputs` that it works on."""
    large: int = 0
    """How many of those make the large input. The small input is one."""


FEATURES = [
    Feature("start", "plain", "start"),
    Feature("guides", "plain", "show_guides"),
    Feature("explain", "plain", "explain", "memes", 20),
    Feature("explain-photograph", "plain", "explain", "photographs", 4),
    Feature("detect", "plain", "detect", "memes", 6),
    Feature("eval", "plain", "evaluate", "memes", 20),
    Feature("crop", "plain", "crop", "photographs", 4),
    Feature("explain-text-library", "texts", "explain", "memes", 10),
    Feature("text-search", "texts", "text_search", "captions", 3),
    Feature("explain-picture-library", "pictures", "explain", "memes", 4),
    Feature("image-search", "pictures", "image_search", "memes", 4),
    Feature("library-add", "pictures", "library_add", "portraits", 32),
    Feature("ocr", "ocr", "explain", "memes", 4),
    Feature("embedded", "embedded", "explain", "memes", 2),
]


@dataclass
class Inputs:
    """Rows from the folder of real memes. `scale` multiplies every size."""

    folder: Path
    scale: float

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))

    def take(self, feature: Feature, first: int, count: int) -> list[Row]:
        rows = getattr(self, feature.inputs) if feature.inputs else []
        return [rows[number % len(rows)] for number in range(first, first + count) if rows]

    def library(self, setup: Setup) -> list[Row]:
        if setup == "texts":
            notes = [row for row in data.rows("library/entries") if "image" not in row]
            return notes[: self.scaled(500)]
        return self.portraits[: self.scaled(24)] if setup == "pictures" else []

    @cached_property
    def memes(self) -> list[Row]:
        return data.rows("villagers/test")

    @cached_property
    def captions(self) -> list[Row]:
        return data.rows("memeintent/test")

    @cached_property
    def portraits(self) -> list[Row]:
        """The characters' entries, beginning with those that the first memes show."""
        entries = {row["id"]: row for row in data.rows("villagers/library/entries")}
        shown = [entity for meme in self.memes for entity in meme["entities"] if entity in entries]
        return [entries[id] for id in dict.fromkeys([*shown, *entries])]

    @cached_property
    def photographs(self) -> list[Row]:
        """Memes at 12 megapixels, with the grain that makes a camera's files slow to read."""
        rows = []
        for number, row in enumerate(self.captions[: self.scaled(4) + 1]):
            if not (path := self.folder / f"photograph-{number}.jpg").exists():
                picture = Image.open(row["image"]).convert("RGB").resize((4000, 3000))
                grain = Image.effect_noise(picture.size, 60).convert("RGB")
                Image.blend(picture, grain, 0.1).save(draft := path.with_stem("draft"), quality=90)
                draft.replace(path)
            rows.append({"image": path})
        return rows


def script(chat: Chat) -> object:
    """Search once, by picture if that is offered, and then answer."""
    if any(SEARCH_FAILED in result for result in chat.results):
        return error(400, "A library search failed.")
    if chat.kind == "Scores":
        return scores(4)
    if not chat.results and "image_search" in chat.tools:
        return calls(("image_search", {"image": "meme"}))
    if not chat.results and "text_search" in chat.tools:
        # The number keeps a cache from answering.
        query = f"a cartoon animal who forgot a birthday {next(_NUMBERS)} times"
        return calls(("text_search", {"query": query}))
    return {"explanation": "A joke.", "reason": "It is harmless.", "verdict": "no"}
