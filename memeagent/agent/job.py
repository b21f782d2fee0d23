"""The meme agent at work on one meme: what it is shown, its tools, and its loop."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel

from guides.format import Guides, without_tools
from guides.reminders import Reminders, reminders
from memeagent.agent.agent import MemeAgent
from memeagent.agent.answers import ANSWER_FORM, Answer, hits_of, language_name, parse_answer
from memeagent.agent.graph import run_agent
from memeagent.agent.meme import MemeInput, describe, unread_transcript, with_descriptions
from memeagent.agent.policies import Assignment, policy_for
from memeagent.injection import with_injections
from memeagent.models.profile import Profile
from memeagent.models.roles import box_scale
from memeagent.models.wire import Json
from memeagent.starting_guides import starting_rules
from tooling.hits import Hit
from tooling.languages import detect_language
from tooling.tools import DESCRIPTIONS, first_search, tools_for
from tooling.tools.context import ToolContext
from tooling.tools.image_search import MEME
from tooling.vision import ocr
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import Blocks, Model, Reply, ask, bounded, picture_block
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.toolbox import Outcome, Toolbox
from tracebuilder.traces import Step, Task, Trace

PROMPTS = Prompts("memeagent")

Result = TypeVar("Result")
Remind = Callable[[Guides, Sequence[str]], Reminders]
"""Chooses the rules to say again, given the guides and the names of the tools."""


def remind_of_changes(guides: Guides, tools: Sequence[str]) -> Reminders:
    """Repeat the rules that the packaged guides lack. Repeating those distracts a small model."""
    return reminders(guides, tools, skip=starting_rules())


def remind_of_nothing(guides: Guides, tools: Sequence[str]) -> Reminders:
    return Reminders()


class Located(BaseModel):
    bbox_2d: list[float] = bounded(items=4)


@dataclass(frozen=True)
class Job:
    """One meme, prepared for a model with one profile. It serves any number of rollouts."""

    agent: MemeAgent
    meme: MemeInput
    meter: Meter
    model: Model
    """The agent's model, behind the meter."""
    profile: Profile
    task: Task
    context: ToolContext
    ocr_words: str
    """What OCR read in the meme, if it ran."""
    guides: Guides
    remind: Remind = remind_of_changes
    demonstrations: Sequence[BaseMessage] = ()
    on_step: Callable[[Step], None] | None = None
    steps: list[Step] = field(default_factory=list)
    """The calls that `search` has made."""
    made: Sequence[Step] = ()
    """The steps of an earlier rollout, which the loop goes on from."""

    @classmethod
    async def open(cls, agent: MemeAgent, meme: MemeInput, meter: Meter) -> Self:
        client = await agent.client()
        profile, policy, request = client.profile, policy_for(client.profile), meme.request
        has_vision = profile.max_pictures > 0
        context = ToolContext(
            meme.load,
            agent.sources,
            box_scale(agent.settings, agent.model_name) if has_vision else None,
            show_hits=policy.reads_contact_sheets,
            show_weak_leads=has_vision and policy.reads_contact_sheets,
            withhold=meme.withhold,
        )

        def look() -> tuple[str, str, str]:
            """Return the picture as a data URL, its description, and the words read in it."""
            picture = meme.load()
            if not has_vision:
                return data_uri(picture), *describe(picture, context.panels, request.transcript)
            wanted = policy.needs_words or (meme.needs_words and not request.transcript)
            words = ocr.read_words(picture) if wanted and ocr.available() else ""
            return data_uri(picture), "", words

        url, description, ocr_words = await asyncio.to_thread(look)
        words = request.transcript or ocr_words
        context.words, context.language = words, meme.written_in or detect_language(words)
        asking = request.text(language_name(meme.lang or agent.settings.lang))
        content = [picture_block(url), *request.post, {"type": "text", "text": asking}]
        task = Task(id=meme.id, content=content, words=words, description=description)
        model = meter.model("agent", client)
        return cls(agent, meme, meter, model, profile, task, context, ocr_words, agent.guides)

    @property
    def language(self) -> str:
        """The English name of the language to answer in."""
        return language_name(self.meme.lang or self.agent.settings.lang)

    @property
    def picture(self) -> dict[str, Any]:
        return self.task.content[0]

    @property
    def shown(self) -> list[dict[str, Any]]:
        """The meme without the request: its picture, then any description and post."""
        picture, *post, _ = self.task.content
        if not self.task.description:
            return [picture, *post]
        text = self.task.description + unread_transcript(self.words, self.ocr_words)
        return [picture, {"type": "text", "text": text}, *post]

    @property
    def words(self) -> str:
        return self.task.words

    @property
    def words_not_shown(self) -> str:
        """The meme's words for a prompt that follows `shown`, unless a description has them."""
        return "" if self.task.description else self.words

    @property
    def notes_for_curator(self) -> str:
        """What a curator should know to write rules that this model can follow."""
        return PROMPTS.render(
            "agent_description",
            model_name=self.agent.model_name,
            reminded=self.remind is not remind_of_nothing,
            searches_first=self.searches_first,
            habits=policy_for(self.profile).habits,
            described=bool(self.task.description),
        )

    def asking(self, request: str) -> Self:
        """Return the job with other words in place of the request for an explanation."""
        content = [*self.task.content[:-1], {"type": "text", "text": request}]
        return replace(self, task=self.task.model_copy(update={"content": content}))

    async def explain(self, toolbox: Toolbox, facts: Sequence[str] | None = None) -> Trace:
        """Run the agent once for an explanation. The trace's answer is its reply, unparsed."""
        return await self.run(
            toolbox, "system", ANSWER_FORM, role="You explain memes.", facts=facts
        )

    async def explain_from(self, facts: Sequence[str]) -> Answer:
        """Return an explanation that is written from these facts, with no further search."""
        return parse_answer((await self.explain(Toolbox([]), facts)).answer)

    async def run(self, toolbox: Toolbox, template: str, answer_schema: Json, **more: Any) -> Trace:
        """Run the loop under the system prompt of this name. `more` goes into the `Assignment`."""
        tools, described = list(toolbox.tools), bool(self.task.description)
        demonstrations = self.demonstrations
        if described and demonstrations:
            demonstrations = await asyncio.to_thread(list, map(with_descriptions, demonstrations))
        settings, guides = self.agent.settings, self.guides_for(tools)
        first = await self.search_first() if "image_search" in tools else None
        searches = {"text_search", "image_search"}.intersection(tools)
        assignment = Assignment(
            system=PROMPTS.render(
                template,
                tools=tools,
                rounds=settings.max_rounds,
                searchable=self.agent.sources.summary if searches else "",
                guides=guides.prompt(tools),
                described=described,
            ),
            first_search=first,
            content=[*self.shown, self.task.content[-1]],
            reminders=self.remind(guides, tools),
            answer_schema=answer_schema,
            demonstrations=demonstrations,
            guides=guides,
            request=self.meme.request,
            picture=None if described else self.picture,
            words=self.ocr_words,
            language=self.language,
            **more,
        )
        policy = policy_for(self.profile)(self.model, toolbox, assignment)
        return await run_agent(
            policy,
            toolbox,
            earlier=[first.step] if first else [],
            made=self.made,
            max_rounds=settings.max_rounds,
            on_step=self.on_step,
        )

    def guides_for(self, tools: Collection[str]) -> Guides:
        """Return the guides without the rules about those of our tools that are not offered."""
        return without_tools(self.guides, DESCRIPTIONS.keys() - tools)

    @property
    def searches_first(self) -> bool:
        """Whether the library is searched before the first call. A follow-up has its results."""
        agent = self.agent
        is_wanted = agent.settings.search_first and not self.meme.request.after
        return is_wanted and agent.sources.has_local_pictures

    async def search_first(self) -> Outcome | None:
        """Search the library for the whole meme, as round 0, unless that is turned off."""
        if not self.searches_first:
            return None
        call = {"id": "first", "name": "image_search", "args": {"image": MEME}}
        toolbox = Toolbox([first_search(self.context)], self.meter)
        (outcome,) = await toolbox.answer(AIMessage("", tool_calls=[call]), round_number=0)
        if self.on_step:
            self.on_step(outcome.step)
        return outcome

    def tools(self, locator: Model | None = None) -> list[BaseTool]:
        """Return the agent's tools. `locator` finds the regions to crop, if it can see them."""
        model = locator if locator and locator.profile.max_pictures else self.model

        async def locate(description: str) -> list[float]:
            prompt = PROMPTS.render("locate", description=description, scale=self.context.scale)
            try:
                return (await ask(model, Located, prompt, shown=[self.picture])).bbox_2d
            except CallFailed as error:
                raise ToolException("That region was not found. Give a box or a panel.") from error

        own = [with_injections(tool, self.task) for tool in self.agent.settings.tools]
        return [*tools_for(self.context, locate), *own]

    def toolbox(self) -> Toolbox:
        return Toolbox(self.tools(), self.meter)

    async def ask(
        self, form: type[Reply], template: str, *, shown: Blocks | None = None, **values: Any
    ) -> Reply:
        """Ask the model for a record. It is shown the meme, unless `shown` says otherwise."""
        words = self.words_not_shown if shown is None else self.words
        prompt = PROMPTS.render(template, **{"words": words, "language": self.language, **values})
        return await ask(self.model, form, prompt, shown=self.shown if shown is None else shown)

    async def search(
        self, *calls: tuple[str, dict[str, Any]], toolbox: Toolbox | None = None
    ) -> list[list[Hit]]:
        """Run calls side by side, and return each one's hits. A tool with no source finds none."""
        toolbox = toolbox or self.toolbox()
        possible = [
            {"id": str(number), "name": name, "args": arguments}
            for number, (name, arguments) in enumerate(calls)
            if name in toolbox.tools and all(arguments.values())
        ]
        round_number = self.steps[-1].round + 1 if self.steps else 1
        found: list[list[Hit]] = [[] for _ in calls]
        for number, step, _ in await toolbox.answer(
            AIMessage("", tool_calls=possible), round_number
        ):
            self.steps.append(step)
            if self.on_step:
                self.on_step(step)
            found[int(number)] = hits_of([step])
        return found

    def trace(self, answer: BaseModel) -> Trace:
        """Return the calls that `search` has made, with this answer."""
        return Trace(steps=tuple(self.steps), answer=answer.model_dump_json())


Method = Callable[[Job], Awaitable[Trace]]
"""A way to answer one meme."""


async def work_on(
    agent: MemeAgent, meme: MemeInput, meter: Meter, work: Callable[[Job], Awaitable[Result]]
) -> Result:
    """Do some work on one meme. If the server refuses pictures or tools, do it again without."""

    async def once() -> Result:
        return await work(await Job.open(agent, meme, meter))

    return await agent.roles.repeating_refused(once)
