"""A scripted model server with log-normal latency, which also plays Tavily and keeps statistics.

A rollout is three turns with four tool calls, as many as the paper reports: a search and a crop,
two more searches, and the answer. Every rollout words its turns differently, as sampling would.
The n-th rollout of a meme always has the same fate, and passes with probability 0.3.
"""

import asyncio
import hashlib
import json
import random
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import uvicorn

MEDIAN_SECONDS, SIGMA = 0.5, 0.5
PASS_CHANCE = 0.3
RIGHT, WRONG = "The joke is about guidance.", "It is a picture of shapes."
NO_TOOLS = "no-tools"
"""The name of a model that answers in its first turn."""
_BOXES = [[0, 0, 500, 500], [500, 0, 1000, 500], [0, 500, 500, 1000], [500, 500, 1000, 1000]]
_PROBE = "Reply with the word OK"
_QUERIES = 6
_BURSTS = 4
_USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
_WORDS = """a the of and in people online often shared since known format image joke used post about
after during their which became popular users show first later version series called"""

Json = dict[str, Any]


def prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS.split(), k=words)).capitalize() + "."


def _calls(thought: str, *wanted: tuple[str, Json]) -> Json:
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in wanted]
    calls = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"content": thought, "tool_calls": calls}


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(b.get("text", "") for b in content)


class Script:
    """The scripted model, which writes the reply to each kind of request."""

    def __init__(self, seed: int) -> None:
        self._seed = f" {seed}" if seed else ""
        self.rollouts: Counter[str] = Counter()

    def reply(self, body: Json) -> Json:
        messages = body["messages"]
        if messages[0]["role"] == "system":
            return self._turn(messages, searches=body.get("model") != NO_TOOLS)
        text = _text(messages[0])
        if schema := body.get("response_format"):
            return {"content": json.dumps(self._record(schema["json_schema"]["name"], text))}
        if _PROBE in text:
            return {"content": "OK"}
        if not body.get("tools"):  # gepa's reflection
            return {"content": f"```\n{prose(random.Random(text), 200)}\n```"}
        if "Observation 1" in text:
            return {"content": "done"}
        return _calls("The tower is unknown.", ("text_search", {"query": "people online"}))

    def _turn(self, messages: list[Json], *, searches: bool) -> Json:
        turns = [message for message in messages if message["role"] == "assistant"]
        meme = hashlib.sha1(messages[1]["content"][0]["image_url"]["url"].encode()).hexdigest()[:8]
        if turns:
            name = turns[0]["content"].split()[0]
        else:
            group = f"{meme}-{hashlib.sha1(messages[0]['content'].encode()).hexdigest()[:4]}"
            self.rollouts[group] += 1
            name = f"{self.rollouts[group]}-{group}"
        chance = random.Random(f"{name} {len(turns)}{self._seed}")
        thought = f"{name} {prose(chance, 30)}"
        first, second = (
            ("text_search", {"query": prose(random.Random(f"{meme} {number}"), 5)})
            for number in chance.sample(range(_QUERIES), 2)
        )
        if searches and not turns:
            return _calls(thought, first, ("crop", {"box": chance.choice(_BOXES)}))
        if len(turns) == 1:
            return _calls(thought, first, second)
        answer = f"{RIGHT if chance.random() < PASS_CHANCE else WRONG} {prose(chance, 80)}"
        return {"content": json.dumps({"explanation": answer})}

    def _record(self, form: str, text: str) -> Json:
        if form == "Scores":
            points = 4 if RIGHT in text else 1
            return dict.fromkeys(("character", "story", "comprehension"), points)
        if form == "Needs":
            return {"entities": ["the tower"], "story": [], "regions": []}
        if form == "Draft":
            claim = {"text": "It is well known.", "kind": "outside", "observation": 1}
            first_hit = re.search(r"^\[.*\)\n(.{20})", text, re.M)
            return {"answer": RIGHT, "claims": [claim | {"quote": first_hit and first_hit[1]}]}
        if form == "Checks":
            claims = re.findall(r"^Claim (\d+)", text, re.M)
            return {"checks": [{"claim": int(n), "supported": True} for n in claims]}
        if form == "Finding":
            return {"cause": random.Random(text).choice(["not found", "not used"])}
        if form == "Lesson":
            count = int(re.findall(r"Give (\d+) wordings", text)[-1])
            numbers = random.Random(text).sample(range(10**3), count)
            rules = (prose(random.Random(number), 12) for number in numbers)
            edit = {"guide": "shared.md", "action": "add", "section": "Principles"}
            return {"cases": [1, 2], "wordings": [edit | {"text": rule} for rule in rules]}
        if form == "Proposal":
            section = "Principles" if "You edit the shared guide" in text else "Planning"
            rule = f"Check {random.Random(text).randrange(10**6)} details before you answer."
            return {"action": "add", "section": section, "text": rule, "reason": "It helps."}
        return {"reason": "It is general.", "leaks": False}


