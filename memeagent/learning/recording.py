"""Copies of someone's tools that note each call, however their agent makes it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from threading import Lock
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from tracebuilder.runtime.errors import described
from tracebuilder.runtime.prompts import clip, escape_markup, scrubbed, to_json
from tracebuilder.toolbox import MAX_RESULT_CHARACTERS
from tracebuilder.traces import Step


class Recorder:
    """The calls of one rollout, in the order begun. Calls that overlap share a round."""

    def __init__(self) -> None:
        self._calls: list[dict[str, Any]] = []
        self._lock = Lock()

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(Step(**scrubbed(call)) for call in self._calls if "result" in call)

    def watching(self, tool: BaseTool) -> BaseTool:
        """It is the functions that are wrapped, since other frameworks call those directly."""
        copy = tool.model_copy()
        if isinstance(tool, StructuredTool | Tool):
            names = ["func", "coroutine"]
        else:  # The inherited `_arun` only calls `_run`.
            names = ["_run", *["_arun"] * (type(tool)._arun is not BaseTool._arun)]
        for name in names:
            if function := getattr(tool, name):
                object.__setattr__(copy, name, self._wrapped(tool, function))
        return copy

    def _wrapped(self, tool: BaseTool, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._call(tool, args, kwargs) as returned:
                return returned(function(*args, **kwargs))

        @wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self._call(tool, args, kwargs) as returned:
                return returned(await function(*args, **kwargs))

        return awaited if inspect.iscoroutinefunction(function) else plain

    @contextmanager
    def _call(
        self, tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[Callable[[Any], Any]]:
        # Only what a model wrote. Injected arguments may hold keys.
        given = dict(zip(tool.args, args, strict=False))
        given |= {name: value for name, value in kwargs.items() if name in tool.args}
        call = {"tool": tool.name, "arguments": to_jsonable_python(given, fallback=str)}
        with self._lock:
            last = self._calls[-1]["round"] if self._calls else 0
            overlaps = any("result" not in one and one["round"] == last for one in self._calls)
            self._calls.append(call := call | {"round": last + (not overlaps)})

        def returned(value: Any) -> Any:
            content, artifact = value, None
            if tool.response_format == "content_and_artifact":
                content, artifact = value
            if isinstance(artifact, dict) and artifact.get("outage"):
                call["data"] = {"outage": str(artifact["outage"])}
            call["result"] = result_text(content)
            return value

        try:
            yield returned
        except GraphBubbleUp:
            raise
        except Exception as error:
            call |= {"result": result_text(f"Error: {described(error)}"), "failed": True}
            raise


def result_text(value: Any) -> str:
    if isinstance(value, Command) and isinstance(value.update, dict):
        value = (value.update.get("messages") or [""])[-1]
    text = value.text if isinstance(value, BaseMessage) else value
    text = text if isinstance(text, str) else to_json(to_jsonable_python(text, fallback=str))
    return escape_markup(clip(text, MAX_RESULT_CHARACTERS))
