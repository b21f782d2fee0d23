"""Asking a model for a validated record."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import BaseModel, Field, ValidationError

from tracebuilder.errors import ReplyError
from tracebuilder.prompting import clip, scrubbed, to_json

Reply = TypeVar("Reply", bound=BaseModel)
Blocks = Sequence[dict[str, Any]]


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
    start = text.find("{")
    while start >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
            yield scrubbed(value)
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)


def _parse(text: str, form: type[Reply]) -> Reply:
    faults = []
    # A model that thinks aloud puts its conclusion last.
    for value in reversed(list(json_objects(text))):
        try:
            # Models write null for a field that they have no use for.
            return form.model_validate({k: v for k, v in value.items() if v is not None})
        except ValidationError as error:
            faults.append(
                "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
            )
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
