"""Tables that are saved in several numbered files, as Hugging Face saves a split."""

import glob
import os
import re
from pathlib import Path

_SHARD = re.compile(
    r"(?P<name>.+)-\d+-of-\d+(-[0-9a-f]+)?\.\w+|(?P<folder>.+)/\d{4}\.parquet", re.DOTALL
)


def split_name(file: str) -> str:
    """Return what the shards of a table have in common, or else the file's own name.

    `data/train-00000-of-00002.parquet` gives `data/train`, and `train/0000.parquet` gives `train`.
    """
    shard = _SHARD.fullmatch(file)
    return shard["name"] or shard["folder"] if shard else file


def all_shards(shard: Path) -> Path:
    """Return a pattern that stands for this shard and the others of its table."""
    start = re.sub(r"\d+-of-\d+(-[0-9a-f]+)?$|^\d+$", "", shard.stem)
    return shard.with_name(f"{start}*{shard.suffix}")


def shards_of(path: Path) -> list[Path]:
    """Return the files that a pattern such as `train-*.parquet` stands for, or else the path."""
    start, star, end = path.name.partition("*")
    if not star or os.path.lexists(path):
        return [path]
    return sorted(path.parent.glob(f"{glob.escape(start)}[0-9]*{glob.escape(end)}")) or [path]
