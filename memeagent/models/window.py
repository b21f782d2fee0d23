"""Keeping a conversation within a server's limits. The task and its picture always stay."""

from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from tracebuilder.runtime.chat import blocks_of, estimate_tokens
from tracebuilder.runtime.prompts import shorten_data

SPARE = "spare"
"""Set in the `additional_kwargs` of a message that stands before the task but matters less."""

_NO_PICTURE = {"type": "text", "text": "(This picture was left out to save room.)"}
_BLOCKED = "This result was withheld, because the model's provider does not accept its content."


def count_pictures(messages: Sequence[BaseMessage]) -> int:
    return len(list(_pictures(messages)))


def task_picture(messages: Sequence[BaseMessage]) -> str | None:
    if not (at := _task_picture(messages)):
        return None
    return str(blocks_of(messages[at[0]])[at[1]].get("image_url", {}).get("url", ""))


def fit(messages: Sequence[BaseMessage], *, pictures: int, tokens: int | None) -> list[BaseMessage]:
    """Drop the oldest tool pictures, then shorten fenced text, oldest tool results first."""
    fitted = list(messages)

    def too_long() -> bool:
        return tokens is not None and estimate_tokens(fitted) > tokens

    spare = _spare_pictures(fitted)
    while spare and (len(spare) >= pictures or too_long()):
        _replace_picture(fitted, *spare.pop(0))
    tools_first = sorted(range(len(fitted)), key=lambda i: not isinstance(fitted[i], ToolMessage))
    for limit in (1200, 400, 120):
        for index in tools_first:
            if not too_long():
                return fitted
            fitted[index] = _shortened(fitted[index], limit)
    return fitted


def without_results(messages: Sequence[BaseMessage], start: int) -> list[BaseMessage]:
    """The conversation with the tool results and tool pictures from `start` on withheld."""
    cleared = [
        message.model_copy(update={"content": _BLOCKED})
        if isinstance(message, ToolMessage) and index >= start
        else message
        for index, message in enumerate(messages)
    ]
    for index, position in _spare_pictures(cleared):
        if index >= start:
            _replace_picture(cleared, index, position)
    return cleared


def _pictures(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, int]]:
    for index, message in enumerate(messages):
        if isinstance(message, HumanMessage):
            blocks = blocks_of(message)
            yield from ((index, at) for at, block in enumerate(blocks) if block["type"] != "text")


def _task_picture(messages: Sequence[BaseMessage]) -> tuple[int, int] | None:
    """The first, unless demonstrations come before it."""
    found = _pictures(messages)
    return next((at for at in found if not messages[at[0]].additional_kwargs.get(SPARE)), None)


def _spare_pictures(messages: Sequence[BaseMessage]) -> list[tuple[int, int]]:
    task = _task_picture(messages)
    return [at for at in _pictures(messages) if at != task]


def _replace_picture(messages: list[BaseMessage], index: int, position: int) -> None:
    blocks = blocks_of(messages[index])
    blocks[position] = _NO_PICTURE
    messages[index] = messages[index].model_copy(update={"content": blocks})


def _shortened(message: BaseMessage, limit: int) -> BaseMessage:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": shorten_data(message.content, limit)})
    blocks = [
        block | {"text": shorten_data(block["text"], limit)} if "text" in block else block
        for block in blocks_of(message)
    ]
    return message.model_copy(update={"content": blocks})
