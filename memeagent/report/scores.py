"""An evaluation's rows, or two evaluations side by side, as one self-contained page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from guides.run.history import Options
from memeagent.evaluation import FULL_MARKS
from memeagent.evaluation.explanations import Scored, checksum_of, differences
from memeagent.intervals import summarise
from memeagent.models.defaults import SIMILARITY
from memeagent.report.pages import write_page
from memeagent.report.traces import TraceRow, Traces, thumbnail
from tooling.tables import read_table
from tracebuilder.groups import Attempt, Group
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.records import faults_in
from tracebuilder.traces import Trace, Verdict

_PASS_MARK = Options().pass_mark
_REMEDY = "Give a file that `memeagent eval --out` wrote for explanations."

Sides = Mapping[str, Sequence[Scored]]
"""One result, or the two that are compared, by name."""


def report_files(results: Path, against: Path | None = None, out: Path | None = None) -> Path:
    """Write the page for stored rows, by default beside them, and return its path."""
    rows = _read(results)
    if against:
        names = results.stem, against.stem
        first, second = names if names[0] != names[1] else (str(results), str(against))
        if first == second:
            raise SetupError(f"Both results are {results}. Give --against another file.")
        sides: Sides = {first: rows, second: _read(against)}
    else:
        sides = _sides_of(results.stem, rows)
    return _write(sides, out or results.with_suffix(".html"))


def report_rows(name: str, rows: Sequence[Mapping[str, Any]], out: Path) -> Path:
    """Write the page for the rows that `evaluate` gave."""
    return _write(_sides_of(name, [*map(Scored.model_validate, rows)]), out)


def _sides_of(name: str, rows: Sequence[Scored]) -> Sides:
    """Return the rows as one side, or as two if they come from `eval --against`."""
    if not (others := [row.against for row in rows if row.against]):
        return {name: rows}
    first = rows[0].conditions.guides or "the guides under test"
    second = others[0].conditions.guides or "the other guides"
    return {first: rows, f"{second}, again" if second == first else second: others}


def _read(path: Path) -> list[Scored]:
    rows = []
    for row in read_table(path, known=Scored.model_fields):
        if row.problem or "scores" not in row.fields:
            raise SetupError(f"{row.where} {row.problem or f'has no scores. {_REMEDY}'}")
        try:
            rows.append(Scored.model_validate(row.fields))
        except ValidationError as error:
            raise SetupError(f"{row.where}: {faults_in(error)}. {_REMEDY}") from None
    if twice := [id for id, count in Counter(row.id for row in rows).items() if count > 1]:
        raise SetupError(f"{path} has {twice[0]!r} twice. Give each evaluation its own file.")
    return rows


def _write(sides: Sides, out: Path) -> Path:
    by_id = [{row.id: row for row in rows} for rows in sides.values()]
    memes = [[side[id] for side in by_id] for id in by_id[0] if all(id in side for side in by_id)]
    if not memes:
        raise SetupError("No meme is in every result. Evaluate the same data each time.")
    _check_same_memes(sides, memes)
    judges, paired = _judges(sides), len(sides) > 1
    judge = judges[0]
    listed = [
        _row(f"m{number}", rows, judge)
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
        judged=[_judged(sides, memes, one) for one in judges],
        proxy=SIMILARITY,
        full_marks=FULL_MARKS,
        unpaired=len(set().union(*by_id)) - len(memes),
        traces=Traces({title: listed}, examples, _PASS_MARK, [*sides]),
    )


def _is_unchanged(row: Scored) -> bool:
    return not row.sha256 or row.sha256 == checksum_of(row.image)


def _check_same_memes(sides: Sides, memes: Sequence[Sequence[Scored]]) -> None:
    """Raise `SetupError` if one id stands for two pictures, or was judged by two references."""
    for rows in memes:
        facts = {
            "picture": {row.sha256 or checksum_of(row.image) for row in rows},
            "reference": {row.reference for row in rows},
        }
        for what, values in facts.items():
            if len(values - {""}) > 1:
                raise SetupError(
                    f"The meme {rows[0].id!r} has one {what} in {' and another in '.join(sides)}, "
                    "so the results cannot be paired. Evaluate the same data each time."
                )


def _conditions(rows: Sequence[Scored]) -> dict[str, str]:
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


def _judged(sides: Sides, memes: Sequence[Sequence[Scored]], judge: str) -> dict[str, Any]:
    """Return one judge's means for each side, their difference, and a sentence on them."""
    scored = [[row.scores[judge] for row in rows] for rows in memes if _scored(rows, judge)]
    figures = {name: summarise([rows[n] for rows in scored]) for n, name in enumerate(sides)}
    is_paired = len(sides) > 1 and scored
    difference = summarise(differences(*zip(*scored, strict=True))) if is_paired else None
    tags = Counter(tag for rows in memes for tag in _tags(rows, judge))
    return {
        "judge": judge,
        "figures": figures,
        "difference": difference,
        "conclusion": _conclusion(figures, difference, tags),
    }


def _judges(sides: Sides) -> list[str]:
    """Return the judges that scored every side. The first of them orders the memes."""
    first, *others = ([judge for row in rows for judge in row.scores] for rows in sides.values())
    shared = [judge for judge in dict.fromkeys(first) if all(judge in own for own in others)]
    if not shared and first and all(others):
        raise SetupError(
            f"One result was judged by {first[0]} and the other by {others[0][0]}, so their "
            "scores cannot be compared. Evaluate both with the same --judge-model."
        )
    return shared or first[:1] or [""]


def _scored(rows: Sequence[Scored], judge: str) -> bool:
    return all("total" in row.scores.get(judge, ()) for row in rows)


def _rank(rows: Sequence[Scored], judge: str) -> tuple[float, ...]:
    """Return a meme's sort key: the largest loss first, then the lowest score.

    Unscored memes come last, since they may have been right.
    """
    if not _scored(rows, judge):
        return (1,)
    totals = [row.scores[judge]["total"] for row in rows]
    return 0, totals[0] - totals[-1], totals[0]


def _row(anchor: str, rows: Sequence[Scored], judge: str) -> TraceRow:
    group = Group(example=rows[0].id, attempts=tuple(_attempt(row, judge) for row in rows))
    return TraceRow(anchor, group, _tags(rows, judge))


def _tags(rows: Sequence[Scored], judge: str) -> tuple[str, ...]:
    if not _scored(rows, judge):
        return ("unscored",)
    _, gain, total = _rank(rows, judge)
    tags = {"worse": gain < 0, "better": gain > 0, "failed": total < _PASS_MARK}
    return tuple(tag for tag, applies in tags.items() if applies)


def _attempt(row: Scored, judge: str) -> Attempt:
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
    if not difference:
        passed = found["n"] - tags["failed"]
        return f"The mean is {found['scores']['total']:.2f} ({size}). Memes that passed: {passed}."
    low, high = difference["interval"]["total"]
    noise = "includes zero, so this may be noise" if low <= 0 <= high else "excludes zero"
    return (
        f"{name}: {difference['scores']['total']:+.2f} a meme ({size}), better on "
        f"{tags['better']} and worse on {tags['worse']}. The 95% interval {noise}."
    )
