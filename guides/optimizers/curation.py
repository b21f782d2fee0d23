"""One epoch of rollouts, built traces and screened edits, which ends in a candidate."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from guides.format import Guides, guide_of, with_guide
from guides.optimizers import editing
from guides.optimizers.curator import Case, Curator, ScoreDrop, case_pictures
from guides.optimizers.trials import Trials
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch
from tracebuilder.builder import TraceBuilder
from tracebuilder.groups import Attempt, Group, all_failed
from tracebuilder.runtime.concurrency import gather, in_order
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Example

BATCH_SIZE = 10

Batch = Sequence[tuple[Example, Group]]


@dataclass
class Curation:
    """One epoch's work on the guides. `candidate` holds its edits so far."""

    harness: Harness
    epoch: Epoch
    candidate: Guides
    finished: int = 0
    trials: Trials = field(default_factory=Trials)

    def __post_init__(self) -> None:
        harness, options = self.harness, self.harness.options
        tools = [tool["name"] for tool in harness.tool_definitions if options.tool_guides]
        # Each tool stands for its guide, and None for the shared guide.
        self.edited: list[str | None] = [*tools, None]
        # Logged examples serve only in the first epoch, since they cannot be run under new guides.
        logged = harness.logged if self.epoch.number > 1 else ()
        self.examples = [example for example in harness.examples if example.id not in logged]
        self.size = options.batch_size or BATCH_SIZE

    async def without_trials(self) -> None:
        """Run every group under the best guides, and curate earlier batches meanwhile."""
        inbox: asyncio.Queue[Batch | None] = asyncio.Queue()

        async def feed() -> None:
            await self._roll_out(self.examples, self.harness.best, inbox.put_nowait)
            inbox.put_nowait(None)

        async def curate() -> None:
            number = 0
            while batch := await inbox.get():
                number += 1
                seen, tried = self.candidate, self.harness.best
                await gather(self._edit(tool, seen, tried, batch, number) for tool in self.edited)

        await gather([feed(), curate()])

    async def with_trials(self) -> None:
        """Run each batch under the edits so far, and curate it before the next batch begins.

        Such a run is a trial of those edits. Only a trial shows whether the agent obeys a wording.
        """
        firsts = range(0, len(self.examples), self.size)
        for number, first in enumerate(firsts, 1):
            batch: list[tuple[Example, Group]] = []
            tried = self.candidate
            await self._roll_out(self.examples[first : first + self.size], tried, batch.extend)
            rolled_out = [group for _, group in batch if group.example not in self.harness.logged]
            self._note_trial(number, [group.attempts[0] for group in rolled_out])
            for tool in self.edited:
                await self._edit(tool, self.candidate, tried, batch, number)
        # If no batch ran under an edit, there is no version to choose from, so the gate decides.
        if self.trials.made:
            await self._choose(len(firsts) + 1)

    def _note_trial(self, number: int, attempts: Sequence[Attempt]) -> None:
        if self.candidate != self.harness.best:
            self.trials.add(self.candidate, number, (one.total for one in attempts))

    async def _choose(self, number: int) -> None:
        """Try the last edits too, and go back to an earlier version if that did clearly better."""

        async def attempt(example: Example) -> Attempt:
            with scope(f"last trial of {example.id}", example=example.id):
                return await self.harness.attempt(example, self.candidate, 1)

        if self.candidate not in (self.trials.made[-1].guides, self.harness.best):
            unlogged = [e for e in self.examples if e.id not in self.harness.logged][: self.size]
            attempts = await gather(map(attempt, unlogged))
            self.epoch.last_trial = {e.id: one for e, one in zip(unlogged, attempts, strict=True)}
            self._note_trial(number, attempts)
        if score_drop := self._score_drop():
            self.candidate = score_drop.better.guides
            for edit in score_drop.edits:
                edit.fate, edit.detail = "gate", "an earlier version did better in its trial"

    def _score_drop(self) -> ScoreDrop | None:
        """Return the evidence that an earlier version did clearly better, if there is any."""
        if (better := self.trials.choice()) is None or better is self.trials.made[-1]:
            return None
        since = [e for e in self.epoch.edits if e.fate == "pending" and e.batch >= better.batch]
        return ScoreDrop(better, self.trials.made[-1], since)

    async def _roll_out(
        self, examples: Sequence[Example], guides: Guides, deliver: Callable[[Batch], None]
    ) -> None:
        """Run each example's group under `guides`, and pass each full batch to `deliver`."""
        harness, batch = self.harness, []
        limit = 2 * harness.concurrency

        async def group_of(example: Example) -> tuple[Example, Group]:
            return example, await _group(harness, guides, example)

        async with in_order(group_of, examples, limit=limit) as groups:
            async for example, group in groups:
                harness.record(self.epoch, group)
                batch.append((example, group))
                if len(batch) == self.size or example is examples[-1]:
                    deliver(batch)
                    batch = []

    async def _edit(
        self, tool: str | None, seen: Guides, tried: Guides, batch: Batch, number: int
    ) -> None:
        """Have the curator edit one guide in `seen`, from a batch that ran under `tried`."""
        with scope(f"curator of {tool or 'the shared guide'}, batch {number}"):
            edit = await _screened_edit(
                self.harness, tool, seen, tried, batch, number, self._score_drop()
            )
        if edit:
            self.epoch.edits.append(edit)
            self.epoch.edits.sort(key=lambda edit: (edit.batch, edit.guide))
        if edit and edit.fate == "pending":
            edited = editing.apply(guide_of(seen, tool), edit)
            self.candidate = with_guide(self.candidate, tool, edited)
        self.finished += 1
        steps = len(self.edited) * math.ceil(len(self.examples) / self.size)
        self.harness.progress(f"Epoch {self.epoch.number}: edits", self.finished, steps)


