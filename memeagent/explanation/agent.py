"""The meme agent at work on one meme: its tools, its prompt and its loop."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel

from guides.format import Guides
from guides.reminders import reminders
from memeagent.explanation.answers import ANSWER_FORM, Answer, hits_of, parse_answer
from memeagent.explanation.assisted import Assisted
from memeagent.explanation.description import with_descriptions
from memeagent.explanation.explainer import Explainer, Subject, drop_pictures
from memeagent.injection import with_injections
from memeagent.models.base import PicturesRefused, pictures_needed
from memeagent.models.prompted import ANSWER_SCHEMA, REMINDERS
from memeagent.models.wire import Json
from memeagent.react import MAX_ROUNDS, Policy, Unaided, run_agent
from memeagent.starting_guides import starting_rules
from tooling.hits import Hit
from tooling.tools import DESCRIPTIONS, tools_for
from tracebuilder.runtime.chat import Blocks, Reply, ask, bounded
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Step, Trace

PROMPTS = Prompts("memeagent")

Result = TypeVar("Result")


class Located(BaseModel):
    bbox_2d: list[float] = bounded(items=4)


@dataclass(frozen=True)
class Job:
    explainer: Explainer
    model: BaseChatModel
    """The agent's model, behind the caller's meter."""
    subject: Subject
    guides: Guides
    meter: Meter | None = None
    on_step: Callable[[Step], None] | None = None
    demonstrations: Sequence[BaseMessage] = ()
    steps: list[Step] = field(default_factory=list)
    """The searches that `search` has made."""

    @classmethod
    def of(cls, explainer: Explainer, meter: Meter, subject: Subject, **more: Any) -> "Job":
        model = meter.model("agent", explainer.model)
        return cls(explainer, model, subject, explainer.guides, meter, **more)

    @property
    def words(self) -> str:
        return self.subject.task.words

    async def rollout(self, toolbox: Toolbox) -> Trace:
        """Run the agent once. The trace's answer is the model's final reply, unparsed."""

        def system(tools: list[str]) -> SystemMessage:
            if self.explainer.is_assisted:
                return SystemMessage(f"You explain memes.\n\n{self.guides.prompt(tools)}")
            return self.system_message("system", tools, ANSWER_FORM)

        return await self.run(toolbox, system)

    async def run(
        self,
        toolbox: Toolbox,
        system: Callable[[list[str]], SystemMessage],
        assist: Callable[[Assisted], Policy] = lambda helper: helper,
    ) -> Trace:
        """The loop on the subject's task. `system` is told the names of the tools."""

        async def work(shown: Subject) -> Trace:
            tools, before = toolbox, self.demonstrations
            if shown.is_described:
                # The toolbox may date from before the server refused a picture.
                kept = [tool for tool in tools_for(shown.context) if tool.name in toolbox.tools]
                own = [tool for name, tool in toolbox.tools.items() if name not in DESCRIPTIONS]
                tools = Toolbox([*kept, *own], toolbox.meter)
                before = await asyncio.to_thread(list, map(with_descriptions, before))
            messages = [system(list(tools.tools)), *before, HumanMessage([*shown.task.content])]
            policy: Policy = Unaided(self.model, tools)
            if self.explainer.is_assisted:
                policy = assist(self._assisted(shown, tools))
            sees = not shown.is_described
            return await run_agent(policy, messages, tools, sees=sees, on_step=self.on_step)

        return await self._show(work)

    def system_message(self, template: str, tools: list[str], form: Json) -> SystemMessage:
        guides, text_only = self.guides.prompt(tools), self.explainer.text_only
        text = PROMPTS.render(
            template, tools=tools, rounds=MAX_ROUNDS, guides=guides, text_only=text_only
        )
        # Repeated, the starting guides' rules draw a small model away from the picture.
        again = reminders(self.guides, tools, skip=starting_rules())
        return SystemMessage(text, additional_kwargs={ANSWER_SCHEMA: form, REMINDERS: again})

    def tools(self) -> list[BaseTool]:
        subject = self.subject

        async def locate(description: str) -> list[float]:
            prompt = PROMPTS.render("locate", description=description, scale=subject.context.scale)
            try:
                return (await ask(self.model, Located, prompt, shown=[subject.picture])).bbox_2d
            except CallFailed as error:
                raise ToolException("That region was not found. Give a box or a panel.") from error

        own = [with_injections(tool, subject.task) for tool in self.explainer.settings.tools]
        if self.explainer.text_only:
            return [*tools_for(subject.text_view.context), *own]
        return [*tools_for(subject.context, locate), *own]

    def toolbox(self) -> Toolbox:
        return Toolbox(self.tools(), self.meter)

    async def ask(
        self, form: type[Reply], template: str, *, shown: Blocks | None = None, **values: Any
    ) -> Reply:
        """A record from the model, which sees the meme unless `shown` says otherwise."""

        async def work(subject: Subject) -> Reply:
            # A description holds the words already.
            words = "" if subject.is_described and shown is None else subject.task.words
            prompt = PROMPTS.render(
                template, **{"words": words, "language": subject.language, **values}
            )
            blocks = subject.shown if shown is None else shown
            return await ask(self.model, form, prompt, shown=blocks)

        return await self._show(work)

    async def search(
        self, *calls: tuple[str, dict[str, Any]], toolbox: Toolbox | None = None
    ) -> list[list[Hit]]:
        """Run calls side by side, and give each one's hits. A tool with no source finds none."""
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

    async def explain_from(self, facts: Sequence[str], sources: Sequence[str]) -> Answer:
        """The explanation, written from these facts with no further search."""
        if self.explainer.is_assisted:
            helper = self._assisted(self.subject, Toolbox([]))
            return Answer(explanation=await helper.compose(facts), sources=list(sources))
        given = [{"type": "text", "text": PROMPTS.render("given", facts=facts)}] * bool(facts)

        async def work(subject: Subject) -> AIMessage:
            system = self.system_message("system", [], ANSWER_FORM)
            return await self.model.ainvoke([system, HumanMessage([*subject.task.content, *given])])

        return parse_answer((await self._show(work)).text)

    def trace(self, answer: Answer) -> Trace:
        return Trace(steps=tuple(self.steps), answer=answer.model_dump_json())

    async def _show(self, work: Callable[[Subject], Awaitable[Result]]) -> Result:
        """Do some work on the meme as the model can take it: as a picture, or else in words."""
        if not self.explainer.text_only:
            try:
                with pictures_needed():
                    return await work(self.subject)
            except PicturesRefused as refusal:
                drop_pictures(self.explainer.model, refusal.cause)
        return await work(await self.subject.described())

    def _assisted(self, subject: Subject, toolbox: Toolbox) -> Assisted:
        picture = None if self.explainer.text_only else subject.picture
        principles = self.guides.prompt(())
        read, language = subject.read, subject.language
        return Assisted(self.model, toolbox, picture, read, language, principles, subject.asked)
