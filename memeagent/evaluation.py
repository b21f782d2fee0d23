"""`eval`: scoring explanations against references."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from PIL import Image

from guides.harness import Progress
from guides.runs import digest
from guides.text import Guides, to_files
from memeagent import demonstrations
from memeagent.answers import parse_answer
from memeagent.datasets import Meme
from memeagent.explainer import default_concurrency, open_explainer
from memeagent.methods.explaining import METHODS, Method
from memeagent.methods.job import Job
from memeagent.methods.qrc import BACKGROUNDS
from memeagent.models.roles import KEYS
from memeagent.resuming import resumable
from memeagent.scoring import keys, metrics, setup
from memeagent.scoring.intervals import summarise
from memeagent.scoring.references import full_reference
from memeagent.settings import Settings
from memeagent.starting import load_guides
from tooling.errors import require
from tracebuilder.concurrency import in_order
from tracebuilder.errors import CallFailed, SetupError
from tracebuilder.journal import place
from tracebuilder.records import Example, Judge, Trace

log = logging.getLogger(__name__)

METRICS = ("evidence-recall", "bertscore", "clipscore")
STARTING = "start"
"""Names the packaged guides where a folder is expected."""


async def _caption(job: Job) -> Trace:
    return Trace(answer=job.subject.task.words or "(no words)")


_METHODS: dict[str, Method] = {
    **METHODS,
    "react": METHODS["agent"],
    "icl": METHODS["agent"],
    "caption": _caption,
}


@dataclass(frozen=True)
class Request:
    data: Path
    method: str = "agent"
    judges: Sequence[str] = ()
    against: str | None = None
    """Other guides to run as well, for a paired difference."""
    demonstrations: Path | None = None
    limit: int | None = None
    withhold_answers: bool = True
    metrics: Sequence[str] = ()
    """Beside ROUGE-L, and evidence recall for the methods that state a background."""


@dataclass
class Row:
    """One meme under one set of guides."""

    id: str
    explanation: str | None = None
    tool_calls: int = 0
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By judge. A judge that could not score it is missing."""
    background: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


async def evaluate(
    settings: Settings, request: Request, progress: Progress | None = None
) -> tuple[dict[str, Any], list[Row]]:
    """What `eval --json` prints, and the rows behind it."""
    if request.method not in _METHODS:
        raise SetupError(
            f"There is no method {request.method!r}. Choose from: {', '.join(_METHODS)}."
        )
    if (request.method == "icl") != bool(request.demonstrations):
        raise SetupError("--method icl and --demonstrations go together. Give both or neither.")
    if odd := set(request.metrics) - set(METRICS):
        raise SetupError(f"There is no metric {odd.pop()!r}. Choose from: {', '.join(METRICS)}.")
    shown = demonstrations.read(request.demonstrations) if request.demonstrations else []
    if "bertscore" in request.metrics:
        require("local", "BERTScore", "torch", "transformers")
    keyed = KEYS in request.judges if request.judges else settings.judge_model == KEYS
    memes = setup.read_memes(request.data, keyed=keyed)
    memes = demonstrations.unseen(memes, shown)[: request.limit]
    arms = [load_guides(settings.guides)]
    if request.against:
        arms.append(load_guides(None if request.against == STARTING else request.against))
    async with open_explainer(settings, arms[0]) as explainer:
        if shown and explainer.is_assisted:
            raise SetupError("This embedded model cannot use demonstrations. Give --base-url.")
        if "clipscore" in request.metrics:
            model_for_clip = metrics.clip_model(explainer.sources.library)
            await asyncio.to_thread(model_for_clip.embed_pictures, [Image.new("RGB", (32, 32))])
        roles = explainer.roles
        choices = [await roles.choose("judge", name) for name in dict.fromkeys(request.judges)]
        choices = choices or [await roles.choice("judge")]
        models = {c.name: await setup.grader(explainer, c, "judge") for c in choices}
        if any(choice.proxy for choice in choices):
            setup.warn_about_proxy(memes)
        facts = {
            "model": explainer.choice.name,
            "method": request.method,
            "judges": list(models),
            "withhold_answers": request.withhold_answers,
            "inputs": digest(
                [[*map(to_files, arms)], [m.model_dump_json() for m in (*memes, *shown)]]
            ),
            **setup.search_facts(explainer),
        }
        with resumable(settings, facts) as meter:
            model, pictures = meter.model("agent", explainer.model), setup.picture_cache()
            judges = {
                c.name: setup.judge_with(c, models[c.name], memes, meter, f"judge {c.name}")
                for c in choices
            }
            before = demonstrations.as_messages(shown)
            reader = next((name for name in models if name != KEYS), KEYS)
            first = models[reader]
            recall_judge = meter.model(f"judge {reader}", first) if first else None

            async def score(meme: Meme) -> list[Row]:
                subject = await setup.subject_of(
                    explainer, meme, pictures, withhold_answers=request.withhold_answers
                )

                async def under(number: int, guides: Guides) -> Row:
                    job = Job(
                        explainer, model, subject, guides, meter.journal, demonstrations=before
                    )
                    with place(f"{meme.id}/guides {number}", example=meme.id):
                        row = await _score(job, _METHODS[request.method], meme, judges)
                        if row.explanation and not number:
                            await _measure(job, request, meme, row, recall_judge)
                        return row

                return [await under(*arm) for arm in enumerate(arms)]

            results: list[list[Row]] = []
            async with in_order(score, memes, limit=default_concurrency(settings)) as scored:
                async for rows in scored:
                    results.append(rows)
                    if progress:
                        progress("Scoring", len(results), len(memes))
    by_judge = [
        {"judge": choice.name, "proxy": choice.proxy, **_report(memes, results, choice.name)}
        for choice in choices
    ]
    rows = [arm_rows[0] for arm_rows in results]
    if choices[0].by_keys and not first and any("evidence_recall" in r.metrics for r in rows):
        log.warning("Keys cannot measure evidence recall, so the similarity proxy did.")
    summary = {
        **by_judge[0],
        **next(({"keys": report["keys"]} for report in by_judge if "keys" in report), {}),
        "other_judges": by_judge[1:],
        "metrics": summarise([row.metrics or None for row in rows]),
        "method": request.method,
        "model": explainer.choice.name,
        "failures": dict(Counter(f.partition(":")[0] for row in rows for f in row.failures)),
        "tool_calls_per_meme": round(sum(row.tool_calls for row in rows) / len(rows), 2),
        "usage": meter.budget.total.model_dump(),
    }
    return summary, rows