async def _group(harness: Harness, guides: Guides, example: Example) -> Group:
    """Roll out an example's group, and build a trace if all of it fails."""
    options, teachers, build = harness.options, harness.teachers, None
    with scope(example.id, example=example.id):
        if logged := harness.logged.get(example.id):
            attempts: tuple[Attempt, ...] = (logged,)
        else:
            attempts = await harness.attempts(example, guides, early_stop=options.early_stop)
        wanted = options.tracebuilder and all_failed(attempts, options.pass_mark)
        if wanted and (tools := teachers.builder_tools(example.task)):
            builder = TraceBuilder(
                teachers.builder,
                teachers.judge,
                teachers.verifier,
                harness.agent.profile,
                pass_mark=options.pass_mark,
                max_rounds=options.max_rounds,
                check_quotes=options.check_quotes,
                check_guesses=options.check_guesses,
            )
            with scope("tracebuilder"):
                build = await builder.build(example, Toolbox(tools, harness.meter))
    return Group(example=example.id, attempts=attempts, build=build)


async def _screened_edit(
    harness: Harness,
    tool: str | None,
    guides: Guides,
    tried: Guides,
    batch: Batch,
    number: int,
    score_drop: ScoreDrop | None,
) -> Edit | None:
    """Return an edit to one of `guides`, from a batch that ran under `tried`.

    It is screened at once, so that later edits never build on a leak.
    """
    options, model = harness.options, harness.teachers.curator
    cases = [Case.of(example, group, options, tool) for example, group in batch]
    if not (cases := [case for case in cases if case.traces]):
        return None
    traces = [a.trace for _, group in batch for a in group.attempts if a.trace and a.verdict]
    curator = Curator(
        model,
        harness.agent,
        harness.tool_definitions,
        tried,
        portable=harness.portable,
        has_trials=options.trials and len(harness.logged) < len(harness.examples),
        keep_facts=options.keep_facts,
        learned={edit.new for edit in harness.history.edits if edit.fate in ("kept", "pending")},
        lost=[edit for edit in harness.history.edits if edit.fate == "gate"],
        score_drop=score_drop,
        first_calls=Counter(next((s.tool for s in t.steps if s.round), None) for t in traces),
    )
    budget = options.tool_budget if tool else options.shared_budget
    shown = case_pictures(cases, tool, harness.journal, model.profile) if tool else []
    edit = await curator.propose(guides, tool, cases, number, budget, shown)
    harness.watch(
        "The curator", current_scope().path, edit.detail if edit.fate == "failed" else None
    )
    if edit.fate == "pending" and edit.new:
        seen = [case.example for case in cases]
        read = [
            attempt for _, group in batch for attempt in (*group.attempts, group.build) if attempt
        ]
        if leak := await harness.screen.objection(edit.new, seen, read):
            edit.fate, edit.detail = "leak", leak
    return edit
