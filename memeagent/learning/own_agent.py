"""Rolling out the caller's own agent: a LangGraph graph, or any function."""

import asyncio
import contextvars
import inspect
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from guides.apply import apply_guides
from guides.format import Guides
from guides.run.harness import FAILURES_IN_A_ROW
from memeagent.learning.recording import Recorder
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError, described
from tracebuilder.runtime.journal import Journal, current_scope, next_key
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import clip, scrubbed
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Task, Trace

MakeAgent = Callable[[list[BaseTool], str], Any]
"""From the guided tools and prompt to a graph over `messages`, or a function of the question."""


@dataclass
class OwnAgent:
    """Its model calls cannot be seen, so a whole rollout is journalled and counted as one call."""

    make: MakeAgent
    tools: Sequence[BaseTool]
    prompt: str
    meter: Meter
    timeout: float
    context: Any = None
    _failures: list[tuple[str | None, str]] = field(default_factory=list)
    """The example and the key of each rollout that has failed since one last succeeded."""

    async def rollout(self, task: Task, guides: Guides, toolbox: Toolbox) -> Trace:
        tools, prompt = apply_guides(guides, self.tools, self.prompt)
        key = next_key("agent", [task.content, prompt, [tool.description for tool in tools]])
        journal = self.meter.journal
        assert journal
        if (outcome := journal.get(key)) is None:
            slot = self.meter.slots.taken(current_scope().rank)
            async with slot, self.meter.budget.call("agent", 0, 0):
                outcome = await self._outcome(task, tools, prompt)
            journal.put(key, outcome)
            self._watch(journal, key, outcome.get("failure"))
        if "failure" in outcome:
            raise CallFailed(outcome["failure"])
        return Trace.model_validate(outcome)

    def _watch(self, journal: Journal, key: str, failure: str | None) -> None:
        self._failures = [*self._failures, (current_scope().example, key)] if failure else []
        if len({example for example, _ in self._failures}) >= FAILURES_IN_A_ROW:
            journal.forget(key for _, key in self._failures)
            raise RoleFailed(
                f"Your agent failed on {FAILURES_IN_A_ROW} examples in a row. {failure} "
                "Calling learn again resumes the run."
            )

    async def _outcome(self, task: Task, tools: list[BaseTool], prompt: str) -> dict[str, Any]:
        recorder, limit = Recorder(), asyncio.timeout(self.timeout)
        try:
            async with limit:
                agent = await _called(self.make, [*map(recorder.watching, tools)], prompt)
                answer = await self._ask(agent, task)
        except SetupError:
            raise
        except (Exception, SystemExit) as error:  # Other people's agents raise what they like.
            if limit.expired():
                cause = (
                    f"gave no answer in {self.timeout:g} seconds. If it needs more, raise timeout"
                )
            else:
                cause = f"raised {described(error)}"
            return {"failure": f"The agent {cause.rstrip('.')}."}
        if not isinstance(answer, str):
            kind = type(answer).__name__
            return {"failure": f"The agent returned a {kind}. Return the text of its answer."}
        if outage := next((s.data["outage"] for s in recorder.steps if s.data), None):
            return {"failure": f"A tool was down: {clip(outage, 200)}"}
        return Trace(steps=recorder.steps, answer=scrubbed(answer)).model_dump(mode="json")

    async def _ask(self, agent: Any, task: Task) -> Any:
        is_text = len(task.content) == 1 and "text" in task.content[0]
        question: Any = task.words if is_text else task.content
        if isinstance(agent, Runnable):
            # A graph with a checkpointer needs a thread, and no rollout may see another's.
            state = await agent.ainvoke(
                {"messages": [HumanMessage(question)]},
                {"configurable": {"thread_id": uuid.uuid4().hex}},
                **({} if self.context is None else {"context": self.context}),
            )
            last = state["messages"][-1] if isinstance(state, Mapping) else state
            return str(last.text) if isinstance(last, AIMessage) else last
        if not callable(agent):
            raise SetupError(
                f"agent(tools, prompt) returned a {type(agent).__name__}. Return a LangGraph "
                "graph, or a function from the question to the answer."
            )
        return await _called(agent, question)


async def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a daemon thread: one that hangs in a pool would fill it, and keep Python from ending."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