async def _score(job: Job, method: Method, meme: Meme, judges: dict[str, Judge]) -> Row:
    row = Row(meme.id)
    try:
        trace = await method(job)
        answer = parse_answer(trace.answer)
    except CallFailed as error:
        row.failures.append(error.note)
        return row
    row.explanation, row.background = answer.explanation, answer.background
    row.tool_calls = len(trace.steps)
    example = Example(task=job.subject.task, reference=full_reference(meme))
    for name, judge in judges.items():
        try:
            verdict = await judge(example, row.explanation)
            parts = verdict.scores if len(verdict.scores) > 1 else {}
            row.scores[name] = {**parts, "total": verdict.total}
        except CallFailed as error:
            row.failures.append(error.note)
    return row


async def _measure(
    job: Job, request: Request, meme: Meme, row: Row, judge: BaseChatModel | None
) -> None:
    text, found = row.explanation or "", row.metrics
    found["rouge_l"] = metrics.rouge(text, meme.references)
    if "bertscore" in request.metrics:
        found["bertscore"] = await asyncio.to_thread(metrics.bertscore, text, meme.references)
    if "clipscore" in request.metrics:
        model = metrics.clip_model(job.explainer.sources.library)
        picture = job.subject.bench.load()
        found["clipscore"] = await asyncio.to_thread(metrics.clipscore, model, picture, text)
    states_background = request.method in BACKGROUNDS
    if meme.background and (states_background or "evidence-recall" in request.metrics):
        output = row.background if states_background else [text]
        try:
            found["evidence_recall"] = await metrics.evidence_recall(judge, meme.background, output)
        except CallFailed as error:
            row.failures.append(error.note)


def _report(memes: Sequence[Meme], results: Sequence[list[Row]], judge: str) -> dict[str, Any]:
    scores = [rows[0].scores.get(judge) for rows in results]
    figures = keys.summarise if judge == KEYS else summarise
    report = figures(scores)
    for aspect in ("language", "category"):
        values = [getattr(meme, aspect) for meme in memes]
        report[f"by_{aspect}"] = {
            value: figures([row for row, own in zip(scores, values, strict=True) if own == value])
            for value in sorted(set(values) - {""})
        }
    if len(results[0]) > 1:
        others = [rows[1].scores.get(judge) for rows in results]
        report["against"] = figures(others)
        report["difference"] = figures(
            [
                {part: ours[part] - theirs[part] for part in ours} if ours and theirs else None
                for ours, theirs in zip(scores, others, strict=True)
            ]
        )
    return report
