"""How much of a fixed group's prompts vLLM could take from its prefix cache.

The requests of a real `adapt` run are cut into blocks of 16 tokens, and a block hits if all
before it did, as in vLLM. Text counts four bytes a token, and a picture as under Qwen3-VL.
"""

import base64
import io
import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from pathlib import Path

from PIL import Image

from benchmarks import slow_server
from benchmarks.busy_slots import adapt_command, environment, write_data
from benchmarks.slow_server import Json

BLOCK = 16
MEMES = 10


@cache
def picture_tokens(url: str) -> int:
    width, height = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size
    return round(width / 32) * round(height / 32)


def _pieces(text: str) -> list[Hashable]:
    data = text.encode()
    return [data[at : at + 4] for at in range(0, len(data), 4)]


def tokens(body: Json) -> Iterator[Hashable]:
    """In the order of Qwen's template, where the tools follow the system prompt."""
    for message in body["messages"]:
        yield message["role"]
        content = message.get("content") or ""
        for block in [{"text": content}] if isinstance(content, str) else content:
            if url := block.get("image_url", {}).get("url"):
                yield from [hash(url)] * picture_tokens(url)
            yield from _pieces(block.get("text", ""))
        for call in message.get("tool_calls", ()):
            yield from _pieces(json.dumps(call["function"]))
        if message["role"] == "system":
            yield from _pieces(json.dumps(body.get("tools", "")))


def hits(bodies: list[Json]) -> tuple[int, int]:
    """Cached and all prompt tokens, starting from an empty cache."""
    known: set[int] = set()
    cached = total = 0
    for body in bodies:
        prompt, chain = list(tokens(body)), 0
        total += len(prompt)
        for end in range(BLOCK, len(prompt) + 1, BLOCK):
            chain = hash((chain, *prompt[end - BLOCK : end]))
            cached += BLOCK * (chain in known)
            known.add(chain)
    return cached, total


def extends_an_earlier_turn(body: Json, group: list[Json]) -> bool:
    def head(other: Json) -> bool:
        length = len(other["messages"])
        return length < len(body["messages"]) and body["messages"][:length] == other["messages"]

    turns = sum(message["role"] == "assistant" for message in body["messages"])
    return (
        len({len(o["messages"]) for o in group if head(o) and o["tools"] == body["tools"]}) == turns
    )


def main() -> None:
    print("| Rollouts | Each group from an empty cache | One cache | Turns that only append |")
    print("|---|--:|--:|--:|")
    for name, model in (("Four tool calls", "scripted"), ("No tool call", slow_server.NO_TOOLS)):
        with tempfile.TemporaryDirectory() as folder, slow_server.running(0) as url:
            scratch = Path(folder)
            command = adapt_command(url, write_data(scratch, MEMES, 1), scratch / "out")
            command += ["--no-early-stop", "--model", model]
            subprocess.run(command, env=environment(url, scratch), check=True, capture_output=True)
            seen = slow_server.statistics(url)
        by_meme = defaultdict(list)
        for body in seen["bodies"]:
            if body["messages"][0]["role"] == "system":
                by_meme[body["messages"][1]["content"][0]["image_url"]["url"]].append(body)
        groups = sorted(by_meme.values(), key=len)[-MEMES:]  # Without the validation meme.
        cached, total = map(sum, zip(*map(hits, groups), strict=True))
        shared = hits([body for group in groups for body in group])[0]
        appended = Counter(extends_an_earlier_turn(b, group) for group in groups for b in group)
        print(
            f"| {name} | {cached / total:.1%} | {shared / total:.1%} "
            f"| {appended[True]} of {appended.total()} |"
        )
        if searches := seen["searches"]:
            sent = f"Searches sent: {len(searches)}, of which different: {len(set(searches))}."
    print(f"\n{sent}")


if __name__ == "__main__":
    main()
