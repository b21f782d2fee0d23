"""The ICL baseline: a few solved memes shown before every query. They hold reference answers."""

import base64
import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import TypeAdapter, ValidationError

from guides.files import json_text, read_versioned, write_atomically
from guides.folder import DEMONSTRATIONS
from memeagent.datasets import Meme
from memeagent.inputs import load
from memeagent.languages import language_name
from memeagent.models.window import SPARE
from tooling.duplicates import fingerprint, same_picture
from tooling.images import data_uri
from tracebuilder.errors import SetupError
from tracebuilder.prompting import inert, to_json
from tracebuilder.records import Record

log = logging.getLogger(__name__)

FORMAT = 1
COUNT = 3


class Demonstration(Record):
    id: str
    picture: str
    """A data URI."""
    language: str
    reference: str


def choose(memes: Sequence[Meme]) -> list[Meme]:
    """A seeded draw that takes from each language and category in turn."""
    strata: dict[tuple[str, str], list[Meme]] = defaultdict(list)
    for meme in random.Random(0).sample(list(memes), len(memes)):
        strata[meme.language, meme.category].append(meme)
    return [meme for meme in chain.from_iterable(zip_longest(*strata.values())) if meme][:COUNT]


def save(memes: Sequence[Meme], folder: Path) -> list[str]:
    others = [p for p in folder.glob("[!.]*") if p.name != DEMONSTRATIONS]
    if others or folder.is_file():
        raise SetupError(f"{folder} holds other things. Give a new folder for the demonstrations.")
    chosen = [
        Demonstration(
            id=meme.id,
            picture=data_uri(load(meme.image), max_pixels=512 * 512),
            language=meme.language,
            reference=meme.reference,
        ).model_dump()
        for meme in choose(memes)
    ]
    write_atomically(folder / DEMONSTRATIONS, json_text({"format": FORMAT, "memes": chosen}))
    return [one["id"] for one in chosen]


def read(folder: Path) -> list[Demonstration]:
    path = folder / DEMONSTRATIONS
    if not path.is_file():
        raise SetupError(f"{folder} has no {DEMONSTRATIONS}. Make it with adapt --method icl.")
    try:
        stored = read_versioned(path, FORMAT).get("memes")
        return TypeAdapter(list[Demonstration]).validate_python(stored)
    except ValidationError:
        raise SetupError(f"{path} is damaged. Make it again with adapt --method icl.") from None


def unseen(memes: Sequence[Meme], demonstrations: Sequence[Demonstration]) -> list[Meme]:
    """The memes that are not themselves a demonstration, whose answer the model would be shown."""
    pictures = (base64.b64decode(shown.picture.partition(",")[2]) for shown in demonstrations)
    prints = [fingerprint(load(picture)) for picture in pictures]
    kept = []
    for meme in memes:
        own = fingerprint(load(meme.image)) if prints else b""
        if any(same_picture(own, theirs) for theirs in prints):
            log.warning("Left out: %s is one of the demonstrations.", meme.where)
        else:
            kept.append(meme)
    if not kept:
        raise SetupError("Every meme is one of the demonstrations. Evaluate on other data.")
    return kept


def as_messages(demonstrations: Sequence[Demonstration]) -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    for shown in demonstrations:
        request = f"Explain this meme. Answer in {language_name(shown.language)}."
        picture = {"type": "image_url", "image_url": {"url": shown.picture}}
        messages += [
            HumanMessage(
                [picture, {"type": "text", "text": request}], additional_kwargs={SPARE: True}
            ),
            AIMessage(to_json({"explanation": inert(shown.reference)})),
        ]
    return messages
