"""One attempt at one example. Groups, the gate and evaluations all score an agent this way."""

from collections.abc import Sequence
from typing import Protocol

from langchain_core.tools import BaseTool

from guides.format import Guides
from tracebuilder.groups import Attempt
from tracebuilder.runtime.errors import CallFailed, ReplyError
from tracebuilder.runtime.limits import Limits
from tracebuilder.traces import Example, Judge, NoAnswer, Step, Task, Trace, Verdict

_EMPTY = ReplyError("The answer was empty.")


class Agent(Protocol):
    """An agent that works from guides. The loop does not know how it takes its turns."""

    @property
    def purpose(self) -> str:
        """What the agent is for, in a sentence."""

    @property
    def description(self) -> str:
        """What else the curator should know to write rules that this agent can follow."""

    @property
    def profile(self) -> Limits: ...

    @property
    def is_greedy(self) -> bool:
        """Whether a second rollout would repeat the first, so that the gate need not make one."""

    @property
    def can_replay(self) -> bool:
        """Whether it takes steps that are already made as it would take its own."""

    def tools(self, task: Task) -> Sequence[BaseTool]: ...

    async def rollout(self, task: Task, guides: Guides, made: Sequence[Step] = ()) -> Trace:
        """Answer once. The agent is given the task and not the example, so it has no reference.

        It goes on from the steps in `made`, and its trace begins with them.

        Raises:
            ReplyError: Its reply was empty or garbled.
            CallFailed: Something that it depends on was down, or refused.
        """


async def attempt(
    agent: Agent, judge: Judge, example: Example, guides: Guides, made: Sequence[Step] = ()
) -> Attempt:
    """Roll the agent out once, and score its answer.

    The agent's own empty or garbled reply scores 0, or guides could gain by derailing it on hard
    examples. An outage, a refusal or a failure of the judge leaves the attempt unscored.
    """
    try:
        rollout = Attempt(trace=await agent.rollout(example.task, guides, made))
    except ReplyError as error:
        steps = error.steps if isinstance(error, NoAnswer) else ()
        rollout = Attempt(trace=Trace(steps=steps, answer=""), failure=error.note)
    except CallFailed as error:
        rollout = Attempt(failure=error.note)
    return await judged(rollout, judge, example)


async def judged(rollout: Attempt, judge: Judge, example: Example) -> Attempt:
    """Return the attempt with this judge's verdict, in place of any that it had before."""
    if not (trace := rollout.trace):
        return rollout
    if not trace.answer.strip():
        failure = rollout.failure or _EMPTY.note
        feedback = f"The agent gave no usable answer ({failure})"
        zero = Verdict(scores=dict.fromkeys(judge.parts, 0), feedback=feedback)
        return Attempt(trace=trace, verdict=zero, failure=failure)
    try:
        return Attempt(trace=trace, verdict=await judge(example, trace.answer))
    except CallFailed as error:
        return Attempt(trace=trace, failure=error.note)
