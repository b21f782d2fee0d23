"""A learning run, written up as one self-contained HTML page."""

import re
from difflib import SequenceMatcher
from pathlib import Path

from pydantic import BaseModel

from guides.format import by_file, from_files
from guides.run.folder import EXAMPLES, FORMAT, HISTORY, read_history, run_folder_of
from guides.run.history import EditFate
from memeagent.evaluation.gain import conclusion, read_gain
from memeagent.report import figures
from memeagent.report.pages import write_page
from memeagent.report.sections import TEST, run_sections, test_rows
from memeagent.report.traces import Traces, describe
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.records import read_record
from tracebuilder.traces import Example
from tracebuilder.words import HAN

REPORT = "report.html"

FATES: dict[EditFate, tuple[str, str]] = {
    "kept": ("Kept", "good"),
    "gate": ("Lost at the gate", "warn"),
    "pending": ("Not yet validated", "plain"),
    "race": ("Lost its race", "plain"),
    "strangers": ("Named strangers", "bad"),
    "pinned": ("Against a pinned rule", "bad"),
    "leak": ("Refused as a leak", "bad"),
    "budget": ("Over the size budget", "warn"),
    "duplicate": ("Duplicate", "plain"),
    "no change": ("No change", "plain"),
    "failed": ("Curator failed", "bad"),
}
"""Each fate's label and tone."""

Pieces = list[tuple[str, bool]]
"""A text in pieces, each with whether the other side lacks it."""

_WORD = re.compile(rf"[^\W{HAN}]+\s*|.\s*", re.S)


class _Examples(BaseModel):
    examples: list[Example]


def write_report(run: Path, out: Path | None = None) -> Path:
    """Write the page, by default as `report.html` in the run folder, and return its path.

    `run` is a run folder, or the guides folder beside one.

    Raises:
        SetupError: The run cannot be read, or the page cannot be written.
    """
    if not (run / HISTORY).is_file() and run.resolve().name and run_folder_of(run).is_dir():
        run = run_folder_of(run)
    history, stored = read_history(run), read_record(run / EXAMPLES, _Examples, FORMAT, "adapt")
    stages, sections = figures.stages(history), run_sections(history)
    shipped = [history.start, *(epoch.guides for epoch in history.epochs if epoch.guides)][-1]
    shown = {row.group.example for rows in sections.values() for row in rows}
    examples = [describe(example) for example in stored.examples if example.id in shown]
    test = None
    if gain := read_gain(run, history):
        test, sections[TEST] = gain.summary(), test_rows(gain)
        examples += [describe(example) | {"id": f"test: {example.id}"} for example in gain.examples]
    return write_page(
        out.expanduser() if out else run / REPORT,
        "report.html.j2",
        name=run.resolve().name.removesuffix(".run"),
        history=history,
        summary=history.summary(),
        test=test,
        conclusion=conclusion(history, test),
        spent=sum(history.usage.values(), Usage()),
        stages=stages,
        charts=figures.charts(history, stages),
        guides=by_file(from_files(shipped)),
        origins=history.origins(),
        fates=FATES,
        word_diff=word_diff,
        money=figures.money,
        anchors={
            (epoch.number, group.example): f"e{epoch.number}-g{number}"
            for epoch in history.epochs
            for number, group in enumerate(epoch.groups, 1)
        },
        traces=Traces(sections, examples, history.options.pass_mark),
    )


def word_diff(old: str, new: str) -> tuple[Pieces, Pieces]:
    """Return the old and the new text in pieces, with the words that differ marked."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    first, second = ([word.strip() for word in words] for words in (before, after))
    changes = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return (
        [("".join(before[i:j]), tag != "equal") for tag, i, j, _, _ in changes if i < j],
        [("".join(after[i:j]), tag != "equal") for tag, _, _, i, j in changes if i < j],
    )
