"""The tables of saved scores. Arms are paired only with others of the same folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.gain.arms import ABLATION, GEPA, GRPO, LEARNERS, OURS, START, WRITTEN
from benchmarks.gain.results import Results, Row, Sheet, saved_tasks
from benchmarks.gain.trials import LANGCHAIN, OTHER_GAMES, STRANGERS, Trial
from memeagent.intervals import interval

_SHARES = {"both": "Name and fact", "first": "First name right", "found": "Evidence retrieved"}
_NOTE = (
    "Brackets hold 95% intervals over the items. Each stands alone, and that of a mean leaves out "
    "the spread between its runs. A difference is over the items that both sides have scored."
)

Line = dict[str, str]
"""A table's row, by its headings."""


def _figure(values: Sequence[float], form: str = ".2f") -> str:
    if not values:
        return "–"
    return "{} [{}, {}]".format(*(f"{v:{form}}" for v in (fmean(values), *interval(values))))


def paired_gains(sheet: Sheet, other: Sheet, part: str = "points") -> list[float]:
    return [row[part] - other[id][part] for id, row in sheet.items() if id in other]


def _lead(sheet: Sheet, other: Sheet, part: str = "points") -> str:
    return "–" if sheet is other else _figure(paired_gains(sheet, other, part), "+.2f")


def _mean(rows: Sequence[Row]) -> Row:
    return {part: fmean(row[part] for row in rows) for part in rows[0]}


def _mean_sheet(sheets: Sequence[Sheet]) -> Sheet:
    """Return each item's mean, for the items that all the sheets have."""
    ids = [id for id in sheets[0] if all(id in sheet for sheet in sheets)]
    return {id: _mean([sheet[id] for sheet in sheets]) for id in ids}


def _markdown(lines: Sequence[Line]) -> str:
    headings = list(dict.fromkeys(heading for line in lines for heading in line))
    rows = [headings, *([line.get(heading, "–") for heading in headings] for line in lines)]
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---" + "|--:" * (len(headings) - 1) + "|", *body])


def _line(arm: str, sheet: Sheet, start: Sheet, cost: Row, guarded: Sheet | None = None) -> Line:
    rows = list(sheet.values())
    parts = rows[0] if rows else {}
    line = {"Arm": arm, "Scored": str(len(rows)), "Score": _figure([r["points"] for r in rows])}
    line["Against `start`"] = _lead(sheet, start)
    if "uncapped" in parts:
        line["The same, uncapped"] = _lead(sheet, start, "uncapped")
    if "yes_no" in parts:  # A rule about form can gain on those, since "no" has to be said.
        others = {id: row for id, row in sheet.items() if not row["yes_no"]}
        line["The same, without yes or no"] = _lead(start if sheet is start else others, start)
    for part in filter(parts.__contains__, _SHARES):
        line[_SHARES[part]] = f"{fmean(row[part] for row in rows):.0%}"
    if guarded:
        named, cases = (sum(row[part] for row in guarded.values()) for part in ("stranger", "case"))
        line["Strangers named"] = f"{named:.3g} of {cases:g}"
    if "calls" in cost:
        over = ", over" if cost["calls"] > cost["limit"] else ""
        line["Agent's calls"] = f"{cost['calls']:.0f} of {cost['limit']:.0f}{over}"
    if cost:
        line["Tokens to learn"] = f"{cost['tokens']:,.0f}"
        line["Failures recovered"] = f"{cost['recovered']:.3g} of {cost['failed']:.3g}"
    return line


def _leads(name: str, sheets: Mapping[str, Sheet]) -> str:
    others = [arm for arm in sheets if arm != name]
    leads = [f"- {arm}: {_lead(sheets[name], sheets[arm])}" for arm in others]
    return "\n".join([f"The lead of `{name}`, paired:", "", *leads])


def _task(results: Results) -> list[str]:
    task, conditions = results.folder.name.partition("-")[0], results.conditions
    home, guard = Trial(task).name, Trial(task, way=STRANGERS).name
    start, lines, compared = results.sheet(START, home), [], {}
    for family in (START, WRITTEN, OURS, ABLATION, GEPA, GRPO):
        names = [arm for arm in LEARNERS if arm.startswith(family)] or [family]
        if not (arms := [arm for arm in names if results.sheet(arm, home)]):
            continue
        sheets = [start if arm == START else results.sheet(arm, home) for arm in arms]
        costs, guarded = [*map(results.cost, arms)], [results.sheet(arm, guard) for arm in arms]
        for arm, sheet, cost, cases in zip(arms, sheets, costs, guarded, strict=True):
            lines.append(_line(arm, sheet, start, cost, cases))
        compared[family] = mean = _mean_sheet(sheets)
        if len(arms) > 1:
            lines.append(_line(f"{family}, mean", mean, start, _mean(costs), _mean_sheet(guarded)))
    if not lines:
        return []
    models = (
        f"The {who} is {conditions[who]}." for who in ("agent", "teacher") if who in conditions
    )
    blocks = [f"## {results.folder.name}", " ".join(models), _markdown(lines)]
    if OURS in compared and len(compared) > 1:
        blocks.append(_leads(OURS, compared))
    return [*blocks, *_travels(results, task)]


def _travels(results: Results, task: str) -> list[str]:
    lines, home = [], Trial(task).name
    for trial in (*map(Trial, OTHER_GAMES), Trial(task, way=LANGCHAIN)):
        start = results.sheet(START, trial.name)
        for arm in (START, *LEARNERS):
            if not (sheet := start if arm == START else results.sheet(arm, trial.name)):
                continue
            lines.append({"Scored on": trial.name} | _line(arm, sheet, start, {}))
            there = {id: row for id, row in results.sheet(arm, home).items() if id in sheet}
            gains, at_home = (
                paired_gains(sheet, start),
                paired_gains(there, results.sheet(START, home)),
            )
            if trial.way and gains and sum(at_home) > 0:
                lines[-1]["Gain kept"] = f"{fmean(gains) / fmean(at_home):.0%}"
    return ["The same guides elsewhere:", _markdown(lines)] if lines else []


def tables(out: Path) -> str:
    blocks = [block for results in saved_tasks(out) for block in _task(results)]
    return "\n\n".join([*blocks, _NOTE]) if blocks else f"{out} holds no test scores yet."
