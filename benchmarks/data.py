"""Where the benchmarks find real memes, which are not part of the repository."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def folder() -> Path:
    path = os.environ.get("MEMEAGENT_TEST_DATA")
    if not path or not Path(path).is_dir():
        print("Skipped: set MEMEAGENT_TEST_DATA to the folder of real memes.", file=sys.stderr)
        raise SystemExit(0)
    return Path(path).resolve()


def rows(split: str) -> list[dict[str, Any]]:
    """Return the rows of a split such as `memeintent/test`, with each `image` as a full path."""
    path = folder() / f"{split}.jsonl"
    found = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    return [row | {"image": path.parent / row["image"]} if "image" in row else row for row in found]


def write_rows(path: Path, chosen: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in chosen), "utf-8")
    return path


@contextmanager
def library(built: Path | None) -> Iterator[Path]:
    """Yield the library given, or else one built from `library/entries.jsonl` for this run."""
    from tooling.library import Library, add_sources

    if built:
        yield built
        return
    with tempfile.TemporaryDirectory() as scratch:
        with Library(scratch, create=True) as new:
            add_sources(new, [str(folder() / "library" / "entries.jsonl")])
        yield Path(scratch)
