"""Query-Retrieve-Conclude against memory, and every detection method, on real memes.

It uses the configured agent: the embedded model, or an endpoint set by MEMEAGENT_* variables or
memeagent.toml. A count of 0 takes the whole split.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.data import library, rows, write_rows
from memeagent.detection.detector import METHODS, Detector
from memeagent.detection.labelled import build_patterns
from memeagent.detection.policies import choose_policy
from memeagent.evaluation import explanations, verdicts
from memeagent.settings import Settings, load_settings


def balanced(split: str, count: int) -> list[dict[str, Any]]:
    """Return the first memes of each class, in equal numbers."""
    memes = rows(f"multioff/{split}")
    classes = [[m for m in memes if m["label"] == name] for name in ("offensive", "non-offensive")]
    return [meme for each in classes for meme in each[: count // 2]] if count else memes


def figure(report: dict[str, Any], name: str) -> str:
    if name not in report["scores"]:
        return "–"
    return "{:.2f} [{:.2f}, {:.2f}]".format(report["scores"][name], *report["interval"][name])


async def recall(settings: Settings, given: argparse.Namespace, scratch: Path) -> None:
    memes = [row for row in rows("memeintent/test") if row["background"]]
    data = write_rows(
        scratch / "recall.jsonl", memes[: 10 if given.count is None else given.count or None]
    )
    print("| Method | Scored | Evidence recall | ROUGE-L | Statements a meme | Calls a meme |")
    print("|---|--:|--:|--:|--:|--:|")
    for method in given.methods or ("background", "qrc"):
        request = explanations.EvalOptions(data, method, metrics=["evidence-recall"])
        summary, results = await explanations.evaluate(settings, request)
        found, count = summary["metrics"], summary["n"]
        print(
            f"| {method} | {count - found['unscored']}/{count} "
            f"| {figure(found, 'evidence_recall')} | {figure(found, 'rouge_l')} "
            f"| {sum(len(row['background']) for row in results) / count:.1f} "
            f"| {summary['usage']['calls'] / count:.1f} |",
            flush=True,
        )
    judge = f"{summary['judge']} (a proxy)" if summary["proxy"] else summary["judge"]
    print(f"\nModel: {summary['model']}. Judge: {judge}.")


async def detection(settings: Settings, given: argparse.Namespace, scratch: Path) -> None:
    policy = choose_policy("offensiveness", None)
    data = write_rows(
        scratch / "test.jsonl", balanced("test", 16 if given.count is None else given.count)
    )
    base = write_rows(scratch / "base.jsonl", balanced("adapt", given.base))
    print("| Method | Decided | Called offensive | Accuracy | Macro-F1 | Calls a meme |")
    print("|---|--:|--:|--:|--:|--:|")
    for method in given.methods or METHODS:
        patterns = scratch / "patterns" if method == "patmd" else None
        if patterns:
            await build_patterns(settings, base, patterns, policy)
        detector = Detector(
            settings, policy.task, None, method, patterns, base if method == "mind" else None
        )
        summary, results = await verdicts.evaluate(settings, data, detector)
        print(
            f"| {method} | {summary['n'] - summary['unscored']}/{summary['n']} "
            f"| {sum(row['label'] == 1 for row in results)} | {figure(summary, 'accuracy')} "
            f"| {figure(summary, 'macro_f1')} | {summary['calls_per_meme']:.1f} |",
            flush=True,
        )
    print(f"\nModel: {summary['model']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("recall", "detection"))
    parser.add_argument("--count", type=int, help="test memes: 10 for recall, 16 for detection")
    parser.add_argument("--base", type=int, default=20, help="memes in the pattern base and pool")
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--library", type=Path, help="a library built from data/library")
    parser.add_argument("--model")
    given = parser.parse_args()
    measure = recall if given.measure == "recall" else detection
    with library(given.library) as built, tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(load_settings(library=built, model=given.model), given, Path(scratch)))


if __name__ == "__main__":
    main()
