"""A run's numbers, stage by stage, and where they fall on a chart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from guides.format import from_files
from guides.run.gate import Decision
from guides.run.history import Epoch, History, mean, mean_of, recovered
from tracebuilder.groups import Group
from tracebuilder.words import rouge_l, stems


@dataclass(frozen=True)
class Stage:
    """The figures for the start of a run, or for one epoch. None marks what was not measured."""

    name: str
    validation: float | None
    overlap: float | None
    start: float | None = None
    """The starting guides' mean on the examples that `validation` is the mean of."""
    decision: Decision | None = None
    finished: bool = True
    groups: int | None = None
    first_rollouts: float | None = None
    all_failure: int | None = None
    recovered: int | None = None
    unscored: int | None = None
    tool_calls: float | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    top: float
    series: Mapping[str, Sequence[float | None]]
    """One value for each stage."""


def stages(history: History) -> list[Stage]:
    start = Stage("Start", mean(history.baseline, *history.repeats), overlap(history.start))
    return [start, *(_stage(history, epoch) for epoch in history.epochs)]


def _stage(history: History, epoch: Epoch) -> Stage:
    groups = epoch.groups
    attempts = [attempt for group in groups for attempt in group.attempts]
    attempts += [attempt for one in (epoch.validation, *epoch.repeats) for attempt in one.values()]
    scores = history.against_start(epoch.validation, epoch.repeats)
    return Stage(
        name=f"Epoch {epoch.number}",
        validation=scores["after"],
        start=scores["before"],
        overlap=overlap(epoch.guides) if epoch.guides else None,
        decision=epoch.decision,
        finished=bool(epoch.guides),
        groups=len(groups),
        # A group may stop at its first success, so a mean of all rollouts would favour failures.
        first_rollouts=mean_of(attempt.total for group in groups for attempt in group.attempts[:1]),
        all_failure=len(history.all_failure(groups)),
        recovered=recovered(groups),
        unscored=sum(attempt.verdict is None for attempt in attempts),
        tool_calls=mean_of(map(_tool_calls, groups)),
    )


def _tool_calls(group: Group) -> float | None:
    return mean_of(len(attempt.trace.steps) for attempt in group.attempts if attempt.trace)


def overlap(files: Mapping[str, str]) -> float | None:
    """Return how alike the tool guides are: ROUGE-L in percent, averaged over pairs with rules."""
    guides = [guide for guide in from_files(files).tools.values() if guide.rules]
    words = [stems("\n".join(rule for _, rule in guide.rules)) for guide in guides]
    return mean_of(100 * rouge_l(*pair) for pair in combinations(words, 2))


def money(amount: float) -> str:
    """Return a cost with two decimals, or with as many as show two digits of a small one."""
    decimals = max(2, 1 - math.floor(math.log10(amount))) if amount > 0 else 2
    return f"{amount:,.{decimals}f}"


def _paired_scores(history: History, stages: Sequence[Stage]) -> list[float | None]:
    """Return the headline's starting score, plus each epoch's paired gain over the start.

    Plain means would rise or fall whenever an example went unscored.
    """
    start = history.against_start(*history.best_passes)["before"]
    scores = [stages[0].validation if start is None else start]
    for stage in stages[1:]:
        if scores[0] is None or stage.validation is None or stage.start is None:
            scores.append(None)
        else:
            score = scores[0] + stage.validation - stage.start
            scores.append(min(max(score, 0), history.options.full_marks))
    return scores


def charts(history: History, stages: Sequence[Stage]) -> list[Chart]:
    """Return the run's charts, leaving out any that has no value to draw."""
    wanted: dict[str, dict[str, list[float | None]]] = {
        "Proxy score" if history.proxy else "Score": {
            "Validation": _paired_scores(history, stages),
            "First rollouts": [stage.first_rollouts for stage in stages],
        },
        "All-failure groups": {
            "Failed": [stage.all_failure for stage in stages],
            "Recovered": [stage.recovered for stage in stages],
        },
        "Tool calls per example": {"Rollouts": [stage.tool_calls for stage in stages]},
        "ROUGE-L between tool guides, %": {"Best guides": [stage.overlap for stage in stages]},
    }
    found = []
    for title, series in wanted.items():
        if known := [value for values in series.values() for value in values if value is not None]:
            even = 2 * math.floor(max(known) * 0.55 + 1)
            top = history.options.full_marks if "Validation" in series else even
            found.append(Chart(title, top, series))
    return found
