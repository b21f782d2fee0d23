"""`eval`: scoring explanations against references."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import BaseModel, FiniteFloat

from guides.format import Guides, to_files
from guides.run.attempts import attempt, judged
from guides.run.folder import digest
from memeagent.agent.agent import open_agent
from memeagent.agent.job import Job, Method, remind_of_nothing
from memeagent.batch.checksums import checksum
from memeagent.batch.memes import read_memes, work_through
from memeagent.datasets import Meme
from memeagent.evaluation import demonstrations, metrics
from memeagent.evaluation.judges import GivenJudge, choose_judge, judge_named, open_judge
from memeagent.evaluation.judges.checklist import (
    OVERALL,
    ChecklistVerdict,
    checklist_scores,
    checklist_verdict,
)
from memeagent.evaluation.judges.keys import KeysJudge, summarise_keys
from memeagent.evaluation.judges.model import ModelJudge
from memeagent.evaluation.judges.similarity import SimilarityJudge, warn_about_proxy
from memeagent.evaluation.method_agent import MethodAgent, for_judging
from memeagent.explanation.methods import METHODS, method_named
from memeagent.explanation.qrc import BACKGROUNDS
from memeagent.intervals import summarise
from memeagent.models.roles import Choice
from memeagent.references import explanations_of, full_reference
from memeagent.settings import Settings
from memeagent.starting_guides import load_guides
from tooling.hub import require
from tooling.hub_datasets import Hub, as_written
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import CallFailed, SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example, Judge, Step, Trace, Verdict

log = logging.getLogger(__name__)

METRICS = ("evidence-recall", "bertscore", "clipscore")

Parts = dict[str, float] | None
"""One judge's scores for one meme."""


async def _caption(job: Job) -> Trace:
    return Trace(answer=job.task.words or "(no words)")


EVAL_METHODS: dict[str, Method] = {**METHODS, "icl": METHODS["agent"], "caption": _caption}


@dataclass(frozen=True)
class EvalOptions:
    data: Path
    method: str = "agent"
    judges: Sequence[GivenJudge] = ()
    guides: Guides | None = None
    against: Guides | None = None
    """Other guides to run as well, for a paired difference."""
    guides_name: str = ""
    against_name: str = ""
    """What the rows call the two sets of guides."""
    demonstrations: Path | None = None
    limit: int | None = None
    as_in_paper: bool = False
    """Whether to turn off the withholding of answers, and the reminders."""
    metrics: Sequence[str] = ()
    """Measures beside ROUGE-L, and beside evidence recall for a method that states a background."""


class Conditions(BaseModel):
    """What an evaluation was run with."""

    guides: str = ""
    model: str = ""
    method: str = ""
    data: str = ""
    judges: list[str] = []


class Checked(BaseModel):
    """A meme's checklist as it was judged. An item passes if every model that judged passed it."""

    scores: dict[str, float]
    items: list[dict[str, str | bool]]
    """Each item's `dimension` and `text`, and whether it `passed`."""


class Scored(BaseModel):
    """One meme under one set of guides."""

    id: str
    explanation: str | None = None
    tool_calls: int = 0
    scores: dict[str, dict[str, FiniteFloat]] = {}
    """The scores by judge. A judge that could not score it is missing."""
    checklist: Checked | None = None
    background: list[str] = []
    metrics: dict[str, float] = {}
    failures: list[str] = []
    image: Path | None = None
    sha256: str = ""
    """The checksum of the picture's file."""
    conditions: Conditions = Conditions()
    reference: str = ""
    feedback: dict[str, str] = {}
    """Each judge's reasons."""
    steps: list[Step] = []
    against: "Scored | None" = None
    """The same meme under the other guides."""


