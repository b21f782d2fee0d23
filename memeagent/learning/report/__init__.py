"""A learning run, written up as one self-contained HTML page."""

import base64
import hashlib
import re
from difflib import SequenceMatcher
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import BaseModel

from guides.format import by_file, from_files
from guides.run.folder import EXAMPLES, FORMAT, HISTORY, read_history, run_folder_of
from guides.run.history import Fate, History
from memeagent.learning.report import figures
from memeagent.learning.report.traces import Traces
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.records import read_record
from tracebuilder.traces import Example
from tracebuilder.words import HAN

PAGE = Path(__file__).with_name("page")

FATES: dict[Fate, tuple[str, str]] = {
    "kept": ("Kept", "good"),
    "gate": ("Lost at the gate", "warn"),
    "pending": ("Not yet validated", "plain"),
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
    out = out.expanduser() if out else run / "report.html"
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise SetupError(f"{out} exists and is not a page. Give a file name that ends in .html.")
    history, stored = read_history(run), read_record(run / EXAMPLES, _Examples, FORMAT, "adapt")
    page = _render(run.resolve().name.removesuffix(".run"), history, stored.examples)
    try:
        write_atomically(out, page)
    except OSError as error:
        raise SetupError(
            f"{out} cannot be written: {error.strerror}. Choose another --out."
        ) from error
    return out


def _render(name: str, history: History, examples: list[Example]) -> str:
    templates = Environment(
        loader=FileSystemLoader(PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style, script = _joined("theme.css", "report.css"), _joined("dom.js", "report.js")
    stages = figures.stages(history)
    shipped = [history.start, *(epoch.guides for epoch in history.epochs if epoch.guides)][-1]
    return templates.get_template("report.html.j2").render(
        name=name,
        history=history,
        summary=history.summary(),
        spent=sum(history.usage.values(), Usage()),
        stages=stages,
        charts=figures.charts(history, stages),
        guides=by_file(from_files(shipped)),
        origins=history.origins(),
        fates=FATES,
        word_diff=word_diff,
        traces=Traces(history, examples),
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'",
    )


def _joined(*names: str) -> str:
    return "\n".join((PAGE / name).read_text(encoding="utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def word_diff(old: str, new: str) -> tuple[Pieces, Pieces]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    first, second = ([word.strip() for word in words] for words in (before, after))
    changes = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return (
        [("".join(before[i:j]), tag != "equal") for tag, i, j, _, _ in changes if i < j],
        [("".join(after[i:j]), tag != "equal") for tag, _, _, i, j in changes if i < j],
    )
