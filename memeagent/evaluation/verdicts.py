"""`eval --task`: scoring rulings against labels."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from guides.format import Guides, to_files
from guides.run.attempts import attempt
from guides.run.folder import digest
from memeagent.agent.agent import open_agent
from memeagent.agent.job import Job
from memeagent.batch.memes import work_through
from memeagent.datasets import Meme
from memeagent.detection.detector import STATUS_AFTER, Detector
from memeagent.detection.labelled import read_labelled
from memeagent.detection.policies import label_of
from memeagent.evaluation.judges.labels import LabelJudge
from memeagent.evaluation.method_agent import MethodAgent
from memeagent.intervals import classification
from memeagent.settings import Settings
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.traces import Example

Json = dict[str, Any]


async def evaluate(
    settings: Settings,
    data: Path,
    detector: Detector,
    limit: int | None = None,
    progress: Progress = quietly,
    guides: Guides | None = None,
) -> tuple[Json, list[Json]]:
    """Return what `eval --task --json` prints, and the rows behind it."""
    policy, judge = detector.policy, LabelJudge(detector.policy)
    memes = read_labelled(data, settings.column, policy, limit)
    await detector.prepare(settings)

    async def score(meme: Meme, job: Job) -> Json:
        example = Example(task=job.task, reference=judge.reference(meme))
        tried = await attempt(
            MethodAgent({meme.id: job}, detector.rollout), judge, example, job.guides
        )
        reason = (tried.failure or "").partition(": ")[2]
        if tried.trace and tried.trace.answer:
            found = detector.detection(job, tried.trace)
        elif status := STATUS_AFTER.get(tried.failure_kind or ""):
            found = detector.result(job, status=status, reason=reason)
        else:
            return _failed(reason)
        correct = None if tried.total is None else tried.total > 0
        return found.model_dump(mode="json", exclude={"image", "usage"}) | {"correct": correct}

    async with open_agent(settings, guides, task=policy.name) as agent:
        inputs = digest([to_files(agent.guides), [meme.model_dump_json() for meme in memes]])
        facts = {"policy": policy, "method": detector.method, "inputs": inputs}
        results, spent = await work_through(
            agent, memes, score, facts, progress, is_final=lambda row: row["correct"] is not None
        )
    rows = [
        {"id": meme.id, "expected": label_of(meme, policy)}
        | (_failed(str(result)) if isinstance(result, CallFailed) else result)
        for meme, result in zip(memes, results, strict=True)
    ]
    summary = {
        **_figures(rows),
        "task": policy.name,
        "method": detector.method,
        "calls_per_meme": round(spent["usage"]["calls"] / len(rows), 2),
        **spent,
    }
    return summary, rows


def _failed(reason: str) -> Json:
    return {"status": "failed", "label": None, "reason": reason, "correct": None}


def _figures(rows: list[Json]) -> Json:
    """Return accuracy and F1, in which an unreadable ruling counts as the wrong label."""
    scored = [row for row in rows if row["correct"] is not None]
    tables = np.zeros((len(scored), 2, 2), dtype=np.int64)
    for table, row in zip(tables, scored, strict=True):
        expected = row["expected"]
        table[expected, expected if row["correct"] else 1 - expected] = 1
    left_out = Counter(row["status"] for row in rows if row["correct"] is None)
    return {
        "n": len(rows),
        "unscored": len(rows) - len(scored),
        **classification(tables),
        **{status: left_out[status] for status in ("undecided", "refused", "failed")},
        "unreadable": sum(1 for row in scored if row["label"] is None),
    }
