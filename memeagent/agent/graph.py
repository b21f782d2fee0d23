"""The ReAct loop: the model acts, tools answer, and after the last round it must reply."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from memeagent.agent.policies.base import TurnPolicy, calls_tools
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.toolbox import Toolbox, stored_outcomes
from tracebuilder.traces import NoAnswer, Step, Trace


class _State(TypedDict):
    messages: Annotated[list[BaseMessage], operator.add]
    rounds: int
    answer: str


@dataclass(frozen=True)
class _Context:
    policy: TurnPolicy
    toolbox: Toolbox
    max_rounds: int
    on_step: Callable[[Step], None]
    steps: list[Step] = field(default_factory=list)
    """The calls so far. They are kept outside the state, which an error would lose."""


async def _act(state: _State, runtime: Runtime[_Context]) -> dict[str, Any]:
    reply = await runtime.context.policy.act(state["messages"], runtime.context.steps)
    return {"messages": [reply]} if calls_tools(reply) else {"answer": reply.text.strip()}


async def _use_tools(state: _State, runtime: Runtime[_Context]) -> dict[str, Any]:
    calls, rounds = state["messages"][-1], state["rounds"] + 1
    assert isinstance(calls, AIMessage)
    outcomes = await runtime.context.toolbox.answer(calls, rounds)
    for outcome in outcomes:
        runtime.context.steps.append(outcome.step)
        runtime.context.on_step(outcome.step)
    return {"messages": runtime.context.policy.report(outcomes), "rounds": rounds}


async def _force_answer(state: _State, runtime: Runtime[_Context]) -> dict[str, Any]:
    return {"answer": await runtime.context.policy.answer(state["messages"], runtime.context.steps)}


async def _after_act(state: _State) -> str:
    if state["answer"]:
        return END
    return "use_tools" if calls_tools(state["messages"][-1]) else "force_answer"


async def _after_tools(state: _State, runtime: Runtime[_Context]) -> str:
    return "act" if state["rounds"] < runtime.context.max_rounds else "force_answer"


_GRAPH = (
    StateGraph(_State, context_schema=_Context)
    .add_node("act", _act)
    .add_node("use_tools", _use_tools)
    .add_node("force_answer", _force_answer)
    .add_conditional_edges(START, _after_tools, ["act", "force_answer"])
    .add_conditional_edges("act", _after_act, ["use_tools", "force_answer", END])
    .add_conditional_edges("use_tools", _after_tools, ["act", "force_answer"])
    .add_edge("force_answer", END)
    .compile(checkpointer=False)
)


async def run_agent(
    policy: TurnPolicy,
    toolbox: Toolbox,
    *,
    earlier: Sequence[Step] = (),
    made: Sequence[Step] = (),
    max_rounds: int,
    on_step: Callable[[Step], None] | None = None,
) -> Trace:
    """Run the loop once. The trace has the `earlier` steps too, and the last reply unparsed.

    `earlier` are in the policy's opening. `made` are rounds of an earlier rollout, to go on from.
    """
    made = [step for step in made if step.round]
    outcomes = stored_outcomes(made, toolbox.meter.journal if toolbox.meter else None)
    messages = policy.resumed(outcomes) if made else policy.opening()
    start = _State(messages=messages, rounds=made[-1].round if made else 0, answer="")
    context = _Context(policy, toolbox, max_rounds, on_step or (lambda step: None), list(made))
    try:
        state = await _GRAPH.ainvoke(start, context=context)
    except ReplyError as error:
        raise NoAnswer(str(error), [*earlier, *context.steps]) from error
    return Trace(steps=(*earlier, *context.steps), answer=state["answer"])
