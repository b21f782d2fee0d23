"""Turns for an embedded model that cannot call tools, and so cannot run the loop unaided.

Left alone it repeats the caption and ignores its tools. So the picture is looked up for it, and
its answer is drawn out one sentence at a time, each begun for it.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from memeagent.agent.answers import Answer, Citation, heading, hits_of
from memeagent.agent.policies.base import Assignment
from memeagent.agent.policies.native import NativePolicy
from memeagent.models.local.embedded import SENTENCE_END
from memeagent.models.wire import object_schema
from tooling.hits import Hit
from tooling.sentences import split_sentences
from tooling.tools import DESCRIPTIONS
from tooling.tools.image_search import MEME
from tracebuilder.runtime.chat import Model, user_message
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.prompts import as_data, change_data, clip, escape_markup
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Step
from tracebuilder.words import FUNCTION_WORD, frequency, stems, words_of


class _Phrases(NamedTuple):
    scene: str = ""
    points: tuple[str, ...] = ("",)
    match: str = "“{}”."
    lookalike: str = "“{}”?"


_PHRASES = {
    "English": _Phrases(
        "The picture shows",
        ("The meme is making fun of", "In other words, the meme implies that", "The joke is that"),
        "It uses the known picture “{}”.",
        "Its figure looks like “{}”, though that is not confirmed.",
    ),
    "Chinese": _Phrases(
        "图中是",
        ("这张梗图的意思是", "它的笑点在于"),
        "它用的是“{}”这张图。",
        "图中的形象像是“{}”，但未经确认。",
    ),
}
_ECHO = 0.7
_QUOTING = re.compile(r'(?:,? and|,? with| that|,? which|,)(?:(?!,| and | with )[^"“])*["“].*')
_CITATION = re.compile(r"\[[^\]\s]+\]")
_shorten = partial(clip, limit=240)


def echo(text: str, caption: str) -> float:
    """Return the share of a text's words, function words aside, that come from the caption."""
    ours = [word.stem for word in words_of(text) if frequency(word.text) < FUNCTION_WORD]
    theirs = set(stems(caption))
    return sum(stem in theirs for stem in ours) / len(ours) if ours else 1.0


def is_named_in(words: str, hit: Hit) -> bool:
    """Whether the words hold half of a hit's title, its last word (often a surname) included."""
    title, said = stems(hit.title), set(stems(words))
    return bool(title) and title[-1] in said and 2 * len(said.intersection(title)) >= len(title)


def _by_query_alone(tool: dict[str, Any]) -> dict[str, Any]:
    """Return a tool without its other arguments, or the model omits the query or invents an id."""
    fields = tool["function"]["parameters"]["properties"]
    if "query" not in fields:
        return tool
    return tool | {
        "function": tool["function"] | {"parameters": object_schema(query=fields["query"])}
    }


