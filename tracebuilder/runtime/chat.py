"""What the loop needs of a chat model, and asking any model for a record."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, Field, ValidationError

from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.limits import Limits
from tracebuilder.runtime.prompts import clip, scrubbed, to_json
from tracebuilder.runtime.records import faults_in

PICTURE_TOKENS = 1100
"""What Qwen3-VL spends on the largest picture that we send, and a little over."""
_MOST_FALSE_STARTS = 200

Reply = TypeVar("Reply", bound=BaseModel)
Blocks = Sequence[dict[str, Any]]


class Model(Protocol):
    """A chat model in one role."""

    @property
    def profile(self) -> Limits: ...

    @property
    def max_tokens(self) -> int:
        """The longest reply that it may give."""

    async def reply(self, messages: Sequence[BaseMessage], **options: Any) -> AIMessage:
        """Return the next message. The options are named as in OpenAI's chat completions."""


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def estimate_tokens(messages: Sequence[BaseMessage], extra: str = "") -> int:
    """Return a high guess at a prompt's length. Three bytes a token holds for Chinese too."""
    size, pictures = len(extra.encode(errors="replace")), 0
    for message in messages:
        size += 24 + (len(str(message.tool_calls)) if isinstance(message, AIMessage) else 0)
        for block in blocks_of(message):
            size += len(block.get("text", "").encode(errors="replace"))
            if block["type"] != "text":
                pictures += 1
    return size // 3 + pictures * PICTURE_TOKENS


def bounded(default: Any = ..., *, characters: int | None = None, items: int | None = None) -> Any:
    """Return a field with length hints. A grammar enforces them, but validation does not."""
    if items is None:
        least = (characters or 0) // 12 if default is ... else 0
        return Field(default, json_schema_extra={"minLength": least, "maxLength": characters})

    def hint(schema: dict[str, Any]) -> None:
        schema |= {"minItems": 1 if default is ... else 0, "maxItems": items}
        if characters:
            schema["items"]["maxLength"] = characters

    return Field(default, json_schema_extra=hint)


def picture_block(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def user_message(text: str, shown: Blocks = ()) -> HumanMessage:
    return HumanMessage([*shown, {"type": "text", "text": text}] if shown else text)


async def ask(
    model: Model,
    form: type[Reply],
    prompt: str,
    *,
    shown: Blocks = (),
    check: Callable[[Reply], str | None] = lambda _: None,
) -> Reply:
    """Get a reply in `form`, allowing one correction. `check` may name a further fault.

    Raises:
        ReplyError: Neither reply was valid.
    """
    described = json_schema_of(form)
    response_format = {"type": "json_schema", "json_schema": described}
    messages: list[BaseMessage] = [user_message(prompt, shown)]
    for _ in range(2):
        text = (await model.reply(messages, response_format=response_format)).text
        try:
            reply = _parse(text, form)
            if fault := check(reply):
                raise ValueError(fault)
            return reply
        except ValueError as error:
            fault = str(error)
        correction = (
            f"That reply cannot be used: {fault}\nSend only a JSON object that fits this schema: "
            + to_json(described["schema"])
        )
        messages += [AIMessage(clip(text, 2000) or "…"), HumanMessage(correction)]
    raise ReplyError(f"Expected a JSON {described['name']}, got {clip(text, 80)!r} ({fault})")


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield each outermost JSON object in a text, whatever prose or fences surround it."""
    decoder = json.JSONDecoder(strict=False)
    start, failures = text.find("{"), 0
    # Failures are limited, since each may read to the end and a text of braces would be quadratic.
    while start >= 0 and failures < _MOST_FALSE_STARTS:
        try:
            value, end = decoder.raw_decode(text, start)
            yield scrubbed(value)
        except (ValueError, RecursionError):
            end, failures = start + 1, failures + 1
        start = text.find("{", end)


def _parse(text: str, form: type[Reply]) -> Reply:
    faults = []
    # A model that thinks aloud puts its conclusion last.
    for value in reversed(list(json_objects(text))):
        try:
            # Models write null for a field that they have no use for.
            return form.model_validate({k: v for k, v in value.items() if v is not None})
        except ValidationError as error:
            faults.append(faults_in(error))
    raise ValueError(faults[0] if faults else "it holds no JSON object")


@cache
def json_schema_of(form: type[BaseModel]) -> dict[str, Any]:
    """Return a form as the `json_schema` of a strict `response_format`."""
    function = convert_to_openai_function(form, strict=True)
    return {"name": function["name"], "schema": function["parameters"], "strict": True}
