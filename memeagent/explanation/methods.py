"""The explanation methods by name."""

from collections.abc import Mapping
from functools import partial

from memeagent.agent.job import Method
from memeagent.explanation import qrc, rag
from tracebuilder.runtime.errors import SetupError
from tracebuilder.toolbox import Toolbox

METHODS: dict[str, Method] = {
    "agent": lambda job: job.explain(job.toolbox()),
    "direct": lambda job: job.explain(Toolbox([])),
    "rag": rag.explain,
    **{name: partial(qrc.explain, name) for name in qrc.BACKGROUNDS},
}


def method_named(name: str, methods: Mapping[str, Method] = METHODS) -> Method:
    if name not in methods:
        raise SetupError(f"There is no method {name!r}. Choose from: {', '.join(methods)}.")
    return methods[name]
