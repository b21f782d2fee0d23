"""Detection by the ReAct agent, under guides that `adapt --task` can learn."""

from collections.abc import Sequence

from memeagent.agent.answers import heading
from memeagent.agent.job import Job
from memeagent.detection.policies import Policy
from memeagent.detection.ruling import RULING_FORM, rule
from tooling.hits import Hit
from tracebuilder.runtime.prompts import as_whole_data, clip
from tracebuilder.traces import Trace


def question_of(policy: Policy) -> str:
    return f"The question: {policy.question}\n{as_whole_data(policy.definition)}"


async def rollout(job: Job, policy: Policy) -> Trace:
    """Run the agent once for a ruling. The trace's answer is its reply, unparsed."""

    async def conclude(evidence: Sequence[Hit]) -> str:
        notes = {"Background": [clip(f"{heading(hit)}: {hit.text}", 320) for hit in evidence]}
        ruling = await rule(job, policy, notes, guided=True)
        sources = [hit.id for hit in evidence]
        return ruling.model_copy(update={"sources": sources}).model_dump_json()

    role = "You assess memes for a moderator."
    return await job.asking(question_of(policy)).run(
        job.toolbox(), "detect_system", RULING_FORM, role=role, conclude=conclude
    )
