"""What every learning method runs on: the same agent, tools, judge, budget and records."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from guides.format import Guides, to_files
from guides.run.estimate import Calls, Workload
from guides.run.gate import FEWEST_TO_TEST, Decision
from guides.run.history import Epoch, History, Options
from guides.run.leaks import KnownAnswers, Screen
from guides.run.validation import Validator
from tracebuilder.groups import Attempt, Group, roll_out
from tracebuilder.runtime.chat import MAX_PICTURES
from tracebuilder.runtime.concurrency import Progress
from tracebuilder.runtime.errors import CallFailed, Refusal, RoleFailed
from tracebuilder.runtime.journal import Journal, current_scope, scope
from tracebuilder.runtime.meter import Meter
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Example, Judge, Task, Trace
from tracebuilder.verifier import Verifier

Rollout = Callable[[Task, Guides, Toolbox], Awaitable[Trace]]
"""Runs the agent once. It is given the task and never the example, so it has no reference."""


FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class Learner:
    """The agent to be taught, and those who teach it."""

    purpose: str
    """What the agent is for, in a sentence."""
    rollout: Rollout
    tools: Callable[[Task], Sequence[BaseTool]]
    judge: Judge
    verifier: Verifier
    builder_model: BaseChatModel
    curator_model: BaseChatModel
    agent_model: str = ""
    """Its name, for the curator to know whom it writes for."""
    vocabulary: str = ""
    """Terms of the trade, which the leak screen must not take for names."""
    builder_tools: Callable[[Task], Sequence[BaseTool]] | None = None
    """The agent's tools again, for when they ask a model and that should be the builder's."""
    agent_sees: Callable[[], bool] = lambda: True
    """Asked each time, because a server may refuse pictures only once the run has begun."""
    agent_reminded: Callable[[], bool] = lambda: False
    """Whether it is given `guides.reminders`, which also may turn out only during the run."""
    greedy: bool = False
    """Whether a second rollout would be the first again, so that the gate gains nothing by it."""
    builder_pictures: int = MAX_PICTURES
    """The most in one request."""
    curator_pictures: int = MAX_PICTURES
    logged: Mapping[str, Attempt] = field(default_factory=dict)
    """By example, a judged rollout that was made elsewhere. Such an example is not rolled out."""


@dataclass
class Harness:
    learner: Learner
    examples: Sequence[Example]
    validation: Sequence[Example]
    best: Guides
    history: History
    meter: Meter
    concurrency: int
    progress: Progress
    checkpoint: Callable[[], None]
    _streaks: dict[str, list[str]] = field(default_factory=dict)

    @property
    def options(self) -> Options:
        return self.history.options

    @property
    def journal(self) -> Journal:
        assert self.meter.journal
        return self.meter.journal

    @cached_property
    def tool_definitions(self) -> list[dict[str, Any]]:
        """Every tool that any example is offered."""
        tools = {t.name: t for e in self.examples for t in self.learner.tools(e.task)}
        return [definition["function"] for definition in Toolbox([*tools.values()]).definitions]

    @cached_property
    def screen(self) -> Screen:
        general = [self.learner.purpose, self.learner.vocabulary, *self.history.start.values()]
        general += [f"{t['name']} {t.get('description', '')}" for t in self.tool_definitions]
        known = KnownAnswers([*self.examples, *self.validation], "\n".join(general))
        return Screen(known, self.learner.curator_model)

    @cached_property
    def validator(self) -> Validator:
        return Validator(
            self.attempt,
            self.validation,
            self.history,
            self.concurrency,
            self.progress,
            lambda: self.repeats_passes and self.runs_ahead(),
        )

    @property
    def repeats_passes(self) -> bool:
        """Whether the gate can find a result close, and learn more from another pass."""
        testable = self.options.noise_margin and len(self.validation) >= FEWEST_TO_TEST
        return testable and self.options.sequential_gate and not self.learner.greedy

    @property
    def fills_slots(self) -> bool:
        """Under a cap, work that can wait or be dropped would take the place of other work."""
        return self.concurrency > 1 and not self.meter.budget.is_capped

    def runs_ahead(self) -> bool:
        return self.fills_slots and self.meter.slots.used

    def toolbox(self, example: Example) -> Toolbox:
        return Toolbox(self.learner.tools(example.task), self.meter)

    def builder_toolbox(self, example: Example) -> Toolbox:
        tools = self.learner.builder_tools or self.learner.tools
        return Toolbox(tools(example.task), self.meter)

    async def attempt(self, example: Example, guides: Guides, number: int) -> Attempt:
        trace = None
        with scope(f"rollout {number}"):
            try:
                trace = await self.learner.rollout(example.task, guides, self.toolbox(example))
                return Attempt(trace=trace, verdict=await self.learner.judge(example, trace.answer))
            except CallFailed as error:
                return Attempt(trace=trace, failure=error.note)

    async def attempts(
        self, example: Example, guides: Guides, *, early_stop: bool, ahead: bool = False
    ) -> tuple[Attempt, ...]:
        """With `ahead`, a group that keeps failing starts rollouts before their turn."""
        return await roll_out(
            lambda number: self.attempt(example, guides, number),
            size=self.options.group_size,
            pass_mark=self.options.pass_mark,
            early_stop=early_stop,
            ahead=lambda: ahead and self.runs_ahead(),
        )

    def record(self, epoch: Epoch, group: Group) -> None:
        """Note a finished group. Call it in data order, from the epoch's scope."""
        epoch.groups.append(group)
        self.progress(f"Epoch {epoch.number}: groups", len(epoch.groups), len(self.examples))
        here = f"{current_scope().path}{group.example}/"
        scored = any(attempt.verdict for attempt in group.attempts)
        self.watch("The agent or the judge", here, None if scored else group.attempts[-1].failure)
        if group.build:
            self.watch("TraceBuilder or the verifier", f"{here}tracebuilder/", group.build.failure)

    def watch(self, who: str, where: str, failure: str | None) -> None:
        """Stop the run when a role keeps failing, and let a later run try those calls again."""
        streak = self._streaks.setdefault(who, [])
        if failure is None:
            streak.clear()
        elif not failure.startswith(Refusal.kind):  # A refusal is about the example, not the role.
            streak.append(where)
        if len(streak) >= FAILURES_IN_A_ROW:
            self.journal.forget(streak)
            raise RoleFailed(f"{who} failed {len(streak)} times in a row. The last was {failure}")

    @contextmanager
    def epoch(self, number: int) -> Iterator[Epoch]:
        """Record one epoch. At its end, `best` is saved."""
        self.history.epochs.append(epoch := Epoch(number=number))
        self.progress(f"Epoch {number}: groups", 0, len(self.examples))
        with scope(f"epoch {number}"):
            yield epoch
        epoch.guides = to_files(self.best)
        self.checkpoint()

    async def gate(
        self, epoch: Epoch, candidate: Guides, *, noise_margin: bool = True, sequential: bool = True
    ) -> Decision:
        """Compare a candidate with the best guides so far, again and again while it is close."""
        if not self.validation:
            epoch.decision = Decision(keep=True, reason="no validation to gate on", pairs=0)
            return epoch.decision
        sequential &= self.repeats_passes
        epoch.decision = await self.validator.compare(
            epoch, self.best, candidate, noise_margin=noise_margin, sequential=sequential
        )
        return epoch.decision


class Optimizer(Protocol):
    async def learn(self, harness: Harness) -> None:
        """Run the epochs, and leave the guides to ship in `harness.best`."""

    def calls(self, workload: Workload) -> Calls:
        """What that would take, for `--dry-run`."""
