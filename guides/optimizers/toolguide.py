"""The default loop: diagnose failures, build what is missing, race wordings, and gate."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from guides.format import Guides, from_files
from guides.optimizers import paper
from guides.optimizers.failures import Case, run_batch
from guides.optimizers.lessons import CASES_SHOWN, LeftOver, Lesson, write_lesson
from guides.optimizers.race import FAILURES_IN_FINAL, FAILURES_IN_HEAT, Entrant, Race, most_rollouts
from guides.optimizers.rollouts import Rollouts
from guides.run.effort import BUILD, EFFORTS, Effort
from guides.run.estimate import Calls, Workload
from guides.run.gate import FEWEST_TO_TEST
from guides.run.guard import GuardCases
from guides.run.harness import Harness
from guides.run.history import Epoch, Options
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example

_NOTHING_FAILS = (
    "The agent passes every example that was tried. To learn more, give harder examples, "
    "or start afresh with a higher pass mark."
)
_ENOUGH_FAILURES = 3
"""Further batches are rolled out until there are so many, so that a lesson is not one case's."""


async def learn(harness: Harness) -> None:
    if not harness.options.race:
        return await paper.learn(harness)
    run = _Run(harness)
    for number in harness.epochs_left:
        if not harness.history.ended:
            with harness.epoch(number) as epoch:
                await run.epoch(epoch)
    return None


def _race_cost(options: Options, effort: Effort) -> int:
    """Return the rollouts that one race takes, about, beside those that become groups."""
    return effort.wordings * FAILURES_IN_HEAT + 2 * FAILURES_IN_FINAL + options.groups_in_batch


