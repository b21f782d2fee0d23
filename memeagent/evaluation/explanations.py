"""`eval`: scoring explanations against references."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from PIL import Image
from pydantic import BaseModel, FiniteFloat

from guides.format import to_files
from guides.run.folder import digest
from memeagent.datasets import Meme
from memeagent.evaluation import demonstrations, metrics
from memeagent.evaluation.judges import Grader, summarise_keys, warn_about_proxy
from memeagent.evaluation.memes import read_memes, work_through
from memeagent.evaluation.references import full_reference
from memeagent.explanation.agent import Job
from memeagent.explanation.answers import parse_answer
from memeagent.explanation.explainer import open_explainer
from memeagent.explanation.methods import METHODS, Method, method_named
from memeagent.explanation.qrc import BACKGROUNDS
from memeagent.intervals import summarise
from memeagent.models.roles import KEYS
from memeagent.settings import Settings
from memeagent.starting_guides import load_guides
from tooling.hub import require
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import CallFailed, SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example, Judge, Step, Trace

log = logging.getLogger(__name__)

METRICS = ("evidence-recall", "bertscore", "clipscore")
STARTING = "start"
"""Names the packaged guides where a folder is expected."""

Parts = dict[str, float] | None
"""One judge's scores for one meme."""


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


class Scored(BaseModel):
    """One meme under one set of guides."""

    id: str
    explanation: str | None = None
    tool_calls: int = 0
    scores: dict[str, dict[str, FiniteFloat]] = {}
    """By judge. A judge that could not score it is missing."""
    background: list[str] = []
    metrics: dict[str, float] = {}
    failures: list[str] = []
    image: Path | None = None
    reference: str = ""
    feedback: dict[str, str] = {}
    """By judge."""
    steps: list[Step] = []
    against: "Scored | None" = None
    """The same meme under the other guides."""