class AssistedPolicy(NativePolicy):
    habits = (
        "It cannot choose its tools well, so its first searches are made for it. Only the shared "
        "guide reaches it when it writes its answer."
    )
    reads_contact_sheets = False
    needs_words = True

    def __init__(self, model: Model, toolbox: Toolbox, assignment: Assignment) -> None:
        if assignment.demonstrations:
            raise SetupError("This embedded model cannot use demonstrations. Give --base-url.")
        if toolbox.tools.keys() - DESCRIPTIONS.keys():
            raise SetupError("This embedded model cannot call tools such as yours. Use another.")
        super().__init__(model, toolbox, assignment)
        self.words, self.language = assignment.words, assignment.language
        self.picture = assignment.picture

    def opening(self) -> list[BaseMessage]:
        *shown, request = self.assignment.content
        if self.picture and self.words:  # Without the picture, its description has the words.
            words = f"The words in the meme:\n{as_data(self.words)}"
            request = {"type": "text", "text": f"{words}\n{request['text']}"}
        guides = self.assignment.guides.prompt(self.toolbox.tools)
        system = SystemMessage(f"{self.assignment.role}\n\n{guides}")
        if first := self.assignment.first_search:
            found = change_data(self.first_result_text(first.step), _shorten)
            shown.append({"type": "text", "text": found})
        return [system, HumanMessage([*shown, request])]

    def result_text(self, step: Step) -> str:
        return as_data(step.result)

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        lookups = self._lookups()
        if lookups and not steps:
            return AIMessage("", tool_calls=lookups)
        # It never tires of a tool, so it gets each once, and none after a copy or a mistake.
        own = {step.tool for step in steps[len(lookups) :]}
        spent = own | ({"image_search"} if "crop" not in own else set())
        tools = [
            _by_query_alone(d)
            for d in self.toolbox.definitions
            if d["function"]["name"] not in spent
        ]
        matched = any(hit.match == "copy" for hit in hits_of(self._with_first(steps)))
        if not tools or matched or (own and steps[-1].failed):
            return AIMessage("")
        brief = [
            message.model_copy(update={"content": change_data(message.text, _shorten)})
            if isinstance(message, ToolMessage)
            else message
            for message in messages
        ]
        reply = await self.model.reply(brief, tools=tools, calls_only=True)
        # It tends to search for the caption again, or for the words "no match".
        empty = [step.result for step in self._with_first(steps) if not hits_of([step])]
        stale = "\n".join([self.words, *empty])
        queries = [str(call["args"].get("query") or "") for call in reply.tool_calls]
        repeats = (echo(q, stale) > _ECHO or q.startswith(tuple(empty)) for q in queries if q)
        return AIMessage("") if any(repeats) else reply

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str:
        steps = self._with_first(steps)
        evidence = self._evidence(steps)
        if self.assignment.conclude:
            return await self.assignment.conclude(evidence)
        if self.assignment.facts is not None:
            return (await self._compose(self.assignment.facts)).model_dump_json()
        match = next((hit.title for hit in evidence if hit.match == "copy"), None)
        alike = [] if match else [hit for hit in hits_of(steps) if hit.confident][:1]
        openings = {hit.id: split_sentences(hit.text)[:2] for hit in (*alike, *evidence)}
        used = [*{hit.id: hit for hit in (*alike, *evidence)}.values()]
        facts = [f"{heading(hit)}: {' '.join(openings[hit.id])}" for hit in used]
        searched = "image_search" in self.toolbox.tools
        gap = "no known picture matched" if searched else "no picture search was available"
        gaps = [] if match else [f"Where the picture comes from: {gap}."]
        answer = await self._compose(facts, match, *alike)
        answer.entities = [hit.title for hit in evidence if hit.match != "similar"]
        # The model was given each source's opening, so that is what the answer rests on.
        answer.sources = [Citation(id=h.id, quote=[*openings[h.id], h.title][0]) for h in used]
        answer.unidentified = [*gaps, *map(heading, alike)]
        return answer.model_dump_json()

    def _with_first(self, steps: Sequence[Step]) -> Sequence[Step]:
        first = self.assignment.first_search
        return [first.step, *steps] if first else steps

    def _evidence(self, steps: Sequence[Step]) -> list[Hit]:
        """Return the copy and the hits that the caption names. The model cannot pick hits."""
        hits = hits_of(steps)
        match = [hit for hit in hits if hit.match == "copy"][:1]
        return (
            match
            + [
                h
                for h in hits
                if h not in match and not h.is_weak_lead and is_named_in(self.words, h)
            ][:2]
        )

    async def _compose(
        self, facts: Sequence[str], match: str | None = None, lookalike: Hit | None = None
    ) -> Answer:
        """Return the meme's point, then what the picture shows and which known picture it is."""
        phrases = _PHRASES.get(self.language, _Phrases())
        known = [phrases.match.format(match)] if match else []
        if lookalike:
            # The model seldom passes on who that is, and without it the reader gets no joke.
            about = split_sentences(lookalike.text)[:1]
            known += [phrases.lookalike.format(lookalike.title), *(clip(one, 240) for one in about)]
        if self.picture:
            request = "Describe this picture in one short sentence."
            known.insert(0, _QUOTING.sub(".", await self._say([], request, phrases.scene)))
        point = await self._point(facts, phrases.points)
        return Answer(summary=point, explanation=" ".join([point, *known]))

    def _lookups(self) -> list[dict[str, Any]]:
        wanted = {"image_search": {"image": MEME}, "text_search": {"query": self._caption}}
        if (first := self.assignment.first_search) and not first.step.data.get("web_left_out"):
            del wanted["image_search"]
        return [
            {"id": f"lookup_{name}", "name": name, "args": arguments}
            for name, arguments in wanted.items()
            if name in self.toolbox.tools and all(arguments.values())
        ]

    @property
    def _caption(self) -> str:
        caption = clip(escape_markup(" ".join(self.words.split())), 400)
        # It reads capitals as something to copy, and they cost it twice the tokens.
        return caption.capitalize() if caption.isupper() else caption

    async def _point(self, facts: Sequence[str], openings: Sequence[str]) -> str:
        """Try one opening after another, until it says something other than the caption."""
        lines = [
            f"Background: {escape_markup(clip(_CITATION.sub('', fact).strip(), 340))}"
            for fact in facts
        ]
        if self.words:
            lines.append(f'The words in the meme: "{self._caption}"')
        if post := self.assignment.request.post_text:
            lines.append(f"It was posted with: {as_data(clip(post, 400))}")
        if question := self.assignment.request.question.strip():
            return await self._say(lines, escape_markup(question), "")
        tries = []
        for opening in openings:
            text = await self._say(lines, "What is the point of this meme?", opening)
            tries.append((echo(text.removeprefix(opening), self.words), text))
            if tries[-1][0] < _ECHO:
                break
        return min(tries)[1]

    async def _say(self, lines: list[str], question: str, opening: str) -> str:
        """Return one sentence from the model. A second would nearly always quote the caption."""
        if self.language != "English":
            question += f" Answer in {self.language}."
        asked = user_message("\n".join([*lines, question]), [self.picture] if self.picture else [])
        messages = [SystemMessage(self.assignment.guides.prompt(())), asked]
        if opening:
            messages.append(AIMessage(opening))
        reply = await self.model.reply(messages, max_tokens=64, until=SENTENCE_END)
        return (opening + reply.text).strip()
