"""What every learning method runs on: the same agent, teachers, budget and records."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from langchain_core.tools import BaseTool

from guides.format import Guides, to_files
from guides.run.attempts import Agent, attempt
from guides.run.effort import EFFORTS, Effort
from guides.run.estimate import Calls, Workload
from guides.run.gate import BOUNDS, FEWEST_TO_TEST, TWO_PASSES, Decision
from guides.run.guard import Guard
from guides.run.history import Epoch, History, Options
from guides.run.leaks import KnownAnswers, Screen
from guides.run.validation import Validator
from tracebuilder.builder import Start, TraceBuilder
from tracebuilder.groups import Attempt, Build, Group, roll_out
from tracebuilder.runtime.chat import Model
from tracebuilder.runtime.concurrency import Progress
from tracebuilder.runtime.errors import Refusal, RoleFailed
from tracebuilder.runtime.journal import Journal, current_scope, scope
from tracebuilder.runtime.limits import room_for_pictures
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.streaks import FAILURES_IN_A_ROW, Streak
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Example, Judge, Task
from tracebuilder.verifier import Verifier


@dataclass(frozen=True)
class Teachers:
    """The roles that teach an agent."""

    judge: Judge
    verifier: Verifier
    builder: Model
    builder_tools: Callable[[Task], Sequence[BaseTool]]
    """The tools that the builder may run for a task. Without any, no trace is built for it."""
    curator: Model
    vocabulary: str = ""
    """Terms of the trade, which the leak screen must not take for names."""
    private_actions: Collection[str] = ()
    """Names of actions that only some agents have. Guides go to any agent, so no rule has one."""
    guard: Guard | None = None


@dataclass
class Harness:
    """One run in progress, as an optimizer uses it."""

    agent: Agent
    teachers: Teachers
    examples: Sequence[Example]
    validation: Sequence[Example]
    logged: Mapping[str, Attempt]
    """Judged rollouts that were made elsewhere, by example. Such an example is not rolled out."""
    best: Guides
    history: History
    meter: Meter
    progress: Progress
    checkpoint: Callable[[], None]
    rollouts_left: Callable[[], float] | None = None
    """How many more rollouts may go on lessons, where something beside the effort limits them."""
    _streaks: dict[str, Streak] = field(
        default_factory=lambda: defaultdict(lambda: Streak(FAILURES_IN_A_ROW))
    )

    @property
    def options(self) -> Options:
        return self.history.options

    @property
    def effort(self) -> Effort:
        effort = EFFORTS[self.options.effort]
        if not self.rollouts_left:
            return effort
        most = sum(epoch.spent for epoch in self.history.epochs) + self.rollouts_left()
        return replace(effort, rollouts=min(effort.rollouts, int(most)))

    @property
    def pictures_for_curator(self) -> int:
        """How many it may be shown. What the agent cannot see would lead to useless rules."""
        sees = self.agent.profile.max_pictures > 0
        return room_for_pictures(self.teachers.curator.profile) if sees else 0

    @property
    def concurrency(self) -> int:
        return self.meter.slots.size

    @property
    def journal(self) -> Journal:
        assert self.meter.journal
        return self.meter.journal

    @property
    def epochs_left(self) -> range:
        """The numbers of the epochs that the history does not have yet."""
        return range(len(self.history.epochs) + 1, self.options.epochs + 1)

    @cached_property
    def tool_definitions(self) -> list[dict[str, Any]]:
        """The definition of every tool that any example is offered."""
        tools = {t.name: t for e in self.examples for t in self.agent.tools(e.task)}
        return [definition["function"] for definition in Toolbox([*tools.values()]).definitions]

    @cached_property
    def screen(self) -> Screen:
        general = [self.agent.purpose, self.teachers.vocabulary, *self.history.start.values()]
        general += [f"{t['name']} {t.get('description', '')}" for t in self.tool_definitions]
        general += [
            name
            for tool in self.tool_definitions
            for name in tool.get("parameters", {}).get("properties", ())
        ]
        known = KnownAnswers([*self.examples, *self.validation], "\n".join(general))
        return Screen(known, self.teachers.curator, self.options.keep_facts)

    @cached_property
    def validator(self) -> Validator:
        return Validator(
            self.attempt, self.validation, self.history, self.concurrency, self.progress
        )

    def portable(self, rule: str) -> str:
        """Return the rule with the name of each private action turned into ordinary words."""
        tools = {tool["name"] for tool in self.tool_definitions}
        for action in set(self.teachers.private_actions) - tools:
            rule = re.sub(f"(?i)`?{re.escape(action)}`?", action.replace("_", " "), rule)
        return rule

    async def attempt(self, example: Example, guides: Guides, number: int) -> Attempt:
        """Roll an example out once and score it. Each `number` gives a separate sample."""
        with scope(f"rollout {number}"):
            return await attempt(self.agent, self.teachers.judge, example, guides)

    async def attempts(
        self, example: Example, guides: Guides, *, early_stop: bool
    ) -> tuple[Attempt, ...]:
        """Make an example's group of rollouts."""
        return await roll_out(
            lambda number: self.attempt(example, guides, number),
            size=self.options.group_size,
            pass_mark=self.options.pass_mark,
            early_stop=early_stop,
        )

    def can_roll_out(self, example: Example) -> bool:
        return example.id not in self.logged

    async def build(self, example: Example, start: Start | None = None) -> Build:
        """Have TraceBuilder reach an example's reference, from scratch or on from a failure."""
        teachers, options = self.teachers, self.options
        builder = TraceBuilder(
            teachers.builder,
            teachers.judge,
            teachers.verifier,
            self.agent.profile,
            pass_mark=options.pass_mark,
            max_rounds=options.max_rounds,
            check_quotes=options.check_quotes,
            check_guesses=options.check_guesses,
        )
        with scope("tracebuilder"):
            toolbox = Toolbox(teachers.builder_tools(example.task), self.meter)
            return await builder.build(example, toolbox, start)

    def record(self, epoch: Epoch, group: Group) -> None:
        """Note a finished group. Call this in the order of the data, from the epoch's scope."""
        epoch.groups.append(group)
        self.progress(f"Epoch {epoch.number}: groups", len(epoch.groups), len(self.examples))
        here = f"{current_scope().path}{group.example}/"
        failures = [one.failure for one in group.attempts]
        self.watch("The agent or the judge", here, failures[-1] if all(failures) else None)
        if group.diagnosis:
            self.watch("The curator's diagnosis", f"{here}diagnosis/", group.diagnosis.failure)
        if group.build:
            self.watch("TraceBuilder or the verifier", f"{here}tracebuilder/", group.build.failure)

    def watch(self, who: str, where: str, failure: str | None) -> None:
        """Note a role's success or failure, and stop the run when it keeps failing.

        `where` is the call's scope. The journal forgets the failed calls, so that a later run tries
        them again.
        """
        streak = self._streaks[who]
        if failure is None:
            streak.clear()
        elif not failure.startswith(Refusal.kind):  # A refusal is about the example, not the role.
            streak.add(key=where)
        if streak.is_too_long:
            self.journal.forget(streak.keys)
            raise RoleFailed(f"{who} failed {streak.limit} times in a row. The last was {failure}")

    @contextmanager
    def epoch(self, number: int) -> Iterator[Epoch]:
        """Record one epoch, and save the best guides at its end."""
        self.history.epochs.append(epoch := Epoch(number=number))
        self.progress(f"Epoch {number}: groups", 0, len(self.examples))
        with scope(f"epoch {number}"):
            yield epoch
        epoch.guides = to_files(self.best)
        self.checkpoint()

    async def gate(
        self, epoch: Epoch, candidate: Guides, *, noise_margin: bool = True, most_passes: int = 4
    ) -> Decision:
        """Compare a candidate with the best guides so far, in further passes while it is close."""
        if not self.validation:
            epoch.decision = Decision(keep=True, reason="no validation to gate on", pairs=0)
            return epoch.decision
        can_test = self.options.noise_margin and len(self.validation) >= FEWEST_TO_TEST
        can_repeat = self.options.sequential_gate and not self.agent.is_greedy
        epoch.decision = await self.validator.compare(
            epoch,
            self.best,
            candidate,
            noise_margin=noise_margin,
            bounds={2: TWO_PASSES, 4: BOUNDS}.get(most_passes) if can_test and can_repeat else None,
        )
        return epoch.decision


class Optimizer(Protocol):
    """A learning method."""

    async def learn(self, harness: Harness) -> None:
        """Run the epochs, and leave the guides to ship in `harness.best`."""

    def calls(self, workload: Workload) -> Calls:
        """Return the calls that learning would take, for `--dry-run`."""
