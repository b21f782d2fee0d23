"""What the API takes and sends. These shapes are a promise to its clients."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Base64Bytes, BeforeValidator, ConfigDict, Field

from memeagent.agent.answers import Explanation, ToolStep
from memeagent.datasets.records import LONGEST_CONTEXT
from memeagent.settings import LONGEST_QUESTION
from tooling.hits import Match
from tracebuilder.runtime.errors import Error
from tracebuilder.runtime.records import Record

Kind = Literal[
    "request", "token", "forbidden", "input", "busy", "stopped", "outage", "refused", "unreadable",
    "failed",
]  # fmt: skip


class Message(Record):
    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class Problem(Message):
    """The body of every response that is not a success."""

    error: str
    """The cause and the remedy, for a person."""
    kind: Kind


class Declined(Error):
    """The error that refuses a request. The response has its status and its `Problem`."""

    def __init__(self, status: int, kind: Kind, error: str) -> None:
        super().__init__(error)
        self.status, self.problem = status, Problem(error=error, kind=kind)


def _without_scheme(value: Any) -> Any:
    return value.rpartition(",")[2] if isinstance(value, str) else value


def _not_blank(question: str) -> str:
    if not question.strip():
        raise ValueError("it is empty. Ask something about the meme")
    return question


class FollowUp(Message):
    picture: Annotated[Base64Bytes, BeforeValidator(_without_scheme)]
    """The picture file in base64, or a data URI."""
    after: Explanation
    """The earlier answer, as it came."""
    question: Annotated[str, Field(max_length=LONGEST_QUESTION), AfterValidator(_not_blank)]
    context: str | None = Field(None, max_length=LONGEST_CONTEXT)
    """The text of the post around the meme, in place of the earlier answer's."""


class Accepted(Message):
    event: Literal["accepted"] = "accepted"
    picture: str
    """A data URI of the picture as it was read: upright, and an animation's frames side by side.
    Boxes refer to this one."""
    width: int
    height: int
    waiting: int
    """The request's place in the queue, or 0 if it starts at once."""
    notice: str | None = None
    """How an animation or a very tall picture was rearranged."""


class Started(Message):
    event: Literal["started"] = "started"
    loading: bool = False
    """Whether the library's models may still have to load, which makes the first search slow."""


class Result(Message):
    """One search result."""

    id: str
    title: str
    text: str
    url: str | None
    origin: str
    region: str | None
    """For a picture search, the part of the searched picture that matched."""
    match: Match | None
    """For a picture search, `copy` or `similar`."""
    entity: str | None
    thumbnail: str | None
    """A data URI, for a result that has a picture."""
    box: tuple[float, float, float, float] | None = None
    """For a picture search, what matched, as shares of the sides of the accepted picture."""
    licence: str | None = None
    confident: bool = False
    """Whether a look-alike is very likely the same character. If not, it is a weak lead."""


class Stepped(Message):
    event: Literal["step"] = "step"
    step: ToolStep
    thought: str
    failed: bool
    hits: tuple[Result, ...]


class Element(Message):
    tag: str
    children: tuple["Element | str", ...]
    url: str | None = None
    start: int | None = None
    """The number of a numbered list's first item, unless that is 1."""


Tree = tuple[Element | str, ...]


class Explained(Message):
    event: Literal["explanation"] = "explanation"
    explanation: Explanation
    rendered: tuple[Tree, ...] = ()
    """The Markdown of the explanation, and then of each line of the background, parsed."""
    rendered_lines: dict[str, tuple[Tree, ...]] = Field(default_factory=dict)
    """The same for each line of `summary`, `entities` and `unidentified`."""


class Failed(Problem):
    event: Literal["error"] = "error"
    status: int
    """The status that `/api/explain` would have had."""


Event = Annotated[Accepted | Started | Stepped | Explained | Failed, Field(discriminator="event")]


class Info(Message):
    version: str
    model: str
    methods: tuple[str, ...]
    language: str
    """The language of the answers, where a request names none."""
    library: bool
    web: tuple[str, ...]
    """The providers that searches go to."""
    uploads_pictures: bool
    """Whether pictures may be sent to outside search services."""
    advice: str | None
    max_upload: int
    """The largest upload that is accepted, in bytes."""
    running: int
    waiting: int


class GuidesInUse(Message):
    shared: dict[str, tuple[str, ...]]
    """The shared guide's rules, by section."""
    tools: dict[str, dict[str, tuple[str, ...]]]
    """The tool guides' rules, by tool and section."""
