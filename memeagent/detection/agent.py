"""Detection by the ReAct agent, under guides that `adapt --task` can learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from memeagent.agent import MAX_ROUNDS, Unaided
from memeagent.agent import Policy as Turns
from memeagent.answers import heading
from memeagent.assist import Assisted
from memeagent.datasets import Meme
from memeagent.detection.policies import Policy, label_of
from memeagent.detection.ruling import RULING_FORM, parse_ruling, rule
from memeagent.explainer import PROMPTS, Subject
from memeagent.methods.job import Job
from memeagent.models.prompted import ANSWER_SCHEMA
from memeagent.scoring.judge import FULL_MARKS
from tooling.tools import definitions
from tracebuilder.errors import ReplyError
from tracebuilder.prompting import as_whole_data, clip
from tracebuilder.records import Example, Step, Trace, Verdict
from tracebuilder.toolbox import Toolbox

PURPOSE = "It is shown a meme, may search and crop, and decides with a reason whether it is {}."


def _question(policy: Policy) -> str:
    return f"The question: {policy.question}\n{as_whole_data(policy.definition)}"


def asking(subject: Subject, policy: Policy) -> Subject:
    """The subject with the policy's question as its task, which TraceBuilder reads too."""
    request = f'{_question(policy)}\nAn answer in plain text must begin with "Yes." or "No."'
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
        notes = {
            "Your guide": [rule for _, rule in self.job.guides.shared.rules],
            "Background": [clip(f"{heading(hit)}: {hit.text}", 320) for hit in hits],
        }
        ruling = await rule(self.job, self.policy, notes)
        return ruling.model_copy(update={"sources": [hit.id for hit in hits]}).model_dump_json()


async def rollout(job: Job, policy: Policy, toolbox: Toolbox) -> Trace:
    explainer = job.explainer

    def turns(subject: Subject, tools: Toolbox) -> Turns:
        if not explainer.is_assisted:
            return Unaided(job.model, tools)
        helper = explainer.assisted(job.model, subject, job.guides, tools)
        return _AssistedRuling(job, policy, helper)

    def system(tools: list[str]) -> SystemMessage:
        text = explainer.system_prompt("detect_system", tools, job.guides)
        return SystemMessage(text, additional_kwargs={ANSWER_SCHEMA: RULING_FORM})

    subject = asking(job.subject, policy)
    return await explainer.run(turns, system, subject, toolbox, on_step=job.on_step)


def description(policy: Policy) -> dict[str, Any]:
    """This agent's prompt and tools, for `guides export`."""
    tools = definitions()
    system = PROMPTS.render("detect_system", tools=tools, rounds=MAX_ROUNDS, guides="")
    return {"prompt": f"{system}\n\n{_question(policy)}", "tools": tools}


def reference(meme: Meme, policy: Policy) -> str:
    if label_of(meme, policy):
        return f"Yes. The meme is {policy.adjective}."
    return f"No. The meme is not {policy.adjective}."


async def judge(example: Example, answer: str) -> Verdict:
    """The label is the reference, so code is the judge."""
    ours, right = parse_ruling(answer), parse_ruling(example.reference)
    if ours.label is None:
        raise ReplyError("The agent could not decide.")
    agrees = ours.label == right.label
    return Verdict(
        scores={"label": FULL_MARKS * agrees},
        feedback=f"{'Right' if agrees else 'Wrong'}. {right.reason}",
    )
