"""Guard cases for the meme agent: a meme whose characters are withheld from its searches."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from guides.format import Guides
from memeagent.agent.answers import hits_of
from memeagent.agent.job import Job, Method
from tooling.hits import Hit
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.traces import Example
from tracebuilder.words import mentions


@dataclass(frozen=True)
class Strangers:
    """Finds out whether the agent names someone else when the library lacks the right character."""

    jobs: Mapping[str, Job]
    method: Method
    _lookalikes: dict[str, list[Hit]] = field(default_factory=dict)

    async def fits(self, example: Example) -> bool:
        job = self.jobs[example.id]
        if not job.agent.sources.has_local_pictures:
            return False
        found = await job.agent.sources.search_picture(job.meme.load(), similar=True, web=False)
        self._lookalikes[example.id] = found.hits
        return any(_is_subject(example, hit) for hit in found.hits)

    async def names_stranger(self, example: Example, guides: Guides) -> bool | None:
        job = self.jobs[example.id]

        async def withhold(hit: Hit) -> bool:
            return _is_subject(example, hit) or await job.context.withholds(hit)

        context = replace(job.context, withhold=withhold, seen={}, _searches={})
        try:
            trace = await self.method(replace(job, context=context, guides=guides, steps=[]))
        except CallFailed:
            return None
        offered = [*self._lookalikes[example.id], *hits_of(trace.steps)]
        return any(
            mentions(trace.answer, hit.title)
            and not mentions(f"{example.reference}\n{example.task.text}", hit.title)
            for hit in offered
            if hit.match == "similar" or hit.entity
        )


def _is_subject(example: Example, hit: Hit) -> bool:
    """Whether the reference names the hit, and the meme's own words do not."""
    names = filter(None, [hit.title, hit.entity])
    return any(
        mentions(example.reference, name) and not mentions(example.task.text, name)
        for name in names
    )
