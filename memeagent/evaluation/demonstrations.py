"""The ICL baseline: a few solved memes shown before every query. They hold reference answers."""

import base64
import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import BaseModel

from guides.format import DEMONSTRATIONS
from memeagent.agent.answers import language_name
from memeagent.batch.memes import without_copies
from memeagent.datasets import Meme
from memeagent.datasets.inputs import load
from memeagent.models.window import SPARE
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import picture_block
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import json_text, write_atomically
from tracebuilder.runtime.prompts import escape_markup, to_json
from tracebuilder.runtime.records import Record, read_record

FORMAT = 1
COUNT = 3


class Demonstration(Record):
    """A solved meme, which is shown to the model before a query."""

    id: str
    picture: str
    """The picture, as a data URI."""
    language: str
    reference: str


class _Stored(BaseModel):
    format: int = FORMAT
    memes: list[Demonstration]


def choose(memes: Sequence[Meme]) -> list[Meme]:
    """Return the memes to show, drawn with a fixed seed from each language and category in turn."""
    strata: dict[tuple[str, str], list[Meme]] = defaultdict(list)
    for meme in random.Random(0).sample(list(memes), len(memes)):
        strata[meme.language, meme.category].append(meme)
    return [meme for meme in chain.from_iterable(zip_longest(*strata.values())) if meme][:COUNT]


def save(memes: Sequence[Meme], folder: Path) -> list[str]:
    others = [p for p in folder.glob("[!.]*") if p.name != DEMONSTRATIONS]
    if others or folder.is_file():
        raise SetupError(f"{folder} holds other things. Give a new folder for the demonstrations.")
    if not (memes := [meme for meme in memes if meme.references]):
        raise SetupError("A demonstration needs a reference, and these rows have only checklists.")
    chosen = [
        Demonstration(
            id=meme.id,
            picture=data_uri(load(meme.image), max_pixels=512 * 512),
            language=meme.language,
            reference=meme.reference,
        )
        for meme in choose(memes)
    ]
    write_atomically(folder / DEMONSTRATIONS, json_text(_Stored(memes=chosen).model_dump()))
    return [one.id for one in chosen]


def read(folder: Path) -> list[Demonstration]:
    return read_record(folder / DEMONSTRATIONS, _Stored, FORMAT, "adapt --method icl").memes


def unseen(memes: Sequence[Meme], demonstrations: Sequence[Demonstration]) -> list[Meme]:
    """Return the memes that are not demonstrations, since the model is shown those answers."""
    pictures = (base64.b64decode(shown.picture.partition(",")[2]) for shown in demonstrations)
    kept = without_copies(memes, (("a demonstration", load(picture)) for picture in pictures))
    if not kept:
        raise SetupError("Every meme is one of the demonstrations. Evaluate on other data.")
    return kept


def as_messages(demonstrations: Sequence[Demonstration]) -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    for shown in demonstrations:
        request = f"Explain this meme. Answer in {language_name(shown.language)}."
        content = [picture_block(shown.picture), {"type": "text", "text": request}]
        messages += [
            HumanMessage([*content], additional_kwargs={SPARE: True}),
            AIMessage(to_json({"explanation": escape_markup(shown.reference)})),
        ]
    return messages
