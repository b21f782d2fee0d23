"""Messages to and from the chat completions protocol, as servers really speak it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call

from memeagent.models.finish import Unfinished, check_finish, ending_of
from memeagent.models.markers import split_calls, without_markers
from tracebuilder.runtime.errors import Refusal, ReplyError
from tracebuilder.runtime.prompts import clip, scrubbed, to_json

Json = dict[str, Any]

TOOL_FLAGS = (
    "Start vLLM with --enable-auto-tool-choice --tool-call-parser hermes (for Qwen3-VL; other "
    "models have their own), or llama-server with --jinja"
)

REASONING = ("reasoning", "reasoning_content", "reasoning_details")
"""Some servers refuse a call that comes back without the reasoning that led to it."""

_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_LOOP = re.compile(r"(.{1,40}?)\1{39,}", re.S)
_REFUSAL = re.compile(
    r"(?i)((I['’]?m|I am) (very |really )?sorry|sorry|I apologi[sz]e|unfortunately)?[,. ]*(but )?"
    r"I(['’]m| am)? (can['’]?t|cannot|won['’]t|will not|(not |un)able to) "
    r"(help|assist|comply|provide|fulfill?|process|engage|analy[sz]e|explain|do that)"
    r"\b[^.!\n]*[.!]?"
    r"( (If|Is there|Please|Let me know|Feel free)[^.?!\n]*[.?!]?)?"
    r"|[很非常]*(抱歉|对不起)[，,。]? ?(但是?)?我(无法|不能)[^。\n]{0,40}。?"
    r"|申し訳(ありません|ございません)[^\n]{0,50}できません。?"
)
"""A reply that is nothing but a refusal."""
_BLANK_TAIL = 50
_EXTRAS = "tool_call_extras"


class BlankTail(Unfinished):
    """A schema's grammar let the model write white space without end."""


class StillThinking(ReplyError):
    """The reply reached its limit before any answer began."""


def to_wire(message: BaseMessage) -> Json:
    wire: Json = {"role": _ROLES[message.type], "content": message.content}
    if isinstance(message, ToolMessage):
        # Pictures in a tool message are refused or ignored, and Ollama loses the id of a list.
        wire |= {"content": message.text, "tool_call_id": message.tool_call_id}
    elif isinstance(message, AIMessage):
        # Servers parse the arguments in the history, so broken ones go back as an empty object.
        calls = [(c["id"], c["name"], c["args"]) for c in message.tool_calls]
        calls += [(c["id"], c["name"] or "unknown", {}) for c in message.invalid_tool_calls]
        extras = message.additional_kwargs.get(_EXTRAS, {})
        if calls:
            wire |= {k: v for k, v in message.additional_kwargs.items() if k in REASONING}
            wire["content"] = message.text or None
            wire["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": n, "arguments": to_json(a)}}
                | ({"extra_content": extras[id]} if id in extras else {})
                for id, n, a in calls
            ]
    return wire


def is_claude(model_name: str) -> bool:
    return bool(re.search("claude|anthropic", model_name, re.I))


def marked_for_caching(system_prompt: str) -> list[Json]:
    """Return a system prompt as content that marks the end of the request's fixed prefix."""
    return [{"type": "text", "text": system_prompt, "cache_control": {"type": "ephemeral"}}]


def usage_from_wire(body: Json) -> UsageMetadata | None:
    if not isinstance(usage := body.get("usage"), dict):
        return None
    names = ("prompt_tokens", "completion_tokens", "total_tokens")
    prompt, completion, total = (_count(usage, name) for name in names)
    if not prompt:  # Then all of it is estimated.
        return None
    # Gemini and xAI bill thinking, but count it only in the total.
    completion = max(completion, total - prompt)
    cached = _count(usage.get("prompt_tokens_details"), "cached_tokens")
    return UsageMetadata(
        input_tokens=prompt,
        output_tokens=completion,
        total_tokens=prompt + completion,
        input_token_details={"cache_read": cached},
    )


def _count(counts: Any, name: str) -> int:
    found = re.fullmatch(r"(\d{1,12})(\.0)?", str(isinstance(counts, dict) and counts.get(name)))
    return int(found[1]) if found else 0


def from_wire(body: Json, turn: int) -> AIMessage:
    """The reply in a successful response. `turn` numbers the calls that arrive without an id.

    Raises:
        Refusal: The model or a filter declined.
        ReplyError: There is no usable reply.
    """
    try:
        return _reply_in(body, turn)
    except (AttributeError, TypeError, KeyError) as error:
        raise ReplyError(f"Not a chat completion: {clip(to_json(body), 120)}") from error


