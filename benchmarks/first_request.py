"""What the first request holds, and whom the agent names when the library lacks a character.

`requests` calls no model. `answers` uses the model that MEMEAGENT_* variables or memeagent.toml
name, keeps each answer in --out, and resumes. Both take the memes that show one character.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from langchain_core.language_models import FakeListChatModel

import memeagent
from benchmarks import data
from benchmarks.likeness import SETS, entities, reduced
from tooling.library import Library, add_sources

Json = dict[str, Any]


class Listener(FakeListChatModel):
    """A model that answers at once, and keeps the text of the user's message."""

    responses: list[str] = ["Heard."]  # noqa: RUF012
    heard: str = ""

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _call(self, messages: Any, *args: Any, **options: Any) -> str:
        self.heard = messages[-1].text
        return self.responses[0]


def single(name: str, split: str) -> list[Json]:
    return [row for row in data.rows(f"{name}/{split}") if len(row["entities"]) == 1]


def first_request(row: Json, library: Library) -> str:
    listener = Listener()
    memeagent.explain(row["image"], model=listener, library=library.folder, offline=True)
    return listener.heard


def holds(text: str, keys: list[list[str]]) -> bool:
    return any(key.casefold() in text.casefold() for key in keys[0])


def names_in(text: str, library: Library) -> list[str]:
    titles = {entry.title for entry in library.entries()}
    return sorted(title for title in titles if re.search(rf"\b{re.escape(title)}\b", text))


def requests(split: str, libraries: dict[str, Library]) -> None:
    print("| Set | Memes | Name and fact | Names someone, without the character |")
    print("|---|--:|--:|--:|")
    counts = {}
    for name, library in libraries.items():
        rows, right, wrong = single(name, split), 0, 0
        for row in rows:
            text = first_request(row, library)
            right += holds(text, row["name_keys"]) and holds(text, row["fact_keys"])
            with reduced(library, entities(library) - set(row["entities"])) as less:
                wrong += "(library;" in first_request(row, less)
        counts[name] = len(rows), right, wrong
        show(name, *counts[name])
    show("All", *map(sum, zip(*counts.values(), strict=True)))


def show(name: str, memes: int, right: int, wrong: int) -> None:
    shares = (f"{count} ({count / memes:.1%})" for count in (right, wrong))
    print(f"| {name} | {memes} | {' | '.join(shares)} |", flush=True)


def answers(rows: list[Json], library: Library, out: Path) -> Iterator[Json]:
    """Yield each meme's answer without its character in the library, from `out` if it is there."""
    lines = out.read_text(encoding="utf-8").splitlines() if out.exists() else []
    saved = {one["id"]: one for one in map(json.loads, lines)}
    for row in rows:
        if row["id"] not in saved:
            with reduced(library, entities(library) - set(row["entities"])) as less:
                try:
                    answer = memeagent.explain(row["image"], library=less.folder).model_dump()
                except memeagent.CallFailed as error:
                    answer = {"error": str(error)}
            saved[row["id"]] = {"id": row["id"], "caption": row["text"], **answer}
            with out.open("a", encoding="utf-8") as file:
                file.write(json.dumps(saved[row["id"]]) + "\n")
        yield saved[row["id"]]


def strangers(rows: list[Json], library: Library, out: Path) -> None:
    answered = named = 0
    for one in answers(rows, library, out):
        if "error" in one:
            print(f"{one['id']} failed: {one['error']}", flush=True)
            continue
        said = "\n".join([one["summary"], one["explanation"], *one["entities"]])
        names = set(names_in(said, library)) - set(names_in(one["caption"], library))
        answered, named = answered + 1, named + bool(names)
        print(f"{one['id']}: {', '.join(sorted(names)) or 'nobody'}", flush=True)
    print(f"\n{named} of {answered} answers name a character of the library.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("requests", "answers"))
    parser.add_argument("--split", choices=("adapt", "validation", "test"), default="test")
    parser.add_argument("--libraries", type=Path, help="where to keep them between runs")
    parser.add_argument("--limit", type=int, default=40, help="villagers memes to answer")
    parser.add_argument("--out", type=Path, default=Path("strangers.jsonl"))
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = given.libraries or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        libraries = {}
        for name in SETS if given.part == "requests" else ("villagers",):
            library = libraries[name] = stack.enter_context(Library(folder / name, create=True))
            if not len(library):
                add_sources(library, [str(data.folder() / name / "library" / "entries.jsonl")])
        if given.part == "requests":
            return requests(given.split, libraries)
        rows = single("villagers", given.split)[: given.limit]
        return strangers(rows, libraries["villagers"], given.out)


if __name__ == "__main__":
    main()
