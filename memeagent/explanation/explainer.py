"""The meme agent assembled: a model, its guides and its sources of evidence."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from langsmith.utils import tracing_is_enabled
from PIL import Image

from guides.format import Guides, named_for, warn_of_strays
from memeagent.explanation.answers import language_name
from memeagent.explanation.description import TextView
from memeagent.explanation.questions import Asked
from memeagent.models.base import Model
from memeagent.models.roles import Choice, Roles, box_scale
from memeagent.search import open_sources, ranker_at
from memeagent.settings import Settings
from memeagent.starting_guides import load_guides
from tooling.hits import Hit
from tooling.languages import detect_language
from tooling.search import Sources
from tooling.tools import DESCRIPTIONS
from tooling.tools.context import ToolContext
from tooling.vision import ocr
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import picture_block
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.prompts import as_data
from tracebuilder.traces import Task

log = logging.getLogger(__name__)

SAMPLING_TEMPERATURE = 0.7
"""The paper's, and what Qwen recommends."""
EXPLAIN = "explain"
"""The task of an agent that has no policy to rule on."""
LABELS_FOR = "the labels for "
"""With a policy's name, the judge of guides that were learned for detection."""


@dataclass(frozen=True)
class Subject:
    """One meme, ready for any number of rollouts."""

    task: Task
    context: ToolContext
    language: str
    read: str
    """What OCR read, where it ran."""
    text_view: TextView
    asked: Asked = field(default_factory=Asked)

    @property
    def picture(self) -> dict[str, object]:
        return self.task.content[0]

    @property
    def shown(self) -> list[dict[str, Any]]:
        """The meme without the request: its picture, then any description and post."""
        return self.task.content[:-1]

    @property
    def is_described(self) -> bool:
        return self.context is self.text_view.context

    async def described(self) -> "Subject":
        """The meme for a model without vision. The picture stays, for the roles that have it."""
        if self.is_described:
            return self
        text, words = await self.text_view.description()
        content = [self.picture, {"type": "text", "text": text}, *self.task.content[1:]]
        task = self.task.model_copy(update={"content": content, "words": self.task.words or words})
        return replace(self, task=task, context=self.text_view.context, read=words)


@dataclass(frozen=True)
class Explainer:
    settings: Settings
    roles: Roles
    choice: Choice
    model: Model
    sources: Sources
    guides: Guides
    is_assisted: bool = False
    """Whether the model is an embedded one that cannot call tools."""
    is_guided: bool = False
    """Whether its guides are the user's choice, and not the packaged ones."""

    @property
    def text_only(self) -> bool:
        """It may turn true during a run, when the server first refuses a picture."""
        return not self.model.sees

    @property
    def is_tiny(self) -> bool:
        return "smolvlm" in self.choice.name.casefold()

    async def subject(
        self,
        id: str,
        load: Callable[[], Image.Image],
        *,
        lang: str | None = None,
        words: str = "",
        read: bool = False,
        asked: Asked | None = None,
        written_in: str = "",
        withhold: Callable[[Hit], Awaitable[bool]] | None = None,
    ) -> Subject:
        """`words` is a data set's transcript, which the ReAct agent lacks. `read` asks for OCR."""
        assisted, language = self.is_assisted, language_name(lang or self.settings.lang)
        text_only, asked = self.text_only, asked or Asked()
        words, read = words or asked.words, read and not asked.words

        def look() -> tuple[str, str]:
            picture = load()
            wanted = (read or assisted) and not text_only and ocr.available()
            return data_uri(picture), ocr.read_words(picture) if wanted else ""

        url, text = await asyncio.to_thread(look)
        request = asked.request(language)
        if assisted and text:
            request = f"The words in the meme:\n{as_data(text)}\n{request}"
        content = [picture_block(url), *asked.post, {"type": "text", "text": request}]
        scale = box_scale(self.settings, self.choice.name)
        own = written_in or detect_language(words or text)
        by_panel = ToolContext(load, self.sources, None, withhold=withhold, language=own)
        subject = Subject(
            Task(id=id, content=content, words=words or text),
            ToolContext(
                load, self.sources, scale, show_hits=not assisted, withhold=withhold, language=own
            ),
            language,
            text,
            TextView(by_panel, words),
            asked,
        )
        return await subject.described() if text_only else subject

    @property
    def advice(self) -> str | None:
        """One line on what would most improve the answers, if anything obvious would."""
        wants = []
        if self.is_tiny:
            wants.append("use a larger model (--base-url of a Qwen3-VL server)")
        if not self.sources.has_words:
            wants.append(
                "give it something to search (--web wikipedia, or `memeagent library add`)"
            )
        return f"For a better answer, {' and '.join(wants)}." if wants else None


def drop_pictures(model: Model, cause: str) -> None:
    if model.sees:
        log.warning(
            "%s So it is told each meme's words and panels, as with --text-only. A model that "
            "sees pictures does better (llama-server needs its --mmproj file).",
            cause,
        )
    model.drop_pictures()


def _warn_if_for_another(guides: Guides, task: str) -> None:
    """Guides that a person wrote name no judge, and are taken to fit."""
    if not (judge := str(guides.about.get("judge", ""))):
        return
    other = "another agent" if "agent" in guides.about else EXPLAIN
    theirs = judge.removeprefix(LABELS_FOR) if judge.startswith(LABELS_FOR) else other
    if theirs != task:
        log.warning("The guides were learned for %s, not for %s, and may mislead.", theirs, task)


@asynccontextmanager
async def open_explainer(
    settings: Settings,
    guides: Guides | str | os.PathLike[str] | None = None,
    *,
    task: str = EXPLAIN,
    sampling: bool = False,
) -> AsyncIterator[Explainer]:
    """The cheap checks come first, so that a slip in a path costs no download.

    The embedded model answers best greedily, and a verdict should be the same each time.
    `sampling` is for rollouts that have to differ.
    """
    guided = bool(guides or settings.guides)
    if not isinstance(guides, Guides):
        guides = load_guides(guides or settings.guides)
    names = [*DESCRIPTIONS, *(tool.name for tool in settings.tools)]
    warn_of_strays(guides := named_for(guides, names), names)
    _warn_if_for_another(guides, task)
    if taken := [tool.name for tool in settings.tools if tool.name in DESCRIPTIONS]:
        raise SetupError(f"The agent has a tool called {taken[0]!r}. Give yours another name.")
    if tracing_is_enabled() and not settings.offline:
        log.warning("LangSmith tracing is on, and uploads each picture. --offline turns it off.")
    if settings.ranker:
        ranker_at(settings.ranker)
    async with aclosing(open_sources(settings)) as sources, Roles(settings) as roles:
        choice = await roles.choice("agent")
        temperature = settings.temperature
        if temperature is None:
            greedy = (choice.embedded or task != EXPLAIN) and not sampling
            temperature = 0 if greedy else SAMPLING_TEMPERATURE
        model = await roles.model(choice, "agent", temperature)
        traits = await model.traits()
        if not traits.vision:
            drop_pictures(model, f"{choice.name} takes no pictures.")
        assisted = choice.embedded and not traits.tools
        if assisted and settings.tools:
            raise SetupError(f"{choice.name} cannot call tools such as yours. Use another model.")
        explainer = Explainer(settings, roles, choice, model, sources, guides, assisted, guided)
        if explainer.is_tiny and language_name(settings.lang) != "English":
            log.warning("SmolVLM writes only English well. For other languages, use Qwen3-VL.")
        yield explainer
