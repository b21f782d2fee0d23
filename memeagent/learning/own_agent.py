"""The agents that `learn` teaches: the caller's own, or a plain loop around the caller's model."""

import asyncio
import contextvars
import inspect
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.errors import GraphRecursionError
from langgraph.store.base import BaseStore

from guides.apply import add_guides
from guides.format import Guides
from guides.reminders import Reminders, reminders
from memeagent.agent.graph import run_agent
from memeagent.agent.job import PROMPTS
from memeagent.agent.policies import Assignment, policy_for
from memeagent.injection import with_injections
from memeagent.learning.recording import Recorder
from memeagent.models.client import Client
from memeagent.models.profile import Profile
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError, described
from tracebuilder.runtime.journal import Journal, current_scope, next_key
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import as_data, clip, scrubbed
from tracebuilder.runtime.streaks import FAILURES_IN_A_ROW, Streak
from tracebuilder.toolbox import Toolbox, recalled
from tracebuilder.traces import Step, Task, Trace

PROMPT = "Answer the user's question, using your tools where they help."
PASS_MARK = 0.66
NO_AGENT = "Nothing could answer the examples. Give a model, or your agent."

MakeAgent = Callable[[list[BaseTool], str], Any]
"""A function of the guided tools and prompt. It returns a graph, or a function of the question."""


@dataclass(frozen=True, kw_only=True)
class CallersAgent:
    """An agent with the caller's prompt and tools. Known only from logs, it cannot be run."""

    purpose: str
    """The agent's system prompt."""
    given_tools: Sequence[BaseTool]
    meter: Meter
    remind: bool
    context: Any = None
    store: BaseStore | None = None
    model_name: str = ""
    profile: Profile = field(default_factory=Profile)
    is_greedy = False
    can_replay: ClassVar[bool] = False

    @property
    def description(self) -> str:
        return PROMPTS.render("agent_description", model_name=self.model_name, reminded=self.remind)

    def tools(self, task: Task) -> Sequence[BaseTool]:
        return [with_injections(tool, task, self.context, self.store) for tool in self.given_tools]

    async def rollout(self, task: Task, guides: Guides, made: Sequence[Step] = ()) -> Trace:
        raise SetupError(NO_AGENT)


@dataclass(frozen=True, kw_only=True)
class PlainAgent(CallersAgent):
    """Our ReAct loop around the caller's model."""

    client: Client
    max_rounds: int
    can_replay = True

    async def rollout(self, task: Task, guides: Guides, made: Sequence[Step] = ()) -> Trace:
        toolbox = Toolbox(self.tools(task), self.meter)
        assignment = Assignment(
            system=f"{self.purpose}\n\n{guides.prompt(toolbox.tools)}".strip(),
            content=task.content,
            reminders=reminders(guides, [*toolbox.tools]) if self.remind else Reminders(),
        )
        model = self.meter.model("agent", self.client)
        policy = policy_for(self.profile)(model, toolbox, assignment)
        return await run_agent(policy, toolbox, made=made, max_rounds=self.max_rounds)


@dataclass(frozen=True, kw_only=True)
class OwnAgent(CallersAgent):
    """The caller's graph or function. Its model calls are hidden, so a rollout counts as one."""

    make: MakeAgent
    timeout: float
    code: str
    """A digest of `make`. A rollout that other code made is not replayed."""
    _failures: Streak = field(default_factory=lambda: Streak(FAILURES_IN_A_ROW))

    async def rollout(self, task: Task, guides: Guides, made: Sequence[Step] = ()) -> Trace:
        # The recorder is inside the reminders, so that a step holds only what the tool returned.
        recorder = Recorder()
        watched = map(recorder.watching, self.given_tools)
        tools, prompt = add_guides(guides, watched, self.purpose, remind=self.remind)
        asked = [task.content, prompt, [tool.description for tool in tools]]
        key = next_key("agent", [*asked, *(step.model_dump() for step in made)])
        journal = self.meter.journal
        assert journal
        outcome = journal.get(key)
        if outcome is None or outcome.pop("code", self.code) != self.code:
            async with self.meter.slots.taken(), self.meter.budget.call("agent", 0, 0):
                outcome = await self._outcome(task, made, tools, prompt, recorder)
            journal.put(key, outcome | {"code": self.code})
            self._watch(journal, key, outcome.get("failure"))
        if "failure" in outcome:
            raise CallFailed(outcome["failure"])
        trace = Trace.model_validate(outcome)
        return trace.model_copy(update={"steps": (*made, *trace.steps)})

    def _watch(self, journal: Journal, key: str, failure: str | None) -> None:
        """Stop the run when the agent keeps failing, and let a later run try those again."""
        if not failure:
            return self._failures.clear()
        self._failures.add(current_scope().example, key)
        if self._failures.is_too_long:
            journal.forget(self._failures.keys)
            raise RoleFailed(
                f"Your agent failed on {FAILURES_IN_A_ROW} examples in a row. {failure} "
                "The same call resumes from here."
            )
        return None

    async def _outcome(
        self,
        task: Task,
        made: Sequence[Step],
        tools: list[BaseTool],
        prompt: str,
        recorder: Recorder,
    ) -> dict[str, Any]:
        """Return the rollout's trace as JSON, or else its `failure`."""
        limit = asyncio.timeout(self.timeout)
        try:
            async with limit:
                agent = await _called(self.make, tools, prompt)
                answer = await (self._go_on(agent, task, made) if made else self._ask(agent, task))
        except SetupError:
            raise
        except GraphRecursionError:  # The agent never came to an answer, which is its own fault.
            answer = ""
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

    async def _go_on(self, agent: Any, task: Task, made: Sequence[Step]) -> Any:
        """Return the agent's answer after steps that were made for it.

        A ReAct graph gets them as its own turns, since a small model that is only told of calls
        imitates them. Any other agent is told with the question.
        """
        if "tools" in getattr(agent, "nodes", ()):
            with suppress(Exception):  # Some providers refuse a turn that they have not signed.
                return await self._ask(agent, task, _turns(made))
        told = recalled(made, lambda step: as_data(step.result))
        return await self._ask(agent, _followed_by(task, told))

    async def _ask(self, agent: Any, task: Task, turns: Sequence[BaseMessage] = ()) -> Any:
        is_text = len(task.content) == 1 and "text" in task.content[0]
        question: Any = task.words if is_text else task.content
        if isinstance(agent, Runnable):
            # A graph with a checkpointer needs a thread, and no rollout may see another's.
            state = await agent.ainvoke(
                {"messages": [HumanMessage(question), *turns]},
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


def _turns(steps: Sequence[Step]) -> list[BaseMessage]:
    turns: list[BaseMessage] = []
    for number, step in enumerate(steps, 1):
        call = ToolCall(name=step.tool, args=step.arguments, id=(id := f"made{number:05}"))
        turns += [
            AIMessage("", tool_calls=[call]),
            ToolMessage(step.result, tool_call_id=id, name=step.tool),
        ]
    return turns


def _followed_by(task: Task, text: str) -> Task:
    if len(task.content) == 1 and "text" in task.content[0]:
        words = f"{task.words}\n\n{text}"
        return task.model_copy(
            update={"content": [{"type": "text", "text": words}], "words": words}
        )
    return task.model_copy(update={"content": [*task.content, {"type": "text", "text": text}]})


async def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a daemon thread. One that hung in a pool would keep Python running."""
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
