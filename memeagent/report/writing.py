"""From a run folder to the page."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import TypeAdapter, ValidationError

from guides.files import read_versioned, write_atomically
from guides.history import History
from guides.runs import EXAMPLES, FORMAT, HISTORY, read_history, run_folder_of
from guides.text import by_file, from_files
from memeagent.report import edits, figures
from memeagent.report.traces import Traces
from tracebuilder.budget import Usage
from tracebuilder.errors import SetupError
from tracebuilder.records import Example

PAGE = Path(__file__).with_name("page")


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
    page = _render(run.resolve().name.removesuffix(".run"), *_read(run))
    try:
        write_atomically(out, page)
    except OSError as error:
        raise SetupError(
            f"{out} cannot be written: {error.strerror}. Choose another --out."
        ) from error
    return out


def _read(run: Path) -> tuple[History, list[Example]]:
    name = HISTORY
    try:
        history = read_history(run)
        name = EXAMPLES
        rows = read_versioned(run / EXAMPLES, FORMAT).get("examples")
        return history, TypeAdapter(list[Example]).validate_python(rows)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its top level"
        raise SetupError(
            f"{run / name} is damaged at {where}: {fault['msg']}. Restore it from a copy."
        ) from None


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
        fates=edits.FATES,
        word_diff=edits.word_diff,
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
