"""A chat model that runs in this process. Its tool calls and JSON always parse."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage

from memeagent.models import window
from memeagent.models.client import Client
from memeagent.models.profile import Profile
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
"""The default models, best first, with their numbers of parameters."""

SENTENCE_END = r"""(?<![A-Z\d])(?<!Mr)(?<!Dr)(?<!vs)\.["”]?|[。！？]”?|\n"""
"""A pattern for the option `until`. It skips a full stop after an initial, a title or a digit."""

_CONTEXT_TOKENS = 7000
_BEST_PROFILE = Profile(max_pictures=4, word_odds=True)
# Every embedded model shares one thread, because two at once would only fight for the processor.
_worker = ThreadPoolExecutor(1, thread_name_prefix="embedded-model")


def require_local() -> None:
    purpose = "Without an endpoint (--base-url), the model runs in this process, which"
    require("local", purpose, "torch", "transformers", "llguidance")


@cache
def default_model() -> str:
    """Return the best of `DEFAULTS` that fits in memory and can be downloaded."""
    require_local()
    *better, last = DEFAULTS
    reasons = []
    for name in better:
        if not fits_in_memory(DEFAULTS[name]):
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


def fits_in_memory(parameters: float) -> bool:
    import psutil
    import torch

    from memeagent.models.local.engine import best_dtype
    from tooling.hub import best_device

    device = best_device()
    free = psutil.virtual_memory().available
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
    return bool(free > 1.2 * parameters * best_dtype(device).itemsize + 1.5e9)


@cache
def _engine(folder: Path) -> "Engine":
    try:
        with LOADING:
            from memeagent.models.local.engine import Engine

            return Engine.load(folder)
    except ModelUnavailable:
        raise
    except Exception as error:  # transformers' errors share no base class.
        raise RoleFailed(
            f"{folder} could not be loaded as a chat model "
            f"({str(error).strip().splitlines()[0][:200]}). Name another with --model."
        ) from error


@dataclass(kw_only=True)
class EmbeddedModel(Client):
    """A model in this process. It continues a last `AIMessage`, as the start of its reply.

    Beside OpenAI's options it takes `until`, a pattern that ends the reply; `calls_only`, which
    returns an empty reply where the model would rather answer than call a tool; and `odds_of`,
    which returns as JSON how likely each of some words is to begin the reply.
    """

    folder: Path
    profile: Profile = _BEST_PROFILE

    async def require(self, *, pictures: bool, tools: bool) -> None:
        """Load the model, and raise `Unsupported` where its chat template lacks something."""
        engine = await asyncio.wrap_future(_worker.submit(_engine, self.folder))
        if self.profile.max_pictures and not engine.takes_pictures:
            raise self.lacking(f"{self.model_name} takes no pictures.", max_pictures=0)
        if self.profile.tool_calls == "native" and not engine.tags_calls:
            raise self.lacking("", tool_calls="prompted" if engine.takes_tools else "none")

    async def complete(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        messages = window.fit(messages, _CONTEXT_TOKENS)
        cancelled = threading.Event()

        def reply() -> AIMessage:
            engine = _engine(self.folder)
            from memeagent.models.local.responder import Responder

            settings = {"temperature": self.temperature, **options}
            return Responder(engine, messages, settings, self.max_tokens, cancelled).reply()

        try:
            return await asyncio.wrap_future(_worker.submit(reply))
        except (RuntimeError, MemoryError) as error:  # How torch reports a lack of memory.
            raise CallFailed(
                f"The embedded model failed ({clip(str(error), 200)}). If memory ran out, free "
                "some or name a smaller model."
            ) from error
        finally:
            cancelled.set()
