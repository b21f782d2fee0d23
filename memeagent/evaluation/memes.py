"""Reading a data set's memes, and working through them so that an interrupted run resumes."""

import logging
import shutil
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from guides.run.folder import digest, open_run
from memeagent.datasets import Meme, read_dataset
from memeagent.datasets.inputs import load
from memeagent.detection.policies import Policy, labelled
from memeagent.evaluation.references import is_answer_key
from memeagent.explanation.agent import Job
from memeagent.explanation.explainer import Explainer, Subject
from memeagent.explanation.questions import Asked
from memeagent.models.roles import default_concurrency
from memeagent.search import web_providers
from tooling.tables import Chosen
from tooling.vision.duplicates import fingerprint, same_picture
from tracebuilder.runtime.budget import Budget
from tracebuilder.runtime.concurrency import Progress, in_order
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.tracing import tracing
from tracebuilder.toolbox import Toolbox

log = logging.getLogger(__name__)


Result = TypeVar("Result")
Prepare = Callable[[Meme], Awaitable[Subject]]

_PROBLEMS_SHOWN = 20


def read_memes(
    path: Path | str,
    columns: Chosen,
    limit: int | None = None,
    *,
    policy: Policy | None = None,
    keyed: bool = False,
) -> list[Meme]:
    """The rows with a reference or, given a policy, a label. The others are named now."""
    memes, problems = read_dataset(
        Path(path).expanduser(),
        need="label" if policy else "reference",
        keyed=keyed,
        columns=columns,
        question=policy.labels if policy else None,
        limit=limit,
    )
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("Left out: %s", problem)
    if len(problems) > _PROBLEMS_SHOWN:
        log.warning("Left out %d more rows of %s.", len(problems) - _PROBLEMS_SHOWN, path)
    return labelled(memes, policy) if policy else memes


def without_copies(memes: Sequence[Meme], others: Iterable[tuple[str, Image.Image]]) -> list[Meme]:
    """The memes that show none of these named pictures."""
    prints, kept = [(name, fingerprint(picture)) for name, picture in others], []
    for meme in memes:
        own = fingerprint(load(meme.image)) if prints else b""
        if twin := next((name for name, theirs in prints if same_picture(own, theirs)), None):
            log.warning("Left out: %s shows the same picture as %s.", meme.where, twin)
        else:
            kept.append(meme)
    return kept


def preparer(explainer: Explainer, *, withhold_answers: bool = True) -> Prepare:
    # Keeps the pictures in use decoded, and not a whole data set's.
    @lru_cache(maxsize=64)
    def pictures(path: Path) -> Image.Image:
        try:
            return load(path)
        except SetupError as error:  # It was sound when the set was read.
            raise CallFailed(str(error)) from error

    async def prepare(meme: Meme) -> Subject:
        picture = partial(pictures, meme.image)
        return await explainer.subject(
            meme.id,
            picture,
            lang=explainer.settings.lang or meme.language,
            words=meme.text,
            written_in=meme.language,
            read=not meme.text,
            asked=Asked(context=meme.context),
            withhold=is_answer_key(meme, picture, explainer.sources) if withhold_answers else None,
        )

    return prepare


async def work_through(
    explainer: Explainer,
    memes: Sequence[Meme],
    work: Callable[[Meme, Job, Meter], Awaitable[Result]],
    config: Mapping[str, Any],
    progress: Progress,
    is_scored: Callable[[Result], bool] = lambda result: True,
) -> tuple[list[Result | CallFailed], dict[str, Any]]:
    """Each meme's result, and then the model's name and usage.

    Work with the same config resumes until every meme has been scored, and then starts anew.
    """
    settings, width = explainer.settings, default_concurrency(explainer.settings)
    prepare = preparer(explainer, withhold_answers=config.get("withhold_answers", True))
    config = {**config, "model": explainer.choice.name, **search_config(explainer)}
    folder = settings.home / "unfinished" / digest(config)
    results: list[Result | CallFailed] = []

    async def one(meme: Meme) -> Result | CallFailed:
        try:
            return await work(meme, Job.of(explainer, meter, await prepare(meme)), meter)
        except CallFailed as error:
            return error

    with open_run(folder, config) as journal, tracing(offline=settings.offline):
        budget = Budget(spent=journal.spending(), on_spend=journal.set_spending)
        meter = Meter(budget, journal, concurrency=width)
        try:
            async with in_order(one, memes, limit=width) as found:
                async for result in found:
                    results.append(result)
                    progress("Memes", len(results), len(memes))
        except RoleFailed as error:
            raise RoleFailed(f"{error} The same command resumes from here.") from error
        unscored = [
            f"{meme.id}/"
            for meme, result in zip(memes, results, strict=True)
            if isinstance(result, CallFailed) or not is_scored(result)
        ]
        journal.forget(unscored)
    if not unscored:
        shutil.rmtree(folder, ignore_errors=True)
    return results, {"model": explainer.choice.name, "usage": budget.total.model_dump()}


def search_config(explainer: Explainer) -> dict[str, object]:
    """The settings that decide what the tools return, for a run's manifest."""
    settings, library = explainer.settings, explainer.sources.library
    tools = {one["function"]["name"]: digest(one) for one in Toolbox(settings.tools).definitions}
    return {
        **({"the tools": tools} if tools else {}),
        "the library": library.revision if library else None,
        "web": web_providers(settings),
        "ranker": str(settings.ranker),
        "upload_images": settings.may_upload,
        **({"text_only": True} if settings.text_only else {}),
        **({"prompted_tools": True} if settings.prompted_tools else {}),
        **({"extra_body": digest(settings.extra_body)} if settings.extra_body else {}),
        **settings.model_dump(
            include={"lang", "temperature", "box_scale", "allow_domains", "block_domains", "top_k"}
            | {"max_images", "context_tokens"}
        ),
    }
