"""Keeping a conversation within a server's limits. The task and its picture always stay."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from memeagent.models.profile import Profile
from tracebuilder.runtime.chat import blocks_of, estimate_tokens
from tracebuilder.runtime.prompts import change_data, clip

SPARE = "spare"
"""The key in `additional_kwargs` that marks a demonstration, whose picture may be dropped."""

_RESULT_LIMITS = (4000, 3000, 2200, 1600, 1200, 900, 650, 400, 250, 120)
"""The lengths in characters that fenced texts are cut to, in turn, until a request fits."""
_NOT_SHOWN = "(picture not shown)"
_NO_PICTURE = {"type": "text", "text": "(This picture was left out to save room.)"}
_BLOCKED = "This result was withheld, because the model's provider does not accept its content."


def count_pictures(messages: Sequence[BaseMessage]) -> int:
    return len(list(_pictures(messages)))


def task_picture(messages: Sequence[BaseMessage]) -> str | None:
    if not (at := _task_picture(messages)):
        return None
    return str(blocks_of(messages[at[0]])[at[1]].get("image_url", {}).get("url", ""))


def within(messages: Sequence[BaseMessage], profile: Profile) -> list[BaseMessage]:
    """Return the messages with no more pictures than the model takes, dropping the oldest first.

    The task's own picture is never dropped for room.

    For a model without vision each message becomes one string, as some servers require.
    """
    if not profile.max_pictures:
        texts = ("\n".join(b.get("text", _NOT_SHOWN) for b in blocks_of(m)) for m in messages)
        pairs = zip(messages, texts, strict=True)
        return [message.model_copy(update={"content": text}) for message, text in pairs]
    fitted, spare = list(messages), _spare_pictures(messages)
    while len(spare) >= profile.max_pictures:
        _replace_picture(fitted, *spare.pop(0))
    return fitted


def fit(messages: Sequence[BaseMessage], tokens: int | None) -> list[BaseMessage]:
    """Return the messages cut down towards `tokens`, or unchanged if that is None.

    The oldest tool pictures go first. Then fenced text is shortened, oldest tool results first.
    """
    fitted = list(messages)

    def too_long() -> bool:
        return tokens is not None and estimate_tokens(fitted) > tokens

    spare = _spare_pictures(fitted)
    while spare and too_long():
        _replace_picture(fitted, *spare.pop(0))
    after_task = _task_index(fitted) + 1
    results_first = [*range(after_task, len(fitted)), *range(after_task)]
    for limit in _RESULT_LIMITS:
        for index in results_first:
            if not too_long():
                return fitted
            fitted[index] = _with_data(fitted[index], partial(clip, limit=limit))
    return fitted


def is_shortened(fitted: Sequence[BaseMessage], messages: Sequence[BaseMessage]) -> bool:
    """Whether `fit` has cut some text from the messages, apart from leaving out pictures."""
    pairs = zip(fitted, messages, strict=True)
    blocks = (zip(blocks_of(new), blocks_of(old), strict=True) for new, old in pairs)
    return any(new != old and "text" in old for pair in blocks for new, old in pair)


def last_results(messages: Sequence[BaseMessage]) -> int | None:
    """Return the index at which the newest round of tool results begins, if there is one."""
    after_task = range(_task_index(messages) + 1, len(messages) - 1)
    calls = [index for index in after_task if isinstance(messages[index], AIMessage)]
    return calls[-1] + 1 if calls else None


def without_last_results(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the conversation with the newest round's results and pictures withheld."""
    cleared = list(messages)
    if (start := last_results(messages)) is None:
        return cleared
    for index, message in enumerate(messages[start:], start):
        if isinstance(message, ToolMessage):
            cleared[index] = message.model_copy(update={"content": _BLOCKED})
        else:
            cleared[index] = _with_data(message, lambda result: _BLOCKED)
    for index, position in _spare_pictures(cleared):
        if index >= start:
            _replace_picture(cleared, index, position)
    return cleared


def _task_index(messages: Sequence[BaseMessage]) -> int:
    """Return the index of the user's request, which demonstrations may come before."""
    for index, message in enumerate(messages):
        if isinstance(message, HumanMessage) and not message.additional_kwargs.get(SPARE):
            return index
    return -1


def _pictures(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, int]]:
    for index, message in enumerate(messages):
        if isinstance(message, HumanMessage):
            blocks = blocks_of(message)
            yield from ((index, at) for at, block in enumerate(blocks) if block["type"] != "text")


def _task_picture(messages: Sequence[BaseMessage]) -> tuple[int, int] | None:
    """Return the place of the first picture that belongs to no demonstration."""
    found = _pictures(messages)
    return next((at for at in found if not messages[at[0]].additional_kwargs.get(SPARE)), None)


def _spare_pictures(messages: Sequence[BaseMessage]) -> list[tuple[int, int]]:
    task = _task_picture(messages)
    return [at for at in _pictures(messages) if at != task]


def _replace_picture(messages: list[BaseMessage], index: int, position: int) -> None:
    blocks = blocks_of(messages[index])
    blocks[position] = _NO_PICTURE
    messages[index] = messages[index].model_copy(update={"content": blocks})


def _with_data(message: BaseMessage, change: Callable[[str], str]) -> BaseMessage:
    """Return the message with each of its fenced texts changed."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": change_data(message.content, change)})
    blocks = [
        block | {"text": change_data(block["text"], change)} if "text" in block else block
        for block in blocks_of(message)
    ]
    return message.model_copy(update={"content": blocks})
