"""The MemeMind loop: roll out, judge, build traces, curate, screen, gate."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from guides.format import Guides, guide_of, tool_of, with_guide
from guides.optimizers import editing
from guides.optimizers.curator import Case, Curator, Setback, case_pictures
from guides.optimizers.trials import Trials
from guides.run.estimate import Calls, Workload
from guides.run.gate import BOUNDS, FEWEST_TO_TEST, Decision
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch, points
from tracebuilder.builder import TraceBuilder
from tracebuilder.groups import Attempt, Group, all_failed
from tracebuilder.runtime.concurrency import gather, in_order
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.traces import Example

BATCH_SIZE = 10

Batch = Sequence[tuple[Example, Group]]


async def learn(harness: Harness) -> None:
    for number in range(1, harness.options.epochs + 1):
        with harness.epoch(number) as epoch:
            curation = _Curation(harness, epoch, harness.best)
            await (curation.online if harness.learner.agent_reminded() else curation.overlapped)()
            if (candidate := curation.candidate) != harness.best:
                margin = harness.options.noise_margin
                decision = await harness.gate(epoch, candidate, noise_margin=margin)
                if decision.keep:
                    harness.best = candidate
                    epoch.settle("kept")
                elif decision.harmful and harness.options.sequential_gate:
                    await _salvage(harness, epoch, decision)
            epoch.settle("gate")


async def _salvage(harness: Harness, epoch: Epoch, lost: Decision) -> None:
    """A loss beyond noise shows that some edit does harm, and may hide others that help."""
    for number, (name, edits) in enumerate(
        _halves([e for e in epoch.edits if e.fate == "pending"])
    ):
        candidate, trial = harness.best, Epoch(number=epoch.number)
        for edit in edits:
            tool = tool_of(edit.guide)
            candidate = with_guide(candidate, tool, editing.apply(guide_of(candidate, tool), edit))
        with scope(f"half {number + 1}"):
            found = await harness.gate(trial, candidate)
        found = found.model_copy(update={"reason": f"{name} alone, {found.reason}"})
        epoch.other_decisions.append(lost if found.keep else found)
        if found.keep:
            epoch.validation, epoch.repeats, epoch.decision = trial.validation, trial.repeats, found
            harness.best = candidate
            for edit in edits:
                edit.fate = "kept"
            return


def _halves(edits: list[Edit]) -> list[tuple[str, list[Edit]]]:
    """By guide or, within one guide, by time. An edit never goes without one that it builds on."""
    if len(files := sorted({edit.guide for edit in edits})) > 1:
        halves = files[: len(files) // 2], files[len(files) // 2 :]
        return [(", ".join(half), [e for e in edits if e.guide in half]) for half in halves]
    early, late = edits[: len(edits) // 2], edits[len(edits) // 2 :]
    if not early:
        return []
    builds_on = {edit.new for edit in early} & {rule for edit in late for rule in edit.old}
    return [("the earlier edits", early), *[("the later edits", late)] * (not builds_on)]


def calls(work: Workload) -> Calls:
    options = work.options
    builds = work.groups * work.failure_rate**options.group_size * options.tracebuilder
    drafts = 3 if work.worst else 2
    batch = min(work.examples, options.batch_size or BATCH_SIZE)
    batches = options.epochs * math.ceil(work.examples / batch)
    edits = batches * (1 + work.tools * options.tool_guides)
    repeated = options.sequential_gate and work.validation >= FEWEST_TO_TEST
    # At worst a candidate and both its halves are tried to the end.
    passes = (3 * len(BOUNDS) if work.worst else 2) if repeated else 1
    return [
        *work.rollouts(work.group_size(early_stop=options.early_stop), passes),
        ("builder", builds * (1 + work.rounds + 2 * drafts), work.prompt),
        ("judge", builds * drafts, 1000),
        ("verifier", builds * drafts, work.prompt),
        ("curator", edits, 1500 + batch * 1400),
        ("curator", edits, 400 + batch * 150),
    ]


@dataclass
class _Curation:
    """One epoch's way from the best guides to a candidate."""

    harness: Harness
    epoch: Epoch
    candidate: Guides
    finished: int = 0
    trials: Trials = field(default_factory=Trials)

    def __post_init__(self) -> None:
        harness, options = self.harness, self.harness.options
        tools = [tool["name"] for tool in harness.tool_definitions if options.tool_guides]
        self.guides: list[str | None] = [*tools, None]
        # A logged rollout has nothing to say about the guides of later epochs.
        logged = harness.learner.logged if self.epoch.number > 1 else ()
        self.examples = [example for example in harness.examples if example.id not in logged]
        self.size = options.batch_size or BATCH_SIZE

    async def overlapped(self) -> None:
        """Every group runs under the best guides, while earlier batches are being curated."""
        inbox: asyncio.Queue[Batch | None] = asyncio.Queue()

        async def feed() -> None:
            await self._roll_out(self.examples, self.harness.best, inbox.put_nowait)
            inbox.put_nowait(None)

        async def curate() -> None:
            number = 0
            while batch := await inbox.get():
                number += 1
                seen, tried = self.candidate, self.harness.best
                await gather(self._edit(tool, seen, tried, batch, number) for tool in self.guides)

        await gather([feed(), curate()])

    async def online(self) -> None:
        """Each batch runs under the edits so far, and each edit sees those before it.

        Only a trial shows whether a small model obeys a wording, and it hears the rules of
        several guides as one list.
        """
        number = 0
        for number, first in enumerate(range(0, len(self.examples), self.size), 1):
            batch: list[tuple[Example, Group]] = []
            tried = self.candidate
            await self._roll_out(self.examples[first : first + self.size], tried, batch.extend)
            self._note_trial(number, [group.attempts[0] for _, group in batch])
            for tool in self.guides:
                await self._edit(tool, self.candidate, tried, batch, number)
        # With one batch there is one version, and the gate is its trial.
        if number > 1:
            await self._choose(number + 1)

    def _note_trial(self, number: int, attempts: Sequence[Attempt]) -> None:
        if self.candidate != self.harness.best:
            self.trials.add(self.candidate, number, map(points, attempts))

    async def _choose(self, number: int) -> None:
        """Try the last edits too, and go back to an earlier version if that did clearly better."""

        async def attempt(example: Example) -> Attempt:
            with scope(f"last trial of {example.id}", example=example.id):
                return await self.harness.attempt(example, self.candidate, 1)

        if self.trials.made and self.trials.made[-1].guides != self.candidate:
            self._note_trial(number, await gather(map(attempt, self.examples[: self.size])))
        if setback := self._setback():
            self.candidate = setback.better.guides
            for edit in setback.edits:
                edit.fate, edit.detail = "gate", "an earlier version did better in its trial"

    def _setback(self) -> Setback | None:
        if (better := self.trials.choice()) is None or better is self.trials.made[-1]:
            return None
        since = [e for e in self.epoch.edits if e.fate == "pending" and e.batch >= better.batch]
        return Setback(better, self.trials.made[-1], since)

    async def _roll_out(
        self, examples: Sequence[Example], guides: Guides, deliver: Callable[[Batch], None]
    ) -> None:
        harness, batch = self.harness, []
        limit = 2 * harness.concurrency
        async with in_order(partial(_group, harness, guides), examples, limit=limit) as groups:
            async for example, group in groups:
                harness.record(self.epoch, group)
                batch.append((example, group))
                if len(batch) == self.size or example is examples[-1]:
                    deliver(batch)
                    batch = []

    async def _edit(
        self, tool: str | None, seen: Guides, tried: Guides, batch: Batch, number: int
    ) -> None:
        with scope(f"curator of {tool or 'the shared guide'}, batch {number}"):
            edit = await _screened_edit(
                self.harness, tool, seen, tried, batch, number, self._setback()
            )
        if edit:
            self.epoch.edits.append(edit)
            self.epoch.edits.sort(key=lambda edit: (edit.batch, edit.guide))
        if edit and edit.fate == "pending":
            edited = editing.apply(guide_of(seen, tool), edit)
            self.candidate = with_guide(self.candidate, tool, edited)
        self.finished += 1
        steps = len(self.guides) * math.ceil(len(self.examples) / self.size)
        self.harness.progress(f"Epoch {self.epoch.number}: edits", self.finished, steps)


