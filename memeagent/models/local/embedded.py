"""A chat model that runs in this process. Its tool calls and JSON always parse."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage

from memeagent.models import window
from memeagent.models.base import Model, Traits, without_pictures
from tooling.hub import LOADING, fetch_model, require
from tracebuilder.runtime.errors import CallFailed, ModelUnavailable, RoleFailed
from tracebuilder.runtime.prompts import clip

if TYPE_CHECKING:
    from memeagent.models.local.engine import Engine

log = logging.getLogger(__name__)

PREFIX = "local:"
DEFAULTS = {
    "Qwen/Qwen3-VL-2B-Instruct": 2.2e9,
    "HuggingFaceTB/SmolVLM-500M-Instruct": 0.51e9,
    "HuggingFaceTB/SmolVLM-256M-Instruct": 0.26e9,
}
"""Best first, with their numbers of parameters."""

_CONTEXT_TOKENS = 7000
# Every embedded model shares one thread, because two at once would only fight for the processor.
_worker = ThreadPoolExecutor(1, thread_name_prefix="embedded-model")


def require_local() -> None:
    purpose = "Without an endpoint (--base-url), the model runs in this process, which"
    require("local", purpose, "torch", "transformers", "llguidance")


@cache
def default_model() -> str:
    """The best of `DEFAULTS` that fits in memory and can be had."""
    require_local()
    *better, last = DEFAULTS
    reasons = []
    for name in better:
        if not _fits(DEFAULTS[name]):
            reasons.append("needs more memory than is free")
            continue
        try:
            fetch_model(name)
            break
        except ModelUnavailable:
            reasons.append("could not be downloaded")
    else:
        name = last
    if reasons:
        log.info("%s %s, so the smaller %s stands in.", better[0], reasons[0], name)
    return name


def _fits(parameters: float) -> bool:
    import psutil
    import torch

    from memeagent.models.local.engine import best_dtype
    from tooling.hub import best_device

    device = best_device()
    free = psutil.virtual_memory().available
    if device.type == "cuda":
        free = torch.cuda.mem_get_info()[0]
    return bool(free > 1.2 * parameters * best_dtype(device).itemsize + 1.5e9)


@cache
def _engine(folder: Path) -> "Engine":
    try:
        with LOADING:
            from memeagent.models.local.engine import Engine

            return Engine.load(folder)
    except Exception as error:  # transformers' errors share no base class.
        raise RoleFailed(
            f"{folder} could not be loaded as a chat model "
            f"({str(error).strip().splitlines()[0][:200]}). Name another with --model."
        ) from error


class EmbeddedModel(Model):
    """A last `AIMessage` is the start of the reply, and the model continues it.

    Beside OpenAI's options it takes `until`, a pattern that ends the reply; `calls_only`, which
    returns an empty reply where the model would rather answer than call a tool; and `odds_of`,
    which returns as JSON how likely each of some words is to begin the reply.
    """

    folder: Path
    max_images: int = 4

    async def traits(self) -> Traits:
        """This loads the model."""
        engine = await asyncio.wrap_future(_worker.submit(_engine, self.folder))
        return Traits(vision=engine.sees, tools=engine.takes_tools)

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        if self.text_only or not (await self.traits()).vision:
            messages = without_pictures(messages)
        messages = window.fit(messages, pictures=self.max_images, tokens=_CONTEXT_TOKENS)
        cancelled = threading.Event()

        def reply() -> AIMessage:
            engine = _engine(self.folder)
            from memeagent.models.local.turn import Turn

            settings = {"temperature": self.temperature, **options}
            return Turn(engine, messages, settings, self.max_tokens, cancelled).reply()

        try:
            return await asyncio.wrap_future(_worker.submit(reply))
        except (RuntimeError, MemoryError) as error:  # How torch reports a lack of memory.
            raise CallFailed(
                f"The embedded model failed ({clip(str(error), 200)}). If memory ran out, free "
                "some or name a smaller model."
            ) from error
        finally:
            cancelled.set()
