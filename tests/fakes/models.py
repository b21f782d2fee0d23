"""A chat completions server on loopback that plays every role from a script.

It proves logic, never quality. Like real servers, it refuses malformed conversations.
"""

import base64
import io
import json
import time
from contextlib import contextmanager
from dataclasses import dataclass

from langchain_core.messages import HumanMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from PIL import Image

from tests.fakes.http import Reply, serve

MODEL = "fake-vl"


@dataclass
class Chat:
    """One request."""

    body: dict
    headers: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def blocks(self):
        contents = [message.get("content") or [] for message in self.messages]
        return [b for c in contents for b in ([{"text": c}] if isinstance(c, str) else c)]

    @property
    def text(self):
        return "\n".join(block.get("text", "") for block in self.blocks)

    @property
    def system(self):
        return self.messages[0]["content"] if self.messages[0]["role"] == "system" else ""

    @property
    def urls(self):
        return [block["image_url"]["url"] for block in self.blocks if "image_url" in block]

    @property
    def pictures(self):
        return [Image.open(io.BytesIO(base64.b64decode(u.partition(",")[2]))) for u in self.urls]

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def kind(self):
        """The schema's name, else `probe`, `rollout`, the builder's `plan` or `text`."""
        if schema := self.body.get("response_format", {}).get("json_schema"):
            return schema["name"]
        if "Reply with the word OK" in self.text:
            return "probe"
        return "rollout" if self.system else "plan" if self.tools else "text"


def said(text):
    return [HumanMessage(text)]


def offered(tool):
    return [convert_to_openai_tool(tool)]


def completion(content=None, *, finish="stop", usage=None, **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    usage = usage or {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    head = {"id": "chat-1", "object": "chat.completion", "created": 1, "model": MODEL}
    return Reply(
        head | {"choices": [{"index": 0, "finish_reason": finish, **choice}], "usage": usage}
    )


def calls(*wanted, thought=None):
    """Tool calls, each a name and its arguments. Arguments given as text are sent as they are."""
    return completion(
        thought,
        finish="tool_calls",
        tool_calls=[
            {
                "id": f"call_{number}",
                "type": "function",
                "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
            }
            for number, (name, a) in enumerate(wanted)
        ],
    )


def error(status, message, headers=None, **fields):
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


def events(*chunks, done=True):
    """A stream of these chunks. Text is sent as it is, and a number is a pause in seconds."""

    def pieces():
        for chunk in chunks:
            if isinstance(chunk, int | float):
                time.sleep(chunk)
            else:
                yield (
                    chunk if isinstance(chunk, str) else f"data: {json.dumps(chunk)}\n\n"
                ).encode()
        yield b"data: [DONE]\n\n" * done

    return Reply(pieces(), headers={"Content-Type": "text/event-stream"})


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def _streamed(reply):
    """A sound completion in pieces, as OpenAI sends it. Anything else is sent whole."""
    body = reply.body if reply and isinstance(reply.body, dict) else {}
    choice = (body.get("choices") or [{}])[0]
    if not isinstance(choice.get("message"), dict):
        return reply
    message = dict(choice["message"])
    text, wanted = message.pop("content") or "", message.pop("tool_calls", ())
    chunks = [delta(**message), delta(content=text[:5]), delta(content=text[5:])]
    for index, call in enumerate(wanted):
        arguments = call["function"]["arguments"]
        first = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        rest = {"index": index, "function": {"arguments": arguments}}
        chunks += [delta(tool_calls=[first]), delta(tool_calls=[rest])]
    return events(
        *chunks, delta(choice["finish_reason"]), {"choices": [], "usage": body.get("usage")}
    )


def _fault(chat):
    waiting = []
    for message in chat.messages:
        if message["role"] == "tool":
            if not isinstance(message["content"], str) or message["tool_call_id"] not in waiting:
                return "a tool message must be text, and answer a call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return "every tool call must be answered before the next message"
        for call in message.get("tool_calls", ()):
            json.loads(call["function"]["arguments"])
            waiting.append(call["id"])
    if not {"max_tokens", "max_completion_tokens"} & chat.body.keys():
        return "this server wants a cap on the reply"
    if any(p.format not in ("JPEG", "PNG") or min(p.size) < 32 for p in chat.pictures):
        return "pictures must be JPEG or PNG, with no side under 32"
    return "a call is unanswered" if waiting else None


@contextmanager
def fake_models(script, *, models=({"id": MODEL},), pages=None, streams=True):
    """`script(chat)` gives text, a dict to send as JSON text, a `Reply`, or None to hang up.

    A list is played in order, its last item for ever. The server has `.base_url` and `.chats`.
    """
    chats = []

    def play(chat):
        if callable(script):
            return script(chat)
        step = script[min(len(chats), len(script)) - 1]
        return step(chat) if callable(step) else step

    def answer(request):
        if request.method == "GET":
            listed = {"/v1/models": {"data": list(models)}, **(pages or {})}
            return Reply(listed[request.path]) if request.path in listed else error(404, "No page")
        if request.path in (pages or {}):
            return pages[request.path](request)
        if request.path != "/v1/chat/completions":
            return error(404, "No page")
        chat = Chat(request.json, request.headers)
        chats.append(chat)
        if fault := _fault(chat):
            return error(400, fault)
        reply = play(chat)
        reply = json.dumps(reply, ensure_ascii=False) if isinstance(reply, dict) else reply
        reply = completion(reply) if isinstance(reply, str) else reply
        return _streamed(reply) if streams and chat.body.get("stream") else reply

    with serve(answer) as server:
        server.base_url, server.chats = f"{server.url}/v1", chats
        yield server
