"""One learning run from start to end: open its folder, run an optimizer, keep the best guides."""

import asyncio
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from guides.format import Guides, from_files, holds_guides, load_guides, save_guides, to_files
from guides.run.folder import (
    EXAMPLES,
    FORMAT,
    HISTORY,
    digest,
    open_run,
    read_history,
    recorded_config,
    run_folder_of,
)
from guides.run.harness import Harness, Learner, Optimizer
from guides.run.history import LATER_OPTIONS, History, Options
from tracebuilder.runtime.budget import Budget, Caps, Price
from tracebuilder.runtime.concurrency import Progress, gather, quietly
from tracebuilder.runtime.errors import BudgetReached, RoleFailed, SetupError
from tracebuilder.runtime.files import json_text, write_atomically
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example

log = logging.getLogger(__name__)

_START = "the starting guides"


@dataclass(frozen=True)
class Plan:
    examples: Sequence[Example]
    validation: Sequence[Example]
    start: Guides
    out: Path
    options: Options
    optimizer: Optimizer
    config: Mapping[str, Any] = field(default_factory=dict)
    """What else decides the result, such as `model` and `judge`. Kept in `run.json`."""
    proxy: bool = False
    caps: Caps = field(default_factory=Caps)
    prices: Mapping[str, Price] = field(default_factory=dict)
    concurrency: int = 8
    fresh: bool = False
    agent: Mapping[str, Any] | None = None
    """The `prompt` and `tools` of any agent but the explainer. Kept in `guides.json`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What it means when one of these is missing from `config`."""
    former_starts: Sequence[Mapping[str, str]] = ()
    """The digests, by file, of guides that `start` has replaced. Their runs resume under them."""
    gated: bool = True
    """False for a run that has no validation, and so keeps every edit."""


@dataclass(frozen=True)
class Learned:
    """The outcome of a learning run. Its guides are also saved in `folder`."""

    guides: Guides
    folder: Path
    run: Path
    summary: dict[str, Any]
    """What `adapt --json` prints."""


async def run_plan(
    plan: Plan, make_learner: Callable[[Meter], Learner], progress: Progress = quietly
) -> Learned:
    """Learn guides, or resume doing so. However it ends, `plan.out` holds the best so far.

    Reaching a cap is a normal end, which the summary's `stopped` reports.

    Raises:
        SetupError: The plan cannot be run. Nothing was spent.
        RoleFailed: A model stopped serving. The same plan resumes from there.
    """
    _check_plan(plan)
    run = run_folder_of(plan.out)
    start = plan.start if plan.options.tool_guides else replace(plan.start, tools={})
    recorded = {} if plan.fresh else recorded_config(run)
    if lacking := {
        name: off for name, off in LATER_OPTIONS.items() if recorded and name not in recorded
    }:
        plan = replace(plan, options=plan.options.model_copy(update=lacking))
    config, began = _config(plan), recorded.get(_START)
    if superseded := began != config[_START] and began in plan.former_starts:
        config[_START] = began
    with open_run(run, config, fresh=plan.fresh, defaults=plan.defaults) as journal:
        earlier = read_history(run) if (run / HISTORY).exists() else None
        if superseded and earlier:
            log.info("It keeps the starting guides of the release that began it.")
            start = from_files(earlier.start)
        budget = Budget(
            plan.caps, plan.prices, spent=journal.spending(), on_spend=journal.set_spending
        )
        meter = Meter(budget, journal, concurrency=plan.concurrency, replays_outages=True)
        history = History(
            options=plan.options,
            judge=str(plan.config.get("judge", "")),
            proxy=plan.proxy,
            start=to_files(start),
        )
        back_up_edits(plan.out, run, start, earlier)

        def checkpoint() -> None:
            # While a resumed run replays its journal, the files on disk are ahead of it.
            if earlier is None or _reach(history) >= _reach(earlier):
                history.usage = dict(sorted(budget.by_role.items()))
                _save(plan, run, history, harness.best)

        harness = Harness(
            make_learner(meter),
            plan.examples,
            plan.validation,
            start,
            history,
            meter,
            plan.concurrency,
            progress,
            checkpoint,
        )
        _save_examples(plan, run)
        checkpoint()
        try:
            await (
                _learn_gated(plan.optimizer, harness)
                if plan.gated
                else plan.optimizer.learn(harness)
            )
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
    summary = {"guides": str(plan.out), "run": str(run), **read_history(run).summary()}
    return Learned(load_guides(plan.out), plan.out, run, summary)


