"""Rendering a template as one HTML file that loads nothing from elsewhere."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from memeagent.batch.results import check_writable
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import write_atomically

PAGE = Path(__file__).with_name("page")


def check_page(out: Path) -> None:
    """Raise `SetupError` if `out` cannot be written, or exists and is not an HTML file."""
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise SetupError(f"{out} exists and is not a page. Give a file name that ends in .html.")
    check_writable(out)


def write_page(out: Path, template: str, **values: Any) -> Path:
    check_page(out)
    templates = Environment(
        loader=FileSystemLoader(PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style, script = _joined("theme.css", "report.css"), _joined("dom.js", "report.js")
    page = templates.get_template(template).render(
        **values,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'",
    )
    try:
        write_atomically(out, page)
    except OSError as error:
        raise SetupError(
            f"{out} cannot be written: {error.strerror}. Choose another file."
        ) from error
    return out


def _joined(*names: str) -> str:
    return "\n".join((PAGE / name).read_text(encoding="utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
