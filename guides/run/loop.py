"""One learning run from start to end: open its folder, run an optimizer, keep the best guides."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from guides.format import Guides, from_files, holds_guides, load_guides, to_files
from guides.run.attempts import Agent
from guides.run.folder import (
    EARLIER_HISTORY,
    EXAMPLES,
    FORMAT,
    HISTORY,
    digest,
    earlier_start,
    open_run,
    read_history,
    run_folder_of,
)
from guides.run.harness import Harness, Optimizer, Teachers
from guides.run.history import History, Options
from guides.run.output import GuidesFolder
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import Progress, gather, quietly
from tracebuilder.runtime.errors import BudgetReached, RoleFailed, SetupError
from tracebuilder.runtime.files import json_text, write_atomically
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Records:
    """Where a run is saved, and what is saved with it."""

    out: Path
    """The guides folder. The run folder lies beside it."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What decides the result, beside the options and the data. It must not change on resuming."""
    profiles: Mapping[str, Any] = field(default_factory=dict)
    """What each role's model can do."""
    about: Mapping[str, Any] = field(default_factory=dict)
    """What `guides.json` says of the guides, beside the method and the scores."""


@dataclass(frozen=True)
class Learned:
    """The outcome of a learning run. Its guides are also saved in `folder`."""

    guides: Guides
    folder: Path
    run: Path
    summary: dict[str, Any]
    """What `adapt --json` prints."""


async def optimize(
    agent: Agent,
    teachers: Teachers,
    train: Sequence[Example],
    validation: Sequence[Example],
    *,
    start: Guides,
    optimizer: Optimizer,
    options: Options,
    meter: Meter,
    records: Records,
    logged: Mapping[str, Attempt] | None = None,
    progress: Progress = quietly,
) -> Learned:
    """Learn guides, or resume doing so. However it ends, `records.out` holds the best so far.

    Every model of the agent and the teachers must be behind `meter`. Reaching one of its caps is
    a normal end, which the summary's `stopped` reports. A run that resumes keeps its own `start`.

    Raises:
        SetupError: The examples or the folder cannot be used.
        RoleFailed: A model stopped serving. The same call resumes from there.
    """
    _check_examples(train, validation, logged or {})
    out, run = records.out, run_folder_of(records.out)
    check_output_folder(out)
    facts = {
        **options.model_dump(),
        **records.facts,
        "the data": digests(train),
        "the validation data": digests(validation),
    }
    with open_run(run, facts, records.profiles) as journal, meter.recording(journal):
        saved = read_history(run) if (run / HISTORY).exists() else None
        if saved:
            start = from_files(saved.start)
        elif not options.tool_guides:
            start = replace(start, tools={})
        judge = teachers.judge
        history = History(
            options=options, judge=judge.name, proxy=judge.is_proxy, start=to_files(start)
        )
        _carry_over(run, history)
        best = from_files(history.epochs[-1].guides) if history.epochs else start
        folder = GuidesFolder(out)
        folder.expect(saved.versions if saved else [history.start])
        if saved is None:
            folder.save(start, earlier_start(run))
        elif holds_guides(out):
            load_guides(out)  # A mistake in an edit is reported before anything is spent.

        def checkpoint() -> None:
            # While a resumed run replays its journal, the files on disk are ahead of it.
            if saved is None or _finished_epochs(history) >= _finished_epochs(saved):
                history.usage = dict(sorted(meter.budget.by_role.items()))
                _save(records, history, harness.best, folder)

        harness = Harness(
            agent,
            teachers,
            train,
            validation,
            logged or {},
            best,
            history,
            meter,
            progress,
            checkpoint,
        )
        _save_examples([*train, *validation], run)
        checkpoint()
        try:
            await _learn(optimizer, harness)
            meter.journal_outages()
        except BudgetReached as cap:
            history.stopped = str(cap)
        except RoleFailed as error:
            history.stopped = str(error)
            raise
        except (asyncio.CancelledError, KeyboardInterrupt):
            history.stopped = "Interrupted."
            raise
        finally:
            checkpoint()
    summary = {"guides": str(out), "run": str(run), **read_history(run).summary()}
    return Learned(load_guides(out), out, run, summary)


