"""MemeAgent (Lin et al.): two referees who cannot see the meme question an expert who can."""

from pydantic import BaseModel

from memeagent.agent.job import Job
from memeagent.detection.policies import Policy
from memeagent.detection.ruling import Ruling, rule
from tracebuilder.runtime.chat import bounded

_SPEAKERS = ("an ordinary internet user", "a content supervisor") * 2


class Sight(BaseModel):
    answer: str = bounded(characters=200)


class Remark(BaseModel, title="Turn"):
    comment: str = bounded(characters=140)
    question: str = bounded("", characters=100)


async def detect(job: Job, policy: Policy) -> Ruling:
    description = (await job.ask(Sight, "discuss_look", question=None)).answer
    discussion: list[str] = []
    exchanges: list[str] = []
    for speaker in _SPEAKERS:
        turn = await job.ask(
            Remark,
            "discuss_turn",
            shown=(),
            policy=policy,
            speaker=speaker,
            description=description,
            discussion=discussion,
        )
        if not turn.question.strip():
            break
        answer = (await job.ask(Sight, "discuss_look", question=turn.question)).answer
        exchanges.append(f"Question: {turn.question} Answer: {answer}")
        discussion += [f"Comment by {speaker}: {turn.comment}", exchanges[-1]]
    notes = {"An expert's description of the picture": [description], "What was asked": exchanges}
    return await rule(job, policy, notes, shown=())
