"""What `adapt` and `eval` share: labelled memes made ready, and who scores them."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

from langchain_core.language_models import BaseChatModel
from PIL import Image

from memeagent.datasets import Meme, read_dataset
from memeagent.explainer import Explainer, Subject
from memeagent.inputs import load
from memeagent.models.roles import Choice
from memeagent.scoring import keys, similarity
from memeagent.scoring.judge import ModelJudge
from memeagent.scoring.references import is_answer_key
from memeagent.settings import Role
from memeagent.sources import web_providers
from tooling.embedders import sentence_encoder
from tracebuilder.metering import Meter
from tracebuilder.records import Judge

log = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 20


def read_memes(
    path: Path | str, need: Literal["reference", "label"] = "reference", *, keyed: bool = False
) -> list[Meme]:
    """The usable rows. The others are named now, before any call is paid for."""
    memes, problems = read_dataset(Path(path).expanduser(), need=need, keyed=keyed)
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("Left out: %s", problem)
    if len(problems) > _PROBLEMS_SHOWN:
        log.warning("Left out %d more rows of %s.", len(problems) - _PROBLEMS_SHOWN, path)
    return memes


def picture_cache() -> Callable[[Path], Image.Image]:
    """Keeps the pictures in use decoded, and not a whole data set's."""
    return lru_cache(maxsize=64)(load)


async def subject_of(
    explainer: Explainer,
    meme: Meme,
    pictures: Callable[[Path], Image.Image],
    *,
    withhold_answers: bool = True,
) -> Subject:
    picture = partial(pictures, meme.image)
    return await explainer.subject(
        meme.id,
        picture,
        lang=explainer.settings.lang or meme.language,
        words=meme.text,
        read=not meme.text,
        withhold=is_answer_key(meme, picture, explainer.sources) if withhold_answers else None,
    )


async def grader(explainer: Explainer, choice: Choice, role: Role) -> BaseChatModel | None:
    """The model of a judge or verifier, or None where code plays the role."""
    if choice.proxy:
        sentence_encoder()  # Says now if the extra is missing.
    if choice.proxy or choice.by_keys:
        return None
    return await explainer.roles.teacher(choice, role, temperature=0)


def judge_with(
    choice: Choice,
    model: BaseChatModel | None,
    memes: Sequence[Meme],
    meter: Meter,
    role: str = "judge",
) -> Judge:
    if model:
        return ModelJudge(meter.model(role, model))
    return keys.judge_for(memes) if choice.by_keys else similarity.judge


def warn_about_proxy(memes: Sequence[Meme]) -> None:
    log.info("Scores come from a sentence-embedding proxy, which cannot tell right from wrong.")
    if unknown := [m for m in memes if not sentence_encoder().knows_script(m.reference)]:
        log.warning(
            "The proxy was not trained on the script of %d references, such as %s. "
            "Their scores mean nothing: name a --judge-model.",
            len(unknown),
            unknown[0].where,
        )


def search_facts(explainer: Explainer) -> dict[str, object]:
    """The settings that decide what the tools return, for a run's manifest."""
    settings, library = explainer.settings, explainer.sources.library
    return {
        "the library": library.revision if library else None,
        "web": web_providers(settings),
        "ranker": str(settings.ranker),
        "upload_images": settings.may_upload,
        **({"text_only": True} if settings.text_only else {}),
        **settings.model_dump(
            include={"lang", "temperature", "box_scale", "allow_domains", "block_domains", "top_k"}
            | {"max_images", "context_tokens"}
        ),
    }
