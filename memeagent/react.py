"""The ReAct loop: the model acts, tools answer, and after the last round it must reply."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import as_data
from tracebuilder.toolbox import Toolbox, picture_blocks
from tracebuilder.traces import Step, Trace

MAX_ROUNDS = 5
_ANSWER_NOW = "No tool rounds are left. Give your final answer now, from what you have."


class Policy(Protocol):
    """How a model takes its turns."""

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        """Tool calls, or the answer. A message with neither passes the turn to `answer`."""

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str: ...


@dataclass(frozen=True)
class Unaided:
    """A capable model decides everything itself."""

    model: BaseChatModel
    toolbox: Toolbox

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        tools = self.toolbox.definitions
        return await (self.model.bind_tools(tools) if tools else self.model).ainvoke(messages)

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str:
        if steps and all(step.failed and not step.arguments for step in steps):
            raise ReplyError("None of the model's tool calls could be read. Try another model.")
        messages = [*messages, HumanMessage(_ANSWER_NOW)]
        # Leaving the tools in the prompt keeps the server's prefix cache. But some servers
        # ignore `none`, and then only taking the tools away works.
        offered = self.model.bind_tools(self.toolbox.definitions, tool_choice="none")
        for model in (offered, self.model) if self.toolbox.tools else (self.model,):
            reply = await model.ainvoke(messages)
            if reply.text.strip() and not _calls_tools(reply):
                return reply.text
        raise ReplyError("The model gave no answer when its tool rounds were used up.")


class _State(TypedDict):
    messages: Annotated[list[BaseMessage], operator.add]
    steps: Annotated[list[Step], operator.add]
    rounds: int
    answer: str


@dataclass(frozen=True)
class _Context:
    policy: Policy
    toolbox: Toolbox
    max_rounds: int
    sees: bool
    on_step: Callable[[Step], None]


def _calls_tools(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and bool(message.tool_calls or message.invalid_tool_calls)


async def _act(state: _State, runtime: Runtime[_Context]) -> dict[str, Any]:
    reply = await runtime.context.policy.act(state["messages"], state["steps"])
    return {"messages": [reply]} if _calls_tools(reply) else {"answer": reply.text.strip()}


async def _use_tools(state: _State, runtime: Runtime[_Context]) -> dict[str, Any]:
    calls, rounds = state["messages"][-1], state["rounds"] + 1
    assert isinstance(calls, AIMessage)
    outcomes = await runtime.context.toolbox.answer(calls, rounds)
    replies: list[BaseMessage] = []
    for call_id, step, _ in outcomes:
        runtime.context.on_step(step)
        replies.append(ToolMessage(as_data(step.result), tool_call_id=call_id))
    # Servers refuse or ignore pictures in tool messages, so these follow in one user message.
    if runtime.context.sees and (pictures := picture_blocks(outcomes)):
        replies.append(HumanMessage([*pictures]))
    return {"messages": replies, "steps": [outcome.step for outcome in outcomes], "rounds": rounds}


async def _force_answer(state: _State, runtime: Runtime[_Context]) -> dict[str, Any]:
    return {"answer": await runtime.context.policy.answer(state["messages"], state["steps"])}


async def _after_act(state: _State) -> str:
    if state["answer"]:
        return END
    return "use_tools" if _calls_tools(state["messages"][-1]) else "force_answer"


async def _after_tools(state: _State, runtime: Runtime[_Context]) -> str:
    return "act" if state["rounds"] < runtime.context.max_rounds else "force_answer"


_GRAPH = (
    StateGraph(_State, context_schema=_Context)
    .add_node("act", _act)
    .add_node("use_tools", _use_tools)
    .add_node("force_answer", _force_answer)
    .add_edge(START, "act")
    .add_conditional_edges("act", _after_act, ["use_tools", "force_answer", END])
    .add_conditional_edges("use_tools", _after_tools, ["act", "force_answer"])
    .add_edge("force_answer", END)
    .compile(checkpointer=False)
)


async def run_agent(
    policy: Policy,
    messages: list[BaseMessage],
    toolbox: Toolbox,
    *,
    max_rounds: int = MAX_ROUNDS,
    sees: bool = True,
    on_step: Callable[[Step], None] | None = None,
) -> Trace:
    start = _State(messages=messages, steps=[], rounds=0, answer="")
    context = _Context(policy, toolbox, max_rounds, sees, on_step or (lambda step: None))
    state = await _GRAPH.ainvoke(start, context=context)
    return Trace(steps=tuple(state["steps"]), answer=state["answer"])
