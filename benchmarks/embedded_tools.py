"""The embedded model with and without tools, beside repeating the caption. Scores are a proxy."""

import argparse
import asyncio
from pathlib import Path
from statistics import fmean

from benchmarks.data import folder, library, rows
from memeagent.evaluation.explanations import Request, evaluate
from memeagent.intervals import interval
from memeagent.settings import load_settings
from tooling.embedders import sentence_encoder

METHODS = {"Repeating the caption": "caption", "No tools": "direct", "Tools": "agent"}


def figure(values: list[float]) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(fmean(values), *interval(values))


async def measure(built: Path, split: str, count: int, model: str | None) -> None:
    settings = load_settings(library=built, offline=True, model=model)
    references = {row["id"]: row["reference"] for row in rows(f"memeintent/{split}")}
    data = folder() / "memeintent" / f"{split}.jsonl"
    points = {}
    print("| Method | Scored | Proxy points of 15 | Plain cosine |\n|---|--:|--:|--:|")
    for label, method in METHODS.items():
        summary, results = await evaluate(settings, Request(data, method, limit=count))
        scored = [row for row in results if row.scores]
        points[method] = {row.id: row.scores["similarity"]["total"] for row in scored}
        pairs = [sentence_encoder().embed([r.explanation or "", references[r.id]]) for r in scored]
        cosines = figure([float(ours @ theirs) for ours, theirs in pairs])
        scores = figure(list(points[method].values()))
        print(f"| {label} | {len(scored)}/{len(results)} | {scores} | {cosines} |", flush=True)
    both = points["agent"].keys() & points["direct"].keys()
    gains = [points["agent"][id] - points["direct"][id] for id in sorted(both)]
    print(f"\nTools less no tools, paired: {figure(gains)}.")
    print(f"The score differs on {sum(map(bool, gains))} memes. Model: {summary['model']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, help="a library built from data/library")
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--model")
    given = parser.parse_args()
    with library(given.library) as built:
        asyncio.run(measure(built, given.split, given.count, given.model))


if __name__ == "__main__":
    main()
