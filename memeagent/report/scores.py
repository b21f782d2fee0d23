"""An evaluation's rows, or two evaluations side by side, as one self-contained page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from guides.run.history import Options
from memeagent.evaluation import FULL_MARKS
from memeagent.evaluation.explanations import checksum_of, differences
from memeagent.evaluation.figures import verdict_difference, verdict_figures
from memeagent.intervals import against_noise, summarise
from memeagent.models.defaults import SIMILARITY
from memeagent.report.pages import write_page
from memeagent.report.results import Result, read_results, results_of
from memeagent.report.traces import TraceRow, Traces, thumbnail
from tracebuilder.groups import Attempt, Group
from tracebuilder.runtime.errors import SetupError
from tracebuilder.traces import Trace, Verdict

Sides = Mapping[str, Sequence[Result]]
"""One result, or the two that are compared, by name."""


def report_files(results: Path, against: Path | None = None, out: Path | None = None) -> Path:
    """Write the page for stored rows, by default beside them, and return its path."""
    rows = read_results(results)
    if against:
        names = results.stem, against.stem
        first, second = names if names[0] != names[1] else (str(results), str(against))
        if first == second:
            raise SetupError(f"Both results are {results}. Give --against another file.")
        files = {first: rows, second: read_results(against)}
        sides: Sides = {name: [own for own, *_ in found] for name, found in files.items()}
    else:
        sides = _sides_of(results.stem, rows)
    return _write(sides, out or results.with_suffix(".html"))


def report_rows(name: str, rows: Sequence[Mapping[str, Any]], out: Path) -> Path:
    """Write the page for the rows that `evaluate` gave."""
    return _write(_sides_of(name, [*map(results_of, rows)]), out)


def _sides_of(name: str, found: Sequence[Sequence[Result]]) -> Sides:
    """Return the rows as one side, or as two if they come from `eval --against`."""
    rows = [own for own, *_ in found]
    if not (others := [other for _, *more in found for other in more]):
        return {name: rows}
    first = rows[0].conditions.guides or "the guides under test"
    second = others[0].conditions.guides or "the other guides"
    return {first: rows, f"{second}, again" if second == first else second: others}


def _write(sides: Sides, out: Path) -> Path:
    by_id = [{row.id: row for row in rows} for rows in sides.values()]
    memes = [[side[id] for side in by_id] for id in by_id[0] if all(id in side for side in by_id)]
    if not memes:
        raise SetupError("No meme is in every result. Evaluate the same data each time.")
    if len({row.ruled is None for rows in memes for row in rows}) > 1:
        raise SetupError("Explanations cannot be compared with verdicts. Give two of one kind.")
    _check_same_memes(sides, memes)
    judges, paired = _judges(sides), len(sides) > 1
    judge = judges[0]
    listed = [
        _row(f"m{number}", rows, judge, [*sides])
        for number, rows in enumerate(sorted(memes, key=lambda rows: _rank(rows, judge)), 1)
    ]
    examples = [
        {
            "id": row.id,
            "reference": row.reference,
            "pictures": [thumbnail(row.image)] if row.image and _is_unchanged(row) else [],
        }
        for row, *_ in memes
    ]
    title = "The largest losses first" if paired else "The worst first"
    return write_page(
        out,
        "scores.html.j2",
        name=" against ".join(sides),
        conditions={name: _conditions(rows) for name, rows in sides.items()},
        judged=[
            _judged(sides, own, one) | {"memes": heading}
            for one in judges
            for heading, own in _apart(memes).items()
        ],
        judges=judges,
        seen=sum(map(_is_seen, memes)),
        are_verdicts=memes[0][0].ruled is not None,
        proxy=SIMILARITY,
        full_marks=FULL_MARKS,
        unpaired=len(set().union(*by_id)) - len(memes),
        traces=Traces({title: listed}, examples, _pass_mark(memes[0][0])),
    )


def _is_unchanged(row: Result) -> bool:
    return not row.sha256 or row.sha256 == checksum_of(row.image)


def _check_same_memes(sides: Sides, memes: Sequence[Sequence[Result]]) -> None:
    """Raise `SetupError` if one id stands for two pictures, or was judged by two references."""
    for rows in memes:
        facts = {
            "picture": {row.sha256 or checksum_of(row.image) for row in rows},
            "label" if rows[0].ruled else "reference": {row.reference for row in rows},
        }
        for what, values in facts.items():
            if len(values - {""}) > 1:
                raise SetupError(
                    f"The meme {rows[0].id!r} has one {what} in {' and another in '.join(sides)}, "
                    "so the results cannot be paired. Evaluate the same data each time."
                )


def _conditions(rows: Sequence[Result]) -> dict[str, str]:
    """Return what the rows say that they were made with, under the page's headings."""
    found = {
        "Guides": [row.conditions.guides for row in rows],
        "Model": [row.conditions.model for row in rows],
        "Method": [row.conditions.method for row in rows],
        "Data": [row.conditions.data for row in rows],
        "Judges": [judge for row in rows for judge in (*row.conditions.judges, *row.scores)],
    }
    return {
        heading: ", ".join(dict.fromkeys(filter(None, values))) or "not recorded"
        for heading, values in found.items()
    }


