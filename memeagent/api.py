"""The functions that programs call, and that the command line and the servers call too.

Their other keywords are settings, such as `base_url`, `library` and `lang`.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from PIL import Image

from guides.apply import ToolLike
from guides.run.folder import run_folder_of
from guides.run.loop import Learned, check_output_folder
from memeagent.agent.agent import GuidesLike, MemeAgent, given_guides, open_agent
from memeagent.agent.answers import Explanation, to_explanation
from memeagent.agent.job import Job, work_on
from memeagent.agent.meme import MemeInput
from memeagent.agent.request import UserRequest
from memeagent.batch.checksums import checksum
from memeagent.datasets.inputs import PictureLike, load, name_of, read_bytes, read_picture
from memeagent.explanation.methods import method_named
from memeagent.learning.plan import Plan, check_limit, is_paper
from memeagent.settings import load_settings
from memeagent.starting_guides import load_guides
from tooling.hub_datasets import Hub
from tracebuilder.runtime.concurrency import Progress, blocking, quietly
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.records import checked
from tracebuilder.runtime.tracing import tracing
from tracebuilder.traces import Step, Trace

if TYPE_CHECKING:
    from langgraph.store.base import BaseStore

    from memeagent.detection.detector import Detection
    from memeagent.evaluation.judges.function import JudgeFunction
    from memeagent.learning.logs import Source
    from memeagent.learning.own_agent import MakeAgent

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
OnStep = Callable[[str, Step], None]
"""A function that is given the picture's name and each tool call, as the call ends."""


class Evaluation(NamedTuple):
    summary: dict[str, Any]
    """What `eval --json` prints."""
    rows: list[dict[str, Any]]
    """What `eval --out` writes, one for each meme."""


async def aexplain(
    image: PictureLike,
    *,
    guides: GuidesLike | None = None,
    method: str = "agent",
    after: Explanation | None = None,
    tools: Sequence[ToolLike] = (),
    callbacks: Callbacks = None,
    **settings: Any,
) -> Explanation:
    """Explain a meme given as a path, a URL, bytes or a Pillow image.

    `context` is the post around it, and `question` what the reader wants to know. `after` is an
    earlier answer about this meme, whose evidence the question reuses. `model` may be a LangChain
    chat model, and `tools` join ours. `callbacks` hear every model call and tool call.

    Raises:
        SetupError: The picture or a setting cannot be used.
        CallFailed: The model gave no usable answer to this meme.
        RoleFailed: The model cannot answer at all.
    """
    method_named(method)
    if tools and method != "agent":
        raise SetupError("Only the method agent calls tools. Leave them out, or choose it.")
    loaded = load_settings(tools, **settings)
    request = checked(UserRequest, context=loaded.context, question=loaded.question, after=after)
    picture, sha256 = await _read(image)
    check_follow_up(request, picture)
    async with open_agent(loaded, guides) as agent:
        with tracing(callbacks):
            return await explain_picture(
                agent, name_of(image), picture, request, method=method, sha256=sha256
            )


async def _read(image: PictureLike) -> tuple[Image.Image, str]:
    """Return a picture and its checksum, both from one reading of its file."""
    if isinstance(image, str | os.PathLike):
        data = await read_bytes(image)
        return await asyncio.to_thread(load, data, name_of(image)), checksum(data)
    return await read_picture(image), checksum(image) if isinstance(image, bytes) else ""


def check_follow_up(request: UserRequest, picture: Image.Image) -> None:
    """Raise `SetupError` if the request follows an answer about another picture."""
    if request.after and request.after.pixels not in ("", _pixels(picture)):
        raise SetupError(
            "`after` is an answer about another picture. Give that one, or leave out `after`."
        )


def _pixels(picture: Image.Image) -> str:
    return checksum(picture.reduce(4).tobytes())[:16]


async def explain_picture(
    agent: MemeAgent,
    name: str,
    picture: Image.Image,
    request: UserRequest,
    *,
    method: str = "agent",
    lang: str | None = None,
    on_step: OnStep | None = None,
    sha256: str = "",
) -> Explanation:
    """Explain one picture with an agent that stays open, as a batch or a server has."""

    async def explain(job: Job) -> Trace:
        return await method_named(method)(replace(job, on_step=on_step and partial(on_step, name)))

    meter, needs_words = agent.meter(), method not in ("agent", "direct")
    meme = MemeInput(name, lambda: picture, request, lang, needs_words=needs_words)
    with tracing(offline=agent.settings.offline):
        trace = await work_on(agent, meme, meter, explain)
    return to_explanation(
        trace,
        request.evidence,
        image=name,
        method=method,
        model=agent.model_name,
        usage=meter.budget.total,
        context=request.post_text,
        question=request.question.strip(),
        earlier=request.earlier,
        sha256=sha256,
        pixels=_pixels(picture),
        notice=picture.info.get("notice"),
    )