def _check_plan(plan: Plan) -> None:
    if not plan.examples or (plan.gated and not plan.validation):
        raise SetupError("Learning needs at least one example, and one more for validation.")
    ids = Counter(example.id for example in (*plan.examples, *plan.validation))
    if repeated := [name for name, count in ids.items() if count > 1]:
        raise SetupError(f"The id {repeated[0]!r} is used twice. Give each example its own.")
    check_out(plan.out)


def check_out(out: Path, start: Path | None = None) -> None:
    if start and start.expanduser().resolve() == out.resolve():
        raise SetupError("--guides and --out are one folder. Give a new --out, to keep the start.")
    if out.exists() and not out.is_dir():
        raise SetupError(f"{out} is a file. Give a folder for the guides.")
    if out.is_dir() and not holds_guides(out) and any(out.glob("[!.]*")):
        raise SetupError(f"{out} holds other things than guides. Give a new or empty folder.")


def held_out(ids: Sequence[str]) -> set[str]:
    """About 30% of the ids, for validation. A hash picks them, so the rows' order is no matter."""
    if len(ids) < 2:
        raise SetupError("One example cannot be split. Add more, or give a validation set.")
    return set(sorted(ids, key=digest)[: max(1, round(0.3 * len(ids)))])


async def _learn_gated(optimizer: Optimizer, harness: Harness) -> None:
    async with harness.validator.scoring_start(harness.best) as baseline:
        if baseline.done() or not harness.fills_slots:
            await baseline
            _check_baseline(harness)
        await gather([baseline, optimizer.learn(harness)])


def _check_baseline(harness: Harness) -> None:
    attempts = [*harness.history.baseline.values()]
    if all(attempt.total is None for attempt in attempts):
        harness.history.baseline = {}
        harness.journal.forget(["start/"])
        failure = attempts[0].failure
        raise RoleFailed(f"No validation example could be scored. The first failure was {failure}")


def _config(plan: Plan) -> dict[str, Any]:
    return {
        **plan.options.model_dump(),
        **plan.config,
        "the data": {e.id: digest(e.model_dump()) for e in plan.examples},
        "the validation data": {e.id: digest(e.model_dump()) for e in plan.validation},
        _START: {name: digest(text) for name, text in to_files(plan.start).items()},
    }


def _reach(history: History) -> int:
    return sum(bool(epoch.guides) for epoch in history.epochs)


def back_up_edits(out: Path, run: Path, start: Guides, earlier: History | None) -> None:
    """Guides in `out` that this run did not write are someone's work, and must not be lost."""
    if not holds_guides(out):
        return
    ours = [to_files(start), *(epoch.guides for epoch in (earlier.epochs if earlier else ()))]
    found = to_files(load_guides(out))
    if found not in ours:
        backup = run / f"replaced-{digest(found)[:8]}"
        shutil.copytree(out, backup, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git"))
        log.warning("%s already holds other guides. A copy is kept in %s.", out, backup)


def _save(plan: Plan, run: Path, history: History, best: Guides) -> None:
    about = {
        "method": plan.options.method,
        **{
            name: plan.config[name] for name in ("model", "judge", "curator") if name in plan.config
        },
        "validation": history.summary()["validation"],
        **({"agent": plan.agent} if plan.agent else {}),
    }
    write_atomically(run / HISTORY, history.model_dump_json())
    origins = {
        guide: {rule: [origin.model_dump() for origin in found] for rule, found in rules.items()}
        for guide, rules in history.origins().items()
    }
    write_atomically(run / "origins.json", json_text({"format": FORMAT, "guides": origins}))
    save_guides(replace(best, about=about), plan.out)


def _save_examples(plan: Plan, run: Path) -> None:
    if not (run / EXAMPLES).exists():
        examples = [example.model_dump() for example in (*plan.examples, *plan.validation)]
        write_atomically(run / EXAMPLES, json_text({"format": FORMAT, "examples": examples}))