class Server:
    """The server, as an ASGI application. `GET /statistics` returns and resets its counts."""

    def __init__(self, scale: float, seed: int) -> None:
        self._scale, self._seed = scale, seed
        self._reset()

    def _reset(self) -> None:
        self._script, self._latency = Script(self._seed), random.Random(self._seed)
        self._spans: list[tuple[float, float]] = []
        self._searches: list[str] = []
        self._tokens = 0

    async def __call__(self, scope: Json, receive: Any, send: Any) -> None:
        data, more = b"", True
        while more:
            part = await receive()
            data, more = data + part.get("body", b""), part.get("more_body", False)
        body = json.loads(data or "{}")
        if scope["path"] == "/v1/chat/completions":
            return await self._serve(body, receive, send)
        return await _send_json(send, self._answer(scope["path"], body))

    async def _serve(self, body: Json, receive: Any, send: Any) -> None:
        """Answer one request, and note how long it held a slot.

        A hang-up frees the slot at once.
        """
        start = time.time()
        tasks = [*map(asyncio.create_task, (self._complete(body, send, start), receive()))]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        # The probe comes before the data is read, which is no part of the calls' cost.
        if _PROBE not in _text(body["messages"][-1]):
            self._spans.append((start, time.time()))
        for task in pending:
            task.cancel()
        await asyncio.gather(*done)

    async def _complete(self, body: Json, send: Any, start: float) -> None:
        message = self._script.reply(body)
        seconds = self._scale * MEDIAN_SECONDS * self._latency.lognormvariate(0, SIGMA)
        self._tokens += _tokens_in(body, message)
        if body.get("stream"):
            await _send_stream(send, message, start, seconds)
        else:
            await asyncio.sleep(seconds)
            choice = {"finish_reason": "stop", "message": {"role": "assistant", **message}}
            await _send_json(send, {"choices": [choice], "usage": _USAGE})

    def _answer(self, path: str, body: Json) -> Json:
        if path == "/v1/models":
            return {"data": [{"id": "scripted"}]}
        if path == "/statistics":
            found: Json = {"spans": self._spans, "searches": self._searches, "tokens": self._tokens}
            found |= {"rollouts": self._script.rollouts.total()}
            self._reset()
            return found
        if path != "/search":  # A client asks for llama.cpp's and Ollama's own pages.
            return {}
        self._searches.append(body["query"])
        chance = random.Random(body["query"])
        texts = [f"It stands for guidance. {prose(chance, 50)}" for _ in range(5)]
        urls = [f"https://facts.example/{chance.getrandbits(32)}" for _ in texts]
        pairs = zip(urls, texts, strict=True)
        return {"results": [{"url": u, "title": t[24:50], "content": t} for u, t in pairs]}


def _tokens_in(request: Json, reply: Json) -> int:
    """Return an estimate of a call's tokens: four characters for one, and 1,000 for a picture."""
    text, pictures = re.subn(r"data:image/[^\"]+", "", json.dumps([request, reply]))
    return len(text) // 4 + 1000 * pictures


async def _send_json(send: Any, value: Json) -> None:
    reply = json.dumps(value).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


async def _send_stream(send: Any, message: Json, start: float, seconds: float) -> None:
    """Stream a reply, a chunk for each word, in a few bursts that end `seconds` after `start`."""
    deltas: list[Json] = [{"content": word} for word in re.findall(r"\S+\s*", message["content"])]
    deltas += [
        {"tool_calls": [c | {"index": n}]} for n, c in enumerate(message.get("tool_calls", ()))
    ]
    chunks: list[Json] = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": _USAGE}]
    events = [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for burst in range(1, _BURSTS + 1):
        await asyncio.sleep(start + seconds * burst / _BURSTS - time.time())
        some = events[len(events) * (burst - 1) // _BURSTS : len(events) * burst // _BURSTS]
        part = {"body": "".join(some).encode(), "more_body": burst < _BURSTS}
        await send({"type": "http.response.body", **part})


@contextmanager
def running(scale: float = 1, seed: int = 0) -> Iterator[str]:
    """Run the server in a process of its own, and give its address."""
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", __name__, *map(str, (listener.fileno(), scale, seed))]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                statistics(url)
                yield url
            finally:
                process.kill()


def statistics(url: str) -> Json:
    return httpx.get(f"{url}/statistics", timeout=120).json()


if __name__ == "__main__":
    config = uvicorn.Config(
        Server(float(sys.argv[2]), int(sys.argv[3])), lifespan="off", log_level="error"
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