def digests(examples: Sequence[Example]) -> dict[str, str]:
    """Return each example's digest by its id, as a run's facts hold them."""
    return {example.id: digest(example.model_dump()) for example in examples}


def _check_examples(
    train: Sequence[Example], validation: Sequence[Example], logged: Mapping[str, Attempt]
) -> None:
    is_rolled_out = any(example.id not in logged for example in train)
    if not train or (is_rolled_out and not validation):
        raise SetupError("Learning needs at least one example, and one more for validation.")
    ids = Counter(example.id for example in (*train, *validation))
    if repeated := [name for name, count in ids.items() if count > 1]:
        raise SetupError(f"The id {repeated[0]!r} is used twice. Give each example its own.")


def check_output_folder(out: Path, start: Guides | str | os.PathLike[str] | None = None) -> None:
    """Raise `SetupError` if saving guides in `out` would replace anything but learned guides."""
    if isinstance(start, str | os.PathLike) and Path(start).expanduser().resolve() == out.resolve():
        raise SetupError("--guides and --out are one folder. Give a new --out, to keep the start.")
    if out.exists() and not out.is_dir():
        raise SetupError(f"{out} is a file. Give a folder for the guides.")
    if out.is_dir() and not holds_guides(out) and any(out.glob("[!.]*")):
        raise SetupError(f"{out} holds other things than guides. Give a new or empty folder.")


def held_out(ids: Sequence[str]) -> set[str]:
    """Return about 30% of the ids, for validation. A hash picks them, whatever their order."""
    if len(ids) < 2:
        raise SetupError("One example cannot be split. Add more, or give a validation set.")
    return set(sorted(ids, key=digest)[: max(1, round(0.3 * len(ids)))])


def _carry_over(run: Path, history: History) -> None:
    """Begin a history with what an earlier release finished, which a replay could not repeat."""
    if (run / EARLIER_HISTORY).exists():
        earlier = read_history(run, EARLIER_HISTORY)
        history.baseline, history.repeats = earlier.baseline, earlier.repeats
        history.epochs = [epoch for epoch in earlier.epochs if epoch.guides]


async def _learn(optimizer: Optimizer, harness: Harness) -> None:
    """Run the optimizer, and score the starting guides meanwhile if that is still to do."""
    if not harness.validation or harness.history.baseline:
        return await optimizer.learn(harness)
    async with harness.validator.scoring_start(harness.best) as scoring:
        # With one slot the starting guides are scored first. No slot is idle then, and
        # alternating between two prompts would spoil the server's prefix cache.
        if scoring.done() or harness.concurrency == 1:
            await scoring
            _check_baseline(harness)
        await gather([scoring, optimizer.learn(harness)])
    return None


def _check_baseline(harness: Harness) -> None:
    failures = [attempt.failure for attempt in harness.history.baseline.values()]
    if all(failures):
        harness.history.baseline = {}
        harness.journal.forget(["start/"])
        raise RoleFailed(
            f"No validation example was answered and judged. The first failure was {failures[0]}"
        )


def _finished_epochs(history: History) -> int:
    return sum(1 for epoch in history.epochs if epoch.guides)


def _save(records: Records, history: History, best: Guides, folder: GuidesFolder) -> None:
    run = run_folder_of(records.out)
    scores = history.summary()["validation"]
    about = {"method": history.options.method, **records.about, "validation": scores}
    write_atomically(run / HISTORY, history.model_dump_json())
    origins = {
        guide: {rule: [origin.model_dump() for origin in found] for rule, found in rules.items()}
        for guide, rules in history.origins().items()
    }
    write_atomically(run / "origins.json", json_text({"format": FORMAT, "guides": origins}))
    try:
        folder.save(replace(best, about=about))
    except SetupError as error:
        # The history has the guides, and a person may be in the middle of an edit.
        log.warning("The guides are not saved until this is mended: %s", error)


def _save_examples(examples: Sequence[Example], run: Path) -> None:
    if not (run / EXAMPLES).exists():
        rows = [example.model_dump() for example in examples]
        write_atomically(run / EXAMPLES, json_text({"format": FORMAT, "examples": rows}))
