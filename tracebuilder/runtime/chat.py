"""Chat models with one, asynchronous, implementation, and asking any model for a record."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field, ValidationError

from tracebuilder.runtime.concurrency import run_sync
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import clip, scrubbed, to_json
from tracebuilder.runtime.records import faults_in

PICTURE_TOKENS = 1100
"""What Qwen3-VL spends on the largest picture that we send, and a little over."""
_MOST_FALSE_STARTS = 200
MAX_PICTURES = 8
"""In one request, for a model that states no limit."""

Reply = TypeVar("Reply", bound=BaseModel)
Blocks = Sequence[dict[str, Any]]


class AsyncChatModel(BaseChatModel):
    """Subclasses write `reply`, whose options are named as in OpenAI's chat completions."""

    takes_schema: bool = True
    """Whether `response_format` may be passed. Other people's chat models may not know it."""

    @abstractmethod
    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage: ...

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tool_choice:
            kwargs["tool_choice"] = "required" if tool_choice == "any" else tool_choice
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    @property
    def _llm_type(self) -> str:
        return type(self).__name__

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = await self.reply(messages, **kwargs, **({"stop": stop} if stop else {}))
        message.response_metadata["model_name"] = getattr(self, "model_name", "")
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, **kwargs))


def stated_picture_limit(model: BaseChatModel) -> int:
    """The pictures in one request, as a new model was set up. Prompts may depend on this."""
    return 0 if getattr(model, "text_only", False) else getattr(model, "max_images", MAX_PICTURES)


def picture_limit(model: BaseChatModel) -> int:
    """The same, after what its server has refused so far."""
    return stated_picture_limit(model) if getattr(model, "sees", True) else 0


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def estimate_tokens(messages: Sequence[BaseMessage], extra: str = "") -> int:
    """A high guess at a prompt's length: three bytes a token, which holds for Chinese too."""
    size, pictures = len(extra.encode(errors="replace")), 0
    for message in messages:
        size += 24 + len(str(getattr(message, "tool_calls", "")))
        for block in blocks_of(message):
            size += len(block.get("text", "").encode(errors="replace"))
            pictures += block["type"] != "text"
    return size // 3 + pictures * PICTURE_TOKENS


def bounded(default: Any = ..., *, characters: int | None = None, items: int | None = None) -> Any:
    """A field with length hints. A grammar enforces them, but a reply that differs is valid."""
    if items is None:
        least = (characters or 0) // 12 if default is ... else 0
        return Field(default, json_schema_extra={"minLength": least, "maxLength": characters})

    def hint(schema: dict[str, Any]) -> None:
        schema |= {"minItems": int(default is ...), "maxItems": items}
        if characters:
            schema["items"]["maxLength"] = characters

    return Field(default, json_schema_extra=hint)


def picture_block(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def user_message(text: str, shown: Blocks = ()) -> HumanMessage:
    return HumanMessage([*shown, {"type": "text", "text": text}] if shown else text)


async def ask(
    model: BaseChatModel,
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
    schema = strict_schema(form)
    options: dict[str, Any] = {}
    if getattr(model, "takes_schema", False):
        named = {"name": form.__name__, "schema": schema, "strict": True}
        options["response_format"] = {"type": "json_schema", "json_schema": named}
    messages: list[BaseMessage] = [user_message(prompt, shown)]
    for _ in range(2):
        text = (await model.ainvoke(messages, **options)).text
        try:
            reply = _parse(text, form)
            if fault := check(reply):
                raise ValueError(fault)
            return reply
        except ValueError as error:
            fault = str(error)
        correction = (
            f"That reply cannot be used: {fault}\nSend only a JSON object that fits this schema: "
            + to_json(schema)
        )
        messages += [AIMessage(clip(text, 2000) or "…"), HumanMessage(correction)]
    raise ReplyError(f"Expected a JSON {form.__name__}, got {clip(text, 80)!r} ({fault})")


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Each outermost JSON object in a text, whatever prose or fences surround it."""
    decoder = json.JSONDecoder(strict=False)
    start, failures = text.find("{"), 0
    # Each failure may have read to the end, so a text of nothing but openings is given up.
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
def strict_schema(form: type[BaseModel]) -> dict[str, Any]:
    """The form's schema as strict servers want it: no references, nothing optional."""
    schema = form.model_json_schema()
    definitions = schema.pop("$defs", {})

    def tighten(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            node = definitions[node["$ref"].rpartition("/")[2]]
        node = {k: v for k, v in node.items() if k not in ("title", "default", "description")}
        if "properties" in node:
            node["properties"] = {name: tighten(v) for name, v in node["properties"].items()}
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        if "items" in node:
            node["items"] = tighten(node["items"])
        if "anyOf" in node:
            node["anyOf"] = [tighten(option) for option in node["anyOf"]]
        return node

    return tighten(schema)
