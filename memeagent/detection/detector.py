"""A policy and a method, ready to rule on memes."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from guides.format import Guides
from memeagent.agent.agent import GuidesLike, MemeAgent, given_guides
from memeagent.agent.answers import Source, heading, hits_of, sources_of
from memeagent.agent.job import Job, work_on
from memeagent.agent.meme import MemeInput
from memeagent.agent.request import UserRequest
from memeagent.datasets.fields import KNOWN
from memeagent.detection import discuss, mind, patterns
from memeagent.detection.agent import rollout
from memeagent.detection.patterns import PatternBase
from memeagent.detection.policies import Policy, choose_policy
from memeagent.detection.ruling import Ruling, parse_ruling, rule
from memeagent.explanation import qrc
from memeagent.search import embedder_of
from memeagent.settings import Settings
from tooling.hub_datasets import Hub, is_address
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.errors import Refusal, ReplyError, SetupError
from tracebuilder.runtime.records import Record
from tracebuilder.runtime.tracing import tracing
from tracebuilder.traces import Trace

log = logging.getLogger(__name__)

STATUS_AFTER = {Refusal.kind: "refused", ReplyError.kind: "undecided"}
"""The status of a meme after each kind of failure that is no error of `detect`."""
_NOTHING_SEEN = (
    "The model takes no pictures, and no words were read in this one, so it cannot be cleared. "
    "Use a model with vision."
)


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
    text: str = ""
    """The meme's words, if a table gave them."""
    rule: str | None = None
    """The rule that decided it, in the policy's own words."""
    context: str = ""
    notice: str | None = None
    """What the model saw, if that was only a few frames of a video or an animation."""
    sha256: str = ""
    """The checksum of the picture's file, where that is known."""


def by_risk(row: Mapping[str, Any]) -> tuple[bool, bool, float]:
    """Return a sort key for a row. Refusals come first, as models refuse the worst memes most."""
    score = 0.5 if row.get("score") in (None, "") else float(row["score"])
    return not row.get("status"), row.get("status") != "refused", -score


async def _with_background(name: str, job: Job, policy: Policy) -> Ruling:
    statements = await qrc.BACKGROUNDS[name](job)
    ruling = await rule(
        job, policy, {"Background, which may not all apply": [*map(str, statements)]}
    )
    return ruling.model_copy(update={"sources": [id for s in statements for id in s.sources]})


async def _direct(job: Job, policy: Policy) -> Ruling:
    """Rule in one call, with whatever the library recognises in the picture."""
    first = await job.search_first()
    job.steps.extend([first.step] if first else [])
    found = [f"{heading(hit)}: {hit.text}" for hit in hits_of(job.steps)]
    return await rule(job, policy, {"What the library knows of this picture": found})


async def _by_agent(job: Job, policy: Policy) -> Ruling:
    trace = await rollout(job, policy)
    job.steps.extend(trace.steps)
    return parse_ruling(trace.answer)


METHODS: dict[str, Callable[..., Awaitable[Ruling]]] = {
    "direct": _direct,
    "background": partial(_with_background, "background"),
    "qrc": partial(_with_background, "qrc"),
    "patmd": patterns.detect,
    "mind": mind.detect,
    "discuss": discuss.detect,
    "agent": _by_agent,
}


class Detector:
    """A policy and a method. It loads nothing until `prepare`, so it can be sent to a worker."""

    def __init__(
        self,
        settings: Settings,
        task: str | None = None,
        policy: str | os.PathLike[str] | None = None,
        method: str | None = None,
        patterns: Path | None = None,
        pool: Path | None = None,
        guides: GuidesLike | None = None,
    ) -> None:
        own_guides = given_guides(settings, guides)
        self.policy = choose_policy(task, policy)
        self.method = method = method or ("agent" if own_guides or settings.tools else "direct")
        if method not in METHODS:
            raise SetupError(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
        for name, flag, given in (("patmd", "--patterns", patterns), ("mind", "--pool", pool)):
            if (method == name) != bool(given):
                raise SetupError(f"--method {name} and {flag} go together. Give both or neither.")
        # Workers start in a folder of their own.
        self.patterns, self.pool = (
            p.absolute() if p and settings.ray and not is_address(p) else p
            for p in (patterns, pool)
        )
        self._run = METHODS[method]
        if settings.tools and method != "agent":
            raise SetupError("Only the method agent calls tools. Leave them out, or choose it.")
        if own_guides and method != "agent":
            _say_what_is_unused(own_guides, method)

    async def prepare(self, settings: Settings) -> None:
        if self.patterns:
            self._run = partial(self._run, base=PatternBase.load(self.patterns, self.policy))
        elif self.pool:
            source = Hub(settings.offline).local(self.pool, KNOWN)
            pool = await asyncio.to_thread(mind.Pool.load, source, embedder_of(settings))
            self._run = partial(self._run, pool=pool)

    async def rollout(self, job: Job) -> Trace:
        """Run the method once. The trace's answer is the ruling, as JSON."""
        ruling = await self._run(job, self.policy)
        if ruling.label == 0 and job.task.description and not job.words:
            ruling = Ruling(verdict="unsure", reason=_NOTHING_SEEN)
        return job.trace(ruling)

    def detection(self, job: Job, trace: Trace) -> Detection:
        """Return what `rollout` gave as a result."""
        ruling, rules = parse_ruling(trace.answer), self.policy.rules
        only = rules[0] if ruling.label and len(rules) == 1 else None
        return self.result(
            job,
            rule=only or self.policy.rule_like(ruling.rule),
            status="undecided" if ruling.label is None else "decided",
            label=ruling.label,
            score=ruling.score,
            reason=ruling.reason,
            sources=tuple(sources_of(trace.steps, ruling.sources, ruling.reason)),
        )

    def result(self, job: Job, **fields: Any) -> Detection:
        fields |= {"context": job.meme.request.post_text, "text": job.meme.request.transcript}
        return Detection(image=job.task.id, task=self.policy.name, method=self.method, **fields)

    async def __call__(
        self, agent: MemeAgent, name: str, picture: Image.Image, request: UserRequest
    ) -> Detection:
        """Rule on one picture. Only an outage or a faulty request raises `CallFailed`."""

        async def rule_on(job: Job) -> Detection:
            try:
                return self.detection(job, await self.rollout(job))
            except (Refusal, ReplyError) as error:
                return self.result(job, status=STATUS_AFTER[error.kind], reason=str(error))

        meter = agent.meter()
        meme = MemeInput(name, lambda: picture, request, needs_words=self.method != "agent")
        with tracing(offline=agent.settings.offline):
            detection = await work_on(agent, meme, meter, rule_on)
        notice = picture.info.get("notice")
        return detection.model_copy(update={"usage": meter.budget.total, "notice": notice})


def _say_what_is_unused(guides: Guides, method: str) -> None:
    if not guides.shared.rules:
        log.warning("The method %s can use only a shared guide, and that one is empty.", method)
    elif any(guide.rules for guide in guides.tools.values()):
        log.info("The method %s uses the shared guide. The tools' guides are for agent.", method)


def advice(agent: MemeAgent) -> str | None:
    warning = "This small model's verdicts are close to chance. Use a larger one."
    return warning if agent.is_tiny else None
