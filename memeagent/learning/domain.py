"""What the teachers are told about memes, of which their own prompts say nothing."""

from functools import cache

from memeagent.agent.job import PROMPTS, Job
from tracebuilder.traces import Domain, Task


@cache
def meme_domain(*, searches_panels: bool) -> Domain:
    """Return the notes on memes. A search of the library covers every panel; the web's does not."""
    notes = {
        name: PROMPTS.render(f"domain/{name}", searches_panels=searches_panels)
        for name in Domain.model_fields
    }
    return Domain(**notes)


def meme_task(job: Job) -> Task:
    """Return the job's task, with the notes on memes for its teachers."""
    domain = meme_domain(searches_panels=job.agent.sources.has_local_pictures)
    return job.task.model_copy(update={"domain": domain})