async def adetect(
    image: PictureLike,
    *,
    task: str | None = None,
    policy: str | PathLike | None = None,
    method: str | None = None,
    guides: GuidesLike | None = None,
    patterns: PathLike | None = None,
    pool: PathLike | None = None,
    callbacks: Callbacks = None,
    **settings: Any,
) -> "Detection":
    """Rule on a meme, under one of our tasks or a policy of yours. `context` is the post's text.

    A model's refusal or doubt is no error, but a result without a label.

    Raises:
        SetupError: The picture or a setting cannot be used.
        CallFailed: The server did not answer, or rejected the request.
        RoleFailed: The model cannot answer at all.
    """
    from memeagent.detection.detector import Detector

    loaded = load_settings(**settings)
    own = given_guides(loaded, guides)
    detector = Detector(loaded, task, policy, method, _path(patterns), _path(pool), own)
    picture, sha256 = await _read(image)
    request = UserRequest(context=loaded.context)
    await detector.prepare(loaded)
    async with open_agent(loaded, own, task=detector.policy.name) as agent:
        with tracing(callbacks):
            detection = await detector(agent, name_of(image), picture, request)
    return detection.model_copy(update={"sha256": sha256})


async def aadapt(
    data: PathLike,
    out: PathLike,
    *,
    validation: PathLike | None = None,
    test: PathLike | None = None,
    guides: GuidesLike | None = None,
    task: str | None = None,
    policy: str | PathLike | None = None,
    record_prompt: bool = False,
    tools: Sequence[ToolLike] = (),
    method: str = "mememind",
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    effort: Literal["light", "medium", "heavy"] | None = None,
    epochs: int | None = None,
    group_size: int | None = None,
    batch_size: int | None = None,
    pass_mark: float = 10,
    max_rounds: int | None = None,
    early_stop: bool = True,
    tracebuilder: bool = True,
    tool_guides: bool = True,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    fresh: bool = False,
    progress: Progress | None = None,
    callbacks: Callbacks = None,
    **settings: Any,
) -> Learned:
    """Learn guides from memes with reference explanations or, given a task, with labels.

    `test` is other data, or a share such as "30%", to score before and after learning.
    Calling it again resumes the run. `progress` is told a stage, how much is done, and its size.

    Raises:
        SetupError: The data or a setting cannot be used. Nothing was spent.
        RoleFailed: A model stopped serving. `out` holds the best guides so far.
    """
    arguments = dict(locals())
    from memeagent.detection.policies import choose_policy
    from memeagent.evaluation import FULL_MARKS, demonstrations
    from memeagent.evaluation.judges import judge_named
    from memeagent.learning import adapt, skills, testing

    check_limit(limit)
    loaded = load_settings(
        tools, max_rounds=max_rounds, effort=effort, **settings | _settings_of(preset)
    )
    hub = Hub(loaded.offline, progress or quietly)
    skill: skills.Skill = skills.Explaining(judge_named(loaded), hub=hub)
    if task or policy:
        skill = skills.Detecting(choose_policy(task, policy), record_prompt, hub)
    start = given_guides(loaded, guides)
    test = loaded.test if test is None else test
    tested = testing.share_in(test) or _path(test)
    read = partial(adapt.read_splits, skill, Path(data), _path(validation), loaded.column, limit)
    read = partial(read, tested, start)
    if method == "icl" and isinstance(skill, skills.Explaining):  # It makes no call, and no guides.
        if tested:
            log.warning("icl learns no guides, so it has no test. Score it with eval --method icl.")
        folder, memes = Path(out).expanduser(), read().train
        ids = [] if dry_run else demonstrations.save(memes, folder)
        summary = {"demonstrations": str(folder), "memes": ids, "usage": {"calls": 0}}
        return Learned(start or load_guides(), folder, run_folder_of(folder), summary)
    plan = Plan.from_arguments(
        arguments | loaded.model_dump(include={"max_rounds", "effort"}), full_marks=FULL_MARKS
    )
    if skill.needs_keys:  # An answer passes only with every key.
        plan = plan.with_options(pass_mark=float(FULL_MARKS))
    if dry_run:
        summary = adapt.forecast(loaded, plan, skill, read(), start)
        return Learned(start or load_guides(), plan.out, plan.run, summary)
    check_output_folder(plan.out, guides or loaded.guides)
    with tracing(callbacks, offline=loaded.offline):
        return await adapt.adapt(loaded, plan, skill, await asyncio.to_thread(read), start)


