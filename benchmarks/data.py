"""Where the benchmarks find real memes, which are not part of the repository."""

import json
import os
import sys
from pathlib import Path
from typing import Any


def folder() -> Path:
    path = os.environ.get("MEMEAGENT_TEST_DATA")
    if not path or not Path(path).is_dir():
        print("Skipped: set MEMEAGENT_TEST_DATA to the folder of real memes.", file=sys.stderr)
        raise SystemExit(0)
    return Path(path).resolve()


def rows(split: str) -> list[dict[str, Any]]:
    """The rows of a split such as `memeintent/test`, each `image` made a full path."""
    path = folder() / f"{split}.jsonl"
    found = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    return [row | {"image": path.parent / row["image"]} if "image" in row else row for row in found]