async def _group(harness: Harness, guides: Guides, example: Example) -> tuple[Example, Group]:
    options, learner, build = harness.options, harness.learner, None
    with scope(example.id, example=example.id):
        if logged := learner.logged.get(example.id):
            attempts: tuple[Attempt, ...] = (logged,)
        else:
            attempts = await harness.attempts(example, guides, early_stop=options.early_stop)
        wanted = options.tracebuilder and all_failed(attempts, options.pass_mark)
        if wanted and (toolbox := harness.builder_toolbox(example)).tools:
            builder = TraceBuilder(
                learner.builder_model,
                learner.judge,
                learner.verifier,
                pass_mark=options.pass_mark,
                max_rounds=options.max_rounds,
                check_quotes=options.check_quotes,
                check_guesses=options.check_guesses,
                max_pictures=learner.builder_pictures,
                agent_sees=learner.agent_sees(),
            )
            with scope("tracebuilder"):
                build = await builder.build(example, toolbox)
    return example, Group(example=example.id, attempts=attempts, build=build)


async def _screened_edit(
    harness: Harness,
    tool: str | None,
    guides: Guides,
    tried: Guides,
    batch: Batch,
    number: int,
    setback: Setback | None,
) -> Edit | None:
    """An edit to one of `guides`, from a batch that ran under `tried`.

    It is screened at once, so that later edits never build on a leak.
    """
    options, learner = harness.options, harness.learner
    cases = [Case.of(example, group, options, tool) for example, group in batch]
    if not (cases := [case for case in cases if case.traces]):
        return None
    traces = [a.trace for _, group in batch for a in group.attempts if a.trace and a.verdict]
    curator = Curator(
        learner.curator_model,
        learner.purpose,
        harness.tool_definitions,
        tried,
        agent_sees=learner.agent_sees(),
        agent_reminded=learner.agent_reminded(),
        agent_model=learner.agent_model,
        learned={edit.new for edit in harness.history.edits if edit.fate in ("kept", "pending")},
        lost=[edit for edit in harness.history.edits if edit.fate == "gate"],
        setback=setback,
        first_calls=Counter(trace.steps[0].tool if trace.steps else None for trace in traces),
    )
    budget = options.tool_budget if tool else options.shared_budget
    shown = case_pictures(cases, tool, harness.journal, learner.curator_pictures) if tool else []
    edit = await curator.propose(guides, tool, cases, number, budget, shown)
    harness.watch(
        "The curator", current_scope().path, edit.detail if edit.fate == "failed" else None
    )
    if edit.fate == "pending" and edit.new:
        seen = [case.example for case in cases]
        if leak := await harness.screen.objection(edit.new, seen):
            edit.fate, edit.detail = "leak", leak
    return edit
