"""Examples, the traces that answer them, and the verdicts on those."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import Field

from tracebuilder.runtime.records import Record


class Task(Record):
    """All that a rollout may know of an example."""

    id: str
    content: list[dict[str, Any]]
    """The user's message, as OpenAI-style text and image blocks."""
    words: str = ""
    """The words that can be read in the task, those inside its pictures included."""

    @property
    def text(self) -> str:
        """All of it that needs no sight."""
        return "\n".join([*(str(block.get("text", "")) for block in self.content), self.words])


class Example(Record):
    task: Task
    reference: str
    """For the judge, TraceBuilder and the curator. It must never reach a rollout or a guide."""

    @property
    def id(self) -> str:
        return self.task.id


class Step(Record):
    """One executed tool call."""

    round: int
    tool: str
    arguments: dict[str, Any]
    result: str
    thought: str = ""
    failed: bool = False
    data: dict[str, Any] = Field(default_factory=dict)
    """What the tool reported for people and code. No model sees it."""
    guessed: tuple[str, ...] = ()
    """Names in the arguments that only the reference could have supplied."""
    pictures_key: str = Field("", exclude=True)
    """Where the journal keeps its pictures, if it has any. Never stored: a replay sets it again."""


class Claim(Record):
    text: str
    kind: Literal["outside", "visible", "interpretation"]
    observation: int | None = None
    """The step that it cites, counted from 1."""
    quote: str = ""


class Trace(Record):
    steps: tuple[Step, ...] = ()
    answer: str
    claims: tuple[Claim, ...] = ()
    """Only TraceBuilder's traces have them."""


class Verdict(Record):
    """A judge's comparison of one answer with its reference."""

    scores: dict[str, float]
    feedback: str = ""
    """May quote the reference, so it must never reach a rollout or a guide."""

    @property
    def total(self) -> float:
        return sum(self.scores.values())


Judge = Callable[[Example, str], Awaitable[Verdict]]
