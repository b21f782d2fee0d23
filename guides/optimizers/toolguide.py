"""The MemeMind loop: roll out, judge, build traces, curate, screen, gate."""

import math

from guides.format import guide_of, tool_of, with_guide
from guides.optimizers import editing
from guides.optimizers.curation import BATCH_SIZE, Curation
from guides.run.estimate import Calls, Workload
from guides.run.gate import BOUNDS, FEWEST_TO_TEST, Decision
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch
from tracebuilder.runtime.journal import scope


async def learn(harness: Harness) -> None:
    for number in harness.epochs_left:
        with harness.epoch(number) as epoch:
            await _epoch(harness, epoch)


async def _epoch(harness: Harness, epoch: Epoch) -> None:
    curation = Curation(harness, epoch, harness.best)
    await (curation.with_trials() if harness.options.trials else curation.without_trials())
    if (candidate := curation.candidate) != harness.best:
        decision = await harness.gate(epoch, candidate, noise_margin=harness.options.noise_margin)
        if decision.keep:
            harness.best = candidate
            epoch.settle("kept")
        elif decision.harmful and harness.options.sequential_gate:
            await _salvage(harness, epoch, decision)
    epoch.settle("gate")


async def _salvage(harness: Harness, epoch: Epoch, lost: Decision) -> None:
    """Gate each half of the edits alone, since one that does harm may hide others that help."""
    halves = _halves([edit for edit in epoch.edits if edit.fate == "pending"])
    for number, (name, edits) in enumerate(halves, 1):
        candidate = harness.best
        for edit in edits:
            tool = tool_of(edit.guide)
            candidate = with_guide(candidate, tool, editing.apply(guide_of(candidate, tool), edit))
        half = Epoch(number=epoch.number)  # It only receives the gate's passes.
        with scope(f"half {number}"):
            decision = await harness.gate(half, candidate)
        decision = decision.model_copy(update={"reason": f"{name} alone, {decision.reason}"})
        if not decision.keep:
            epoch.other_decisions.append(decision)
            epoch.other_passes += [half.validation, *half.repeats]
            continue
        epoch.other_decisions.append(lost)
        epoch.other_passes += [epoch.validation, *epoch.repeats]
        epoch.validation, epoch.repeats, epoch.decision = half.validation, half.repeats, decision
        harness.best = candidate
        for edit in edits:
            edit.fate = "kept"
        return


def _halves(edits: list[Edit]) -> list[tuple[str, list[Edit]]]:
    """Split edits by guide, or within one guide by time. No half needs an edit of the other."""
    if len(files := sorted({edit.guide for edit in edits})) > 1:
        halves = files[: len(files) // 2], files[len(files) // 2 :]
        return [(", ".join(half), [e for e in edits if e.guide in half]) for half in halves]
    early, late = edits[: len(edits) // 2], edits[len(edits) // 2 :]
    if not early:
        return []
    builds_on = {edit.new for edit in early} & {rule for edit in late for rule in edit.old}
    if builds_on:
        return [("the earlier edits", early)]
    return [("the earlier edits", early), ("the later edits", late)]


def calls(work: Workload) -> Calls:
    options = work.options
    builds = work.groups * work.failure_rate**options.group_size if options.tracebuilder else 0
    drafts = 3 if work.worst else 2
    batch = min(work.examples, options.batch_size or BATCH_SIZE)
    batches = options.epochs * math.ceil(work.examples / batch)
    edits = batches * (1 + work.tools if options.tool_guides else 1)
    last_trials = options.epochs * batch if options.trials and work.examples > batch else 0
    repeated = options.sequential_gate and work.validation >= FEWEST_TO_TEST
    # At worst a candidate and both its halves are tried to the end.
    passes = (3 * len(BOUNDS) if work.worst else 2) if repeated else 1
    return [
        *work.rollouts(work.group_size(early_stop=options.early_stop), passes, last_trials),
        ("builder", builds * (1 + work.rounds + 2 * drafts), work.prompt),
        ("judge", builds * drafts, 1000),
        ("verifier", builds * drafts, work.prompt),
        ("curator", edits, 1500 + batch * 1400),
        ("curator", edits, 400 + batch * 150),
    ]
