"""Copies of someone's LangChain tools that do something more around each call."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool

Function = Callable[..., Any]
Around = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[Callable[[Any], Any]]]
"""A function that takes a call's arguments and returns the context to make the call in.

The context yields a function, through which the call's result is passed.
"""


def with_functions(tool: BaseTool, change: Callable[[Function], Function]) -> BaseTool:
    """Return a copy of the tool in which each function that does its work has been changed.

    The functions are changed, and not `invoke`, because other frameworks call them directly.
    """
    if isinstance(tool, StructuredTool | Tool):
        names = ["func", "coroutine"]
    elif type(tool)._arun is BaseTool._arun:  # The inherited `_arun` only calls `_run`.
        names = ["_run"]
    else:
        names = ["_run", "_arun"]
    copy = tool.model_copy()
    for name in names:
        if function := getattr(tool, name):
            object.__setattr__(copy, name, change(function))
    return copy


def wrapped(function: Function, around: Around) -> Function:
    """Return a function with the same signature, plain or async, that runs inside `around`."""

    @wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        with around(args, kwargs) as returned:
            return returned(function(*args, **kwargs))

    @wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with around(args, kwargs) as returned:
            return returned(await function(*args, **kwargs))

    return awaited if inspect.iscoroutinefunction(function) else plain
