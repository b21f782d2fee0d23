"""The meme agent as `attempt` and `optimize` take an agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from langchain_core.tools import BaseTool

from guides.format import Guides
from memeagent.agent.answers import parse_answer
from memeagent.agent.job import Job, Method
from memeagent.models.profile import Profile
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.traces import NoAnswer, Step, Task, Trace


@dataclass(frozen=True)
class MethodAgent:
    """An agent that answers each of some memes by one method."""

    jobs: Mapping[str, Job]
    """Each meme's job, by its id. They are all for one model and one profile."""
    method: Method
    purpose: str = ""
    can_replay = True

    @property
    def _any_job(self) -> Job:
        return next(iter(self.jobs.values()))

    @property
    def profile(self) -> Profile:
        return self._any_job.profile

    @property
    def description(self) -> str:
        return self._any_job.notes_for_curator

    @property
    def is_greedy(self) -> bool:
        return self._any_job.agent.temperature == 0

    def tools(self, task: Task) -> Sequence[BaseTool]:
        return self.jobs[task.id].tools()

    async def rollout(self, task: Task, guides: Guides, made: Sequence[Step] = ()) -> Trace:
        return await self.method(replace(self.jobs[task.id], guides=guides, steps=[], made=made))


def for_judging(method: Method) -> Method:
    """Return an explaining method whose traces hold the bare explanation, which a judge reads."""

    async def explain(job: Job) -> Trace:
        trace = await method(job)
        try:
            answer = parse_answer(trace.answer)
        except ReplyError as error:
            raise NoAnswer(str(error), trace.steps) from error
        return Trace(
            steps=trace.steps, answer=answer.explanation, background=tuple(answer.background)
        )

    return explain
