"""The functions that programs call, and that the command line and the servers call too.

Their other keywords are settings, such as `base_url`, `library` and `lang`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from PIL import Image

from guides.apply import ToolLike
from guides.format import Guides, save_guides
from guides.run.folder import run_folder_of
from guides.run.history import PAPER, Options
from guides.run.loop import Learned
from memeagent.datasets.inputs import PictureLike, name_of, read_picture
from memeagent.explanation.agent import Job
from memeagent.explanation.answers import Explanation, to_explanation
from memeagent.explanation.explainer import Explainer, open_explainer
from memeagent.explanation.methods import method_named
from memeagent.explanation.questions import Asked
from memeagent.models.roles import KEYS
from memeagent.settings import load_settings
from memeagent.starting_guides import load_guides
from tracebuilder.runtime.budget import Caps
from tracebuilder.runtime.concurrency import Progress, blocking, quietly
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.records import checked
from tracebuilder.runtime.tracing import tracing
from tracebuilder.traces import Step

if TYPE_CHECKING:
    from memeagent.detection.detector import Detection

PathLike = str | os.PathLike[str]
OnStep = Callable[[str, Step], None]
"""Told the picture's name and a tool call, as it ends."""


class Evaluation(NamedTuple):
    summary: dict[str, Any]
    """What `eval --json` prints."""
    rows: list[dict[str, Any]]
    """What `eval --out` writes, one for each meme."""


