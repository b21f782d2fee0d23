"""LangChain's callbacks. They cost more than a request, so calls skip them when nobody listens."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from langchain_core.callbacks import Callbacks
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    merge_configs,
    var_child_runnable_config,
)
from langsmith import tracing_context


def is_traced() -> bool:
    """Whether a handler would hear a call: one that was passed, inherited, or set up globally."""
    return bool(get_async_callback_manager_for_config(ensure_config()).handlers)


@contextmanager
def tracing(callbacks: Callbacks = None, *, offline: bool = False) -> Iterator[None]:
    """Report the enclosed calls to these callbacks too and, when offline, never to LangSmith."""
    token = var_child_runnable_config.set(
        merge_configs(ensure_config(), {"callbacks": callbacks or []})
    )
    try:
        with tracing_context(enabled=False) if offline else nullcontext():
            yield
    finally:
        var_child_runnable_config.reset(token)
