"""One meme in front of one method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from guides.text import Guides
from memeagent.answers import Answer, hits_of, parse_answer
from memeagent.explainer import PROMPTS, Explainer, Subject
from tooling.hits import Hit
from tracebuilder.asking import Blocks, Reply, ask
from tracebuilder.journal import Journal
from tracebuilder.records import Step, Trace
from tracebuilder.toolbox import Toolbox


@dataclass(frozen=True)
class Job:
    explainer: Explainer
    model: BaseChatModel
    """The agent's model, behind the caller's meter."""
    subject: Subject
    guides: Guides
    journal: Journal | None = None
    on_step: Callable[[Step], None] | None = None
    demonstrations: Sequence[BaseMessage] = ()
    steps: list[Step] = field(default_factory=list)
    """The searches that `search` has made."""

    @property
    def words(self) -> str:
        return self.subject.task.words

    def toolbox(self) -> Toolbox:
        return Toolbox(self.explainer.tools(self.model, self.subject), self.journal)

    async def run_agent(self, toolbox: Toolbox) -> Trace:
        return await self.explainer.rollout(
            self.model,
            self.subject,
            self.guides,
            toolbox,
            before=self.demonstrations,
            on_step=self.on_step,
        )

    async def ask(
        self, form: type[Reply], template: str, *, shown: Blocks | None = None, **values: Any
    ) -> Reply:
        """A record from the model, which sees the meme unless `shown` says otherwise."""

        async def work(subject: Subject) -> Reply:
            # A description holds the words already.
            words = "" if subject.is_described and shown is None else subject.task.words
            prompt = PROMPTS.render(template, **{"words": words, **values})
            blocks = subject.shown if shown is None else shown
            return await ask(self.model, form, prompt, shown=blocks)

        return await self.explainer.show(self.subject, work)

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
            helper = self.explainer.assisted(self.model, self.subject, self.guides, Toolbox([]))
            return Answer(explanation=await helper.compose(facts), sources=list(sources))
        given = [{"type": "text", "text": PROMPTS.render("given", facts=facts)}] * bool(facts)

        async def work(subject: Subject) -> AIMessage:
            system = SystemMessage(self.explainer.system_prompt("system", [], self.guides))
            return await self.model.ainvoke([system, HumanMessage([*subject.task.content, *given])])

        return parse_answer((await self.explainer.show(self.subject, work)).text)

    def trace(self, answer: Answer) -> Trace:
        return Trace(steps=tuple(self.steps), answer=answer.model_dump_json())
