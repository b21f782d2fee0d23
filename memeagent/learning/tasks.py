"""What the meme agent can be taught: to explain from references, or to detect from labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from guides.run.folder import digest
from memeagent.datasets.records import Meme
from memeagent.detection import agent as detection
from memeagent.detection.policies import OWN, Policy, label_of
from memeagent.detection.ruling import parse_ruling
from memeagent.evaluation import FULL_MARKS
from memeagent.evaluation.judges import Grader, warn_about_proxy
from memeagent.evaluation.memes import read_memes
from memeagent.evaluation.references import full_reference
from memeagent.explanation.agent import PROMPTS, Job
from memeagent.explanation.answers import parse_answer
from memeagent.explanation.explainer import EXPLAIN, LABELS_FOR, Subject
from memeagent.models.roles import Roles
from memeagent.react import MAX_ROUNDS
from tooling.tables import Chosen
from tooling.tools import definitions
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.meter import Meter
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Example, Judge, Trace, Verdict


class Judging(NamedTuple):
    judge: Callable[[Meter], Judge]
    config: dict[str, Any]
    """What a run must keep to."""
    proxy: bool = False


@dataclass(frozen=True)
class Explain:
    keyed: bool
    """Whether the keys judge scores it."""

    name = EXPLAIN
    agent = None
    purpose = (
        "It is shown a meme, may search and crop, and explains who and what is in it, "
        "the background, and the point of the joke."
    )

    def pass_mark(self, wanted: float) -> float:
        return float(FULL_MARKS) if self.keyed else wanted

    def read(self, path: Path, columns: Chosen, limit: int | None = None) -> list[Meme]:
        return read_memes(path, columns, limit, keyed=self.keyed)

    def pose(self, meme: Meme, subject: Subject) -> tuple[Subject, str]:
        """What the agent is asked, and the reference."""
        return subject, full_reference(meme)

    async def rollout(self, job: Job, toolbox: Toolbox) -> Trace:
        trace = await job.rollout(toolbox)
        return Trace(steps=trace.steps, answer=parse_answer(trace.answer).explanation)

    async def judging(self, roles: Roles, memes: Sequence[Meme]) -> Judging:
        grader = await Grader.open(roles, await roles.choice("judge"), "judge")
        if grader.choice.proxy:
            warn_about_proxy(memes)
        keys = {meme.id: digest([meme.name_keys, meme.fact_keys]) for meme in memes}
        config = {"the keys": keys} if self.keyed else {}
        return Judging(partial(grader.judge, memes), config, grader.choice.proxy)


@dataclass(frozen=True)
class Detect:
    policy: Policy
    record_prompt: bool = False
    """Whether a policy of the user's own may be written into the guides folder."""

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def agent(self) -> dict[str, Any]:
        """Its prompt and tools, for `guides export`."""
        tools = definitions()
        system = PROMPTS.render("detect_system", tools=tools, rounds=MAX_ROUNDS, guides="")
        if self.policy.task == OWN and not self.record_prompt:
            return {"prompt": system, "tools": tools, "withheld": "policy"}
        return {"prompt": f"{system}\n\n{detection.question_of(self.policy)}", "tools": tools}

    @property
    def purpose(self) -> str:
        work = "It is shown a meme, may search and crop, and decides with a reason"
        return f"{work} whether it is {self.policy.adjective}."

    def pass_mark(self, wanted: float) -> float:
        return wanted

    def read(self, path: Path, columns: Chosen, limit: int | None = None) -> list[Meme]:
        return read_memes(path, columns, limit, policy=self.policy)

    def pose(self, meme: Meme, subject: Subject) -> tuple[Subject, str]:
        verdict = "Yes. The meme is" if label_of(meme, self.policy) else "No. The meme is not"
        note = f" The reviewer's note: {meme.note}" * bool(meme.note)
        return detection.asking(subject, self.policy), f"{verdict} {self.policy.adjective}.{note}"

    async def rollout(self, job: Job, toolbox: Toolbox) -> Trace:
        return await detection.rollout(job, self.policy, toolbox)

    async def judging(self, roles: Roles, memes: Sequence[Meme]) -> Judging:
        return Judging(lambda meter: by_label, {"judge": LABELS_FOR + self.policy.name})


async def by_label(example: Example, answer: str) -> Verdict:
    ours, (right, _, reason) = parse_ruling(answer), example.reference.partition(". ")
    if ours.label is None:
        raise ReplyError("The agent could not decide.")
    agrees = ours.label == (right == "Yes")
    feedback = f"{'Right' if agrees else 'Wrong'}. {reason}"
    return Verdict(scores={"label": FULL_MARKS * agrees}, feedback=feedback)
