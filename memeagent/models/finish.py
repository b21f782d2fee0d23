"""Telling whether a reply is whole, from the server's finish reason and from the reply's text."""

import re
from typing import Literal

from tracebuilder.runtime.chat import json_objects
from tracebuilder.runtime.errors import Refusal, ReplyError
from tracebuilder.runtime.prompts import clip

Ending = Literal["finished", "length", "filter", "call", "unknown"]

_REASONS: dict[Ending, str] = {
    "finished": r"|stop(_sequence)?|eos(_token)?|end(_turn)?|completed?|finished"
    r"|(tool|function)_(calls?|use)",
    "length": r"(model_)?length|max_\w*tokens|model_context_window_exceeded",
    "filter": r"content_filter.*|(image_)?safety|sensitive|refusal|recitation|blocklist|spii"
    r"|prohibited_content|guardrail_intervened",
    "call": r".*malformed_(function_call|tool_use).*",
}
"""For each way in which a reply can end, the finish reasons that servers give for it."""

_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|「[^」]*」')
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])(?=.)|\n+")
_PLAN = re.compile(
    r"\b(let me(?! know)|let['’]s|(I|we)(['’]ll|['’]m going| (\w+ )?(will|need|should|must|want"
    r"|have to|going)))\b.{0,60}\b(look|search|zoom|crop|check|find|identif|examin|inspect|verif"
    r"|see\b|read\b|use\b|call\b)"
    r"|^(now )?(searching|zooming|cropping|checking|looking (up|closer))\b"
    r"|(让我|我们?(需要|先|来|将|要)).{0,30}(搜|查|看|放大|裁|识别|确认|调用)",
    re.I,
)
_SHORT_REPLY = 400
_TOKENS_IN_A_CALL = 12
"""The fewest tokens that a tool call takes."""


class Unfinished(ReplyError):
    """The reply was empty, cut off or stuck in a loop. Another sample may be sound."""


class LostCall(Unfinished):
    """The model began a tool call, and the server could not parse it."""


def ending_of(reason: object) -> Ending:
    """Return what a finish reason means. A reply that has none counts as finished."""
    name = str(reason or "").strip().lower()
    return next((e for e, names in _REASONS.items() if re.fullmatch(names, name)), "unknown")


def check_finish(reason: object, *, has_calls: bool) -> None:
    """Raise unless the finish reason says that the reply can be used.

    Calls are kept where the reply reached its limit, since the model is told of a broken one.
    """
    ending, shown = ending_of(reason), clip(str(reason), 80)
    if ending == "filter":
        raise Refusal(f"The model declined ({shown}).")
    if ending == "length" and not has_calls:
        raise Unfinished("The reply was cut off. Raise max_reply_tokens.")
    if ending == "call":
        raise LostCall(f"The server could not parse the model's tool call ({shown}).")
    if ending == "unknown":
        raise Unfinished(f"The server ended the reply with {shown!r}, so it is not whole.")


def announces_call(text: str) -> bool:
    """Whether a reply is prose whose last sentence says what the model is about to look into."""
    if any(json_objects(text)):
        return False
    last = _SENTENCE_BREAK.split(_QUOTED.sub("", text[-2000:]).strip())[-1]
    return bool(_PLAN.search(last))


def lacks_tokens(text: str, tokens_written: int) -> bool:
    """Whether a reply is short prose, and the model wrote enough more to hold a tool call."""
    if len(text) > _SHORT_REPLY or any(json_objects(text)):
        return False
    return tokens_written >= len(text.encode()) // 3 + _TOKENS_IN_A_CALL
