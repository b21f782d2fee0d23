"""One meme in front of one method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from guides.text import Guides
from memeagent.explainer import Explainer, Subject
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
