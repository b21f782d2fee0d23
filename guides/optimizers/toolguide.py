"""The MemeMind loop: roll out, judge, build traces, curate, screen, gate."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence

from guides.format import Guides, guide_of, tool_of, with_guide
from guides.optimizers import editing
from guides.optimizers.curator import Case, Curator, case_pictures
from guides.run.estimate import Calls, Workload
from guides.run.gate import BOUNDS, FEWEST_TO_TEST, Decision
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch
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
            if (candidate := await _curate_epoch(harness, epoch)) != harness.best:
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


async def _curate_epoch(harness: Harness, epoch: Epoch) -> Guides:
    """The guides are edited from one batch while later groups still run."""
    tools = [tool["name"] for tool in harness.tool_definitions if harness.options.tool_guides]
    guides: list[str | None] = [*tools, None]
    inbox: asyncio.Queue[Batch | None] = asyncio.Queue()
    candidate = harness.best
    size = harness.options.batch_size or BATCH_SIZE
    # A logged rollout has nothing to say about the guides of later epochs.
    logged = harness.learner.logged if epoch.number > 1 else ()
    examples = [example for example in harness.examples if example.id not in logged]

    async def feed() -> None:
        batch: list[tuple[Example, Group]] = []
        running = in_order(
            lambda example: _group(harness, example),
            examples,
            limit=2 * harness.concurrency,
        )
        async with running as groups:
            async for example, group in groups:
                harness.record(epoch, group)
                batch.append((example, group))
                if len(batch) == size or example is examples[-1]:
                    inbox.put_nowait(batch)
                    batch = []
        inbox.put_nowait(None)

    steps, finished = len(guides) * -(-len(examples) // size), 0

    async def edit_guide(seen: Guides, tool: str | None, batch: Batch, number: int) -> None:
        nonlocal candidate, finished
        with scope(f"curator of {tool or 'the shared guide'}, batch {number}"):
            edit = await _edit(harness, seen, tool, batch, number)
        if edit:
            epoch.edits.append(edit)
            epoch.edits.sort(key=lambda edit: (edit.batch, edit.guide))
        if edit and edit.fate == "pending":
            candidate = with_guide(candidate, tool, editing.apply(guide_of(seen, tool), edit))
        finished += 1
        harness.progress(f"Epoch {epoch.number}: edits", finished, steps)

    async def edit_guides() -> None:
        number = 0
        while batch := await inbox.get():
            number += 1
            # Reminders from several guides are read as one list, so each must fit those before it.
            in_turn = harness.learner.agent_reminded()
            for together in [[tool] for tool in guides] if in_turn else [guides]:
                await gather([edit_guide(candidate, tool, batch, number) for tool in together])

    await gather([feed(), edit_guides()])
    return candidate


async def _group(harness: Harness, example: Example) -> tuple[Example, Group]:
    options, learner, build = harness.options, harness.learner, None
    with scope(example.id, example=example.id):
        if logged := learner.logged.get(example.id):
            attempts: tuple[Attempt, ...] = (logged,)
        else:
            attempts = await harness.attempts(example, harness.best, early_stop=options.early_stop)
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


async def _edit(
    harness: Harness, guides: Guides, tool: str | None, batch: Batch, number: int
) -> Edit | None:
    """Screen each edit as it is made, so that later edits never build on a leak."""
    options, learner = harness.options, harness.learner
    cases = [Case.of(example, group, options, tool) for example, group in batch]
    if not (cases := [case for case in cases if case.traces]):
        return None
    traces = [a.trace for _, group in batch for a in group.attempts if a.trace and a.verdict]
    curator = Curator(
        learner.curator_model,
        learner.purpose,
        harness.tool_definitions,
        harness.best,
        agent_sees=learner.agent_sees(),
        agent_reminded=learner.agent_reminded(),
        agent_model=learner.agent_model,
        learned={edit.new for edit in harness.history.edits if edit.fate == "kept"},
        lost=[edit for edit in harness.history.edits if edit.fate == "gate"],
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
