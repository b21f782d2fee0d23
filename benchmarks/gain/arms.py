"""The arms of the experiment. Each learner is an optimizer that keeps to an allowance of calls."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.gain import gepa_optimizer
from benchmarks.gain.allowance import Allowance
from guides.optimizers import grpo, toolguide
from guides.optimizers.race import PASSES_IN_HEAT
from guides.run.effort import EFFORTS
from guides.run.estimate import Calls, Workload
from guides.run.harness import Harness
from guides.run.history import Options

START, WRITTEN = "start", "written"
OURS, ABLATION = "ours", "no-tracebuilder"
GEPA, GRPO = "gepa", "tf-grpo"
_DEFAULT = Options()


async def _ours(harness: Harness, allowance: Allowance) -> None:
    """Run the default loop. It is told what is left once its checks are provided for."""
    effort = EFFORTS[harness.options.effort]

    def rollouts_left() -> float:
        # The guard tries a race's winner and the gate's candidate, and the start once for each.
        guard = (3 if allowance.has_guarded else 4) * effort.guard_cases
        gate = len(harness.validation) + (guard if harness.teachers.guard else 0)
        # The loop's estimate of a lesson leaves out the answers from built steps and the second
        # heat. It counts a final's rollouts of the next batch as that batch's, once they are made.
        grouped = {group.example for group in harness.history.groups}
        ahead = allowance.tried.intersection(one.id for one in harness.examples) - grouped
        lesson = effort.builds + 2 * PASSES_IN_HEAT + harness.options.groups_in_batch - len(ahead)
        return allowance.rollouts_left - gate - lesson

    harness.rollouts_left = rollouts_left
    await toolguide.learn(harness)


async def _grpo(harness: Harness, allowance: Allowance) -> None:
    """Run Training-Free GRPO with each batch as an epoch, so that the last can be cut to fit."""
    options, waiting = harness.options, list(harness.examples)
    assert harness.screen  # It has to be made now, to know every example's answer.
    while waiting:
        groups = int((allowance.rollouts_left - len(harness.validation)) / options.group_size)
        if (size := min(groups, options.groups_in_batch)) < 1:
            return
        harness.examples, waiting = waiting[:size], waiting[size:]
        epochs = len(harness.history.epochs) + 1
        harness.history.options = options.model_copy(update={"epochs": epochs})
        await grpo.learn(harness)


@dataclass(frozen=True)
class Learner:
    search: Callable[[Harness, Allowance], Awaitable[None]]
    method: str = _DEFAULT.method
    seed: int = 0
    tracebuilder: bool = True
    group_size: int = EFFORTS[_DEFAULT.effort].group_size
    temperature: float = 0
    """The agent's while it learns. It is always scored at 0."""
    is_gated: bool = True
    """Whether validation decides anything. If not, one item is spent on it."""


def _runs(seed: int) -> dict[str, Learner]:
    return {
        f"{OURS}-{seed}": Learner(_ours, seed=seed),
        f"{ABLATION}-{seed}": Learner(_ours, seed=seed, tracebuilder=False),
    }


LEARNERS = {
    **_runs(1),
    GEPA: Learner(gepa_optimizer.learn, GEPA, group_size=1),
    # It learns from the differences within a group, so it alone samples.
    GRPO: Learner(_grpo, GRPO, group_size=4, temperature=0.7, is_gated=False),
    **_runs(2),
    **_runs(3),
}
"""They are in the order in which they matter, since the time may run out."""


@dataclass
class Run:
    """One learner's run, as an `Optimizer`."""

    learner: Learner
    allowance: Allowance
    batch_size: int
    teacher: dict[str, Any]
    """The settings of the roles that teach."""

    @property
    def options(self) -> dict[str, Any]:
        """Its options, by the names that `Options` and `learn` share."""
        names = ("method", "tracebuilder", "group_size")
        return {n: getattr(self.learner, n) for n in names} | {"batch_size": self.batch_size}

    async def learn(self, harness: Harness) -> None:
        # `learn` takes no seed, so it is set here for both tasks.
        harness.history.options = harness.options.model_copy(update={"seed": self.learner.seed})
        await self.allowance.watch(harness, is_greedy=not self.learner.temperature)
        await self.learner.search(harness, self.allowance)

    def calls(self, workload: Workload) -> Calls:
        return workload.rollouts(self.learner.group_size)
