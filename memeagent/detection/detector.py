"""A policy and a method, ready to rule on memes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from PIL import Image

from memeagent.answers import Source, sources_of
from memeagent.detection import agent, discuss, mind, patterns
from memeagent.detection.policies import Policy
from memeagent.detection.ruling import Ruling, parse_ruling, rule
from memeagent.explainer import Explainer
from memeagent.methods import qrc
from memeagent.methods.job import Job
from memeagent.settings import Settings
from memeagent.sources import embedder_of
from tracebuilder.budget import Usage
from tracebuilder.errors import Refusal, ReplyError, SetupError
from tracebuilder.metering import Meter
from tracebuilder.records import Record

METHODS = ("direct", "background", "qrc", "patmd", "mind", "discuss", "agent")


class Detection(Record):
    """What `detect --json` prints. Without a label, nothing says that the meme is harmless."""

    image: str
    task: str
    method: str
    status: Literal["decided", "undecided", "refused"]
    label: int | None = None
    score: float | None = None
    reason: str
    sources: tuple[Source, ...] = ()
    usage: Usage = Usage()


@dataclass(frozen=True)
class Choices:
    policy: Policy
    method: str | None = None
    patterns: Path | None = None
    pool: Path | None = None

    def method_under(self, settings: Settings) -> str:
        method = self.method or ("agent" if settings.guides else "direct")
        if method not in METHODS:
            raise SetupError(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
        for name, flag, given in (
            ("patmd", "--patterns", self.patterns),
            ("mind", "--pool", self.pool),
        ):
            if (method == name) != bool(given):
                raise SetupError(f"--method {name} and {flag} go together. Give both or neither.")
        return method


async def _with_background(name: str, job: Job, policy: Policy) -> Ruling:
    statements = await qrc.BACKGROUNDS[name](job)
    ruling = await rule(
        job, policy, {"Background, which may not all apply": [*map(str, statements)]}
    )
    return ruling.model_copy(update={"sources": [id for s in statements for id in s.sources]})


async def _by_agent(job: Job, policy: Policy) -> Ruling:
    trace = await agent.rollout(job, policy, job.toolbox())
    job.steps.extend(trace.steps)
    return parse_ruling(trace.answer)


@dataclass(frozen=True)
class Detector:
    policy: Policy
    method: str
    run: Callable[[Job, Policy], Awaitable[Ruling]]

    @classmethod
    async def open(cls, settings: Settings, choices: Choices) -> "Detector":
        method = choices.method_under(settings)
        run: Callable[[Job, Policy], Awaitable[Ruling]]
        if choices.patterns:
            run = partial(
                patterns.detect, base=patterns.PatternBase.load(choices.patterns, choices.policy)
            )
        elif choices.pool:
            pool = await asyncio.to_thread(mind.Pool.load, choices.pool, embedder_of(settings))
            run = partial(mind.detect, pool=pool)
        elif method in qrc.BACKGROUNDS:
            run = partial(_with_background, method)
        elif method == "direct":
            run = partial(rule, notes={})
        else:
            run = discuss.detect if method == "discuss" else _by_agent
        return cls(choices.policy, method, run)

    async def rule_on(self, job: Job) -> Detection:
        """Raises `CallFailed` only for an outage or a faulty request."""
        known = partial(
            Detection, image=job.subject.task.id, task=self.policy.name, method=self.method
        )
        try:
            ruling = await self.run(job, self.policy)
        except Refusal as error:
            return known(status="refused", reason=str(error))
        except ReplyError as error:
            return known(status="undecided", reason=str(error))
        return known(
            status="undecided" if ruling.label is None else "decided",
            label=ruling.label,
            score=ruling.score,
            reason=ruling.reason,
            sources=tuple(sources_of(job.steps, ruling.sources, ruling.reason)),
        )

    async def __call__(self, explainer: Explainer, name: str, picture: Image.Image) -> Detection:
        meter = Meter()
        subject = await explainer.subject(name, lambda: picture, read=self.method != "agent")
        job = Job(explainer, meter.model("agent", explainer.model), subject, explainer.guides)
        return (await self.rule_on(job)).model_copy(update={"usage": meter.budget.total})


def advice(explainer: Explainer) -> str | None:
    warning = "This small model's verdicts are close to chance. Use a larger one."
    return warning if explainer.is_tiny else None
