"""The agent's three tools."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from tooling.tools import crop, image_search, text_search
from tooling.tools.context import Result, ToolContext
from tooling.tools.crop import Locate, crop_arguments
from tooling.tools.text_search import TextSearch
from tracebuilder.runtime.tracing import is_traced

DESCRIPTIONS = {
    "text_search": text_search.DESCRIPTION,
    "image_search": image_search.DESCRIPTION,
    "crop": crop.DESCRIPTION,
}


class _Tool(StructuredTool):
    """A tool that skips LangChain's slow bookkeeping, unless a callback listens."""

    @property
    def tool_call_schema(self) -> Any:
        """LangChain's copy of the schema would lose its hints for a grammar."""
        return self.args_schema

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **more: Any) -> Any:
        if config or is_traced() or not isinstance(input, dict) or input.get("type") != "tool_call":
            return await super().ainvoke(input, config, **more)
        assert self.coroutine
        arguments = cast(type[BaseModel], self.args_schema).model_validate(input["args"])
        text, artifact = await self.coroutine(**dict(arguments))
        return ToolMessage(text, artifact=artifact, tool_call_id=input["id"])


def tools_for(context: ToolContext, locate: Locate | None = None) -> list[BaseTool]:
    """Return the tools that have something behind them."""
    sources, scale = context.sources, context.scale
    panels = 0 if scale else len(context.panels)
    offered: list[tuple[Callable[..., Awaitable[Result]], type[BaseModel], object]] = [
        (partial(text_search.run, context), TextSearch, sources.has_words),
        (
            partial(image_search.run, context),
            image_search.arguments(scale, panels),
            sources.has_pictures,
        ),
        (partial(crop.run, context, locate), crop_arguments(scale, panels), scale or panels > 1),
    ]
    return [
        _Tool(
            name=name,
            description=DESCRIPTIONS[name],
            args_schema=arguments,
            coroutine=function,
            response_format="content_and_artifact",
        )
        for name, (function, arguments, available) in zip(DESCRIPTIONS, offered, strict=True)
        if available
    ]


def first_search(context: ToolContext) -> BaseTool:
    """Return `image_search` as it is run before the model's first turn."""
    return _Tool(
        name="image_search",
        description=DESCRIPTIONS["image_search"],
        args_schema=image_search.arguments(None),
        coroutine=partial(image_search.run_first, context),
        response_format="content_and_artifact",
    )


def definitions() -> list[dict[str, Any]]:
    """Return all three tools as OpenAI defines tools, for an agent that runs them itself."""
    forms: list[type[BaseModel]] = [
        TextSearch,
        image_search.arguments("thousandths"),
        crop_arguments("thousandths"),
    ]
    tools = dict(zip(DESCRIPTIONS, map(convert_to_openai_tool, forms), strict=True))
    for name, tool in tools.items():
        tool["function"] |= {"name": name, "description": DESCRIPTIONS[name]}
    return list(tools.values())
