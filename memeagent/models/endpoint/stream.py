"""Reading a streamed reply.

The SDK's reader fails on events that hold no JSON, on `length`, and on calls with no index.
"""

import json
import re

from memeagent.models.finish import ending_of
from memeagent.models.wire import Json, text_of
from tracebuilder.runtime.prompts import to_json

_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_TROUBLE = re.compile(r'error|fail|exception|timed? ?out|"(detail|code)"', re.I)
_FIELD = re.compile(r"(data|event|error|id|retry|):(.*)", re.S)


class StreamedReply:
    """A reply that is put together from the bytes of a response, streamed or not.

    It goes by lines, because gateways leave out the blank line that should end an event, and
    label a stream as anything.
    """

    def __init__(self) -> None:
        self.message: Json = {}
        self.choice: Json = {"message": self.message}
        self.body: Json = {"choices": [self.choice]}
        """What has come so far, in the form of a reply that was not streamed."""
        self.is_stream = False
        self.is_done = False
        """Whether the server has sent `[DONE]`."""
        self.ends_with_empty_chunk = False
        self._other_lines: list[str] = []
        self._line = bytearray()
        self._data = ""
        self._event = ""
        self._has_gap = False

    @property
    def is_complete(self) -> bool:
        """Whether the server has marked the reply's end, and no chunk before that was lost."""
        if "finish_reason" in self.choice:
            return not self._has_gap
        return self.is_done and not (self._has_gap or self._data or self._other_lines)

    @property
    def other_text(self) -> str:
        """The text that is no chunk. It is the whole body of a reply that was not streamed."""
        return "\n".join(self._other_lines).strip()

    def feed(self, piece: bytes) -> None:
        # Text would also be split at the Unicode line breaks that a JSON string may hold.
        for part in piece.splitlines(keepends=True):
            self._line += part
            if part.endswith((b"\n", b"\r")):
                self.end_line()

    def end_line(self) -> None:
        line = self._line.decode(errors="replace").removeprefix("\ufeff").strip()
        self._line.clear()
        if self.is_done or not line:
            return
        if not (field := _FIELD.match(line)):
            self._other_lines.append(line)
        elif field[1] == "event":
            self._event = field[2].strip()
        elif field[1] in ("data", "error"):
            self.is_stream = True
            self._read(field[2].strip(), is_error="error" in (field[1], self._event))

    def _read(self, data: str, *, is_error: bool) -> None:
        """Read one line of data. A chunk may take several, and a sign of life is no chunk."""
        if data == "[DONE]":
            self.is_done = True
            return
        chunk = _object_in(self._data + data)
        if chunk is None and self._data and (chunk := _object_in(data)) is not None:
            self._has_gap |= "finish_reason" not in self.choice
        if chunk is None and (self._data or data.startswith("{")):
            self._data += data
            return
        self._data, self._event = "", ""
        if is_error and data:
            chunk = {"error": (chunk or {}).get("error") or chunk or data}
        elif not (chunk or {}).keys() & {"choices", "usage", "error"} and _TROUBLE.search(data):
            self._other_lines.append(data)
        try:
            self._add(chunk or {})
        except (AttributeError, TypeError):
            self._has_gap |= "finish_reason" not in self.choice

    def _add(self, chunk: Json) -> None:
        if usage := chunk.get("usage"):
            self.body["usage"] = usage
        # An error after the reply's end, as from a gateway's accounting, takes nothing from it.
        if chunk.get("error") and not self._is_finished:
            self.body["error"] = chunk["error"]
        for choice in chunk.get("choices") or ():
            if choice.get("error"):
                self.choice["error"] = choice["error"]
            # Some gateways add a `stop` of their own after the reason why a reply was cut short.
            is_open = "finish_reason" not in self.choice or self._is_finished
            if is_open and choice.get("finish_reason") not in (None, "", "null"):
                self.choice["finish_reason"] = choice["finish_reason"]
            delta = choice.get("delta") or {}
            if not delta and not self.message:  # A gateway may send a whole reply as one event.
                delta = choice.get("message") or {}
            self.ends_with_empty_chunk = not any(map(delta.get, (*_TEXTS, "tool_calls")))
            self._add_to_message(delta)

    @property
    def _is_finished(self) -> bool:
        reason = self.choice.get("finish_reason")
        return bool(reason) and ending_of(reason) == "finished"

    def _add_to_message(self, delta: Json) -> None:
        for key in filter(delta.get, _TEXTS):
            text = delta[key] if isinstance(delta[key], str) else text_of(delta[key])
            self.message[key] = self.message.get(key, "") + text
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
        for piece in delta.get("reasoning_details") or ():
            self._add_to_details(piece)

    def _add_to_details(self, piece: Json) -> None:
        """Add a piece of `reasoning_details` to the message.

        A text comes in pieces, with its signature last. An encrypted block comes whole.
        """
        details = self.message.setdefault("reasoning_details", [])
        part = str(piece.get("type")).removeprefix("reasoning.")
        last = details[-1] if details else {}
        if part in ("text", "summary") and all(
            last.get(k) == piece.get(k) for k in ("type", "index")
        ):
            joined = (last.get(part) or "") + (piece.get(part) or "")
            last |= {name: value for name, value in piece.items() if value} | {part: joined}
        else:
            details.append(dict(piece))

    def _add_to_call(self, piece: Json) -> None:
        """Add a piece to the tool call that it continues, or begin a new call with it.

        The index alone cannot decide: some servers give none, and some give every call the same.
        """
        calls, function = self.message.setdefault("tool_calls", []), piece.get("function") or {}
        index, id = piece.get("index"), piece.get("id")
        call = next((call for call in reversed(calls) if index in (None, call["index"])), None)
        if not call or (function.get("name") and (id != call["id"] if id else index is None)):
            calls.append(call := {"index": index, "id": id, "function": {"arguments": ""}})
        arguments = function.get("arguments") or ""
        call["function"]["name"] = call["function"].get("name") or function.get("name")
        call["function"]["arguments"] += (
            arguments if isinstance(arguments, str) else to_json(arguments)
        )
        if extra := piece.get("extra_content"):
            call["extra_content"] = extra


def _object_in(text: str) -> Json | None:
    if not (text.startswith("{") and text.endswith("}")):
        return None
    try:
        found: Json = json.loads(text, strict=False)
    except ValueError:
        return None
    return found
