"""Making someone's LangChain tool end each of its results with a reminder."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import ToolMessage, is_data_content_block
from langchain_core.tools import BaseTool
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from guides.wrapping import Function, with_functions, wrapped
from tracebuilder.runtime.prompts import to_json

_originals: WeakKeyDictionary[Function, Function] = WeakKeyDictionary()
"""The function inside each wrapper that was made here, so that a new reminder replaces the old."""


def reminding(tool: BaseTool, reminder: str) -> BaseTool:
    """Return a copy of the tool whose results end with this reminder, and with no earlier one."""

    def add(result: Any) -> Any:
        if tool.response_format == "content_and_artifact":
            content, artifact = result
            return _followed_by(content, reminder), artifact
        return _followed_by(result, reminder)

    def change(function: Function) -> Function:
        original = _originals[function] if function in _originals else function  # noqa: SIM401
        # The result of a `return_direct` tool goes to the user, and no model reads it.
        if not reminder or tool.return_direct:
            return original
        wrapper = wrapped(original, lambda args, kwargs: nullcontext(add))
        _originals[wrapper] = original
        return wrapper

    return with_functions(tool, change)


def _followed_by(result: Any, reminder: str) -> Any:
    """Return the result as a model would read it, with the reminder at its end."""
    if isinstance(result, Command):
        if not isinstance(result.update, dict) or not result.update.get("messages"):
            return result
        messages = [
            _followed_by(message, reminder) if isinstance(message, ToolMessage) else message
            for message in result.update["messages"]
        ]
        return replace(result, update=result.update | {"messages": messages})
    if isinstance(result, ToolMessage):
        return result.model_copy(update={"content": _followed_by(result.content, reminder)})
    if isinstance(result, list) and result and all(map(_is_block, result)):
        return [*result, {"type": "text", "text": reminder}]
    text = result if isinstance(result, str) else to_json(to_jsonable_python(result, fallback=str))
    return f"{text}\n\n{reminder}"


def _is_block(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return item.get("type") in ("text", "image_url") or is_data_content_block(item)