def _judged(sides: Sides, memes: Sequence[Sequence[Result]], judge: str) -> dict[str, Any]:
    """Return one judge's figures for each side, their difference, and a sentence on them."""
    scored = [rows for rows in memes if _scored(rows, judge)]
    columns = [[rows[number] for rows in scored] for number in range(len(sides))]
    figures: list[dict[str, Any]]
    difference = None
    if memes[0][0].ruled:
        rulings = [[row.ruled.model_dump() for row in own if row.ruled] for own in columns]
        figures = [*map(verdict_figures, rulings)]
        if len(sides) > 1 and scored:
            difference = verdict_difference(*rulings)
    else:
        scores = [[row.scores[judge] for row in own] for own in columns]
        figures = [*map(summarise, scores)]
        if len(sides) > 1 and scored:
            difference = summarise(differences(*scores))
    tags = Counter(tag for rows in memes for tag in _tags(rows, judge))
    by_side = dict(zip(sides, figures, strict=True))
    return {
        "judge": judge,
        "figures": by_side,
        "difference": difference,
        "conclusion": _conclusion(by_side, difference, tags),
    }


def _apart(memes: Sequence[Sequence[Result]]) -> dict[str, Sequence[Sequence[Result]]]:
    """Return the memes by heading. Those that the guides were learned from stand apart, last."""
    if not (seen := [rows for rows in memes if _is_seen(rows)]):
        return {"": memes}
    unseen = [rows for rows in memes if not _is_seen(rows)]
    parts = {", on unseen memes": unseen, ", on memes that the guides were learned from": seen}
    return {heading: own for heading, own in parts.items() if own}


def _is_seen(rows: Sequence[Result]) -> bool:
    return any(row.seen for row in rows)


def _pass_mark(row: Result) -> float:
    return 1 if row.ruled else Options().pass_mark


def _judges(sides: Sides) -> list[str]:
    """Return the judges that scored every side. The first of them orders the memes."""
    first, *others = ([judge for row in rows for judge in row.scores] for rows in sides.values())
    shared = [judge for judge in dict.fromkeys(first) if all(judge in own for own in others)]
    if not shared and first and all(others):
        are_verdicts = any(row.ruled for rows in sides.values() for row in rows)
        option = "--task or --policy" if are_verdicts else "--judge-model"
        raise SetupError(
            f"One result was judged by {first[0]} and the other by {others[0][0]}, so their "
            f"scores cannot be compared. Evaluate both with the same {option}."
        )
    return shared or first[:1] or [""]


def _scored(rows: Sequence[Result], judge: str) -> bool:
    return all("total" in row.scores.get(judge, ()) for row in rows)


def _rank(rows: Sequence[Result], judge: str) -> tuple[float, ...]:
    """Return a meme's sort key: the largest loss first, then the lowest score.

    Unscored memes come last, since they may have been right.
    """
    if not _scored(rows, judge):
        return (1,)
    totals = [row.scores[judge]["total"] for row in rows]
    return 0, totals[0] - totals[-1], totals[0]


def _row(anchor: str, rows: Sequence[Result], judge: str, sides: Sequence[str]) -> TraceRow:
    group = Group(example=rows[0].id, attempts=tuple(_attempt(row, judge) for row in rows))
    tags = (*_tags(rows, judge), "seen") if _is_seen(rows) else _tags(rows, judge)
    return TraceRow(anchor, group, tags, sides=sides)


def _tags(rows: Sequence[Result], judge: str) -> tuple[str, ...]:
    if not _scored(rows, judge):
        return ("unscored",)
    _, gain, total = _rank(rows, judge)
    tags = {"worse": gain < 0, "better": gain > 0, "failed": total < _pass_mark(rows[0])}
    return tuple(tag for tag, applies in tags.items() if applies)


def _attempt(row: Result, judge: str) -> Attempt:
    trace = Trace(steps=tuple(row.steps), answer=row.explanation or "")
    if not _scored([row], judge):
        return Attempt(trace=trace, failure=" ".join(row.failures))
    scores = row.scores[judge]
    parts = {part: score for part, score in scores.items() if part != "total"} or scores
    others = [
        f"{other} gave {row.scores[other]['total']:.4g}. {row.feedback.get(other, '')}"
        for other in row.scores
        if other != judge and _scored([row], other)
    ]
    feedback = "\n\n".join([row.feedback.get(judge, ""), *others]).strip()
    return Attempt(trace=trace, verdict=Verdict(scores=parts, feedback=feedback))


def _conclusion(
    figures: Mapping[str, Any], difference: Mapping[str, Any] | None, tags: Counter[str]
) -> str:
    name, found = next(iter(figures.items()))
    if not found["scores"]:
        return "No meme was scored both times." if len(figures) > 1 else "No meme was scored."
    size = f"n = {found['n']}"
    if tags["unscored"]:
        size += f", {tags['unscored']} unscored"
    part, measure, unit, passed = ("total", "mean", "a meme", "Memes that passed")
    if part not in found["scores"]:
        part, measure, unit, passed = ("accuracy", "accuracy", "in accuracy", "Right verdicts")
    if not difference:
        count = found["n"] - tags["failed"]
        return f"The {measure} is {found['scores'][part]:.2f} ({size}). {passed}: {count}."
    noise = against_noise(difference["interval"][part], found["n"])
    return (
        f"{name}: {difference['scores'][part]:+.2f} {unit} ({size}), better on "
        f"{tags['better']} and worse on {tags['worse']}. {noise}"
    )
