"""Examples, the traces that answer them, and the verdicts on those."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, Self

from pydantic import Field

from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.records import Record


class Domain(Record):
    """What the teachers are told about one kind of task. Their own prompts suit any kind."""

    needs: str = ""
    """For the builder: what such a task usually needs evidence for."""
    planning: str = ""
    """For the builder: how to use the tools on it."""
    evidence: str = ""
    """For the builder and the verifier alike: what supports a claim about it."""
    curating: str = ""
    """For the curator."""
    screening: str = ""
    """For the leak screen: what would give one of its answers away."""


class Task(Record):
    """All that a rollout may know of an example."""

    id: str
    content: list[dict[str, Any]]
    """The user's message, as OpenAI-style text and image blocks."""
    words: str = ""
    """The words that can be read in the task, those inside its pictures included."""
    description: str = Field("", exclude=True)
    """Its pictures put into words, where the agent is given that. It is never stored."""
    instructions: str = Field("", exclude=True)
    """The prompt that the agent's owner wrote, whose facts need no tool. It is never stored."""
    private: str = Field("", exclude=True)
    """The part of its text that is the owner's secret, and that no guide may repeat."""
    domain: Domain = Field(Domain(), exclude=True)
    """What the teachers are told about its kind. It is never stored."""

    @property
    def text(self) -> str:
        """All the text that the agent is given, with the words in the task's pictures."""
        texts = (str(block.get("text", "")) for block in self.content)
        return "\n".join([self.instructions, self.description, *texts, self.words])

    @property
    def has_pictures(self) -> bool:
        return any(block["type"] != "text" for block in self.content)


class Example(Record):
    """A task and its right answer."""

    task: Task
    reference: str
    """The answer that the teachers read. It must never reach a rollout or a guide."""
    rubric: Any = Field(None, exclude=True)
    """What the judge alone reads, such as the words that an answer needs. It is never stored."""

    @property
    def id(self) -> str:
        return self.task.id

    def under(self, instructions: str) -> Self:
        """Return the example as it is put to an agent with these instructions."""
        task = self.task.model_copy(update={"instructions": instructions})
        return self.model_copy(update={"task": task})


class Step(Record):
    """One executed tool call."""

    round: int
    """Counted from 1. Round 0 holds the calls that were made for the agent before it began."""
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
    """The tool calls that were made for one task, and the answer that followed."""

    steps: tuple[Step, ...] = ()
    answer: str
    claims: tuple[Claim, ...] = ()
    """The facts that the answer asserts. Only TraceBuilder lists them."""
    background: tuple[str, ...] = Field((), exclude=True)
    """What a method states beside its answer, for measures other than the judge's."""


class NoAnswer(ReplyError):
    """An agent made these steps, and then gave an empty or garbled reply."""

    def __init__(self, message: str, steps: Sequence[Step] = ()) -> None:
        super().__init__(message)
        self.steps = tuple(steps)


class Verdict(Record):
    """A judge's comparison of one answer with its reference."""

    scores: dict[str, float]
    feedback: str = ""
    """The judge's reasons. They may quote the reference, so no rollout or guide may get them."""

    @property
    def total(self) -> float:
        return sum(self.scores.values())


class Judge(Protocol):
    """What scores an answer against its example's reference."""

    @property
    def name(self) -> str: ...

    @property
    def parts(self) -> Sequence[str]:
        """The names of the scores in its verdicts."""

    @property
    def is_proxy(self) -> bool:
        """Whether its scores only approximate a real judge's, and must be labelled so."""

    async def __call__(self, example: Example, answer: str) -> Verdict:
        """Return the verdict, or raise `CallFailed` to leave the answer unscored."""
