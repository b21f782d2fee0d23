"""The steps of the experiment on one task. Each does only what the saved results lack."""

import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.gain import models
from benchmarks.gain.allowance import Allowance
from benchmarks.gain.arms import LEARNERS, OURS, START, WRITTEN, Run
from benchmarks.gain.hotpotqa import Hotpot
from benchmarks.gain.results import Results, Sheet
from benchmarks.gain.trials import OTHER_GAMES, STRANGERS, Trial
from benchmarks.gain.villagers import Villagers
from guides.format import Guides, load_guides, to_files
from guides.run.folder import digest
from guides.run.history import Options
from memeagent.models.defaults import default_concurrency
from memeagent.settings import load_settings
from tracebuilder.runtime.concurrency import in_order
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError

CHECK = "check"
_ROOM = 1 / 4
"""The share of the validation items that the start has to fail, for learning to be worth it."""
_WRITTEN_GUIDES = Path(__file__).parent.parent / "written_guides"


@dataclass(frozen=True)
class Sizes:
    limit: int = 80
    guard_cases: int = 24
    rollouts: int = 150
    held_out: int = 24
    batch_size: int = Options().groups_in_batch


@dataclass(frozen=True)
class Experiment:
    task: Hotpot | Villagers
    results: Results
    sizes: Sizes
    learn_only: bool = False

    async def take(self, step: str) -> None:
        if step == CHECK:
            await self._check()
        elif step == START or step in LEARNERS:
            await self._arm(step)
        elif isinstance(self.task, Villagers):
            await (self._arm(step) if step == WRITTEN else self._travel(step))

    async def _arm(self, arm: str) -> None:
        name = self.task.name
        if arm in LEARNERS and not self.results.cost(arm):
            await self._learn(arm)
        if self.learn_only:
            return
        await self._score(arm, Trial(name), self.sizes.limit)
        if isinstance(self.task, Villagers):
            await self._score(arm, Trial(name, way=STRANGERS), self.sizes.guard_cases)

    async def _check(self) -> float:
        """Score the start on validation, and return the calls in one of its rollouts.

        Raises:
            SetupError: It fails too seldom for a learner to show anything.
        """
        trial = Trial(self.task.name, "validation")
        rows = (await self._score(START, trial, self.sizes.held_out)).values()
        failed = [row for row in rows if row["points"] < self.task.full_marks]
        self._say(
            f"the start fails {len(failed)} of {len(rows)} validation items, "
            f"{sum(row['found'] < 1 for row in failed)} of them with evidence not found."
        )
        if len(failed) < _ROOM * len(rows):
            raise SetupError(f"{self.task.label} has too little room. {self.task.for_more_room}")
        return fmean(row["calls"] for row in rows)

    async def _learn(self, arm: str) -> None:
        sizes, learner, teacher = self.sizes, LEARNERS[arm], models.teacher_conditions()
        # It is saved with the conditions, so that every learner gets the same limit.
        plain = self.results.conditions.get("plain calls") or await self._check()
        shared = {name: getattr(sizes, name) for name in ("rollouts", "held_out", "batch_size")}
        self._keep_to(**teacher, **shared, **{"plain calls": plain})
        allowance = Allowance(round(sizes.rollouts * plain), plain)
        self._say(f"{arm} learns, with {allowance.limit} of the agent's calls.")
        run = Run(learner, allowance, sizes.batch_size, models.teacher(f"{self.task.name}-{arm}"))
        out, held_out = self.results.guides(arm), sizes.held_out
        summary = await self.task.learn(run, held_out if learner.is_gated else 1, out)
        cost = {
            "calls": allowance.used,
            "limit": allowance.limit,
            "tokens": summary["usage"]["prompt_tokens"] + summary["usage"]["completion_tokens"],
            "recovered": summary["traces_built"],
            "failed": summary["all_failure_groups"],
        }
        self.results.set_cost(arm, cost)

    async def _travel(self, to: str) -> None:
        """Score the start and the middle default run elsewhere. Of two, the lower is the middle."""
        home = Trial(self.task.name)
        runs = [arm for arm in LEARNERS if arm.startswith(OURS) and self.results.cost(arm)]
        if not runs:
            raise SetupError(f"The step {to} needs learned guides. Take the step {OURS}-1 first.")
        means = {}
        for arm in (START, *runs):
            rows = (await self._score(arm, home, self.sizes.limit)).values()
            means[arm] = fmean(row["points"] for row in rows)
        middle = sorted(runs, key=means.__getitem__)[(len(runs) - 1) // 2]
        trial = Trial(to) if to in OTHER_GAMES else Trial(self.task.name, way=to)
        for arm in (START, middle):
            await self._score(arm, trial, self.sizes.limit)

    async def _score(self, arm: str, trial: Trial, count: int) -> Sheet:
        """Return an arm's scores on the first items, after rolling out those that have none."""
        ids = self.task.ids(trial)[:count]
        if self._guides(arm) == self.task.start:
            # Rolling the same guides out again would show the server's noise as a gain or a loss.
            self.results.copy_sheet(trial.name, START, arm)
        saved = self.results.sheet(arm, trial.name)
        if missing := [id for id in ids if id not in saved]:
            self._keep_to()
            self._say(f"{arm} is scored on {len(missing)} items of {trial.name}.")
            width = default_concurrency(load_settings())
            async with self.task.scoring(trial, arm, self._guides(arm)) as score:

                async def one(id: str) -> str | None:
                    try:
                        self.results.add(arm, trial.name, id, await score(id))
                    except CallFailed as error:
                        return f"{id} ({error.note})"
                    return None

                async with in_order(one, missing, limit=width) as ended:
                    failures = [failure async for failure in ended if failure]
            saved = self.results.sheet(arm, trial.name)
            if failures:
                told = f"{len(failures)} are left unscored until the next run, first {failures[0]}."
                if len(failures) == len(ids):
                    raise RoleFailed(told)
                self._say(told)
        return {id: saved[id] for id in ids if id in saved}

    def _guides(self, arm: str) -> Guides:
        if arm == START:
            return self.task.start
        return load_guides(_WRITTEN_GUIDES if arm == WRITTEN else self.results.guides(arm))

    def _keep_to(self, **more: object) -> None:
        start = {"starting guides": digest(to_files(self.task.start))}
        self.results.keep_to({**models.agent_conditions(), **start, **more})

    def _say(self, text: str) -> None:
        print(f"{self.task.label}: {text}", file=sys.stderr, flush=True)
