"""Generating text in this process, freely or under a grammar."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import llguidance
import llguidance.hf
import torch
import transformers
from jinja2 import TemplateError

from memeagent.models.local.prefill import Picture, Reader
from tooling.hub import best_device, on_device, quiet_transformers
from tracebuilder.runtime.errors import ReplyError

CALL_START, CALL_END = "<tool_call>", "</tool_call>"

_PROBE: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "probe_tool",
        "description": "Shows how a template writes tools.",
        "parameters": {"type": "object", "properties": {}},
    },
}
_TOP_K, _TOP_P = 20, 0.8
_LOOP_PENALTY = 20.0
"""What a repeating token loses from its score. It is finite, as a grammar may allow no other."""


@dataclass(frozen=True)
class Prompt:
    """A request for one generation: the conversation, and the limits on the text to write."""

    chat: list[dict[str, Any]]
    """The messages, as chat templates take them. A last assistant message is continued."""
    pictures: Sequence[Picture] = ()
    max_tokens: int = 256
    temperature: float = 0.0
    grammar: str | None = None
    no_repeat: int | None = None
    """Steer away from writing any run of this many tokens twice."""
    until: str | None = None
    """A pattern that ends the text, and is kept in it."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    tools: Sequence[dict[str, Any]] = ()
    begun: str = ""
    """The start of the reply, exactly as the model wrote it."""


class Completion(NamedTuple):
    text: str
    finished: bool
    prompt_tokens: int
    completion_tokens: int


def best_dtype(device: torch.device) -> torch.dtype:
    """Return half precision if the hardware has it, and otherwise float32.

    Emulated half precision is far slower than float32.
    """
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    if device.type == "mps":
        return torch.float16
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    native = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32


class Engine:
    """One loaded model. It must not be used from two threads at once."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.model = model.eval()
        self.processor = processor
        """The model's processor, which for a model without vision is just its tokenizer."""
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.takes_pictures = hasattr(processor, "image_processor")
        # Tiling a picture costs SmolVLM up to 17 times the work. OCR reads the small print instead.
        tiles = self.takes_pictures and hasattr(processor.image_processor, "do_image_splitting")
        self.reader = Reader(model, processor, {"do_image_splitting": False} if tiles else {})
        ends = model.generation_config.eos_token_id or self.tokenizer.eos_token_id
        self._ends: list[int] = [ends] if isinstance(ends, int) else list(ends)
        self.banned = [
            id
            for id, token in self.tokenizer.added_tokens_decoder.items()
            if token.special and id not in self._ends and token.content != CALL_START
        ]
        asked = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
        self.takes_tools = "probe_tool" in self.render(asked, [_PROBE])
        self.tags_calls = self.takes_tools and self._tags_calls(asked)
        """Whether it writes a call as JSON inside `<tool_call>` tags, as Qwen does."""

    @classmethod
    def load(cls, folder: Path, dtype: torch.dtype | None = None) -> "Engine":
        quiet_transformers()
        device = best_device()
        config = transformers.AutoConfig.from_pretrained(folder)
        kind, reader = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            kind, reader = transformers.AutoModelForImageTextToText, transformers.AutoProcessor
        model = kind.from_pretrained(folder, dtype=dtype or best_dtype(device))
        return cls(on_device(model), reader.from_pretrained(folder))

    def render(self, chat: list[dict[str, Any]], tools: Sequence[dict[str, Any]] = ()) -> str:
        if not self.takes_pictures:  # A text model's template takes no parts.
            chat = [m | {"content": "".join(part["text"] for part in m["content"])} for m in chat]
        begun = chat[-1]["role"] == "assistant"
        text: str = self.processor.apply_chat_template(
            chat,
            tools=list(tools) or None,
            tokenize=False,
            add_generation_prompt=not begun,
            continue_final_message=begun,
        )
        return text

    def _tags_calls(self, asked: list[dict[str, Any]]) -> bool:
        call = {"type": "function", "function": {"name": "probe_call", "arguments": {}}}
        called = {"role": "assistant", "content": [], "tool_calls": [call]}
        try:
            text = self.render([*asked, called, asked[0] | {"role": "tool"}], [_PROBE])
        except TemplateError:  # It wants calls in some other form.
            return False
        return bool(re.search(CALL_START + r'\s*\{"name": "probe_call"', text))

    @torch.inference_mode()
    def generate(self, request: Prompt) -> Completion:
        prompt = self.render(request.chat, request.tools) + request.begun
        context = self.reader.read(prompt, request.pictures)
        prompt_tokens = len(context.key)
        matcher = None
        if request.grammar:
            matcher = llguidance.LLMatcher(self._grammar_tokenizer, request.grammar, log_level=0)
        tokens: list[int] = []
        text, finished = "", False
        while len(tokens) < request.max_tokens and not request.cancelled.is_set():
            token = self._choose(context.logits, tokens, matcher, request)
            if matcher and matcher.is_error():
                raise ReplyError(f"The grammar failed: {matcher.get_error()[:200]}")
            if finished := token in self._ends:
                break
            new = [token]
            if matcher:
                matcher.consume_token(token)
                # What the grammar dictates, such as a key's name, is read in one pass.
                new += matcher.compute_ff_tokens()
                matcher.consume_tokens(new[1:])
            tokens += new
            text = self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            ended = request.until and re.search(request.until, text.lstrip())
            if finished := bool(ended or (matcher and matcher.is_stopped())):
                break
            self.reader.extend(context, new)
        return Completion(text, finished, prompt_tokens, len(tokens))

    @torch.inference_mode()
    def odds(self, request: Prompt, words: Sequence[str]) -> tuple[dict[str, float], int]:
        """Return each word's share of the chance to begin the reply, and the prompt's length."""
        context = self.reader.read(self.render(request.chat), request.pictures)
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        starts = [
            {encode(form)[0] for form in (w, f" {w}", w.lower(), f" {w.lower()}")} for w in words
        ]
        # A tokenizer without the whole word may begin several with the same space.
        shared = set.intersection(*starts)
        scores = [context.logits[list(ids - shared)].float().logsumexp(0) for ids in starts]
        chances = torch.stack(scores).softmax(0).tolist()
        return dict(zip(words, chances, strict=True)), len(context.key)

    @cached_property
    def _grammar_tokenizer(self) -> llguidance.LLTokenizer:
        size = self.model.get_output_embeddings().out_features
        return llguidance.hf.from_tokenizer(self.tokenizer, size, self._ends)

    def _choose(
        self,
        logits: torch.Tensor,
        tokens: list[int],
        matcher: llguidance.LLMatcher | None,
        request: Prompt,
    ) -> int:
        scores = logits.to("cpu", torch.float32, copy=True)
        scores[self.banned] = -torch.inf
        if matcher:
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            scores[allowed == 0] = -torch.inf
        if request.no_repeat:
            scores[_repeats(tokens, request.no_repeat)] -= _LOOP_PENALTY
        if request.temperature == 0:
            return int(scores.argmax())
        top = scores.topk(_TOP_K)
        chances = (top.values / request.temperature).softmax(0)
        chances[chances.cumsum(0) - chances > _TOP_P] = 0
        return int(top.indices[chances.multinomial(1)])


def _repeats(tokens: list[int], length: int) -> list[int]:
    """Return the next tokens that would complete a run of `length` tokens for the second time."""
    tail = tokens[1 - length :]
    starts = range(len(tokens) - length + 1)
    return list({tokens[at + length - 1] for at in starts if tokens[at : at + length - 1] == tail})
