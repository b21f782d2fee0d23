"""Reading a data set's memes, and working through them so that an interrupted run resumes."""

import logging
import shutil
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from guides.run.folder import digest, open_run
from memeagent.agent.agent import MemeAgent
from memeagent.agent.job import Job, work_on
from memeagent.agent.meme import MemeInput
from memeagent.agent.request import UserRequest
from memeagent.datasets import Meme, read_dataset
from memeagent.datasets.inputs import load
from memeagent.models.defaults import default_concurrency
from memeagent.references import is_answer_key
from memeagent.search import web_providers
from memeagent.settings import DECIDING_SETTINGS
from tooling.tables import Chosen
from tooling.vision.duplicates import fingerprint, same_picture
from tracebuilder.runtime.concurrency import Progress, in_order
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.tracing import tracing
from tracebuilder.toolbox import Toolbox

log = logging.getLogger(__name__)


Result = TypeVar("Result")

_PROBLEMS_SHOWN = 20


def read_memes(
    path: Path | str, columns: Chosen, limit: int | None = None, **more: Any
) -> list[Meme]:
    """Return the usable rows of a data set, and warn of the others. `more` goes to the reader."""
    memes, problems = read_dataset(Path(path).expanduser(), columns=columns, limit=limit, **more)
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("Left out: %s", problem)
    if len(problems) > _PROBLEMS_SHOWN:
        log.warning("Left out %d more rows of %s.", len(problems) - _PROBLEMS_SHOWN, path)
    return memes


def without_copies(memes: Sequence[Meme], others: Iterable[tuple[str, Image.Image]]) -> list[Meme]:
    """Return the memes that show none of these named pictures."""
    prints, kept = [(name, fingerprint(picture)) for name, picture in others], []
    for meme in memes:
        own = fingerprint(load(meme.image)) if prints else b""
        if twin := next((name for name, theirs in prints if same_picture(own, theirs)), None):
            log.warning("Left out: %s shows the same picture as %s.", meme.where, twin)
        else:
            kept.append(meme)
    return kept


def input_maker(agent: MemeAgent, *, withhold_answers: bool) -> Callable[[Meme], MemeInput]:
    """Return a function that turns a data set's row into what the agent may know of it."""

    # Keeps the pictures in use decoded, and not a whole data set's.
    @lru_cache(maxsize=32)
    def pictures(path: Path) -> Image.Image:
        try:
            return load(path)
        except SetupError as error:  # It was sound when the set was read.
            raise CallFailed(str(error)) from error

    def make(meme: Meme) -> MemeInput:
        picture = partial(pictures, meme.image)
        return MemeInput(
            meme.id,
            picture,
            UserRequest(context=meme.context, transcript=meme.text),
            lang=agent.settings.lang or meme.language,
            written_in=meme.language,
            needs_words=True,
            withhold=is_answer_key(meme, picture, agent.sources) if withhold_answers else None,
        )

    return make


async def work_through(
    agent: MemeAgent,
    memes: Sequence[Meme],
    work: Callable[[Meme, Job], Awaitable[Result]],
    facts: Mapping[str, Any],
    progress: Progress,
    *,
    is_final: Callable[[Result], bool] = lambda result: True,
    withhold_answers: bool = True,
) -> tuple[list[Result | CallFailed], dict[str, Any]]:
    """Return each meme's result, and a summary with the model's name and usage.

    Work with the same `facts` resumes until every meme's result is final, and then starts anew.
    """
    settings, width = agent.settings, default_concurrency(agent.settings)
    as_input = input_maker(agent, withhold_answers=withhold_answers)
    facts = {**facts, "withhold_answers": withhold_answers, **agent_facts(agent)}
    folder = settings.home / "unfinished" / digest(facts)
    meter = Meter(concurrency=width)
    results: list[Result | CallFailed] = []

    async def scoped(meme: Meme, job: Job) -> Result:
        with scope(meme.id, example=meme.id):
            return await work(meme, job)

    async def one(meme: Meme) -> Result | CallFailed:
        try:
            return await work_on(agent, as_input(meme), meter, partial(scoped, meme))
        except CallFailed as error:
            return error

    with (
        open_run(folder, facts) as journal,
        meter.recording(journal),
        tracing(offline=settings.offline),
    ):
        try:
            async with in_order(one, memes, limit=width) as found:
                async for result in found:
                    results.append(result)
                    progress("Memes", len(results), len(memes))
        except RoleFailed as error:
            raise RoleFailed(f"{error} The same command resumes from here.") from error
        unfinished = [
            f"{meme.id}/"
            for meme, result in zip(memes, results, strict=True)
            if isinstance(result, CallFailed) or not is_final(result)
        ]
        journal.forget(unfinished)
        usage = meter.budget.total
    if not unfinished:
        shutil.rmtree(folder, ignore_errors=True)
    return results, {"model": agent.model_name, "usage": usage.model_dump()}


def agent_facts(agent: MemeAgent) -> dict[str, object]:
    """Return the settings that decide the agent's answers, which a run must not change."""
    settings, library = agent.settings, agent.sources.library
    tools = {one["function"]["name"]: digest(one) for one in Toolbox(settings.tools).definitions}
    return {
        "model": agent.model_name,
        "the tools": tools,
        "the library": library.revision if library else None,
        "max_rounds": settings.max_rounds,
        "search_first": settings.search_first,
        "web": web_providers(settings),
        "ranker": str(settings.ranker),
        "upload_images": settings.may_upload,
        "extra_body": digest(settings.extra_body) if settings.extra_body else None,
        **settings.model_dump(include=DECIDING_SETTINGS),
    }
