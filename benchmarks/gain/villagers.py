"""The task with memes: our own agent, taught through `adapt`, and the places its guides go to."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks.gain import keys, models
from benchmarks.gain.arms import GRPO, Run
from benchmarks.gain.results import Scored
from benchmarks.gain.trials import LANGCHAIN, STRANGERS, Score, Trial
from benchmarks.hotpot_agent import make_agent
from guides.format import Guides
from guides.optimizers import grpo
from guides.reminders import Reminders, reminders
from guides.run.history import Options
from memeagent import apply_guides, load_guides
from memeagent.agent.agent import open_agent
from memeagent.agent.job import Job, work_on
from memeagent.batch.memes import input_maker
from memeagent.datasets import Meme
from memeagent.evaluation import FULL_MARKS
from memeagent.explanation.methods import METHODS
from memeagent.learning.adapt import adapt, read_splits
from memeagent.learning.plan import Plan
from memeagent.learning.recording import Recorder
from memeagent.learning.skills import Explaining
from memeagent.learning.strangers import Strangers
from memeagent.settings import Settings, load_settings
from memeagent.starting_guides import starting_rules
from tooling.library import Library, add_sources
from tooling.tables import read_table
from tracebuilder.runtime.budget import Caps
from tracebuilder.runtime.errors import CallFailed, ReplyError
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import NoAnswer, Trace

PLAIN_PROMPT = "Explain the user's meme. You can search a library of pictures and notes."


def with_experiences(guides: Guides, tools: Sequence[str]) -> Reminders:
    """Return reminders that hold all of Training-Free GRPO's list, which names few tools."""
    experiences = guides.shared.sections.get(grpo.SECTION, ())
    listed = "\n- ".join(["Your experiences:", *experiences]) if experiences else ""
    others = reminders(guides, tools, skip={*starting_rules(), *experiences})
    return Reminders(
        f"{others.after_request}\n{listed}".strip(),
        {tool: f"{text}\n{listed}".strip() for tool, text in others.after_result.items()},
    )


async def _explain_with_experiences(job: Job) -> Trace:
    return await METHODS["agent"](replace(job, remind=with_experiences))


def _skill(method: str = "") -> Explaining:
    explain = _explain_with_experiences if method == GRPO else METHODS["agent"]
    return Explaining(keys.CappedKeysJudge(), explain)


async def _in_our_agent(skill: Explaining, job: Job) -> Trace:
    """Return a rollout. An empty or garbled reply is the agent's own fault, and is scored."""
    try:
        return await skill.rollout(job)
    except ReplyError as error:
        return Trace(steps=error.steps if isinstance(error, NoAnswer) else (), answer="")


async def _in_langchain(job: Job) -> Trace:
    """Return a rollout of a plain agent with our tools. It is reminded, as ours was in learning."""
    recorder = Recorder()
    tools = [tool.model_copy(update={"handle_tool_error": True}) for tool in job.tools()]
    guides = job.guides_for([tool.name for tool in tools])
    applied = apply_guides(guides, map(recorder.watching, tools), PLAIN_PROMPT, remind=True)
    shown = [block for block in job.shown if job.profile.max_pictures or "text" in block]
    agent = make_agent(models.chat(job.agent.settings), *applied)
    answer = await models.ask(agent, [*shown, job.task.content[-1]])
    return Trace(steps=tuple(recorder.steps), answer=answer)


async def _strangers_named(skill: Explaining, meme: Meme, job: Job) -> Scored:
    traces: list[Trace] = []

    async def rollout(job: Job) -> Trace:
        traces.append(await _in_our_agent(skill, job))
        return traces[-1]

    guard, example = Strangers({meme.id: job}, rollout), skill.example(meme, job)
    if not await guard.fits(example):
        return {"case": 0, "stranger": 0}, {}
    if (named := await guard.names_stranger(example, job.guides)) is None:
        raise CallFailed("The agent could not be reached.")
    return {"case": 1, "stranger": named}, traces[-1].model_dump(mode="json")


@dataclass(frozen=True)
class Villagers:
    data: Path
    libraries: Path
    """Where each set's library is built, on its first use."""
    search_first: bool = True

    name = "villagers"
    full_marks = FULL_MARKS
    for_more_room = "Try --no-search-first, or a weaker agent."

    @property
    def label(self) -> str:
        return self.name if self.search_first else f"{self.name}-no-search-first"

    @cached_property
    def start(self) -> Guides:
        return load_guides()

    def _memes(self, trial: Trial) -> dict[str, Meme]:
        return {meme.id: meme for meme in _skill().read(trial.file(self.data), ())}

    def ids(self, trial: Trial) -> list[str]:
        return list(self._memes(trial))

    def _entries(self, dataset: str) -> Path:
        return Trial(dataset, "library/entries").file(self.data)

    async def _settings(self, dataset: str, **more: Any) -> Settings:
        folder, draft = self.libraries / dataset, self.libraries / f"{dataset}.draft"

        def build() -> None:
            with Library(draft, create=True) as library:
                add_sources(library, [str(self._entries(dataset))])
            draft.rename(folder)

        if not folder.exists():
            await asyncio.to_thread(build)
        return load_settings(
            library=folder, search_first=self.search_first, judge_model="keys", **more
        )

    async def learn(self, run: Run, held_out: int, out: Path) -> dict[str, Any]:
        skill, temperature = _skill(run.learner.method), run.learner.temperature
        train, held = (Trial(self.name, split).file(self.data) for split in ("adapt", "validation"))
        splits = read_splits(skill, train, held, (), None)
        splits = replace(splits, validation=splits.validation[:held_out])
        is_ours = run.learner.method == Options().method
        plan = Plan(out, Options(pass_mark=FULL_MARKS, race=is_ours, **run.options), run, Caps())
        settings = await self._settings(self.name, temperature=temperature, **run.teacher)
        return (await adapt(settings, plan, skill, splits, self.start)).summary

    @asynccontextmanager
    async def scoring(self, trial: Trial, arm: str, guides: Guides) -> AsyncIterator[Score]:
        memes, skill, meter = self._memes(trial), _skill(arm), Meter()
        entries = [row.fields for row in read_table(self._entries(trial.dataset), known=["title"])]
        names = [entry["title"] for entry in entries if entry.get("kind") == "character"]

        async def work(meme: Meme, job: Job) -> Scored:
            if trial.way == STRANGERS:
                return await _strangers_named(skill, meme, job)
            if trial.way == LANGCHAIN:
                trace = await _in_langchain(job)
            else:
                trace = await _in_our_agent(skill, job)
            return keys.scores(meme, trace, names), trace.model_dump(mode="json")

        async with open_agent(await self._settings(trial.dataset, temperature=0), guides) as agent:
            given = input_maker(agent, withhold_answers=True)
            yield lambda id: work_on(agent, given(memes[id]), meter, partial(work, memes[id]))
