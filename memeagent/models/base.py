"""What our served and embedded models share: their traits, and doing without pictures."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from tracebuilder.runtime.chat import AsyncChatModel, blocks_of
from tracebuilder.runtime.errors import RoleFailed

NOTE = "(picture not shown)"

_needed = ContextVar("pictures_needed", default=False)
are_pictures_needed = _needed.get


class Traits(NamedTuple):
    """What is known of a model before it is called. It has whatever it is not known to lack."""

    context_tokens: int | None = None
    vision: bool = True
    tools: bool = True


class Model(AsyncChatModel):
    model_name: str = ""
    temperature: float = 0.0
    max_tokens: int = 1024
    text_only: bool = False
    cache: bool = False
    """Rollouts must differ, so LangChain's global cache is not for them."""

    @property
    def sees(self) -> bool:
        return not self.text_only

    def drop_pictures(self) -> None:
        self.text_only = True

    @abstractmethod
    async def traits(self) -> Traits: ...


class PicturesRefused(RoleFailed):
    """The model takes no pictures, and the request means nothing without them."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} This role needs a model that sees pictures."


@contextmanager
def pictures_needed() -> Iterator[None]:
    """Enclose calls that were written for a model with vision.

    One may still be in the queue when the model turns out to have none. It then raises
    `PicturesRefused`, so that the caller can put the picture into words.
    """
    token = _needed.set(True)
    try:
        yield
    finally:
        _needed.reset(token)


def without_pictures(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Each message as one string, which is all that some text models' servers accept."""

    def text(message: BaseMessage) -> str:
        blocks = blocks_of(message)
        if are_pictures_needed() and any(block["type"] != "text" for block in blocks):
            raise PicturesRefused("The model takes no pictures.")
        return "\n".join(block.get("text", NOTE) for block in blocks)

    return [message.model_copy(update={"content": text(message)}) for message in messages]
