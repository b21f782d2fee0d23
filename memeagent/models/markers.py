"""The markers of a chat template that a server has left in a reply's text.

A marker counts only where a template puts it. Elsewhere the model is writing about the marker.
"""

import json
import re
from typing import Any

_THOUGHT = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_OPENS_THOUGHT = re.compile(
    rf"<{_THOUGHT}>|\[THINK\]|◁think▷|<\|channel>|<\|begin_of_thought\|>|<\|START_THINKING\|>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis"
)
_CLOSES_THOUGHT = re.compile(
    rf"</{_THOUGHT}>|\[/THINK\]|◁/think▷|<channel\|>|<\|end_of_thought\|>|<\|END_THINKING\|>"
    r"|<\|channel\|>final.{0,40}?<\|message\|>"
)
_TOKEN = r"<[|｜][\w▁]{1,30}[|｜]>|</?answer>|<end_of_(?:turn|utterance)>|<turn\|>|<eos>"
_FIRST_TOKENS = re.compile(rf"\A(?:(?:{_TOKEN})\s*)+")
_LAST_TOKEN = re.compile(rf"(?:{_TOKEN}|</s>)\Z")
_ANSWER_BOX = re.compile(r"<\|(?:begin|end)_of_box\|>")
"""GLM puts these around the main words of an answer, wherever those stand."""
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
_XML_NAME = re.compile(r"<function=([\w-]+)>")
_XML_ARGUMENT = re.compile(r"<parameter=(\w+)>(.*?)</parameter>", re.S)


def without_thinking(text: str) -> str:
    """Return what follows the model's thinking, which is nothing if that never ends."""
    text = text.strip()
    while _OPENS_THOUGHT.match(text):
        end = _CLOSES_THOUGHT.search(text)
        text = text[end.end() :].strip() if end else ""
    # A Thinking checkpoint's template supplies the opening tag, so only the closing one may show.
    end = _CLOSES_THOUGHT.search(text)
    if not end or _is_json(text) or _OPENS_THOUGHT.search(text, 0, end.start()):
        return text
    before, after = text[: end.start()], text[end.end() :]
    is_mentioned = before.endswith(tuple(" \"'`“")) and not re.match(r" *(\n|\{|```|\Z)", after)
    return text if is_mentioned else after.strip()


def without_markers(text: str) -> str:
    """Return a reply without its thinking, and without the special tokens around it."""
    text = _FIRST_TOKENS.sub("", without_thinking(_ANSWER_BOX.sub("", text)))
    while last := _LAST_TOKEN.search(text, max(0, len(text) - 40)):
        text = text[: last.start()].rstrip()
    return text


def split_calls(text: str) -> tuple[str, list[dict[str, Any]]]:
    """Return the text without the tool calls in it, and those calls as a server would give them."""
    if _is_json(text):
        return text, []
    return _CALL.sub("", text).strip(), [{"function": _call(c)} for c in _CALL.findall(text)]


def _call(text: str) -> dict[str, Any]:
    """Read a call that is written in JSON, as Qwen3-VL does, or in XML, as later Qwens do."""
    call = _value(text)
    if isinstance(call, dict) and "name" in call:
        return {"name": call["name"], "arguments": call.get("arguments")}
    name = _XML_NAME.search(text)
    if name and "</function>" in text:
        arguments = {key: _value(value) for key, value in _XML_ARGUMENT.findall(text)}
        return {"name": name[1], "arguments": arguments}
    name = name or re.search(r'"name"\s*:\s*"(\w+)"', text)
    return {"name": name[1] if name else None, "arguments": "unreadable"}


def _value(text: str) -> Any:
    """Return the list or object that a text holds, or else the text. Tools convert numbers."""
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, list | dict) else text.strip()


def _is_json(text: str) -> bool:
    return isinstance(_value(text.strip("`").removeprefix("json")), dict)
