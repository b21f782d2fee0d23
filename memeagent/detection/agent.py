"""Detection by the ReAct agent, under guides that `adapt --task` can learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage

from memeagent.detection.policies import Policy
from memeagent.detection.ruling import RULING_FORM, rule
from memeagent.explanation.agent import Job
from memeagent.explanation.answers import heading
from memeagent.explanation.assisted import Assisted
from memeagent.explanation.explainer import Subject
from tracebuilder.runtime.prompts import as_whole_data, clip
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Step, Trace


def question_of(policy: Policy) -> str:
    return f"The question: {policy.question}\n{as_whole_data(policy.definition)}"


def asking(subject: Subject, policy: Policy) -> Subject:
    """The subject with the policy's question as its task, which TraceBuilder reads too."""
    request = f'{question_of(policy)}\nAn answer in plain text must begin with "Yes." or "No."'
    content = [*subject.shown, {"type": "text", "text": request}]
    return replace(subject, task=subject.task.model_copy(update={"content": content}))


@dataclass(frozen=True)
class _AssistedRuling:
    job: Job
    policy: Policy
    helper: Assisted

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        return await self.helper.act(messages, steps)

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str:
        hits = self.helper.evidence(steps)
        notes = {"Background": [clip(f"{heading(hit)}: {hit.text}", 320) for hit in hits]}
        ruling = await rule(self.job, self.policy, notes, guided=True)
        return ruling.model_copy(update={"sources": [hit.id for hit in hits]}).model_dump_json()


async def rollout(job: Job, policy: Policy, toolbox: Toolbox) -> Trace:
    system = partial(job.system_message, "detect_system", form=RULING_FORM)
    asked = replace(job, subject=asking(job.subject, policy))
    return await asked.run(toolbox, system, partial(_AssistedRuling, job, policy))
