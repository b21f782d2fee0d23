"""The explanation methods by name."""

from collections.abc import Awaitable, Callable
from functools import partial

from memeagent.methods import qrc, rag
from memeagent.methods.job import Job
from tracebuilder.errors import SetupError
from tracebuilder.records import Trace
from tracebuilder.toolbox import Toolbox

Method = Callable[[Job], Awaitable[Trace]]


async def agent(job: Job) -> Trace:
    return await job.run_agent(job.toolbox())


async def direct(job: Job) -> Trace:
    return await job.run_agent(Toolbox([]))


METHODS: dict[str, Method] = {
    "agent": agent,
    "direct": direct,
    "rag": rag.explain,
    **{name: partial(qrc.explain, name) for name in qrc.BACKGROUNDS},
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise SetupError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
