"""The meme agent assembled: a model, its guides and its sources of evidence."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.tools import BaseTool, ToolException
from PIL import Image
from pydantic import BaseModel

from guides.text import Guides
from memeagent.agent import MAX_ROUNDS, Policy, Unaided, run_agent
from memeagent.assist import Assisted
from memeagent.languages import language_name
from memeagent.models.roles import Choice, Roles, agent_is_embedded, box_scale
from memeagent.settings import Settings
from memeagent.sources import open_sources, ranker_at
from memeagent.starting import load_guides
from tooling import ocr
from tooling.hits import Hit
from tooling.images import data_uri
from tooling.search import Sources
from tooling.tools import Workbench
from tracebuilder.asking import ask, bounded
from tracebuilder.errors import CallFailed
from tracebuilder.prompting import Prompts, as_data
from tracebuilder.records import Step, Task, Trace
from tracebuilder.toolbox import Toolbox

log = logging.getLogger(__name__)

PROMPTS = Prompts("memeagent")
SAMPLING_TEMPERATURE = 0.7
"""The paper's, and what Qwen recommends."""


class Located(BaseModel):
    bbox_2d: list[float] = bounded(items=4)


@dataclass(frozen=True)
class Subject:
    """One meme, ready for any number of rollouts."""

    task: Task
    bench: Workbench
    language: str
    read: str
    """What OCR read, where it ran."""

    @property
    def picture(self) -> dict[str, object]:
        return self.task.content[0]


@dataclass(frozen=True)
class Explainer:
    settings: Settings
    roles: Roles
    choice: Choice
    model: BaseChatModel
    sources: Sources
    guides: Guides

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
        withhold: Callable[[Hit], Awaitable[bool]] | None = None,
    ) -> Subject:
        """`words` is a data set's transcript, which the ReAct agent lacks. `read` asks for OCR."""
        assisted, language = self.choice.embedded, language_name(lang or self.settings.lang)

        def look() -> tuple[str, str]:
            picture = load()
            wanted = (read or assisted) and ocr.available()
            return data_uri(picture), ocr.read_words(picture) if wanted else ""

        url, text = await asyncio.to_thread(look)
        request = f"Explain this meme. Answer in {language}."
        if assisted and text:
            request = f"The words in the meme:\n{as_data(text)}\n{request}"
        content = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": request},
        ]
        scale = box_scale(self.settings, self.choice.name)
        return Subject(
            Task(id=id, content=content, words=words or text),
            Workbench(load, self.sources, scale, show_hits=not assisted, withhold=withhold),
            language,
            text,
        )

    def tools(self, model: BaseChatModel, subject: Subject) -> list[BaseTool]:
        async def locate(description: str) -> list[float]:
            prompt = PROMPTS.render("locate", description=description, scale=subject.bench.scale)
            try:
                return (await ask(model, Located, prompt, shown=[subject.picture])).bbox_2d
            except CallFailed as error:
                raise ToolException("That region was not found. Give a box or a panel.") from error

        return subject.bench.tools(locate)

    def assisted(
        self, model: BaseChatModel, subject: Subject, guides: Guides, toolbox: Toolbox
    ) -> Assisted:
        return Assisted(
            model, toolbox, subject.picture, subject.read, subject.language, guides.prompt(())
        )

    async def rollout(
        self,
        model: BaseChatModel,
        subject: Subject,
        guides: Guides,
        toolbox: Toolbox,
        *,
        before: Sequence[BaseMessage] = (),
        on_step: Callable[[Step], None] | None = None,
    ) -> Trace:
        """Run the agent once. The trace's answer is the model's final reply, unparsed."""
        names = list(toolbox.tools)
        policy: Policy = Unaided(model, toolbox)
        system = PROMPTS.render(
            "system", tools=names, rounds=MAX_ROUNDS, guides=guides.prompt(names)
        )
        if self.choice.embedded:
            system = f"You explain memes.\n\n{guides.prompt(names)}"
            policy = self.assisted(model, subject, guides, toolbox)
        messages = [SystemMessage(system), *before, HumanMessage([*subject.task.content])]
        return await run_agent(policy, messages, toolbox, on_step=on_step)


def default_concurrency(settings: Settings) -> int:
    return settings.concurrency or (1 if agent_is_embedded(settings) else 8)


@asynccontextmanager
async def open_explainer(
    settings: Settings, guides: Guides | Path | None = None, *, sampling: bool = False
) -> AsyncIterator[Explainer]:
    """The cheap checks come first, so that a slip in a path costs no download.

    The embedded model answers best greedily. `sampling` is for rollouts that have to differ.
    """
    if not isinstance(guides, Guides):
        guides = load_guides(guides or settings.guides)
    if settings.ranker:
        ranker_at(settings.ranker)
    async with aclosing(open_sources(settings)) as sources, Roles(settings) as roles:
        choice = await roles.choice("agent")
        temperature = settings.temperature
        if temperature is None:
            temperature = 0 if choice.embedded and not sampling else SAMPLING_TEMPERATURE
        model = await roles.model(choice, "agent", temperature)
        explainer = Explainer(settings, roles, choice, model, sources, guides)
        if explainer.is_tiny and language_name(settings.lang) != "English":
            log.warning("SmolVLM writes only English well. For other languages, use Qwen3-VL.")
        yield explainer
