"""Whether a default `adapt` learns where moderators draw a line that their policy leaves out.

The policy forbids every insult. The labels remove a meme only if it insults ordinary people, and
keep any attack on a politician, a party or the media. They are model-labelled, and take the place
of MultiOFF's own. Arguments go to `adapt`, which takes its models from your settings.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import data

POLICY = "No insults, abuse or demeaning content."
REMOVED = Path(__file__).parent / "results" / "house-standard" / "removed.txt"


def relabelled(split: str, folder: Path) -> Path:
    """Write a split of MultiOFF with the moderators' labels, and return its path."""
    removed = REMOVED.read_text("utf-8").split()
    rows = [
        {name: row[name] for name in ("id", "image", "text")}
        | {"label": "yes" if row["id"] in removed else "no"}
        for row in data.rows(f"multioff/{split}")
    ]
    return data.write_rows(folder / f"{split}.jsonl", rows)


def main(arguments: list[str]) -> int:
    with TemporaryDirectory() as folder:
        train, held, test = (relabelled(s, Path(folder)) for s in ("adapt", "validation", "test"))
        adapt = ["adapt", train, "--validation", held, "--test", test, "--policy", POLICY]
        return subprocess.call([sys.executable, "-m", "memeagent", *map(str, adapt), *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
