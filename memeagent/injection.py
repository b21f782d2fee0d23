"""Running a tool that takes injected arguments, such as `ToolRuntime`, outside its own graph."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore

from tracebuilder.traces import Task


def with_injections(
    tool: BaseTool, task: Task, context: Any = None, store: BaseStore | None = None
) -> BaseTool:
    """Return a tool that runs this one with its injected arguments filled in.

    Where it needs a graph, it runs in one whose messages are the task and the call.

    An argument that is only marked `InjectedToolArg` is taken from a mapping `context` by name.
    """
    schema = tool.args_schema
    fields = getattr(schema, "model_fields", None) or ()
    if not (injected := [name for name in fields if name not in tool.args]):
        return tool
    named = {n: context[n] for n in injected if isinstance(context, Mapping) and n in context}

    def call_of(arguments: dict[str, Any]) -> dict[str, Any]:
        return {"name": tool.name, "args": arguments, "id": "call", "type": "tool_call"}

    async def run(**arguments: Any) -> tuple[str, Any]:
        if len(named) == len(injected):
            reply = await tool.ainvoke(call_of(arguments | named))
            return reply.text, reply.artifact
        graph = StateGraph(MessagesState)
        graph.add_node("tool", ToolNode([tool])).add_edge(START, "tool")
        call = call_of(arguments | named)
        state = await graph.compile(checkpointer=False, store=store).ainvoke(
            {"messages": [HumanMessage([*task.content]), AIMessage("", tool_calls=[call])]},
            context=context,
        )
        reply = state["messages"][-1]
        if getattr(reply, "status", None) == "error":
            raise ToolException(reply.text)
        return reply.text, getattr(reply, "artifact", None)

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.tool_call_schema,
        coroutine=run,
        response_format="content_and_artifact",
    )
