"""Joining a streamed reply. The SDK's joiner fails on `length`, and on calls with no index."""

from memeagent.models.wire import Json, text_of
from tracebuilder.runtime.prompts import to_json

_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


class StreamedReply:
    """A reply that is put together from the chunks of a stream."""

    def __init__(self) -> None:
        self.message: Json = {}
        self.choice: Json = {"message": self.message}
        self.body: Json = {"choices": [self.choice]}
        """What has come so far, in the form of a reply that was not streamed."""

    def add(self, chunk: Json) -> None:
        if usage := chunk.get("usage"):
            self.body["usage"] = usage
        for choice in chunk.get("choices") or ():
            self.choice |= {
                key: choice[key] for key in ("finish_reason", "error") if choice.get(key)
            }
            delta = choice.get("delta") or {}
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
