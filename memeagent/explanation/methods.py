"""The explanation methods by name."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from memeagent.explanation import qrc, rag
from memeagent.explanation.agent import Job
from tracebuilder.runtime.errors import SetupError
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Trace

Method = Callable[[Job], Awaitable[Trace]]


METHODS: dict[str, Method] = {
    "agent": lambda job: job.rollout(job.toolbox()),
    "direct": lambda job: job.rollout(Toolbox([])),
    "rag": rag.explain,
    **{name: partial(qrc.explain, name) for name in qrc.BACKGROUNDS},
}


def method_named(name: str, methods: Mapping[str, Method] = METHODS) -> Method:
    if name not in methods:
        raise SetupError(f"There is no method {name!r}. Choose from: {', '.join(methods)}.")
    return methods[name]
