"""The default embedded model on real memes: does it answer, and with the right source?"""

import argparse
import asyncio
from pathlib import Path

from benchmarks.data import library, rows
from memeagent.agent.policies.assisted import echo
from memeagent.api import explain_picture
from memeagent.batch.running import Batch, Failure, Recipe
from memeagent.datasets.inputs import load
from memeagent.datasets.posts import Post
from memeagent.settings import load_settings
from tooling.vision.ocr import read_words


async def measure(folder: Path, split: str, count: int, model: str | None) -> None:
    memes = {str(row["image"]): row for row in rows(f"templates/{split}")[:count]}
    answered = right = echoes = 0
    settings = load_settings(library=folder, offline=True, model=model)
    async with Batch(settings, Recipe(explain_picture)) as batch:
        async for result in batch.each(map(Post, memes)):
            template = memes[result.image]["template"]
            if isinstance(result, Failure):
                print(f"{template}: ERROR {result.error}")
                continue
            found = template in [source.id for source in result.sources]
            answered, right = answered + 1, right + found
            echoes += echo(result.explanation, read_words(load(Path(result.image)))) > 0.5
            print(
                f"{template} ({'found' if found else 'MISSED'}): {result.explanation}", flush=True
            )
    print(f"\nAnswered {answered} of {len(memes)}. The right template is a source of {right}.")
    print(f"Answers that are mostly the caption's words: {echoes}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, help="a library built from data/library")
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--model")
    given = parser.parse_args()
    with library(given.library) as folder:
        asyncio.run(measure(folder, given.split, given.count, given.model))


if __name__ == "__main__":
    main()
