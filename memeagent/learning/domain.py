"""What the teachers are told about memes, of which their own prompts say nothing."""

from functools import cache

from memeagent.agent.job import PROMPTS, Job
from memeagent.detection.agent import question_of
from memeagent.detection.policies import Policy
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


def verdict_task(job: Job, policy: Policy) -> Task:
    """Return the task of ruling on the job's meme, as its teachers read it."""
    question = question_of(policy)
    # TraceBuilder answers in plain text, which the judge has to read a verdict from.
    form = 'An answer in plain text must begin with "Yes." or "No."'
    task = meme_task(job.asking(f"{question}\n{form}"))
    notes = {
        name: getattr(task.domain, name)
        + f"\n{PROMPTS.render(f'domain/{name}_verdicts', question=question)}"
        for name in ("curating", "screening")
    }
    return task.model_copy(update={"domain": task.domain.model_copy(update=notes)})
