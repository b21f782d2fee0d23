"""`eval --task`: scoring rulings against labels."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from guides.format import Guides, to_files
from guides.run.attempts import attempt
from guides.run.folder import digest
from memeagent.agent.agent import open_agent
from memeagent.agent.job import Job
from memeagent.batch.memes import work_through
from memeagent.datasets import Meme
from memeagent.datasets.inputs import load
from memeagent.detection.detector import STATUS_AFTER, Detector
from memeagent.detection.labelled import read_labelled
from memeagent.detection.policies import label_of
from memeagent.evaluation.explanations import Conditions, checksum_of
from memeagent.evaluation.figures import verdict_figures
from memeagent.evaluation.judges.labels import LabelJudge
from memeagent.evaluation.method_agent import MethodAgent
from memeagent.evaluation.seen import Marks, report_apart, warn_of_seen
from memeagent.settings import Settings
from memeagent.starting_guides import load_guides
from tooling.hub_datasets import Hub, as_written
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example

Json = dict[str, Any]


@dataclass(frozen=True)
class Side:
    """Guides to rule under, and what the rows call them. None is the starting guides."""

    guides: Guides | None = None
    name: str = "the starting guides"


async def evaluate(
    settings: Settings,
    data: Path,
    detector: Detector,
    limit: int | None = None,
    progress: Progress = quietly,
    sides: Sequence[Side] = (Side(),),
) -> tuple[Json, list[Json]]:
    """Return what `eval --task --json` prints, and the rows behind it.

    With a second side, each meme is ruled on under that too, for a paired difference.
    """
    policy, judge = detector.policy, LabelJudge(detector.policy)
    memes = read_labelled(data, settings.column, policy, limit, Hub(settings.offline, progress))
    await detector.prepare(settings)
    marks = Marks.of_guides(*(side.guides for side in sides))
    seen = await asyncio.to_thread(
        lambda: [marks.has_picture(partial(load, meme.image)) for meme in memes]
    )
    warn_of_seen(seen)
    checksums = await asyncio.to_thread(lambda: [checksum_of(meme.image) for meme in memes])

    async def rule_on(meme: Meme, job: Job) -> Json:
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
        return found.model_dump(mode="json", exclude={"image", "usage"}) | {
            "correct": None if tried.total is None else tried.total > 0,
            "steps": [s.model_dump(mode="json") for s in tried.trace.steps] if tried.trace else [],
        }

    async def score(meme: Meme, job: Job) -> list[Json]:
        found = [await rule_on(meme, job)]
        for side in sides[1:]:
            with scope("against"):
                found.append(await rule_on(meme, _under(side.guides, job)))
        return found

    async with open_agent(settings, sides[0].guides, task=policy.name) as agent:
        inputs = digest([to_files(agent.guides), [meme.model_dump_json() for meme in memes]])
        facts = {"policy": policy, "method": detector.method, "inputs": inputs}
        for side in sides[1:]:
            facts["against"] = digest(side.guides and to_files(side.guides))
        results, spent = await work_through(
            agent,
            memes,
            score,
            facts,
            progress,
            is_final=lambda found: all(row["correct"] is not None for row in found),
        )
    conditions = Conditions(
        model=spent["model"], method=detector.method, data=as_written(data), judges=[judge.name]
    )
    rows = []
    for meme, sha256, result in zip(memes, checksums, results, strict=True):
        found = [_failed(str(result))] * len(sides) if isinstance(result, CallFailed) else result
        first, *others = (
            {"id": meme.id, "expected": label_of(meme, policy), **row}
            | {"image": str(meme.image.absolute()), "sha256": sha256}
            | {"conditions": conditions.model_dump() | {"guides": side.name}}
            for row, side in zip(found, sides, strict=True)
        )
        rows.append(first | {"against": others[0] if others else None})
    figures = partial(verdict_figures, paired=len(sides) > 1)
    summary = {
        **figures(rows),
        **report_apart(rows, seen, figures),
        "task": policy.name,
        "method": detector.method,
        "calls_per_meme": round(spent["usage"]["calls"] / len(rows) / len(sides), 2),
        **spent,
    }
    return summary, rows


def _under(guides: Guides | None, job: Job) -> Job:
    """Return the job as it would be in an evaluation of these guides alone."""
    agent = replace(job.agent, guides=guides or load_guides(), has_own_guides=bool(guides))
    return replace(job, agent=agent, guides=agent.guides)


def _failed(reason: str) -> Json:
    return {"status": "failed", "label": None, "reason": reason, "correct": None}
