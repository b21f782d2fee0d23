"""Turns for the embedded model, which is too small to run the loop unaided.

Left alone it repeats the caption and ignores its tools. So the picture is looked up for it, and
its answer is drawn out one sentence at a time, each begun for it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from memeagent.answers import Answer, hits_of
from tooling.hits import Hit
from tooling.tools import MEME
from tracebuilder.prompting import clip, inert
from tracebuilder.records import Step
from tracebuilder.toolbox import Toolbox
from tracebuilder.words import stems

_OPENINGS = {
    "English": (
        "The picture shows",
        ("The meme is making fun of", "The joke is that", "The person who made this thinks that"),
    ),
    "Chinese": ("图中是", ("这张梗图的意思是", "它的笑点在于")),
}
_SENTENCE = re.compile(r".+?(?:(?<![A-Z])(?<!Mr)(?<!Dr)[.!?][\"”]?(?=\s|$)|[。！？]”?|$)", re.S)
_ECHO = 0.5


def echo(text: str, caption: str) -> float:
    """The share of a text's word pairs that come straight from the caption."""
    ours, theirs = stems(text), stems(caption)
    copied = set(pairwise(theirs))
    pairs = list(pairwise(ours))
    return sum(pair in copied for pair in pairs) / len(pairs) if pairs else 1.0


def sentences(text: str, count: int) -> str:
    return "".join(_SENTENCE.findall(" ".join(text.split()))[:count]).strip()


@dataclass(frozen=True)
class Assisted:
    model: BaseChatModel
    toolbox: Toolbox
    picture: dict[str, Any]
    """The meme as a message block."""
    words: str
    language: str
    principles: str

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        if not steps and (lookups := self._lookups()):
            return AIMessage("", tool_calls=lookups)
        if not self.toolbox.tools or (steps and steps[-1].failed):
            return AIMessage("")
        model = self.model.bind_tools(self.toolbox.definitions, calls_only=True)
        reply = await model.ainvoke(messages)
        # It never tires of a tool, so a second call to one of its own choosing ends the search.
        used = {step.tool for step in steps if step.round > 1 or not self._lookups()}
        done = [(step.tool, step.arguments) for step in steps]
        calls = [
            call
            for call in reply.tool_calls
            if call["name"] not in used and (call["name"], _with_defaults(call)) not in done
        ]
        return AIMessage("", tool_calls=calls)

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str:
        hits = hits_of(steps)
        match = next((hit for hit in hits if hit.region), None)
        evidence = ([match] if match else []) + [h for h in hits if self._is_named(h, match)][:2]
        shows, openings = _OPENINGS.get(self.language, ("", ("",)))
        scene = await self._say([], "Describe this picture in one short sentence.", shows, 1)
        point = await self._point(evidence, openings)
        looked = any(step.tool == "image_search" for step in steps)
        return Answer(
            explanation=f"{scene} {point}",
            entities=[f"{match.title}: the matching picture"] if match else [],
            sources=[hit.id for hit in evidence],
            unidentified=[] if match else [_UNMATCHED if looked else _UNSEARCHED],
        ).model_dump_json()

    def _lookups(self) -> list[dict[str, Any]]:
        wanted = {"image_search": {"image": MEME}, "text_search": {"query": self._caption}}
        return [
            {"id": f"lookup_{name}", "name": name, "args": arguments}
            for name, arguments in wanted.items()
            if name in self.toolbox.tools and all(arguments.values())
        ]

    @property
    def _caption(self) -> str:
        caption = clip(inert(" ".join(self.words.split())), 400)
        # It reads capitals as something to copy, and they cost it twice the tokens.
        return caption.capitalize() if caption.isupper() else caption

    def _is_named(self, hit: Hit, match: Hit | None) -> bool:
        """It cannot tell a relevant passage from another, so it gets those the caption names."""
        title = stems(hit.title)
        return (
            hit != match
            and bool(title)
            and title[-1] in stems(self.words)
            and (len(title) == 1 or 2 * len(set(title) & set(stems(self.words))) >= len(title))
        )

    async def _point(self, evidence: list[Hit], openings: Sequence[str]) -> str:
        """Try one opening after another, until it says something other than the caption."""
        facts = [f"{hit.title}: {clip(sentences(hit.text, 2), 320)}" for hit in evidence]
        lines = [f"Background: {inert(fact)}" for fact in facts]
        lines += [f'The words in the meme: "{self._caption}"'] * bool(self.words)
        tries = []
        for opening in openings:
            text = await self._say(lines, "What is the point of this meme?", opening, 2)
            tries.append((echo(text.removeprefix(opening), self.words), text))
            if tries[-1][0] < _ECHO:
                break
        return min(tries)[1]

    async def _say(self, lines: list[str], question: str, opening: str, count: int) -> str:
        if self.language != "English":
            question += f" Answer in {self.language}."
        asked = [self.picture, {"type": "text", "text": "\n".join([*lines, question])}]
        messages = [SystemMessage(self.principles), HumanMessage([*asked])]
        reply = await self.model.ainvoke(
            messages + [AIMessage(opening)] * bool(opening), max_tokens=40 * count, stop=["\n"]
        )
        return sentences(opening + reply.text, count)


_UNMATCHED = "Who is pictured and where the picture comes from: no known picture matched."
_UNSEARCHED = "Who is pictured and where the picture comes from: there was nothing to search."


def _with_defaults(call: Any) -> dict[str, Any]:
    return {"image": MEME} | call["args"] if call["name"] == "image_search" else dict(call["args"])