@dataclass
class _Run:
    """What lasts from one epoch to the next."""

    harness: Harness
    passes: dict[str, Case] = field(default_factory=dict)
    """The examples that the agent has passed. They are rolled out again only as checks."""
    losses: int = 0
    """The lessons in a row that were not kept."""
    left_over: LeftOver = field(default_factory=LeftOver)

    def __post_init__(self) -> None:
        harness = self.harness
        self.examples = list(harness.examples)
        # The effort may end the run part of the way through data that is sorted by kind.
        if len(self.examples) > harness.options.groups_in_batch:
            random.Random(harness.options.seed).shuffle(self.examples)
        self.race_guard = self._guard_cases(self.examples)
        self.gate_guard = self._guard_cases(harness.validation)

    def _guard_cases(self, examples: Sequence[Example]) -> GuardCases | None:
        harness, start = self.harness, from_files(self.harness.history.start)
        guard = harness.teachers.guard
        return GuardCases(guard, examples, harness.effort.guard_cases, start) if guard else None

    async def epoch(self, epoch: Epoch) -> None:
        harness, size = self.harness, self.harness.options.groups_in_batch
        # Logged examples serve only in the first epoch, since they cannot be run under new guides.
        waiting = [
            example
            for example in self.examples
            if example.id not in self.passes
            if epoch.number == 1 or harness.can_roll_out(example)
        ]
        rollouts, candidate, number = Rollouts(harness, epoch), harness.best, 0
        # What `passes` and `losses` become if the gate keeps none of the epoch's lessons.
        passes, losses = self.passes, self.losses
        while waiting and not harness.history.ended:
            cases: list[Case] = []
            if not self._affords(waiting):  # Any logs are still read, since they cost no rollout.
                waiting = [one for one in waiting if not harness.can_roll_out(one)] or waiting
            while waiting and len(_failures(cases)) < _ENOUGH_FAILURES and self._affords(waiting):
                cases += await run_batch(rollouts, waiting[:size], candidate)
                del waiting[:size]
            passed = {c.example.id: c for c in cases if c.success and not c.failure}
            self.passes = self.passes | passed
            if candidate == harness.best:
                passes = self.passes
            if _failures(cases):
                number += 1
                unseen = waiting[:size]
                lesson, winner = await self._lesson(rollouts, candidate, cases, unseen, number)
                candidate = winner.guides if winner else candidate
                self.losses = 0 if winner else self.losses + (not lesson.failed)
                losses += not lesson.failed
                epoch.raced = dict(sorted(epoch.raced.items()))
            self._end_if_spent(waiting)
        if candidate != harness.best and not await self._gate(epoch, candidate):
            self.passes, self.losses = passes, losses
        left = [e for e in self.examples if e.id not in self.passes and harness.can_roll_out(e)]
        if not number and not any(group.unscored for group in epoch.groups):
            self._end(_NOTHING_FAILS)
        elif not left:
            self._end("No example is left to learn from.")
        elif len(left) == 1 and self.losses and not harness.options.every_epoch:
            self._end("Only one example still fails, and its lesson was not kept.")
        elif epoch.number < harness.options.epochs:
            self._end_if_spent(left)

    def _affords(self, waiting: Sequence[Example]) -> bool:
        """Return whether the effort allows a further batch, and a race after it."""
        harness, options = self.harness, self.harness.options
        spent = sum(epoch.spent for epoch in harness.history.epochs)
        batch = [*filter(harness.can_roll_out, waiting[: options.groups_in_batch])]
        if options.every_epoch or not spent or not batch:
            return True
        effort, size = harness.effort, 1 if harness.agent.is_greedy else options.group_size
        # The last final may have made the first rollout of each of these groups.
        epoch = harness.history.epochs[-1]
        raced = {key.rsplit("/", 2)[0] for key in epoch.raced} - {g.example for g in epoch.groups}
        groups = sum(size - (example.id in raced) for example in batch)
        builds = BUILD * effort.builds * options.tracebuilder
        guard = self.race_guard.most_rollouts if self.race_guard else 0
        race = most_rollouts(effort.wordings, options.groups_in_batch)
        return spent + groups + builds + race + guard <= effort.rollouts

    def _end_if_spent(self, waiting: Sequence[Example]) -> None:
        # Logs cost no rollout, and those that are still unread may hold other lessons.
        if not waiting or not all(map(self.harness.can_roll_out, waiting)):
            return
        if self.losses >= self.harness.effort.patience:
            self._end(f"It had ceased to gain: {self.losses} lessons in a row were not kept.")
        elif not self._affords(waiting):
            self._end(f"The effort, {self.harness.options.effort}, was spent.")

    def _end(self, reason: str) -> None:
        self.harness.history.ended = self.harness.history.ended or reason

    async def _lesson(
        self,
        rollouts: Rollouts,
        guides: Guides,
        cases: Sequence[Case],
        unseen: Sequence[Example],
        number: int,
    ) -> tuple[Lesson, Entrant | None]:
        """Have the curator word a lesson in several ways. Return it, and the wording that wins."""
        harness, epoch = self.harness, rollouts.epoch
        harness.progress(stage := f"Epoch {epoch.number}: lesson {number}", 0, 2)
        with scope(f"curator, batch {number}"):
            lesson = await write_lesson(harness, guides, cases, self.left_over, number)
        epoch.edits += lesson.edits
        harness.progress(stage, 1, 2)
        winner = await self._race(rollouts, guides, lesson, unseen, number)
        self.left_over = LeftOver.of(lesson, winner)
        harness.progress(stage, 2, 2)
        return lesson, winner

    async def _race(
        self,
        rollouts: Rollouts,
        guides: Guides,
        lesson: Lesson,
        unseen: Sequence[Example],
        number: int,
    ) -> Entrant | None:
        can_run = self.harness.can_roll_out
        failures = [case for case in lesson.cases if can_run(case.example)]
        passes = [case for case in self.passes.values() if can_run(case.example)]
        if not lesson.entrants:
            return None
        if not failures:  # They are all logs, so only the gate can try the lesson.
            for entrant in lesson.entrants[1:]:
                entrant.lose("logs cannot be raced, so the first wording was taken")
            return lesson.entrants[0]
        race = Race(rollouts, guides, failures, passes, [*filter(can_run, unseen)], number)
        if (winner := await race.winner(lesson.entrants)) and (guard := self.race_guard):
            before, objection = guard.rollouts, await guard.objection(winner.guides)
            rollouts.epoch.spent += guard.rollouts - before
            if objection:
                winner.edit.fate, winner.edit.detail = "strangers", objection
                return None
        return winner

    async def _gate(self, epoch: Epoch, candidate: Guides) -> bool:
        harness = self.harness
        decision = await harness.gate(
            epoch,
            candidate,
            noise_margin=harness.options.noise_margin,
            most_passes=harness.effort.gate_passes,
        )
        if (
            decision.keep
            and self.gate_guard
            and (why := await self.gate_guard.objection(candidate))
        ):
            reason = f"{decision.reason}, but {why}"
            decision = epoch.decision = decision.model_copy(
                update={"keep": False, "reason": reason}
            )
        if decision.keep:
            harness.best = candidate
        epoch.settle("kept" if decision.keep else "gate")
        return decision.keep


def _failures(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if case.failure]


def calls(work: Workload) -> Calls:
    options = work.options
    if not options.race:
        return paper.calls(work)
    effort, batch = EFFORTS[options.effort], min(work.examples, options.groups_in_batch)
    groups = batch * work.group_size(early_stop=options.early_stop)
    builds = min(effort.builds, batch) if options.tracebuilder else 0
    each = groups + _race_cost(options, effort) + BUILD * builds
    lessons = options.epochs * work.examples / batch
    if not options.every_epoch:
        last = batch * options.group_size + BUILD * builds + most_rollouts(effort.wordings, batch)
        lessons = min(lessons, 1 + max(0, effort.rollouts - last) // each)
    gates = min(options.epochs, math.ceil(lessons * batch / work.examples))
    repeated = options.sequential_gate and work.validation >= FEWEST_TO_TEST
    most = effort.gate_passes if repeated else 1
    passes = most if work.worst else math.sqrt(most)  # As `benchmarks/gate.py` finds, about.
    rollouts = lessons * (each - (BUILD - 1) * builds) + (gates + 1) * work.validation * passes
    return [
        *work.calls_for(rollouts),
        *work.builds(lessons * builds),
        ("curator", lessons * batch * work.failure_rate, 2500),
        ("curator", lessons, 3000 + CASES_SHOWN * 1400),
        ("curator", 2 * lessons * effort.wordings, 1200),
    ]
