"""A chat model that runs in this process. Its tool calls and JSON always parse."""

import asyncio
import base64
import hashlib
import json
import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata

from memeagent.models import grammar, window
from memeagent.models.wire import Json
from tooling.errors import ModelUnavailable, require
from tooling.hub import LOADING, fetch_model
from tooling.images import fit, load_picture
from tracebuilder.chat import AsyncChatModel, blocks_of
from tracebuilder.errors import CallFailed, ReplyError, RoleFailed
from tracebuilder.prompting import clip, inert, to_json

if TYPE_CHECKING:
    from memeagent.models.engine import Engine

log = logging.getLogger(__name__)

PREFIX = "local:"
DEFAULTS = {
    "Qwen/Qwen3-VL-2B-Instruct": 2.2e9,
    "HuggingFaceTB/SmolVLM-500M-Instruct": 0.51e9,
    "HuggingFaceTB/SmolVLM-256M-Instruct": 0.26e9,
}
"""Best first, with their numbers of parameters."""

_CONTEXT_TOKENS = 7000
_PICTURE_PIXELS = 512 * 1024
_FREE_TEXT_TOKENS = 256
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

    from memeagent.models.engine import best_dtype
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
            from memeagent.models.engine import Engine

            return Engine.load(folder)
    except Exception as error:  # transformers' errors share no base class.
        raise RoleFailed(
            f"{folder} could not be loaded as a vision-language model "
            f"({str(error).strip().splitlines()[0][:200]}). Name another with --model."
        ) from error


class EmbeddedModel(AsyncChatModel):
    """A last `AIMessage` is the start of the reply, and the model continues it.

    Beside OpenAI's options it takes `until`, a pattern that ends the reply; `calls_only`, which
    returns an empty reply where the model would rather answer than call a tool; and `odds_of`,
    which returns as JSON how likely each of some words is to begin the reply.
    """

    folder: Path
    temperature: float = 0.0
    max_tokens: int = 1024
    max_images: int = 4
    text_only: bool = False

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        cancelled = threading.Event()
        try:
            return await asyncio.wrap_future(
                _worker.submit(self._reply, messages, options, cancelled)
            )
        except (RuntimeError, MemoryError) as error:  # How torch reports a lack of memory.
            raise CallFailed(
                f"The embedded model failed ({clip(str(error), 200)}). If memory ran out, free "
                "some or name a smaller model."
            ) from error
        finally:
            cancelled.set()

    def _reply(
        self, messages: list[BaseMessage], options: Json, cancelled: threading.Event
    ) -> AIMessage:
        engine = _engine(self.folder)
        from memeagent.models.engine import Completion, Request

        messages = window.fit(messages, pictures=self.max_images, tokens=_CONTEXT_TOKENS)
        done: list[Completion] = []

        def generate(rules: str | None, ask: str = "") -> Completion:
            chat, pictures = to_chat(messages, ask)
            limit = self.max_tokens if rules else min(self.max_tokens, _FREE_TEXT_TOKENS)
            request = Request(
                chat,
                pictures,
                max_tokens=options.get("max_tokens", limit),
                temperature=options.get("temperature", self.temperature),
                grammar=rules,
                no_repeat=8 if rules else 4,
                until=options.get("until"),
                cancelled=cancelled,
            )
            done.append(engine.generate(request))
            if rules and not done[-1].finished:
                raise ReplyError("The reply was cut off. Raise max_reply_tokens.")
            return done[-1]

        def message(text: str, calls: list[Json] | None = None) -> AIMessage:
            read = sum(completion.prompt_tokens for completion in done)
            written = sum(completion.completion_tokens for completion in done)
            usage = UsageMetadata(
                input_tokens=read, output_tokens=written, total_tokens=read + written
            )
            return AIMessage(text, tool_calls=calls or [], usage_metadata=usage)

        if words := options.get("odds_of"):
            odds, read = engine.odds(Request(*to_chat(messages)), words)
            done.append(Completion("", True, read, 1))
            return message(to_json(odds))
        tools = [tool["function"] for tool in options.get("tools", ())]
        if tools and options.get("tool_choice") != "none":
            may_answer = options.get("tool_choice") != "required"
            rules = grammar.for_tools(tools, may_answer=may_answer)
            call = json.loads(generate(rules, _offer(tools, may_answer)).text)
            if "arguments" in call:
                id = f"call_{len(messages)}"
                return message("", [{"id": id, "name": call["tool"], "args": call["arguments"]}])
            if options.get("calls_only"):
                return message("")
        if wanted := options.get("response_format"):
            return message(generate(grammar.for_schema(wanted["json_schema"]["schema"])).text)
        completion = generate(None)
        return message(completion.text if completion.finished else _whole(completion.text))


def _offer(tools: list[Json], may_answer: bool) -> str:
    lines = [
        f"- {tool['name']}({', '.join(tool.get('parameters', {}).get('properties', {}))}): "
        + tool.get("description", "")
        for tool in tools
    ]
    lines += [f"- {grammar.ANSWER}: Stop using tools, because you know enough."] * may_answer
    return "\n".join(["Choose one tool, as JSON.", *lines])


def _whole(text: str) -> str:
    """A small model rambles until it is cut off. Its finished sentences are still of use."""
    sentences = re.match(r".*[.!?。！？][\"”']?(?=\s|$|[^\x00-\x7f])", text, re.S)
    return sentences[0] if sentences else text.rstrip() + "…"


def to_chat(messages: list[BaseMessage], ask: str = "") -> tuple[list[Json], list[Any]]:
    """Messages in the three roles that every chat template knows, and their pictures."""
    from memeagent.models.prefill import Picture

    chat: list[Json] = []
    pictures = []

    def add(role: str, parts: list[Json]) -> None:
        if chat and chat[-1]["role"] == role:
            chat[-1]["content"] += [{"type": "text", "text": "\n"}, *parts]
        else:
            chat.append({"role": role, "content": parts})

    for message in messages:
        parts = []
        for block in blocks_of(message):
            if block["type"] == "text":
                parts.append({"type": "text", "text": block["text"]})
                continue
            data = base64.b64decode(block["image_url"]["url"].partition(",")[2])
            digest = -1 - int.from_bytes(hashlib.sha256(data).digest()[:8])
            pictures.append(Picture(digest, fit(load_picture(data), _PICTURE_PIXELS)))
            parts.append({"type": "image"})
        for call in getattr(message, "tool_calls", ()):
            text = to_json({"tool": call["name"], "arguments": call["args"]})
            parts.append({"type": "text", "text": inert(text)})
        add({"system": "system", "ai": "assistant"}.get(message.type, "user"), parts)
    if ask:
        add("user", [{"type": "text", "text": ask}])
    return chat, pictures
