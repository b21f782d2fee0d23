"""The meme agent assembled: a model, its guides and its sources of evidence."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.tools import BaseTool, ToolException
from PIL import Image
from pydantic import BaseModel

from guides.text import Guides
from memeagent.agent import MAX_ROUNDS, Policy, Unaided, run_agent
from memeagent.answers import ANSWER_FORM
from memeagent.assist import Assisted
from memeagent.description import TextView, with_descriptions
from memeagent.languages import language_name
from memeagent.models.embedded import EmbeddedModel
from memeagent.models.endpoint import EndpointModel
from memeagent.models.pictures import PicturesRefused, pictures_needed
from memeagent.models.prompted import ANSWER_SCHEMA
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

Result = TypeVar("Result")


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
    text_view: TextView

    @property
    def picture(self) -> dict[str, object]:
        return self.task.content[0]

    @property
    def shown(self) -> list[dict[str, Any]]:
        """The meme without the request: its picture, and its description if it has one."""
        return self.task.content[:-1]

    @property
    def is_described(self) -> bool:
        return self.bench is self.text_view.bench

    async def described(self) -> "Subject":
        """The meme for a model without vision. The picture stays, for the roles that have it."""
        if self.is_described:
            return self
        text, words = await self.text_view.description()
        content = [self.picture, {"type": "text", "text": text}, self.task.content[-1]]
        task = self.task.model_copy(update={"content": content, "words": self.task.words or words})
        return replace(self, task=task, bench=self.text_view.bench, read=words)


@dataclass(frozen=True)
class Explainer:
    settings: Settings
    roles: Roles
    choice: Choice
    model: BaseChatModel
    sources: Sources
    guides: Guides
    is_assisted: bool = False
    """Whether the model is an embedded one that cannot call tools."""

    @property
    def text_only(self) -> bool:
        """It may turn true during a run, when the server first refuses a picture."""
        return not getattr(self.model, "sees", True)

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
        assisted, language = self.is_assisted, language_name(lang or self.settings.lang)
        text_only = self.text_only

        def look() -> tuple[str, str]:
            picture = load()
            wanted = (read or assisted) and not text_only and ocr.available()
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
        by_panel = Workbench(load, self.sources, None, withhold=withhold)
        subject = Subject(
            Task(id=id, content=content, words=words or text),
            Workbench(load, self.sources, scale, show_hits=not assisted, withhold=withhold),
            language,
            text,
            TextView(by_panel, words),
        )
        return await subject.described() if text_only else subject

    async def show(self, subject: Subject, work: Callable[[Subject], Awaitable[Result]]) -> Result:
        """Do some work on the meme as the model can take it: as a picture, or else in words."""
        if not self.text_only:
            try:
                with pictures_needed():
                    return await work(subject)
            except PicturesRefused as refusal:
                _drop_pictures(self.model, refusal.cause)
        return await work(await subject.described())

    def tools(self, model: BaseChatModel, subject: Subject) -> list[BaseTool]:
        async def locate(description: str) -> list[float]:
            prompt = PROMPTS.render("locate", description=description, scale=subject.bench.scale)
            try:
                return (await ask(model, Located, prompt, shown=[subject.picture])).bbox_2d
            except CallFailed as error:
                raise ToolException("That region was not found. Give a box or a panel.") from error

        return subject.text_view.bench.tools() if self.text_only else subject.bench.tools(locate)

    def assisted(
        self, model: BaseChatModel, subject: Subject, guides: Guides, toolbox: Toolbox
    ) -> Assisted:
        picture = None if self.text_only else subject.picture
        return Assisted(model, toolbox, picture, subject.read, subject.language, guides.prompt(()))

    async def run(
        self,
        policy: Callable[[Subject, Toolbox], Policy],
        system: Callable[[list[str]], SystemMessage],
        subject: Subject,
        toolbox: Toolbox,
        *,
        before: Sequence[BaseMessage] = (),
        on_step: Callable[[Step], None] | None = None,
    ) -> Trace:
        """The loop on the subject's task. `system` is told the names of the tools."""

        async def work(shown: Subject) -> Trace:
            tools, earlier = toolbox, before
            if shown.is_described:
                # The toolbox may date from before the server refused a picture.
                kept = [tool for tool in shown.bench.tools() if tool.name in toolbox.tools]
                tools = Toolbox(kept, toolbox.journal)
                earlier = await asyncio.to_thread(lambda: [*map(with_descriptions, before)])
            messages = [system(list(tools.tools)), *earlier, HumanMessage([*shown.task.content])]
            return await run_agent(
                policy(shown, tools), messages, tools, sees=not shown.is_described, on_step=on_step
            )

        return await self.show(subject, work)

    def system_prompt(self, template: str, tools: list[str], guides: Guides) -> str:
        return PROMPTS.render(
            template,
            tools=tools,
            rounds=MAX_ROUNDS,
            guides=guides.prompt(tools),
            text_only=self.text_only,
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

        def policy(shown: Subject, tools: Toolbox) -> Policy:
            if self.is_assisted:
                return self.assisted(model, shown, guides, tools)
            return Unaided(model, tools)

        def system(tools: list[str]) -> SystemMessage:
            if self.is_assisted:
                return SystemMessage(f"You explain memes.\n\n{guides.prompt(tools)}")
            text = self.system_prompt("system", tools, guides)
            return SystemMessage(text, additional_kwargs={ANSWER_SCHEMA: ANSWER_FORM})

        return await self.run(policy, system, subject, toolbox, before=before, on_step=on_step)


def _drop_pictures(model: BaseChatModel, cause: str) -> None:
    assert isinstance(model, EndpointModel | EmbeddedModel)
    if model.sees:
        log.warning(
            "%s So it is told each meme's words and panels, as with --text-only. A model that "
            "sees pictures does better (llama-server needs its --mmproj file).",
            cause,
        )
    model.drop_pictures()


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
        assert isinstance(model, EndpointModel | EmbeddedModel)
        traits = await model.traits()
        if not traits.vision:
            _drop_pictures(model, f"{choice.name} takes no pictures.")
        assisted = choice.embedded and not traits.tools
        explainer = Explainer(settings, roles, choice, model, sources, guides, assisted)
        if explainer.is_tiny and language_name(settings.lang) != "English":
            log.warning("SmolVLM writes only English well. For other languages, use Qwen3-VL.")
        yield explainer
