"""The loop as published: roll out, build where all fail, edit each guide, screen, and gate."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from guides.format import Guides
from guides.optimizers import editing
from guides.optimizers.curator import Case, Curator, case_pictures
from guides.run.estimate import Calls, Workload
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch
from tracebuilder.groups import Group, all_failed
from tracebuilder.runtime.concurrency import gather, in_order
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.traces import Example

Batch = Sequence[tuple[Example, Group]]


async def learn(harness: Harness) -> None:
    for number in harness.epochs_left:
        with harness.epoch(number) as epoch:
            curation = _Curation(harness, epoch, harness.best)
            await gather([curation.roll_out(), curation.curate()])
            if (candidate := curation.candidate) != harness.best:
                margin = harness.options.noise_margin
                if (await harness.gate(epoch, candidate, noise_margin=margin)).keep:
                    harness.best = candidate
                    epoch.settle("kept")
            epoch.settle("gate")


@dataclass
class _Curation:
    """One epoch. Every group runs under the best guides, while earlier batches are curated."""

    harness: Harness
    epoch: Epoch
    candidate: Guides
    """The best guides with the epoch's edits so far."""
    finished: int = 0

    def __post_init__(self) -> None:
        harness, options = self.harness, self.harness.options
        tools = [tool["name"] for tool in harness.tool_definitions if options.tool_guides]
        # Each tool stands for its guide, and None for the shared guide.
        self.edited: list[str | None] = [*tools, None]
        # Logged examples serve only in the first epoch, since they cannot be run under new guides.
        self.examples = [
            one for one in harness.examples if self.epoch.number == 1 or harness.can_roll_out(one)
        ]
        self.batches: asyncio.Queue[Batch | None] = asyncio.Queue()

    async def roll_out(self) -> None:
        harness, batch = self.harness, []
        async with in_order(self._group, self.examples, limit=2 * harness.concurrency) as groups:
            async for example, group in groups:
                harness.record(self.epoch, group)
                batch.append((example, group))
                if len(batch) == harness.options.groups_in_batch or example is self.examples[-1]:
                    self.batches.put_nowait(batch)
                    batch = []
        self.batches.put_nowait(None)

    async def curate(self) -> None:
        number = 0
        while batch := await self.batches.get():
            number, seen = number + 1, self.candidate
            await gather(self._edit(tool, seen, batch, number) for tool in self.edited)

    async def _group(self, example: Example) -> tuple[Example, Group]:
        """Roll out an example's group, and build a trace if all of it fails."""
        harness, options, build = self.harness, self.harness.options, None
        with scope(example.id, example=example.id):
            attempts = (
                (harness.logged[example.id],)
                if example.id in harness.logged
                else await harness.attempts(example, harness.best, early_stop=options.early_stop)
            )
            wanted = options.tracebuilder and all_failed(attempts, options.pass_mark)
            if wanted and harness.teachers.builder_tools(example.task):
                build = await harness.build(example)
        return example, Group(example=example.id, attempts=attempts, build=build)

    async def _edit(self, tool: str | None, seen: Guides, batch: Batch, number: int) -> None:
        with scope(f"curator of {tool or 'the shared guide'}, batch {number}"):
            edit = await _screened_edit(self.harness, tool, seen, batch, number)
        if edit:
            self.epoch.edits.append(edit)
            self.epoch.edits.sort(key=lambda edit: (edit.batch, edit.guide))
        if edit and edit.fate == "pending":
            self.candidate = editing.edited(self.candidate, edit)
        self.finished += 1
        batches = math.ceil(len(self.examples) / self.harness.options.groups_in_batch)
        stage = f"Epoch {self.epoch.number}: edits"
        self.harness.progress(stage, self.finished, len(self.edited) * batches)


async def _screened_edit(
    harness: Harness, tool: str | None, guides: Guides, batch: Batch, number: int
) -> Edit | None:
    """Return an edit to one of `guides`. It is screened at once, so that none builds on a leak."""
    options, model = harness.options, harness.teachers.curator
    cases = [Case.of(example, group, options, tool) for example, group in batch]
    if not (cases := [case for case in cases if case.traces]):
        return None
    traces = [a.trace for _, group in batch for a in group.attempts if a.trace and a.verdict]
    curator = Curator(
        model,
        harness.agent,
        harness.tool_definitions,
        harness.best,
        portable=harness.portable,
        keep_facts=options.keep_facts,
        learned={edit.new for edit in harness.history.edits if edit.fate in ("kept", "pending")},
        lost=[edit for edit in harness.history.edits if edit.fate == "gate"],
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
            edit.fate, edit.detail = "leak", str(leak)
    return edit


def calls(work: Workload) -> Calls:
    options = work.options
    builds = work.groups * work.failure_rate**options.group_size if options.tracebuilder else 0
    batch = min(work.examples, options.groups_in_batch)
    batches = options.epochs * math.ceil(work.examples / batch)
    edits = batches * (1 + work.tools if options.tool_guides else 1)
    return [
        *work.rollouts(work.group_size(early_stop=options.early_stop)),
        *work.builds(builds),
        ("curator", edits, 1500 + batch * 1400),
        ("curator", edits, 400 + batch * 150),
    ]