async def aexplain(
    image: PictureLike,
    *,
    guides: Guides | PathLike | None = None,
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
    asked = checked(Asked, context=loaded.context, question=loaded.question, after=after)
    picture = await read_picture(image)
    async with open_explainer(loaded, guides) as explainer:
        with tracing(callbacks):
            return await explain_picture(explainer, name_of(image), picture, asked, method=method)


async def explain_picture(
    explainer: Explainer,
    name: str,
    picture: Image.Image,
    asked: Asked,
    *,
    method: str = "agent",
    lang: str | None = None,
    on_step: OnStep | None = None,
) -> Explanation:
    """`aexplain` for a batch or a server, which keeps one explainer open."""
    meter, read = Meter(), method not in ("agent", "direct")
    subject = await explainer.subject(name, lambda: picture, lang=lang, read=read, asked=asked)
    job = Job.of(explainer, meter, subject, on_step=on_step and partial(on_step, name))
    with tracing(offline=explainer.settings.offline):
        trace = await method_named(method)(job)
    return to_explanation(
        trace,
        asked.evidence,
        image=name,
        method=method,
        model=explainer.choice.name,
        usage=meter.budget.total,
        context=asked.post_text,
        question=asked.question.strip(),
        earlier=asked.earlier,
    )


async def adetect(
    image: PictureLike,
    *,
    task: str | None = None,
    policy: str | PathLike | None = None,
    method: str | None = None,
    guides: Guides | PathLike | None = None,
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

    with _as_folder(guides) as folder:
        loaded = load_settings(guides=folder, **settings)
        detector = Detector(loaded, task, policy, method, _path(patterns), _path(pool))
        picture, asked = await read_picture(image), Asked(context=loaded.context)
        await detector.prepare(loaded)
        async with open_explainer(loaded, task=detector.policy.name) as explainer:
            with tracing(callbacks):
                return await detector(explainer, name_of(image), picture, asked)


async def aadapt(
    data: PathLike,
    out: PathLike,
    *,
    validation: PathLike | None = None,
    method: str = "mememind",
    task: str | None = None,
    policy: str | PathLike | None = None,
    record_prompt: bool = False,
    tools: Sequence[ToolLike] = (),
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    epochs: int = 3,
    group_size: int = 8,
    batch_size: int | None = None,
    pass_mark: float = 10,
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

    Calling it again resumes the run. `progress` is told a stage, how much is done, and its size.

    Raises:
        SetupError: The data or a setting cannot be used. Nothing was spent.
        RoleFailed: A model stopped serving. `out` holds the best guides so far.
    """
    from guides.optimizers import OPTIMIZERS
    from memeagent.detection.policies import choose_policy
    from memeagent.learning import adapt, tasks

    if method not in (methods := [*OPTIMIZERS, *["icl"] * (not task and not policy)]):
        raise SetupError(
            f"There is no method {method!r} for this task. Choose from: {', '.join(methods)}."
        )
    if not 0 <= pass_mark <= 15:
        raise SetupError("pass_mark must be from 0 to 15, the judge's full marks.")
    if limit is not None and limit < 1:
        raise SetupError("limit must be at least 1.")
    loaded, folder = load_settings(tools, **settings), Path(out).expanduser()
    explaining = tasks.Explain(keyed=loaded.of("judge").model == KEYS)
    goal = (
        tasks.Detect(choose_policy(task, policy), record_prompt) if task or policy else explaining
    )
    options = checked(
        Options,
        method=method,
        epochs=epochs,
        group_size=group_size,
        batch_size=batch_size,
        pass_mark=goal.pass_mark(pass_mark),
        early_stop=early_stop,
        tracebuilder=tracebuilder,
        tool_guides=tool_guides,
    ).model_copy(update=PAPER if _is_paper(preset) else {})
    caps = checked(Caps, calls=max_calls, tokens=max_tokens, cost=max_cost)
    held = Path(validation) if validation else None
    request = adapt.Request(
        goal, Path(data), held, limit, folder, options, caps, fresh, loaded.column
    )
    if method == "icl":
        summary = adapt.demonstrate(request, dry_run=dry_run)
    elif dry_run:
        summary = adapt.forecast(loaded, request)
    else:
        with tracing(callbacks, offline=loaded.offline):
            return await adapt.adapt(loaded, request, progress or quietly)
    return Learned(load_guides(loaded.guides), folder, run_folder_of(folder), summary)


async def aevaluate(
    data: PathLike,
    *,
    guides: Guides | PathLike | None = None,
    method: str | None = None,
    task: str | None = None,
    policy: str | PathLike | None = None,
    patterns: PathLike | None = None,
    pool: PathLike | None = None,
    metrics: Sequence[str] = (),
    judges: Sequence[str] = (),
    against: Guides | PathLike | None = None,
    demonstrations: PathLike | None = None,
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
    callbacks: Callbacks = None,
    **settings: Any,
) -> Evaluation:
    """Score explanations against references or, given a task or a policy, verdicts against labels.

    `against` is other guides, or "start", for a paired difference. Calling it again resumes.

    Raises:
        SetupError: The data or a setting cannot be used. Nothing was spent.
        RoleFailed: A model stopped serving.
    """
    from memeagent.detection.detector import Detector
    from memeagent.evaluation import explanations, verdicts

    if limit is not None and limit < 1:
        raise SetupError("limit must be at least 1.")
    source, withhold, progress = Path(data).expanduser(), not _is_paper(preset), progress or quietly
    with _as_folder(guides) as folder, _as_folder(against) as other, tracing(callbacks):
        loaded, shown = load_settings(guides=folder, **settings), _path(demonstrations)
        if not task and not policy:
            request = explanations.Request(
                source, method or "agent", judges, other, shown, limit, withhold, metrics
            )
            return Evaluation(*await explanations.evaluate(loaded, request, progress))
        if judges or against or demonstrations or metrics:
            raise SetupError("Verdicts are scored against labels. Leave out the judge's options.")
        detector = Detector(loaded, task, policy, method, _path(patterns), _path(pool))
        return Evaluation(*await verdicts.evaluate(loaded, source, detector, limit, progress))


@contextmanager
def _as_folder(guides: Guides | PathLike | None) -> Iterator[str | None]:
    if not isinstance(guides, Guides):
        yield None if guides is None else os.fspath(guides)
        return
    with TemporaryDirectory() as folder:
        save_guides(guides, Path(folder))
        yield folder


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _is_paper(preset: str | None) -> bool:
    if preset not in (None, "paper"):
        raise SetupError(f"There is no preset {preset!r}. The only one is 'paper'.")
    return preset == "paper"


def _brings_clients(keywords: dict[str, Any]) -> bool:
    return bool(keywords.get("tools")) or any(
        isinstance(v, BaseChatModel) for v in keywords.values()
    )


explain = blocking(aexplain, keep_loop=_brings_clients)
detect = blocking(adetect, keep_loop=_brings_clients)
adapt = blocking(aadapt, keep_loop=_brings_clients)
evaluate = blocking(aevaluate, keep_loop=_brings_clients)
