"""Which request fields a server takes: known from its name, or learned from its refusals."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

from memeagent.models.wire import REASONING, Json, is_claude, marked_for_caching, to_wire

THINKING_TOKENS = 8192
"""The usual limit on the reply of a model that thinks."""

_REASONING_MODEL = re.compile(r"(^|/)(gpt-[5-9](?!.*chat)|o\d)")
_OPTIONAL = ("temperature", "top_p", "top_k", "presence_penalty", "tool_choice", "max_tokens")
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
_SCHEMA_WORDS = ("response_format", "json_schema", "response_schema", "structured output")
_NOT_IN_STRICT_SCHEMAS = ("maxLength", "minLength", "maxItems", "minItems", "default")


def thinks(name: str) -> bool:
    """Whether the model is likely to spend reply tokens on reasoning."""
    return bool(_REASONING_MODEL.search(name) or re.search("thinking|gemini", name, re.I))


@dataclass
class Dialect:
    name: str
    url: str
    extra_body: Json = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    tools_need_no_reasoning: bool = False
    alternates: bool = False
    """Whether only the assistant may speak after a tool."""

    def __post_init__(self) -> None:
        if _REASONING_MODEL.search(self.name):
            self.refused |= {"temperature", "top_p"}
        # Ollama ignores `max_completion_tokens`, so it is sent only where the other is refused.
        if _REASONING_MODEL.search(self.name) or "//api.openai.com" in self.url:
            self.refused.add("max_tokens")

    def messages(self, messages: Iterable[BaseMessage]) -> list[Json]:
        sent: list[Json] = []
        for message in map(to_wire, messages):
            if (
                self.alternates
                and message["role"] == "user"
                and sent
                and sent[-1]["role"] == "tool"
            ):
                sent.append({"role": "assistant", "content": "I have the results."})
            sent.append(
                {name: value for name, value in message.items() if name not in self.refused}
            )
        if self._caches_on_request and sent[0]["role"] == "system":
            sent[0]["content"] = marked_for_caching(sent[0]["content"])
        return sent

    @property
    def _caches_on_request(self) -> bool:
        """Whether the provider caches a prefix only if the request marks where that ends."""
        is_alibabas = "qwen" in self.name.lower() and "//openrouter.ai" in self.url
        return "cache_control" not in self.refused and (is_claude(self.name) or is_alibabas)

    def fields(self, options: Json, temperature: float, max_tokens: int) -> Json:
        fields = {"temperature": temperature, "max_tokens": max_tokens, **_STREAMING, **options}
        if re.search(r"qwen3-?vl", self.name, re.I) and temperature > 0:
            sampling = (0.95, 0.0) if thinks(self.name) else (0.8, 1.5)
            fields |= {"top_p": sampling[0], "top_k": 20}
            # The penalty discourages what JSON with exact quotes has to do: repeat tokens.
            if "response_format" not in options:
                fields["presence_penalty"] = sampling[1]
        if self.tools_need_no_reasoning and "tools" in fields:
            fields["reasoning_effort"] = "none"
        fields |= self.extra_body
        if "stream" in self.refused or not fields["stream"]:
            del fields["stream_options"]
        if "max_tokens" in self.refused:
            fields["max_completion_tokens"] = fields["max_tokens"]
        if wanted := fields.get("response_format"):
            looser = "json_schema" in self.refused
            if wanted.get("json_schema", {}).get("strict"):
                wanted = _portable(wanted)
            fields["response_format"] = {"type": "json_object"} if looser else wanted
        if "tool_choice" in self.refused and fields.get("tool_choice") == "none":
            del fields["tools"]
        return {name: value for name, value in fields.items() if name not in self.refused}

    def refuses_tools(self, complaint: str, sent: Json) -> bool:
        """Whether the server takes no tools beside reasoning, which cannot be turned off."""
        if "tools" not in sent or "reasoning_effort" not in sent:
            return False
        is_about_reasoning = re.search(r"reasoning.effort|'none'", complaint, re.I)
        return bool(is_about_reasoning) and (self.tools_need_no_reasoning or "tools" in complaint)

    def learn(self, complaint: str, sent: Json) -> bool:
        """Give up what the server complains of. True if the request would now differ."""
        complaint = complaint.lower()
        if "response_format" in sent and any(word in complaint for word in _SCHEMA_WORDS):
            strict = sent["response_format"]["type"] == "json_schema"
            self.refused.add("json_schema" if strict else "response_format")
            return True
        if "tools" in sent and "reasoning_effort" in complaint and "reasoning_effort" not in sent:
            self.tools_need_no_reasoning = True
            return True
        if self._caches_on_request and "cache_control" in complaint:
            self.refused.add("cache_control")
            return True
        named = {name for name in _OPTIONAL if name in sent and name in complaint}
        returned = {name for message in sent["messages"] for name in REASONING if name in message}
        named |= {name for name in returned if re.search(rf"\b{name}\b", complaint)}
        if "max_completion_tokens" not in complaint:
            named.discard("max_tokens")
        if "stream_options" in sent and re.search("stream_options|include_usage", complaint):
            named.add("stream_options")
        elif sent.get("stream") and re.search(r"(?<![\w-])stream(ing)?\b", complaint):
            named.add("stream")
        self.refused |= named
        return bool(named)


def _portable(node: Any) -> Any:
    """Return a schema without defaults and length hints, which servers refuse or apply badly."""
    if isinstance(node, dict):
        return {
            key: _portable(value)
            for key, value in node.items()
            if key not in _NOT_IN_STRICT_SCHEMAS
        }
    return [_portable(value) for value in node] if isinstance(node, list) else node
