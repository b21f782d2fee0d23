"""The agent's model calls that a learner may make, and what its teacher is told of the agent."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from guides.format import Guides
from guides.run.attempts import Agent
from guides.run.harness import Harness
from memeagent.agent.job import Job
from memeagent.learning.strangers import Strangers
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.traces import NoAnswer, Step, Task, Trace


def calls_in(steps: Sequence[Step], made: Sequence[Step] = ()) -> int:
    """Return a rollout's model calls: one for each round of its own, and one for the answer."""
    own = [step.round for step in steps if step.round][sum(step.round > 0 for step in made) :]
    return len(set(own)) + 1


@dataclass
class Allowance:
    """Counts calls from traces, so that a run which replays its journal counts the same.

    It cuts nothing off. A learner asks it before each step, and finishes a step that it has begun.
    So guides that lengthen the rollouts can take a run past its limit, which the table then shows.
    """

    limit: int
    plain: float
    """The calls in a rollout under the starting guides."""
    notes: str = ""
    """What the teachers need to know of an agent that cannot describe itself."""
    used: int = 0
    tried: set[str] = field(default_factory=set)
    """The examples that have been rolled out."""
    has_guarded: bool = False
    _under_edits: list[int] = field(default_factory=list)

    @property
    def rollouts_left(self) -> float:
        """How many more fit, if they are as long as those under edited guides have been."""
        return (self.limit - self.used) / max(self.plain, fmean(self._under_edits or [0]))

    async def watch(self, harness: Harness, *, is_greedy: bool) -> None:
        """Count the start's validation, and from then on every rollout, replay and guard case."""
        for attempt in (await harness.validator.baseline()).values():
            self.used += calls_in(attempt.trace.steps if attempt.trace else ())
        tools = [f"- {one['name']}: {one['description']}" for one in harness.tool_definitions]
        told = [harness.agent.purpose, self.notes or harness.agent.description, "Its tools:"]
        purpose = "\n".join([*told, *tools, ""])
        harness.agent = _Watched(harness.agent, self, harness.best, purpose, is_greedy)
        if isinstance(guard := harness.teachers.guard, Strangers):

            async def guarded(job: Job) -> Trace:
                self.has_guarded = True
                return await self.counted(guard.method(job))

            harness.teachers = replace(harness.teachers, guard=replace(guard, method=guarded))

    async def counted(
        self, rollout: Awaitable[Trace], made: Sequence[Step] = (), *, is_edited: bool = False
    ) -> Trace:
        def count(steps: Sequence[Step]) -> None:
            self.used += calls_in(steps, made)
            if is_edited and not made:
                self._under_edits.append(calls_in(steps))

        try:
            trace = await rollout
        except CallFailed as error:
            count(error.steps if isinstance(error, NoAnswer) else ())
            raise
        count(trace.steps)
        return trace


@dataclass(frozen=True)
class _Watched:
    """An agent whose calls are counted.

    All that is known of it is in its purpose, which is the one text that every teacher is shown.
    """

    agent: Agent
    allowance: Allowance
    start: Guides
    purpose: str
    is_greedy: bool
    description = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.agent, name)

    async def rollout(self, task: Task, guides: Guides, made: Sequence[Step] = ()) -> Trace:
        self.allowance.tried.add(task.id)
        rollout = self.agent.rollout(task, guides, made)
        return await self.allowance.counted(rollout, made, is_edited=guides != self.start)
