"""Keeping pictures from a model that reads only text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from langchain_core.messages import BaseMessage

from tracebuilder.chat import blocks_of
from tracebuilder.errors import RoleFailed

NOTE = "(picture not shown)"

_needed = ContextVar("pictures_needed", default=False)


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
        if _needed.get() and any(block["type"] != "text" for block in blocks):
            raise PicturesRefused("The model takes no pictures.")
        return "\n".join(block.get("text", NOTE) for block in blocks)

    return [message.model_copy(update={"content": text(message)}) for message in messages]
