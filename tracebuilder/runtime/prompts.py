"""Packaged prompts, and keeping outside text from passing as instructions."""

import json
import re
from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import PydanticSerializationError
from pydantic_core import to_json as _quick_json

# Chat templates, tool-call parsers and our own fences all begin their markup this way.
_MARKUP = re.compile(r"<(?=[|/｜A-Za-z])")
_FENCED = re.compile(r"<data>\n(.*?)\n</data>", re.S)


def escape_markup(text: str) -> str:
    """Return the text with nothing left that a tokenizer or parser could take for markup."""
    return _MARKUP.sub("‹", text)


def as_data(text: str) -> str:
    """Fence text that came from outside. Nothing inside can close the fence."""
    return f"<data>\n{escape_markup(text.strip())}\n</data>"


def as_whole_data(text: str) -> str:
    """Fence text that must be read in full, so that `change_data` passes over it."""
    return as_data(text).replace("<data>", "<data whole>", 1)


def change_data(prompt: str, change: Callable[[str], str]) -> str:
    """Return the prompt with each fenced text changed, and its instructions as they are."""
    return _FENCED.sub(lambda fenced: as_data(change(fenced[1])), prompt)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def json_bytes(value: Any) -> bytes:
    """Return a value as JSON. On pictures, this is many times as fast as the standard library."""
    try:
        return _quick_json(value, fallback=str)
    except PydanticSerializationError:  # Half a surrogate pair.
        return json.dumps(value, default=str).encode()


def scrubbed(value: Any) -> Any:
    """Return JSON data without lone halves of surrogate pairs, which no file can hold."""
    return json.loads(to_json(value).encode(errors="replace"))


class Prompts:
    """The templates in a package's `prompts` folder. A missing variable is an error."""

    def __init__(self, package: str) -> None:
        self._templates = Environment(
            loader=PackageLoader(package, "prompts"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters.update(
            data=as_data, whole=as_whole_data, escape_markup=escape_markup, clip=clip, json=to_json
        )

    def render(self, template: str, /, **values: Any) -> str:
        return self._templates.get_template(f"{template}.md.j2").render(values).strip()
