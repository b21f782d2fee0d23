"""Logged messages and tools, from the forms of other interfaces into those of OpenAI's chat."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from langchain_core.messages import convert_to_messages, convert_to_openai_messages

from memeagent.datasets.fields import keyword
from tooling.tables import parse_cell
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.prompts import to_json

Message = dict[str, Any]

_TEXT = ("text", "input_text", "output_text")
_LEFT_OUT = (
    *("image", "image_url", "input_image", "file", "input_file", "document", "audio"),
    *("input_audio", "video", "video_url", "thinking", "redacted_thinking", "reasoning"),
)
_CALLS = ("tool_use", "function_call", "tool_call")


def chat_messages(logged: Any) -> Any:
    """Return chat messages for those of OpenAI's chat or Responses, Anthropic or LangChain.

    Raises:
        SetupError: A message holds something that would be lost.
    """
    if not isinstance(logged := parse_cell(logged), list):
        return logged
    messages: list[Message] = []
    for number, item in enumerate(logged, 1):
        try:
            _add(_filled(item), messages)
        except (ValueError, KeyError, TypeError, AttributeError, NotImplementedError) as error:
            cause = str(error).partition("\n")[0][:80]
            raise SetupError(
                f"message {number} cannot be read ({cause}). Log it as OpenAI's chat or Responses, "
                "Anthropic or LangChain writes it."
            ) from None
    return messages


def chat_tools(logged: Any) -> Any:
    """Return definitions of tools in the chat's form, without those that a provider runs itself."""
    if not isinstance(logged := parse_cell(logged), list):
        return logged
    tools = [_filled(tool) for tool in logged if isinstance(tool, dict)]
    return [
        tool if "function" in tool else {"function": _function(tool)}
        for tool in tools
        if "function" in tool or "name" in tool
    ]


def _function(tool: Message) -> Message:
    """Return a definition with Anthropic's `input_schema` as its `parameters`."""
    return tool | {"parameters": tool["input_schema"]} if "input_schema" in tool else tool


def _filled(item: Any) -> Message:
    """Return an object without its nulls, which Parquet adds for the fields of other rows."""
    if not isinstance(item, dict):  # LangChain also takes a pair of a role and a text.
        return convert_to_messages([item])[0].model_dump()
    return {name: value for name, value in item.items() if value is not None}


def _add(item: Message, messages: list[Message]) -> None:
    # LangChain's `messages_to_dict` and `dumpd` each wrap a message.
    item = _filled(item["data"]) if item.keys() == {"type", "data"} else item
    item = _filled(convert_to_messages([item])[0]) if "lc" in item else item
    kind = item.get("type", "")
    if "role" not in item and kind.endswith(("_call", "_call_output", "_tools", "reasoning")):
        _add_response_item(kind, item, messages)
        return
    role = keyword(str(item.get("role", kind)).strip())
    content = item.get("content", item.get("refusal", ""))
    if "parts" in item and not content:
        raise ValueError("it has 'parts' and no 'content'")
    if role == "tool":
        messages.append({**item, "role": role, "content": _result(content)})
        return
    calls = [*map(_filled, [*item.get("tool_calls", ()), *item.get("invalid_tool_calls", ())])]
    blocks = [*_blocks(content)]
    has_results = any(map(_is_result, blocks))
    if calls:  # LangChain repeats in `tool_calls` those that the content holds.
        blocks = [block for block in blocks if block["type"] not in _CALLS]
    for are_results, run in groupby(blocks or _blocks(""), _is_result):
        part = {"role": "user" if are_results else role, "content": [*run]}
        for message in convert_to_openai_messages([part]):
            if message["role"] == "user" and has_results:  # It is a remark, and no question.
                messages[-1]["content"] += f"\n{message['content']}"
            else:
                messages.append(message)
    if "tool_calls" in item and (calls or "tool_calls" not in messages[-1]):
        messages[-1]["tool_calls"] = [*map(_chat_call, calls)]


def _is_result(block: Message) -> bool:
    return bool(block["type"] == "tool_result")


def _blocks(content: Any) -> Iterator[Message]:
    """Yield a message's text, calls and results, as blocks that LangChain converts."""
    for one in content if isinstance(content, list) else [content]:
        if not isinstance(one, dict):
            if not isinstance(one, str):
                raise ValueError("its content is not text")
            yield {"type": "text", "text": one}
            continue
        block = _filled(one)
        kind = block.get("type") or ("text" if "text" in block else next(iter(block), ""))
        if kind in (*_TEXT, "refusal"):
            yield {"type": "text", "text": str(block.get("text", block.get("refusal", "")))}
        elif kind.endswith("tool_result"):
            yield block | {"type": "tool_result", "content": _result(block.get("content", ""))}
        elif kind.endswith(_CALLS):
            call = _chat_call(block)
            arguments = call["function"]["arguments"]
            yield {"type": "tool_use", "id": call["id"], "name": block["name"], "input": arguments}
        elif kind not in _LEFT_OUT:
            raise ValueError(f"it has a block of the type {kind!r}")


def _result(content: Any) -> str:
    """Return a tool's result as text, whether it is text, blocks or other data."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, list) else [content]
    if all(isinstance(one, dict) and one.get("type") in (*_TEXT, *_LEFT_OUT) for one in blocks):
        return "\n".join(str(one["text"]) for one in blocks if one.get("text") is not None)
    return to_json(content)


def _chat_call(call: Message) -> Message:
    if "function" in call:
        return call
    given = (call[name] for name in ("arguments", "args", "input", "action") if name in call)
    name = call.get("name") or call["type"].removesuffix("_call")
    arguments = next(given, {"queries": call["queries"]} if "queries" in call else {})
    id = call.get("call_id") or call.get("id") or ""
    return {"id": id, "function": {"name": name, "arguments": arguments}}


def _add_response_item(kind: str, item: Message, messages: list[Message]) -> None:
    """Add a call or a result of the Responses API. Calls with no result between share a round."""
    if kind.endswith("_call"):
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant"})
        messages[-1].setdefault("tool_calls", []).append(_chat_call(item))
    # A call to one of the provider's own tools holds its result.
    for result in [item[n] for n in ("output", "outputs", "results", "error") if n in item][:1]:
        id = item.get("call_id") or item.get("id")
        messages.append({"role": "tool", "tool_call_id": id, "content": _result(result)})
