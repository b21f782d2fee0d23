"""Feeds a parser mutated samples, and prints each kind of crash or stall with its input.

Run: python -m benchmarks.fuzz guides|replies|wikitext|logs|tables [--seconds 600] [--seed 0]
"""

import argparse
import json
import logging
import random
import resource
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from guides.format import parse
from memeagent.detection.ruling import parse_ruling
from memeagent.explanation.answers import parse_answer
from memeagent.learning.logs import read_logs
from memeagent.models.endpoint.faults import fault_in
from memeagent.models.wire import from_wire
from memeagent.starting_guides import STARTING_GUIDES
from tooling.tables import read_table
from tooling.web.wiki.markup import from_html, from_wikitext
from tracebuilder.runtime.errors import Error

MEMORY = 2_000_000_000
STALL_SECONDS = 5
LONGEST = 100_000

_PIECES = (
    *"{}[]<>|=\"'`#*-:;,\\\n\t \0\ufeff\u202e猫",
    *(
        "{{",
        "}}",
        "[[",
        "]]",
        "{|",
        "|}",
        "<!--",
        "-->",
        "```",
        "<ref>",
        "</ref>",
        "&#x",
        "\\ud800",
    ),
    *("<think>", "</think>", "<tool_call>", "null", "NaN", "1e999", "9" * 30, "## Planning\n"),
)
_VALUES = (None, True, -1, 1e308, "", "x", [], [None], [[]], {}, {"text": 1}, [{}])
_CALL = {"id": "1", "type": "function", "function": {"name": "crop", "arguments": '{"panel": 1}'}}
_ANSWER = {"explanation": "A joke [a].", "entities": ["A"], "sources": ["a"], "unidentified": []}
_RULING = {"reason": "Mild.", "rule": "1", "verdict": "no", "probability": 10}
_REPLY = {
    "choices": [{"finish_reason": "stop", "message": {"content": "A.", "tool_calls": [_CALL]}}],
    "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 9},
}
_LOG = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Why?"}]},
        {"role": "assistant", "content": None, "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "So."},
        {"role": "assistant", "content": "Because."},
    ],
    "score": 0.5,
    "comment": "Thin.",
}
_WIKITEXT = (
    "{{Infobox|image=[[File:A.png|20px]]|born={{date|1|2}}}}\n'''A''' is [[b|c]].<ref>d</ref>\n"
    "== E ==\n* f &amp; [https://a.example g]\n{|\n!h\n|-\n|i\n|}\n<gallery>\nB.jpg|j\n</gallery>"
)
_HTML = '<table class="infobox"><tr><th>A</th><td><img src="b.png">c</td></tr></table><p>D.</p>'


class Stall(BaseException):
    pass


def guides(text: str, file: Path) -> None:
    for tool in (False, True):
        with suppress(Error):
            parse(text, "guide.md", tool=tool).markdown(pins=True)


def replies(text: str, file: Path) -> None:
    assert fault_in(400, text, {}).kind
    for read in (parse_answer, parse_ruling):
        with suppress(Error):
            read(text)
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = {"choices": [{"message": {"content": text}}]}
    if isinstance(body, dict):
        from_wire(body, 0)


def wikitext(text: str, file: Path) -> None:
    from_wikitext(text, "A")
    from_html(text)


def logs(text: str, file: Path) -> None:
    file.write_bytes(text.encode(errors="replace"))
    read_logs(file, 0.66)


def tables(text: str, file: Path) -> None:
    file.write_bytes(text.encode(errors="replace"))
    list(read_table(file, known=["image", "text"]))


TARGETS: dict[Callable[[str, Path], None], list[Any]] = {
    guides: [path.read_text("utf-8") for path in sorted(STARTING_GUIDES.rglob("*.md"))],
    replies: [_REPLY, _ANSWER, _RULING, {"error": {"message": "Retry in 3s", "code": 429}}],
    wikitext: [_WIKITEXT, _HTML],
    logs: [_LOG],
    tables: [
        'image,text\na.png,"b, ""c"""\nd.png,e\n',
        {"data": [{"image": "a.png", "text": ["b"]}]},
        {"image": {"0": "a.png"}, "text": {"0": "b"}},
        {"columns": ["image", "text"], "data": [["a.png", "b"]]},
    ],
}


def _reshaped(value: Any, chance: random.Random) -> Any:
    if chance.random() < 0.08:
        return chance.choice(_VALUES)
    if isinstance(value, dict):
        return {k: _reshaped(v, chance) for k, v in value.items() if chance.random() > 0.04}
    return [_reshaped(item, chance) for item in value] if isinstance(value, list) else value


def mutated(sample: Any, chance: random.Random) -> str:
    text = sample if isinstance(sample, str) else json.dumps(_reshaped(sample, chance))
    for _ in range(chance.choice((0, 0, 1, 2, 4, 8))):
        at, length = chance.randint(0, len(text)), chance.choice((0, 0, 1, 5, 40))
        piece = chance.choice((chance.choice(_PIECES), text[at : at + length], ""))
        times = chance.choices((1, 3, 50, 20_000), (80, 15, 4.8, 0.2))[0]
        text = (text[:at] + piece * times + text[at + length :])[:LONGEST]
    return text


def fuzz(target: Callable[[str, Path], None], seconds: float, seed: int, file: Path) -> int:
    def stall(*_: object) -> None:
        raise Stall

    signal.signal(signal.SIGVTALRM, stall)
    chance, end, tried = random.Random(seed), time.monotonic() + seconds, 0
    found: set[str] = set()
    while time.monotonic() < end:
        text, tried = mutated(chance.choice(TARGETS[target]), chance), tried + 1
        signal.setitimer(signal.ITIMER_VIRTUAL, STALL_SECONDS)
        try:
            with suppress(Error):
                target(text, file)
        except (Exception, Stall) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [
                f for f in frames if "site-packages" not in f.filename and "/lib/" not in f.filename
            ]
            last = ours[-1 - (ours[-1].name == "stall")]
            if (kind := f"{type(error).__name__} in {last.name}, line {last.lineno}") not in found:
                found.add(kind)
                print(
                    f"{kind}: {str(error)[:100]}\n  {len(text)} characters: {text[:500]!a}",
                    flush=True,
                )
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    spent = f"{tried:,} inputs in {time.process_time():.0f} CPU seconds"
    print(f"{target.__name__}: {spent}, {len(found)} kinds of fault.")
    return len(found)


def main() -> None:
    named = {target.__name__: target for target in TARGETS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", choices=named)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    with tempfile.TemporaryDirectory() as folder:
        faults = fuzz(named[given.parser], given.seconds, given.seed, Path(folder, "input.jsonl"))
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