async def aevaluate(
    data: PathLike | None = None,
    *,
    agent: "MakeAgent | None" = None,
    tools: Sequence[ToolLike] = (),
    examples: "Source | None" = None,
    judge: "JudgeFunction | BaseChatModel | None" = None,
    prompt: str | None = None,
    remind: bool = False,
    store: "BaseStore | None" = None,
    guides: GuidesLike | None = None,
    method: str | None = None,
    task: str | None = None,
    policy: str | PathLike | None = None,
    patterns: PathLike | None = None,
    pool: PathLike | None = None,
    metrics: Sequence[str] = (),
    judges: Sequence[str] = (),
    against: GuidesLike | None = None,
    demonstrations: PathLike | None = None,
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
    callbacks: Callbacks = None,
    **settings: Any,
) -> Evaluation:
    """Score explanations against references or, given a task or a policy, verdicts against labels.

    `against` is other guides, or "start", for a paired difference. Calling it again resumes.

    To score an agent of your own, give `examples`, `judge`, and `agent` or `model`, as `learn`
    takes them, with any `tools`, `prompt`, `remind`, `context` and `store`. For your agent,
    "start" means no guides.

    Raises:
        SetupError: The data or a setting cannot be used. Nothing was spent.
        RoleFailed: A model stopped serving.
    """
    from memeagent.detection.detector import Detector
    from memeagent.evaluation import explanations, figures, verdicts
    from memeagent.evaluation.seen import Marks

    check_limit(limit)
    progress = progress or quietly
    if any(given is not None for given in (agent, examples, judge)):
        from memeagent.learning.own_evaluation import evaluate as evaluate_own

        if any((method, task, policy, patterns, pool, metrics, judges, demonstrations, preset)):
            raise SetupError("Your own agent takes no option for memes, such as method or task.")
        if data is not None or examples is None:
            raise SetupError(
                "agent and judge score your own agent on `examples`, and take no other data. "
                "To judge memes, give judge_model."
            )
        shared = {"remind": remind, "context": settings.pop("context", None), "store": store}
        loaded = load_settings(tools, **settings)
        with tracing(callbacks, offline=loaded.offline):
            found = await evaluate_own(
                loaded,
                agent,
                judge,
                examples,
                guides=guides,
                against=against,
                prompt=prompt,
                limit=limit,
                progress=progress,
                **shared,
            )
        return Evaluation(*found)
    if data is None or prompt is not None or remind or store:
        raise SetupError(
            "Give a data set of memes, or else examples and a judge to score your own agent. "
            "Only your own agent takes prompt, remind and store."
        )
    loaded = load_settings(tools, **settings | _settings_of(preset))
    source, own = Path(data).expanduser(), given_guides(loaded, guides)
    other = given_guides(loaded, against) if against and against != "start" else None
    names = explanations.guides_name(guides or loaded.guides), explanations.guides_name(against)
    with tracing(callbacks):
        if task or policy:
            if judges or demonstrations or metrics:
                raise SetupError(
                    "Verdicts are scored against labels. Leave out the judge's options."
                )
            paths = _path(patterns), _path(pool)
            detector = Detector(loaded, task, policy, method, *paths, own or other)
            sides = [*map(verdicts.Side, [own, other] if against else [own], names)]
            return Evaluation(
                *await verdicts.evaluate(loaded, source, detector, limit, progress, sides)
            )
        options = explanations.EvalOptions(
            source,
            method=method or "agent",
            judges=judges,
            guides=own,
            against=load_guides() if against == "start" else other,
            guides_name=names[0],
            against_name=names[1],
            demonstrations=_path(demonstrations),
            limit=limit,
            as_in_paper=is_paper(preset),
            metrics=metrics,
        )
        summary, rows = await explanations.evaluate(loaded, options, progress)
    await asyncio.to_thread(figures.add_seen, summary, rows, Marks.of_guides(own, other))
    return Evaluation(summary, rows)


def _settings_of(preset: str | None) -> dict[str, Any]:
    """Return the settings that a preset fixes. The paper's agent makes all its searches itself."""
    return {"search_first": False} if is_paper(preset) else {}


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _brings_clients(keywords: dict[str, Any]) -> bool:
    """Whether the caller gives a model, tools or code, whose connections belong to one loop."""
    return any(keywords.get(name) for name in ("tools", "agent", "judge")) or any(
        isinstance(v, BaseChatModel) for v in keywords.values()
    )


explain = blocking(aexplain, keep_loop=_brings_clients)
detect = blocking(adetect, keep_loop=_brings_clients)
adapt = blocking(aadapt, keep_loop=_brings_clients)
evaluate = blocking(aevaluate, keep_loop=_brings_clients)
