"""The records that pass between rollouts, the judge, TraceBuilder and the curator."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tracebuilder.errors import SetupError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


Kind = TypeVar("Kind", bound=Record)


def checked(kind: type[Kind], **values: Any) -> Kind:
    """A record made from a caller's arguments, with a plain error where one is wrong."""
    try:
        return kind(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise SetupError(f"{fault['loc'][0]}: {fault['msg']}.") from None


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


class Attempt(Record):
    """A rollout and its verdict. Without a verdict it is unscored, and `failure` says why."""

    trace: Trace | None = None
    verdict: Verdict | None = None
    failure: str | None = None

    @property
    def total(self) -> float | None:
        return self.verdict.total if self.verdict else None

    def passed(self, pass_mark: float) -> bool:
        return self.verdict is not None and self.verdict.total >= pass_mark


class Build(Attempt):
    """TraceBuilder's last draft for one example. Only an accepted one may be learned from."""

    accepted: bool = False
    objections: tuple[tuple[str, ...], ...] = ()
    """What was wrong with each draft, in order."""


class Group(Record):
    """The rollouts of one example under one set of guides."""

    example: str
    attempts: tuple[Attempt, ...]
    build: Build | None = None
