"""Work over labelled memes: `eval --task` and `patterns build`."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from guides.format import to_files
from guides.run.folder import digest
from memeagent.datasets import Meme
from memeagent.detection import patterns
from memeagent.detection.detector import Detection, Detector
from memeagent.detection.policies import Policy, label_of
from memeagent.evaluation.memes import read_memes, work_through
from memeagent.explanation.agent import Job
from memeagent.explanation.explainer import open_explainer
from memeagent.intervals import classification
from memeagent.settings import Settings
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import CallFailed, SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.meter import Meter

log = logging.getLogger(__name__)

Result = TypeVar("Result")


async def _over(
    settings: Settings,
    memes: Sequence[Meme],
    work: Callable[[Job, Meme], Awaitable[Result]],
    policy: Policy,
    method: str,
    progress: Progress,
) -> tuple[list[Result | CallFailed], dict[str, Any]]:
    async def one(meme: Meme, job: Job, meter: Meter) -> Result:
        with scope(meme.id, example=meme.id):
            return await work(job, meme)

    def is_scored(result: Result) -> bool:
        return not isinstance(result, Detection) or result.status == "decided"

    async with open_explainer(settings, task=policy.name) as explainer:
        inputs = digest([to_files(explainer.guides), [meme.model_dump_json() for meme in memes]])
        config = {"policy": policy, "method": method, "inputs": inputs}
        return await work_through(explainer, memes, one, config, progress, is_scored)


async def evaluate(
    settings: Settings,
    data: Path,
    detector: Detector,
    limit: int | None = None,
    progress: Progress = quietly,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What `eval --task --json` prints, and the rows behind it. Only decided memes are scored."""
    policy = detector.policy
    memes = read_memes(data, settings.column, limit, policy=policy)
    await detector.prepare(settings)
    results, spent = await _over(
        settings, memes, lambda job, _: detector.rule_on(job), policy, detector.method, progress
    )
    rows: list[dict[str, Any]] = [
        {"id": meme.id, "expected": label_of(meme, policy)}
        | (
            result.model_dump(mode="json", exclude={"image", "usage"})
            if isinstance(result, Detection)
            else {"status": "failed", "label": None, "reason": str(result)}
        )
        for meme, result in zip(memes, results, strict=True)
    ]
    counts = Counter(row["status"] for row in rows)
    tables = np.zeros((counts["decided"], 2, 2), dtype=np.int64)
    for table, row in zip(tables, (r for r in rows if r["status"] == "decided"), strict=True):
        table[row["expected"], row["label"]] = 1
    summary = {
        "n": len(rows),
        "unscored": len(rows) - counts["decided"],
        **classification(tables),
        **{status: counts[status] for status in ("undecided", "refused", "failed")},
        "task": policy.name,
        "method": detector.method,
        "calls_per_meme": round(spent["usage"]["calls"] / len(rows), 2),
        **spent,
    }
    return summary, rows


async def build_patterns(
    settings: Settings,
    data: Path,
    out: Path,
    policy: Policy,
    limit: int | None = None,
    progress: Progress = quietly,
) -> dict[str, Any]:
    if out.is_file() or (out / patterns.FILE).exists():
        raise SetupError(f"{out} is a file or already holds patterns. Give a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    memes = read_memes(data, settings.column, limit, policy=policy)
    results, spent = await _over(
        settings,
        memes,
        lambda job, meme: patterns.draw_pattern(
            job, policy, label_of(meme, policy) or 0, meme.note
        ),
        policy,
        "patterns build",
        progress,
    )
    for meme, result in zip(memes, results, strict=True):
        if isinstance(result, CallFailed):
            log.warning("No pattern from %s: %s", meme.where, result)
    if not (drawn := [result for result in results if isinstance(result, patterns.Pattern)]):
        raise CallFailed("No pattern could be drawn. The warnings above say why.")
    patterns.PatternBase(policy, drawn).save(out, spent["model"])
    mistakes = sum(pattern.made for pattern in drawn)
    return {
        "patterns": len(drawn),
        "mistakes": mistakes,
        "skipped": len(memes) - len(drawn),
        **spent,
    }
