"""Query-Retrieve-Conclude (Liu, Cao, Ng and Soh), its ablations, and its baseline from memory."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from memeagent.agent.answers import Citation, heading, holds_quote
from memeagent.agent.job import Job
from memeagent.search import ranker_at
from tooling.hits import Hit
from tooling.tools.image_search import MEME
from tracebuilder.runtime.chat import bounded
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.prompts import clip
from tracebuilder.traces import Trace

QUESTIONS = 3
_PASSAGES_AFTER_RANKING = 3


class Statement(NamedTuple):
    text: str
    sources: tuple[str, ...] = ()
    quotes: tuple[Citation, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.text, *(f"[{id}]" for id in self.sources)])


class Caption(BaseModel):
    caption: str = bounded(characters=200)
    people: list[str] = bounded([], items=3, characters=40)


class Questions(BaseModel):
    questions: list[str] = bounded(items=QUESTIONS, characters=100)


class Finding(BaseModel):
    passages: list[int] = bounded([], items=2)
    quote: str = bounded("", characters=160)
    answer: str = bounded("", characters=200)


class Recollection(BaseModel):
    answer: str = bounded(characters=200)


class Conclusion(BaseModel):
    statement: str = bounded(characters=220)


class Knowledge(BaseModel):
    statements: list[str] = bounded(items=QUESTIONS, characters=200)


async def from_memory(job: Job) -> list[Statement]:
    reply = await job.ask(Knowledge, "memory", most=QUESTIONS)
    return [Statement(text) for text in reply.statements[:QUESTIONS] if text.strip()]


@dataclass(frozen=True)
class QueryRetrieveConclude:
    """Each field is a stage that one ablation leaves out."""

    caption: bool = True
    """Whether the model first writes a literal caption, with hints from a picture search."""
    questions: bool = True
    """Without questions, the searches are for the meme's words and its caption."""
    retrieval: bool = True
    """Without retrieval, the questions are answered from memory."""
    conclusions: bool = True
    """Without conclusions, the answers are not rewritten as statements."""

    async def __call__(self, job: Job) -> list[Statement]:
        questions = await self._query(job)
        if self.retrieval:
            found = await job.search(*(("text_search", {"query": text}) for text in questions))
            answers = await gather(
                _answer(job, *pair) for pair in zip(questions, found, strict=True)
            )
        else:
            answers = await gather(_recall(job, question) for question in questions)
        pairs = [(q, answer) for q, answer in zip(questions, answers, strict=True) if answer]
        return list(dict.fromkeys(await gather(self._conclude(job, *pair) for pair in pairs)))

    async def _query(self, job: Job) -> list[str]:
        caption, hints = None, list[str]()
        if self.caption:
            (found,) = await job.search(("image_search", {"image": MEME}))
            hints = [f"{heading(hit)}: {hit.text}" for hit in found if not hit.is_weak_lead]
            caption = await job.ask(Caption, "qrc_caption", hints=hints)
        if self.questions:
            asked = await job.ask(
                Questions, "qrc_questions", caption=caption, hints=hints, most=QUESTIONS
            )
            queries = asked.questions
        else:
            queries = [
                job.words,
                *([" ".join([*caption.people, caption.caption])] if caption else []),
            ]
        cleaned = (clip(" ".join(query.split()), 400) for query in queries)
        return list(dict.fromkeys(filter(None, cleaned)))[:QUESTIONS]

    async def _conclude(self, job: Job, question: str, answer: Statement) -> Statement:
        if not self.conclusions:
            return answer
        reply = await job.ask(
            Conclusion, "qrc_conclude", shown=(), question=question, answer=answer.text
        )
        return answer._replace(text=reply.statement.strip() or answer.text)


async def _answer(job: Job, question: str, hits: Sequence[Hit]) -> Statement | None:
    """From the passages alone, so the model is not shown the meme. An uncited answer is dropped."""
    if not hits:
        return None
    if folder := job.agent.settings.ranker:
        texts = [f"{hit.title}: {hit.text}" for hit in hits]
        scores = await asyncio.to_thread(
            lambda: ranker_at(folder).scores(job.context.load(), job.words, texts)
        )
        best_first = sorted(range(len(hits)), key=lambda index: -scores[index])
        hits = [hits[index] for index in best_first[:_PASSAGES_AFTER_RANKING]]
    reply = await job.ask(Finding, "qrc_answer", shown=(), question=question, hits=hits)
    cited = [hit for number, hit in enumerate(hits, 1) if number in reply.passages]
    if not cited or not reply.answer.strip():
        return None
    quotes = (Citation(id=h.id, quote=reply.quote) for h in cited if holds_quote(h, reply.quote))
    return Statement(reply.answer.strip(), tuple(hit.id for hit in cited), tuple(quotes))


async def _recall(job: Job, question: str) -> Statement | None:
    reply = await job.ask(Recollection, "qrc_recall", shown=(), question=question)
    return Statement(reply.answer.strip()) if reply.answer.strip() else None


BACKGROUNDS: dict[str, Callable[[Job], Awaitable[list[Statement]]]] = {
    "qrc": QueryRetrieveConclude(),
    "qrc-no-questions": QueryRetrieveConclude(questions=False),
    "qrc-no-retrieval": QueryRetrieveConclude(retrieval=False),
    "qrc-raw-answers": QueryRetrieveConclude(conclusions=False),
    "qrc-no-caption": QueryRetrieveConclude(caption=False),
    "background": from_memory,
}


async def explain(name: str, job: Job) -> Trace:
    statements = await BACKGROUNDS[name](job)
    lines = [str(statement) for statement in statements]
    cited = [quote for statement in statements for quote in statement.quotes]
    cited += [Citation(id=id) for statement in statements for id in statement.sources]
    answer = await job.explain_from(lines)
    return job.trace(answer.model_copy(update={"background": lines, "sources": cited}))