async def evaluate(
    settings: Settings,
    options: EvalOptions,
    progress: Progress = quietly,
    methods: Mapping[str, Method] = EVAL_METHODS,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return what `eval --json` prints, and the rows behind it."""
    method = for_judging(method_named(options.method, methods))
    _check(options)
    shown = demonstrations.read(options.demonstrations) if options.demonstrations else []
    solved = demonstrations.as_messages(shown)
    given = [judge_named(settings, name) for name in dict.fromkeys(options.judges or [None])]
    keyed = any(isinstance(judge, KeysJudge) for judge in given)
    limit, hub = None if shown else options.limit, Hub(settings.offline, progress)
    memes = read_memes(options.data, settings.column, limit, keyed=keyed, hub=hub)
    memes = demonstrations.unseen(memes, shown)[: options.limit]
    guides = options.guides or load_guides()
    checksums = await asyncio.to_thread(lambda: [checksum_of(meme.image) for meme in memes])

    async def score(meme: Meme, job: Job) -> Scored:
        job = replace(job, demonstrations=solved)
        if options.as_in_paper:
            job = replace(job, remind=remind_of_nothing)
        judges = [await open_judge(agent.roles, job.meter, c, f"judge {c.name}") for c in chosen]
        with scope("guides"):
            row = await _score(meme, job, method, guides, judges)
            if row.explanation is not None:
                await _measure(job, options, meme, row, judges)
        if options.against:
            with scope("against"):
                row.against = await _score(meme, job, method, options.against, judges)
        return row

    def is_final(row: Scored) -> bool:
        sides = [row, row.against] if row.against else [row]
        # A failure beside an explanation is a judge's or a measure's, and worth another try.
        return all(side.scores and not (side.explanation and side.failures) for side in sides)

    async with open_agent(settings, guides) as agent:
        if "clipscore" in options.metrics:
            model_for_clip = metrics.clip_model(agent.sources.library)
            await asyncio.to_thread(model_for_clip.embed_pictures, [Image.new("RGB", (32, 32))])
        chosen = [await choose_judge(agent.roles, judge) for judge in given]
        if any(isinstance(judge, SimilarityJudge) for judge in chosen):
            warn_about_proxy(memes)
        checkers = [judge.name for judge in chosen if isinstance(judge, Choice)]
        if not checkers and any(meme.checklist for meme in memes):
            log.warning("Only a model can judge the rows' checklists. Name a --judge-model.")
        files = [to_files(one) for one in (guides, options.against) if one]
        facts = {
            "method": options.method,
            "judges": [judge.name for judge in chosen],
            "inputs": digest([files, [one.model_dump_json() for one in (*memes, *shown)]]),
        }
        results, spent = await work_through(
            agent,
            memes,
            score,
            facts,
            progress,
            is_final=is_final,
            withhold_answers=not options.as_in_paper,
        )
    rows = [
        Scored(id=meme.id, failures=[result.note]) if isinstance(result, CallFailed) else result
        for meme, result in zip(memes, results, strict=True)
    ]
    conditions = Conditions(
        model=spent["model"],
        method=options.method,
        data=as_written(options.data),
        judges=[judge.name for judge in chosen],
    )
    for row, sha256 in zip(rows, checksums, strict=True):
        if options.against and not row.against:
            row.against = row.model_copy()
        for side, name in ((row, options.guides_name), (row.against, options.against_name)):
            if side:
                side.sha256 = sha256
                side.conditions = conditions.model_copy(update={"guides": name})
    if keyed and len(chosen) == 1 and any("evidence_recall" in row.metrics for row in rows):
        log.warning("Keys cannot measure evidence recall, so the similarity proxy did.")
    by_judge = [_report(memes, rows, judge) for judge in chosen]
    summary = {
        **by_judge[0],
        **next(({"keys": report["keys"]} for report in by_judge if "keys" in report), {}),
        "checklist": _checklist_report(memes, rows, checkers),
        "other_judges": by_judge[1:],
        "metrics": summarise([row.metrics or None for row in rows]),
        "method": options.method,
        "failures": dict(Counter(f.partition(":")[0] for row in rows for f in row.failures)),
        "tool_calls_per_meme": round(sum(row.tool_calls for row in rows) / len(rows), 2),
        **spent,
    }
    return summary, [row.model_dump(mode="json") for row in rows]


def checksum_of(picture: Path | None) -> str:
    """Return the SHA-256 of a picture's file, or "" if there is no such file to read."""
    try:
        return checksum(picture.read_bytes()) if picture and picture.is_file() else ""
    except OSError:
        return ""


def guides_name(given: object) -> str:
    """Return what a report calls the guides that a caller gave: as a rule, their folder."""
    if given is None or given == "start":
        return "the starting guides"
    return f"guides {digest(to_files(given))[:6]}" if isinstance(given, Guides) else str(given)


def _check(options: EvalOptions) -> None:
    if (options.method == "icl") != bool(options.demonstrations):
        raise SetupError("--method icl and --demonstrations go together. Give both or neither.")
    if odd := set(options.metrics) - set(METRICS):
        raise SetupError(f"There is no metric {odd.pop()!r}. Choose from: {', '.join(METRICS)}.")
    if "bertscore" in options.metrics:
        require("local", "BERTScore", "torch", "transformers")


async def _score(
    meme: Meme, job: Job, method: Method, guides: Guides, judges: Sequence[Judge]
) -> Scored:
    """Make one attempt at a meme, and have every judge score it."""
    example = Example(task=job.task, reference=full_reference(meme), rubric=meme)
    first = await attempt(MethodAgent({meme.id: job}, method), judges[0], example, guides)
    attempts = [first, *[await judged(first, judge, example) for judge in judges[1:]]]
    row = Scored(id=meme.id, image=meme.image.absolute(), reference=example.reference)
    row.failures = list(dict.fromkeys(one.failure for one in attempts if one.failure))
    if trace := first.trace:
        row.explanation, row.background = trace.answer, list(trace.background)
        row.tool_calls, row.steps = len(trace.steps), list(trace.steps)
    checks: list[Verdict | None] = []
    for judge, one in zip(judges, attempts, strict=True):
        verdict = one.verdict
        if meme.checklist and isinstance(judge, ModelJudge):
            if verdict and not isinstance(verdict, ChecklistVerdict):  # The answer was empty.
                failed = checklist_verdict(meme.checklist, [False] * len(meme.checklist))
                verdict = failed.model_copy(update={"feedback": verdict.feedback})
            checks.append(verdict)
        if verdict:
            parts = verdict.scores if len(verdict.scores) > 1 else {}
            row.scores[judge.name] = {**parts, "total": verdict.total}
            row.feedback[judge.name] = verdict.feedback
    row.checklist = _checked(meme, checks)
    return row


def _checked(meme: Meme, verdicts: Sequence[Verdict | None]) -> Checked | None:
    """Return what the judges together made of a checklist, or `None` if one gave no verdict."""
    decisions = [one.passed for one in verdicts if isinstance(one, ChecklistVerdict)]
    if not decisions or len(decisions) < len(verdicts):
        return None
    passed = [all(votes) for votes in zip(*decisions, strict=True)]
    return Checked(
        scores=checklist_scores(meme.checklist, passed),
        items=[
            item.model_dump() | {"passed": is_passed}
            for item, is_passed in zip(meme.checklist, passed, strict=True)
        ],
    )


async def _measure(
    job: Job, options: EvalOptions, meme: Meme, row: Scored, judges: Sequence[Judge]
) -> None:
    """Add the measures other than the judges' scores to a row."""
    text, found, references = row.explanation or "", row.metrics, explanations_of(meme)
    found["rouge_l"] = metrics.rouge(text, references)
    if not text:  # A garbled reply counts as 0 here too.
        found |= {name: 0.0 for name in ("bertscore", "clipscore") if name in options.metrics}
    if text and "bertscore" in options.metrics:
        found["bertscore"] = await asyncio.to_thread(metrics.bertscore, text, references)
    if text and "clipscore" in options.metrics:
        model, picture = metrics.clip_model(job.agent.sources.library), job.context.load()
        found["clipscore"] = await asyncio.to_thread(metrics.clipscore, model, picture, text)
    states_background = options.method in BACKGROUNDS
    if meme.background and (states_background or "evidence-recall" in options.metrics):
        reader = next((judge for judge in judges if not isinstance(judge, KeysJudge)), None)
        output = row.background if states_background else [text]
        try:
            found["evidence_recall"] = await metrics.evidence_recall(
                reader.model if isinstance(reader, ModelJudge) else None,
                meme.background,
                output if text else [],
            )
        except CallFailed as error:
            row.failures.append(error.note)


def _report(memes: Sequence[Meme], rows: Sequence[Scored], judge: Judge | Choice) -> dict[str, Any]:
    """Return one judge's figures: overall, by language and category, and against other guides."""
    figures = summarise_keys if isinstance(judge, KeysJudge) else summarise
    found = _figures(memes, rows, lambda row: row.scores.get(judge.name), figures)
    return {"judge": judge.name, "proxy": isinstance(judge, SimilarityJudge), **found}


def _checklist_report(
    memes: Sequence[Meme], rows: Sequence[Scored], judges: list[str]
) -> dict[str, Any] | None:
    """Return the same figures for the memes that have a checklist, or `None` if none was judged."""
    rows = [row for meme, row in zip(memes, rows, strict=True) if meme.checklist]
    if not rows or not judges:
        return None
    memes = [meme for meme in memes if meme.checklist]
    found = _figures(memes, rows, lambda row: row.checklist.scores if row.checklist else None)
    # Rows may differ in their dimensions, which all come before the overall scores.
    found["scores"] = dict(sorted(found["scores"].items(), key=lambda one: one[0] in OVERALL))
    return {"judges": judges, **found}


def _figures(
    memes: Sequence[Meme],
    rows: Sequence[Scored],
    scores_of: Callable[[Scored], Parts],
    figures: Callable[[Sequence[Parts]], dict[str, Any]] = summarise,
) -> dict[str, Any]:
    scores = [scores_of(row) for row in rows]
    report = figures(scores)
    for aspect in ("language", "category"):
        values = [getattr(meme, aspect) for meme in memes]
        report[f"by_{aspect}"] = {
            value: figures([row for row, own in zip(scores, values, strict=True) if own == value])
            for value in sorted(set(values) - {""})
        }
    if any(row.against for row in rows):
        others = [scores_of(row.against) if row.against else None for row in rows]
        report["against"] = figures(others)
        report["difference"] = figures(differences(scores, others))
    return report


def differences(first: Sequence[Parts], second: Sequence[Parts]) -> list[Parts]:
    """Return the first scores less the second, for each meme that was scored both times."""
    return [
        {part: ours[part] - theirs[part] for part in ours if part in theirs}
        if ours and theirs
        else None
        for ours, theirs in zip(first, second, strict=True)
    ]