def _reply_in(body: Json, turn: int) -> AIMessage:
    choice = (body.get("choices") or [{}])[0]
    reason, message = choice.get("finish_reason"), choice.get("message") or {}
    if message.get("refusal"):
        raise Refusal(f"The model declined ({clip(str(message['refusal']), 200)}).")
    raw, is_cut_off = text_of(message.get("content")), ending_of(reason) == "length"
    text, calls_in_text = split_calls(without_markers(raw))
    calls = message.get("tool_calls") or calls_in_text
    if not calls and _REFUSAL.fullmatch(text[:400]):
        raise Refusal(f"The model declined ({clip(text, 200)}).")
    if is_cut_off and not calls and text[:1] == "{" and raw[-_BLANK_TAIL:].isspace():
        raise BlankTail("The reply ran on in white space.")
    thought = any(map(message.get, REASONING)) or raw.strip() or thinking_tokens(body)
    if is_cut_off and not text and not calls and thought:
        raise StillThinking(
            "Thinking used up the reply's token budget. "
            "Raise max_reply_tokens, or use an Instruct model."
        )
    if not calls and _loops(text):
        raise Unfinished("The reply got stuck repeating itself.")
    check_finish(reason, has_calls=bool(calls))
    if not calls and not text:
        raise Unfinished("The reply was empty.")
    reply = AIMessage(text, usage_metadata=usage_from_wire(body))
    if calls:
        reply.additional_kwargs |= {
            k: scrubbed(message[k]) for k in REASONING if message.get(k) is not None
        }
    ids: set[str] = set()
    for number, call in enumerate(calls, 1):
        id = call.get("id") if call.get("id") not in ids else None
        ids.add(id := str(id or f"call_{turn}_{number}"))
        add_call(reply, id, call)
    return reply


def thinking_tokens(body: Json) -> int:
    usage = body.get("usage") or {}
    counted = _count(usage, "prompt_tokens") + _count(usage, "completion_tokens")
    stated = _count(usage.get("completion_tokens_details"), "reasoning_tokens")
    return max(stated, _count(usage, "total_tokens") - counted)


def answer_tokens(body: Json) -> int:
    """Return how many tokens the model wrote apart from thinking, or 0 if that is not known."""
    message, usage = message_in(body), body.get("usage")
    raw = text_of(message.get("content")).strip()
    if not isinstance(usage, dict) or any(map(message.get, REASONING)):
        return 0
    if thinking_tokens(body) or without_markers(raw) != raw:
        return 0
    return _count(usage, "completion_tokens")


def message_in(body: Json) -> Json:
    """Return the message of a response that `from_wire` has accepted."""
    message: Json = body["choices"][0]["message"]
    return message


def add_call(reply: AIMessage, id: str, call: Json) -> None:
    function = call.get("function") or {}
    name, arguments = text_of(function.get("name")) or "unknown", function.get("arguments") or {}
    if extra := call.get("extra_content"):  # Gemini refuses a history without its signatures.
        reply.additional_kwargs.setdefault(_EXTRAS, {})[id] = extra
    try:
        parsed = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, dict):
        reply.tool_calls.append(tool_call(id=id, name=name, args=scrubbed(parsed)))
    else:
        reply.invalid_tool_calls.append(invalid_tool_call(id=id, name=name, args=str(arguments)))


def text_of(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(p.get("text", "") for p in content if p.get("type") == "text")
    return str(scrubbed(content or ""))


def _loops(text: str) -> bool:
    tail = text[-4000:]
    # A loop that fills over half of the text covers its middle, and counting is much the quicker.
    middle = len(tail) // 2
    sides = (tail[middle - 3 : middle + 1], tail[middle : middle + 4])
    found = any(tail.count(side) >= 9 for side in sides) and _LOOP.search(tail)
    return bool(found and 2 * len(found[0]) > len(tail))


def object_schema(**fields: Json) -> Json:
    """Return the schema of an object with exactly these fields, in this order."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def call_schema(tools: Sequence[Json]) -> Json:
    """Return the schema of one call to any of the tools: `{"name": ..., "arguments": {...}}`."""
    closed = {"type": "object", "additionalProperties": False}
    return {
        "anyOf": [
            object_schema(
                name={"const": tool["name"]}, arguments=closed | tool.get("parameters", {})
            )
            for tool in tools
        ]
    }
