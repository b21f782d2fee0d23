"""A chart of every run's gain over the starting guides, with its interval."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.gain.arms import ABLATION, GEPA, GRPO, LEARNERS, OURS, START
from benchmarks.gain.results import Results, saved_tasks
from benchmarks.gain.tables import paired_gains
from benchmarks.gain.trials import Trial
from memeagent.evaluation import FULL_MARKS
from memeagent.intervals import interval

_LEARNERS = {
    OURS: "memeagent",
    ABLATION: "without TraceBuilder",
    GEPA: "GEPA",
    GRPO: "Training-Free GRPO",
}
_TASKS = {"villagers": ("Memes about one game", FULL_MARKS), "hotpotqa": ("HotpotQA questions", 1)}
_WIDTH, _ROW, _ZERO, _PIXELS_A_PERCENT = 720, 26, 360, 5
_TICKS = range(-20, 61, 20)


def _x(percent: float) -> int:
    return round(_ZERO + _PIXELS_A_PERCENT * percent)


def _text(x: int, row: float, words: str, more: str = "") -> str:
    return f'<text x="{x}" y="{row * _ROW + 5:g}" {more}>{words}</text>'


def _runs(results: Results, full_marks: float) -> Iterator[tuple[str, str, list[float]]]:
    """Yield each scored run's label, its colour, and its gains in percent of full marks."""
    sheet = Trial(results.folder.name).name
    for family, name in _LEARNERS.items():
        arms = [a for a in LEARNERS if a.startswith(family) and results.sheet(a, sheet)]
        for arm in arms:
            gains = paired_gains(results.sheet(arm, sheet), results.sheet(START, sheet))
            label = f"{name}, run {arm[-1]}" if len(arms) > 1 else name
            colour = "#0b62c4" if family == OURS else "#6b7280"
            if gains:
                yield label, colour, [100 * gain / full_marks for gain in gains]


def chart(out: Path) -> str:
    """Return the chart as SVG."""
    tasks, marks, row = {one.folder.name: one for one in saved_tasks(out)}, [], 0
    for task, (title, full_marks) in _TASKS.items():
        if not (runs := [*_runs(tasks[task], full_marks)] if task in tasks else []):
            continue
        marks.append(_text(12, row := row + 1, title, 'font-weight="bold"'))
        for label, colour, gains in runs:
            row, mean, (low, high) = row + 1, fmean(gains), interval(gains)
            y = row * _ROW
            marks += [
                _text(24, row, label),
                f'<path d="M{_x(low)} {y}H{_x(high)}" stroke="{colour}" stroke-width="2"/>',
                f'<circle cx="{_x(mean)}" cy="{y}" r="5" fill="{colour}"/>',
                _text(_x(high) + 10, row, f"{mean:+.0f}" if round(mean) else "0"),
            ]
    centred, grid = 'text-anchor="middle" fill="#4b5563"', []
    for tick in _TICKS:
        colour = "#e5e7eb" if tick else "#9ca3af"
        grid.append(f'<path d="M{_x(tick)} 14V{(row + 0.6) * _ROW:g}" stroke="{colour}"/>')
        grid.append(_text(_x(tick), row + 1, str(tick), centred))
    caption = "Gain on test items, in percent of full marks, with 95% intervals"
    height = round((row + 2.6) * _ROW)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            'font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            *grid,
            *marks,
            _text(_x(fmean(_TICKS)), row + 1.9, caption, centred),
            "</svg>\n",
        ]
    )
