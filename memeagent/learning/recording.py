"""Copies of someone's tools that note each call, however their agent makes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from guides.wrapping import with_functions, wrapped
from tracebuilder.runtime.errors import described
from tracebuilder.runtime.prompts import clip, escape_markup, scrubbed, to_json
from tracebuilder.toolbox import MAX_RESULT_CHARACTERS
from tracebuilder.traces import Step


class Recorder:
    """Records one rollout's tool calls in the order begun. Calls that overlap share a round."""

    def __init__(self) -> None:
        self._calls: list[dict[str, Any]] = []
        self._lock = Lock()

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(Step(**scrubbed(call)) for call in self._calls if "result" in call)

    def watching(self, tool: BaseTool) -> BaseTool:
        """Return a copy of the tool whose calls are noted here."""
        return with_functions(tool, lambda function: wrapped(function, partial(self._call, tool)))

    @contextmanager
    def _call(
        self, tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[Callable[[Any], Any]]:
        # Only the arguments that a model wrote are recorded, since injected ones may hold keys.
        given = dict(zip(tool.args, args, strict=False))
        given |= {name: value for name, value in kwargs.items() if name in tool.args}
        call: dict[str, Any] = {
            "tool": tool.name,
            "arguments": to_jsonable_python(given, fallback=str),
        }
        with self._lock:
            last = self._calls[-1]["round"] if self._calls else 0
            overlaps = any("result" not in one and one["round"] == last for one in self._calls)
            call["round"] = last if overlaps else last + 1
            self._calls.append(call)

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
