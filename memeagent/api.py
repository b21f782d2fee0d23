"""The functions that programs call, and that the command line and the servers call too.

Their other keywords are settings, such as `base_url`, `library` and `lang`.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from langchain_core.callbacks import Callbacks
from PIL import Image

from guides.format import Guides
from guides.run.folder import run_folder_of
from guides.run.history import PAPER, Options
from guides.run.loop import Learned
from memeagent.datasets.inputs import PictureLike, name_of, read_picture
from memeagent.explanation.agent import Job
from memeagent.explanation.answers import Explanation, to_explanation
from memeagent.explanation.explainer import Explainer, open_explainer
from memeagent.explanation.methods import method_named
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

PathLike = str | os.PathLike[str]
OnStep = Callable[[str, Step], None]
"""Told the picture's name and a tool call, as it ends."""


async def aexplain(
    image: PictureLike,
    *,
    guides: Guides | PathLike | None = None,
    method: str = "agent",
    callbacks: Callbacks = None,
    **settings: Any,
) -> Explanation:
    """Explain a meme given as a path, a URL, bytes or a Pillow image.

    `callbacks` are LangChain's, and hear every model call and tool call.

    Raises:
        SetupError: The picture or a setting cannot be used.
        CallFailed: The model gave no usable answer to this meme.
        RoleFailed: The model cannot answer at all.
    """
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        kind = type(image).__name__
        raise SetupError(f"image is a {kind}. Give a path, a URL, bytes or a Pillow image.")
    method_named(method)
    loaded, picture = load_settings(**settings), await read_picture(image)
    async with open_explainer(loaded, guides) as explainer:
        with tracing(callbacks):
            return await explain_picture(explainer, name_of(image), picture, method=method)


async def explain_picture(
    explainer: Explainer,
    name: str,
    picture: Image.Image,
    *,
    method: str = "agent",
    lang: str | None = None,
    on_step: OnStep | None = None,
) -> Explanation:
    """`aexplain` for a batch or a server, which keeps one explainer open."""
    meter, read = Meter(), method not in ("agent", "direct")
    subject = await explainer.subject(name, lambda: picture, lang=lang, read=read)
    job = Job.of(explainer, meter, subject, on_step=on_step and partial(on_step, name))
    with tracing(offline=explainer.settings.offline):
        trace = await method_named(method)(job)
    return to_explanation(
        trace, image=name, method=method, model=explainer.choice.name, usage=meter.budget.total
    )


async def aadapt(
    data: PathLike,
    out: PathLike,
    *,
    validation: PathLike | None = None,
    method: str = "mememind",
    task: str | None = None,
    policy: str | None = None,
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
    loaded, folder = load_settings(**settings), Path(out).expanduser()
    explaining = tasks.Explain(keyed=loaded.of("judge").model == KEYS)
    goal = tasks.Detect(choose_policy(task, policy)) if task or policy else explaining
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
    request = adapt.Request(goal, Path(data), held, limit, folder, options, caps, fresh)
    if method == "icl":
        summary = adapt.demonstrate(request, dry_run=dry_run)
    elif dry_run:
        summary = adapt.forecast(loaded, request)
    else:
        with tracing(callbacks, offline=loaded.offline):
            return await adapt.adapt(loaded, request, progress or quietly)
    return Learned(load_guides(loaded.guides), folder, run_folder_of(folder), summary)


async def aevaluate(
    data: Path,
    *,
    method: str | None = None,
    task: str | None = None,
    policy: str | None = None,
    patterns: Path | None = None,
    pool: Path | None = None,
    metrics: Sequence[str] = (),
    judges: Sequence[str] = (),
    against: str | None = None,
    demonstrations: Path | None = None,
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    progress: Progress = quietly,
    **settings: Any,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What `eval --json` prints, and a row for each meme."""
    from memeagent.detection.detector import Detector
    from memeagent.evaluation import explanations, verdicts

    loaded, withhold = load_settings(**settings), not _is_paper(preset)
    if not task and not policy:
        request = explanations.Request(
            data, method or "agent", judges, against, demonstrations, limit, withhold, metrics
        )
        return await explanations.evaluate(loaded, request, progress)
    if judges or against or demonstrations or metrics:
        raise SetupError("Verdicts are scored against labels. Leave out the judge's options.")
    detector = Detector(loaded, task, policy, method, patterns, pool)
    return await verdicts.evaluate(loaded, data, detector, limit, progress)


def _is_paper(preset: str | None) -> bool:
    if preset not in (None, "paper"):
        raise SetupError(f"There is no preset {preset!r}. The only one is 'paper'.")
    return preset == "paper"


explain = blocking(aexplain)
adapt = blocking(aadapt)
