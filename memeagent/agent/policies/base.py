"""What a turn policy is, and what it is given."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from langchain_core.messages import AIMessage, BaseMessage

from guides.format import Guides
from guides.reminders import Reminders
from memeagent.agent.request import UserRequest
from memeagent.models.wire import Json
from tooling.hits import Hit
from tracebuilder.runtime.chat import Blocks, Model
from tracebuilder.toolbox import Outcome, Toolbox
from tracebuilder.traces import Step


@dataclass(frozen=True)
class Assignment:
    """What the agent is asked to do in one rollout. Each policy uses the parts that it needs."""

    system: str
    content: Blocks
    """The user's message."""
    reminders: Reminders = field(default_factory=Reminders)
    answer_schema: Json | None = None
    demonstrations: Sequence[BaseMessage] = ()
    first_search: Outcome | None = None
    """The library's answer to the whole meme, where it was searched before the first turn."""
    facts: Sequence[str] | None = None
    """Background to answer from, where a method has done the searching."""

    # The same assignment in pieces, for a model that cannot follow the whole.
    role: str = ""
    """One sentence that says what the model is for."""
    guides: Guides = field(default_factory=Guides)
    request: UserRequest = field(default_factory=UserRequest)
    picture: Json | None = None
    """The meme as a message block, unless `content` describes it in words."""
    words: str = ""
    """The words that were read in the meme."""
    language: str = "English"
    conclude: Callable[[Sequence[Hit]], Awaitable[str]] | None = None
    """Gives the answer from the evidence, where the task is not to explain."""


class TurnPolicy(Protocol):
    """How one kind of model takes its turns in the ReAct loop. No other code knows that."""

    habits: ClassVar[str]
    """What the curator should know about such a model."""
    reads_contact_sheets: ClassVar[bool]
    """Whether a search should show it the pictures that were found."""
    needs_words: ClassVar[bool]
    """Whether the meme's words have to be read for it."""

    def __init__(self, model: Model, toolbox: Toolbox, assignment: Assignment) -> None: ...

    def opening(self) -> list[BaseMessage]:
        """Return the messages before the model's first turn."""

    def resumed(self, made: Sequence[Outcome]) -> list[BaseMessage]:
        """Return the messages before the model's next turn, after calls that are already made."""

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        """Return tool calls, or the answer. A message with neither passes the turn to `answer`."""

    def report(self, outcomes: Sequence[Outcome]) -> list[BaseMessage]:
        """Return the messages that give the model one round's results."""

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str:
        """Return the final answer, with no further tool call."""


def calls_tools(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and bool(message.tool_calls or message.invalid_tool_calls)
