"""What the meme agent can be taught: to explain from references, or to detect from labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guides.run.folder import digest
from memeagent.agent.agent import EXPLAIN
from memeagent.agent.job import PROMPTS, Job, Method
from memeagent.batch.memes import read_memes
from memeagent.datasets.records import Meme
from memeagent.detection import agent as detection
from memeagent.detection.labelled import read_labelled
from memeagent.detection.policies import OWN, Policy
from memeagent.detection.ruling import parse_ruling
from memeagent.evaluation.judges import GivenJudge
from memeagent.evaluation.judges.keys import KeysJudge
from memeagent.evaluation.judges.labels import LabelJudge
from memeagent.evaluation.method_agent import for_judging
from memeagent.explanation.methods import METHODS
from memeagent.learning.domain import meme_task, verdict_task
from memeagent.references import full_reference
from memeagent.settings import MAX_ROUNDS
from tooling.hub_datasets import Hub
from tooling.tables import Chosen
from tooling.tools import definitions
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.traces import Example, NoAnswer, Trace


@dataclass(frozen=True)
class Explaining:
    judge: GivenJudge
    method: Method = METHODS["agent"]
    hub: Hub = field(default_factory=Hub)

    name = EXPLAIN
    recorded_agent = None
    purpose = (
        "It is shown a meme, may search and crop, and explains who and what is in it, "
        "the background, and the point of the joke. Its final answer has several parts: a summary, "
        "the explanation, the entities, and sources with quotes. Only the explanation is judged, "
        "and it is all that you are shown of an answer. So a rule on what to write has to name the "
        "explanation, or the agent may obey it in another part."
    )

    @property
    def needs_keys(self) -> bool:
        return isinstance(self.judge, KeysJudge)

    def read(self, path: Path, columns: Chosen, limit: int | None = None) -> list[Meme]:
        return read_memes(path, columns, limit, keyed=self.needs_keys, hub=self.hub)

    def example(self, meme: Meme, job: Job) -> Example:
        return Example(task=meme_task(job), reference=full_reference(meme), rubric=meme)

    def facts(self, memes: Sequence[Meme]) -> dict[str, Any]:
        """Return what decides the scores and is not in the examples, for a run to keep to."""
        if not self.needs_keys:
            return {}
        return {"the keys": {meme.id: digest([meme.name_keys, meme.fact_keys]) for meme in memes}}

    async def rollout(self, job: Job) -> Trace:
        return await for_judging(self.method)(job)


@dataclass(frozen=True)
class Detecting:
    policy: Policy
    record_prompt: bool = False
    """Whether a policy of the user's own may be written into the guides folder."""
    hub: Hub = field(default_factory=Hub)

    needs_keys = False

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def judge(self) -> LabelJudge:
        return LabelJudge(self.policy)

    @property
    def _is_private(self) -> bool:
        return self.policy.task == OWN and not self.record_prompt

    @property
    def recorded_agent(self) -> dict[str, Any]:
        """The agent's prompt and tools, for `guides export`."""
        tools = definitions()
        system = PROMPTS.render("detect_system", tools=tools, rounds=MAX_ROUNDS, guides="")
        if self._is_private:
            return {"prompt": system, "tools": tools, "withheld": "policy"}
        return {"prompt": f"{system}\n\n{detection.question_of(self.policy)}", "tools": tools}

    @property
    def purpose(self) -> str:
        work = "It is shown a meme, may search and crop, and decides with a reason"
        return f"{work} whether it is {self.policy.adjective}."

    def read(self, path: Path, columns: Chosen, limit: int | None = None) -> list[Meme]:
        return read_labelled(path, columns, self.policy, limit, self.hub)

    def example(self, meme: Meme, job: Job) -> Example:
        task = verdict_task(job, self.policy)
        if self._is_private:
            task = task.model_copy(update={"private": self.policy.definition})
        return Example(task=task, reference=self.judge.reference(meme))

    def facts(self, memes: Sequence[Meme]) -> dict[str, Any]:
        return {}

    async def rollout(self, job: Job) -> Trace:
        trace = await detection.rollout(job, self.policy)
        try:
            parse_ruling(trace.answer)
        except ReplyError as error:
            raise NoAnswer(str(error), trace.steps) from error
        return trace


Skill = Explaining | Detecting
