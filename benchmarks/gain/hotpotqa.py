"""The task without memes: an ordinary LangChain agent, taught through `learn(agent=...)`."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import memeagent
from benchmarks.gain import models, opening
from benchmarks.gain.allowance import calls_in
from benchmarks.gain.arms import Run
from benchmarks.gain.results import Scored
from benchmarks.gain.trials import Score, Trial
from benchmarks.hotpot_agent import PROMPT, make_agent, searcher
from guides.apply import as_tools
from guides.format import Guides
from guides.optimizers import OPTIMIZERS
from memeagent.agent.job import PROMPTS
from memeagent.learning.recording import Recorder, result_text
from memeagent.models.defaults import default_concurrency
from memeagent.settings import load_settings
from tracebuilder.traces import Trace


@dataclass(frozen=True)
class Hotpot:
    data: Path

    name = label = "hotpotqa"
    full_marks = 1
    for_more_room = "Take a weaker agent."
    start = Guides()

    def _rows(self, split: str) -> list[dict[str, Any]]:
        lines = Trial(self.name, split).file(self.data).read_text("utf-8").split("\n")
        return [json.loads(line) for line in lines if line]

    @cached_property
    def _paragraphs(self) -> dict[str, dict[str, Any]]:
        return {row["id"]: row for row in self._rows("library/entries")}

    @cached_property
    def _search(self) -> Callable[[str], str]:
        return searcher(self._paragraphs.values())

    def ids(self, trial: Trial) -> list[str]:
        return [row["id"] for row in self._rows(trial.split)]

    async def learn(self, run: Run, held_out: int, out: Path) -> dict[str, Any]:
        settings = load_settings()
        model = models.chat(settings, run.learner.temperature)
        train, held = (
            [row | {"reference": row["answer"]} for row in rows]
            for rows in (self._rows("adapt"), self._rows("validation")[:held_out])
        )
        subjects = {row["question"]: row["supporting_titles"] for row in (*train, *held)}

        def agent(tools: list[Any], prompt: str) -> Any:
            return make_agent(model, tools, prompt)

        def judge(question: str, answer: str, reference: str) -> tuple[float, str]:
            return opening.judged(question, answer, reference, subjects[question])

        run.allowance.notes = PROMPTS.render(
            "agent_description", model_name=settings.model, reminded=False
        )
        # `learn` takes an optimizer only by its name.
        with patch.dict(OPTIMIZERS, {run.learner.method: run}):
            learned = await memeagent.alearn(
                None,
                [self._search],
                train,
                judge,
                agent=agent,
                prompt=PROMPT,
                validation=held,
                out=out,
                effort="medium",
                timeout=settings.timeout,
                concurrency=default_concurrency(settings),
                **run.options,
                **run.teacher,
            )
        return learned.summary

    @asynccontextmanager
    async def scoring(self, trial: Trial, arm: str, guides: Guides) -> AsyncIterator[Score]:
        rows, model = {r["id"]: r for r in self._rows(trial.split)}, models.chat(load_settings())

        async def score(id: str) -> Scored:
            row, recorder = rows[id], Recorder()
            watched = map(recorder.watching, as_tools([self._search]))
            agent = make_agent(model, *memeagent.apply_guides(guides, watched, PROMPT))
            answer = await models.ask(agent, row["question"])
            trace = Trace(steps=recorder.steps, answer=answer)
            points, _ = opening.judged(
                row["question"], answer, row["answer"], row["supporting_titles"]
            )
            results = "".join(f"\n{step.result}" for step in trace.steps)
            titles = (self._paragraphs[one]["title"] for one in row["supporting_ids"])
            found = fmean(f"\n{result_text(title)}: " in results for title in titles)
            scores = {"points": points, "found": found, "calls": calls_in(trace.steps)}
            scores["yes_no"] = row["answer"].casefold() in ("yes", "no")
            return scores, trace.model_dump(mode="json")

        yield score
