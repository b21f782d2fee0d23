"""A meme as the agent is given it, and the same in words for a model without vision."""

import base64
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from langchain_core.messages import BaseMessage
from PIL import Image

from memeagent.agent.request import UserRequest
from tooling.hits import Hit
from tooling.vision import ocr
from tooling.vision.boxes import Box
from tooling.vision.panels import find_panels
from tooling.vision.pictures import load_picture
from tooling.vision.places import Place
from tracebuilder.runtime.chat import blocks_of
from tracebuilder.runtime.errors import warn_once
from tracebuilder.runtime.prompts import Prompts, as_data

log = logging.getLogger(__name__)

_PROMPTS = Prompts("memeagent")
_NO_WORDS = (
    "The model takes no pictures, OCR is not installed and a meme has no transcript, so the "
    'model is not told its words. In a memeagent checkout, run: pip install ".[local]"'
)


@dataclass(frozen=True)
class MemeInput:
    """One meme and what is asked about it, whichever model will answer."""

    id: str
    load: Callable[[], Image.Image]
    request: UserRequest = field(default_factory=UserRequest)
    lang: str | None = None
    """The language of the answer, if not that of the settings."""
    written_in: str = ""
    """The code of the meme's own language, where it is known."""
    needs_words: bool = False
    """Whether the method uses the meme's words, so that they are read if there is no transcript."""
    withhold: Callable[[Hit], Awaitable[bool]] | None = None
    """Tells which hits the tools must leave out."""


class Description(NamedTuple):
    """A meme's panels, and what is written where."""

    text: str
    """The description for a prompt, with the meme's words fenced as data."""
    words: str


def describe(picture: Image.Image, panels: list[Box], transcript: str = "") -> Description:
    """Put a meme into words. The transcript stands in where OCR is not installed."""
    words: list[tuple[str, str]] | None = None
    if ocr.available():
        words = [
            (_where(place, len(panels)), text) for place, text in ocr.read_by_panel(picture, panels)
        ]
    elif transcript:
        words = [("in the meme", transcript)]
    else:
        warn_once(log, _NO_WORDS)
    places = [_position(panel, panels) for panel in panels]
    text = _PROMPTS.render("description", panels=places, words=words)
    return Description(text, "\n".join(text for _, text in words or ()))


def unread_transcript(transcript: str, read: str) -> str:
    """Return a meme's transcript for a prompt if OCR missed most of it, and otherwise nothing."""
    wanted, found = (Counter(filter(str.isalnum, text.casefold())) for text in (transcript, read))
    if 2 * (wanted - found).total() <= wanted.total():
        return ""
    return f"\nA transcript of the meme's words:\n{as_data(transcript)}"


def with_descriptions(message: BaseMessage) -> BaseMessage:
    """Return the message with each picture followed by its description."""
    blocks = []
    for block in blocks_of(message):
        blocks.append(block)
        if "image_url" in block:
            blocks.append({"type": "text", "text": _describe_uri(block["image_url"]["url"])})
    return message.model_copy(update={"content": blocks})


@lru_cache(maxsize=8)
def _describe_uri(uri: str) -> str:
    picture = load_picture(base64.b64decode(uri.partition(",")[2]))
    return describe(picture, find_panels(picture)).text


def _where(place: Place, panels: int) -> str:
    if panels < 2:
        return "in the meme"
    return f"{place.side.name.lower()} panel {place.panel}" if place.panel else "above the panels"


def _position(panel: Box, panels: list[Box]) -> str:
    """Return where a panel stands among the others, such as `top left`."""
    above = any((other.top + other.bottom) / 2 < panel.top for other in panels)
    below = any((other.top + other.bottom) / 2 > panel.bottom for other in panels)
    before = any((other.left + other.right) / 2 < panel.left for other in panels)
    after = any((other.left + other.right) / 2 > panel.right for other in panels)
    rows = {(True, True): "middle", (True, False): "bottom", (False, True): "top"}
    columns = {(True, True): "centre", (True, False): "right", (False, True): "left"}
    return f"{rows.get((above, below), '')} {columns.get((before, after), '')}".strip()
