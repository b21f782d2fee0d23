"""What a model can do, and the error by which a server shows that it can do less."""

from typing import Literal, Self

from tracebuilder.runtime.errors import Stop
from tracebuilder.runtime.records import Record

ToolCalls = Literal["native", "prompted", "none"]
_BEST_FIRST: tuple[ToolCalls, ...] = ("native", "prompted", "none")


class Profile(Record):
    """What a model can do. It never changes while the model works on an item."""

    max_pictures: int = 8
    """The most pictures in one request. It is 0 for a model without vision."""
    tool_calls: ToolCalls = "native"
    """Whether it has tool calls of its own, can follow a prompt that lists tools, or neither."""
    json_schema: bool = True
    """Whether it may be sent the schema of its reply."""
    word_odds: bool = False
    """Whether it can tell how likely each of some words is to begin its reply."""

    def limited_to(self, other: "Profile") -> Self:
        """Return this profile without the pictures and the tool calls that the other lacks."""
        return self.model_copy(
            update={
                "max_pictures": min(self.max_pictures, other.max_pictures),
                "tool_calls": max(self.tool_calls, other.tool_calls, key=_BEST_FIRST.index),
            }
        )


class Unsupported(Stop):
    """A model lacks something that its profile promised. `Roles.repeating_refused` handles this."""

    def __init__(
        self, cause: str, model_id: str, *, refused: Profile, at_most: Profile, remedy: str = ""
    ) -> None:
        super().__init__(cause)
        self.model_id, self.remedy = model_id, remedy
        self.refused, self.at_most = refused, at_most