async def evaluate(
    settings: Settings, request: Request, progress: Progress = quietly
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What `eval --json` prints, and the rows behind it."""
    method = method_named(request.method, _METHODS)
    if (request.method == "icl") != bool(request.demonstrations):
        raise SetupError("--method icl and --demonstrations go together. Give both or neither.")
    if odd := set(request.metrics) - set(METRICS):
        raise SetupError(f"There is no metric {odd.pop()!r}. Choose from: {', '.join(METRICS)}.")
    shown = demonstrations.read(request.demonstrations) if request.demonstrations else []
    before = demonstrations.as_messages(shown)
    if "bertscore" in request.metrics:
        require("local", "BERTScore", "torch", "transformers")
    names: list[str | None] = [*dict.fromkeys(request.judges)]
    names = names or [settings.of("judge").model]
    enough = None if shown else request.limit
    memes = read_memes(request.data, settings.column, enough, keyed=KEYS in names)
    memes = demonstrations.unseen(memes, shown)[: request.limit]
    arms = [load_guides(settings.guides)]
    if request.against:
        arms.append(load_guides(None if request.against == STARTING else request.against))

    async def score(meme: Meme, job: Job, meter: Meter) -> Scored:
        judges = {name: g.judge([meme], meter, f"judge {name}") for name, g in graders.items()}
        model = reader.model and meter.model(f"judge {reader.choice.name}", reader.model)
        rows = []
        for number, guides in enumerate(arms):
            guided = replace(job, guides=guides, demonstrations=before, steps=[])
            with scope(f"{meme.id}/guides {number}", example=meme.id):
                rows.append(row := await _score(guided, method, meme, judges))
                if row.explanation and not number:
                    await _measure(guided, request, meme, row, model)
        rows[0].against = rows[1] if request.against else None
        return rows[0]

    async with open_explainer(settings, arms[0]) as explainer:
        if shown and explainer.is_assisted:
            raise SetupError("This embedded model cannot use demonstrations. Give --base-url.")
        if "clipscore" in request.metrics:
            model_for_clip = metrics.clip_model(explainer.sources.library)
            await asyncio.to_thread(model_for_clip.embed_pictures, [Image.new("RGB", (32, 32))])
        choices = [await explainer.roles.choose("judge", name) for name in names]
        graders = {c.name: await Grader.open(explainer.roles, c, "judge") for c in choices}
        reader = graders[next((name for name in graders if name != KEYS), KEYS)]
        if any(choice.proxy for choice in choices):
            warn_about_proxy(memes)
        inputs = [[*map(to_files, arms)], [m.model_dump_json() for m in (*memes, *shown)]]
        config = {
            "method": request.method,
            "judges": list(graders),
            "withhold_answers": request.withhold_answers,
            "inputs": digest(inputs),
        }
        results, spent = await work_through(explainer, memes, score, config, progress, _is_whole)
    rows = [
        Scored(id=meme.id, failures=[result.note]) if isinstance(result, CallFailed) else result
        for meme, result in zip(memes, results, strict=True)
    ]
    by_judge = [
        {"judge": choice.name, "proxy": choice.proxy, **_report(memes, rows, choice.name)}
        for choice in choices
    ]
    if (
        choices[0].by_keys
        and not reader.model
        and any("evidence_recall" in r.metrics for r in rows)
    ):
        log.warning("Keys cannot measure evidence recall, so the similarity proxy did.")
    summary = {
        **by_judge[0],
        **next(({"keys": report["keys"]} for report in by_judge if "keys" in report), {}),
        "other_judges": by_judge[1:],
        "metrics": summarise([row.metrics or None for row in rows]),
        "method": request.method,
        "failures": dict(Counter(f.partition(":")[0] for row in rows for f in row.failures)),
        "tool_calls_per_meme": round(sum(row.tool_calls for row in rows) / len(rows), 2),
        **spent,
    }
    return summary, [row.model_dump(mode="json") for row in rows]


def _is_whole(row: Scored) -> bool:
    return not row.failures and not (row.against and row.against.failures)


async def _score(job: Job, method: Method, meme: Meme, judges: dict[str, Judge]) -> Scored:
    row = Scored(id=meme.id, image=meme.image.absolute(), reference=full_reference(meme))
    try:
        trace = await method(job)
        answer = parse_answer(trace.answer)
    except CallFailed as error:
        row.failures.append(error.note)
        return row
    row.explanation, row.background = answer.explanation, answer.background
    row.tool_calls, row.steps = len(trace.steps), list(trace.steps)
    example = Example(task=job.subject.task, reference=row.reference)
    for name, judge in judges.items():
        try:
            verdict = await judge(example, row.explanation)
            parts = verdict.scores if len(verdict.scores) > 1 else {}
            row.scores[name] = {**parts, "total": verdict.total}
            row.feedback[name] = verdict.feedback
        except CallFailed as error:
            row.failures.append(error.note)
    return row


async def _measure(
    job: Job, request: Request, meme: Meme, row: Scored, judge: BaseChatModel | None
) -> None:
    text, found = row.explanation or "", row.metrics
    found["rouge_l"] = metrics.rouge(text, meme.references)
    if "bertscore" in request.metrics:
        found["bertscore"] = await asyncio.to_thread(metrics.bertscore, text, meme.references)
    if "clipscore" in request.metrics:
        model = metrics.clip_model(job.explainer.sources.library)
        picture = job.subject.context.load()
        found["clipscore"] = await asyncio.to_thread(metrics.clipscore, model, picture, text)
    states_background = request.method in BACKGROUNDS
    if meme.background and (states_background or "evidence-recall" in request.metrics):
        output = row.background if states_background else [text]
        try:
            found["evidence_recall"] = await metrics.evidence_recall(judge, meme.background, output)
        except CallFailed as error:
            row.failures.append(error.note)


def _report(memes: Sequence[Meme], rows: Sequence[Scored], judge: str) -> dict[str, Any]:
    scores = [row.scores.get(judge) for row in rows]
    figures = summarise_keys if judge == KEYS else summarise
    report = figures(scores)
    for aspect in ("language", "category"):
        values = [getattr(meme, aspect) for meme in memes]
        report[f"by_{aspect}"] = {
            value: figures([row for row, own in zip(scores, values, strict=True) if own == value])
            for value in sorted(set(values) - {""})
        }
    if any(row.against for row in rows):
        others = [row.against.scores.get(judge) if row.against else None for row in rows]
        report["against"] = figures(others)
        report["difference"] = figures(differences(scores, others))
    return report


def differences(first: Sequence[Parts], second: Sequence[Parts]) -> list[Parts]:
    """Meme by meme, where both were scored."""
    return [
        {part: ours[part] - theirs[part] for part in ours if part in theirs}
        if ours and theirs
        else None
        for ours, theirs in zip(first, second, strict=True)
    ]
