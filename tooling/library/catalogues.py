"""The public collections of meme templates, read through their APIs."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tooling.library.entries import Entry, SourceEntry, SourceProblem
from tooling.library.rows import as_list, as_text, make_entry
from tracebuilder.runtime.errors import SearchError


class Catalogue(NamedTuple):
    url: str
    templates: Callable[[Any], Any]
    """The function that finds the list of templates in the API's reply."""
    read: Callable[[Any], tuple[Entry, str]]
    """The function that gives a template's entry and the URL of its blank picture."""


def template_text(name: str, example: list[str]) -> str:
    caption = " / ".join(filter(None, example))
    return f"{name} is a meme template." + (f" Example caption: {caption}" if caption else "")


def _memegen(template: Any) -> tuple[Entry, str]:
    name = as_text(template["name"])
    entry = make_entry(
        f"memegen-{template['id']}",
        name,
        template_text(name, as_list((template.get("example") or {}).get("text"))),
        url=as_text(template.get("source")),
        aliases=as_list(template.get("keywords")),
        kind="template",
    )
    return entry, as_text(template["blank"])


def _imgflip(template: Any) -> tuple[Entry, str]:
    name = as_text(template["name"])
    entry = make_entry(
        f"imgflip-{template['id']}",
        name,
        template_text(name, []),
        url=f"https://imgflip.com/memetemplate/{template['id']}",
        kind="template",
    )
    return entry, as_text(template["url"])


CATALOGUES = {
    "memegen": Catalogue("https://api.memegen.link/templates/", lambda reply: reply, _memegen),
    "imgflip": Catalogue(
        "https://api.imgflip.com/get_memes", lambda reply: reply["data"]["memes"], _imgflip
    ),
}


def read_catalogue(
    name: str, download: Callable[[str], bytes]
) -> Iterator[SourceEntry | SourceProblem]:
    catalogue = CATALOGUES[name]
    try:
        templates = catalogue.templates(json.loads(download(catalogue.url)))
    except SearchError as error:
        yield SourceProblem(f"{name} could not be listed. {error}")
        return
    except (ValueError, KeyError, TypeError):
        templates = None
    if not isinstance(templates, list):
        yield SourceProblem(
            f"{catalogue.url} did not answer with a list of templates. Try again later."
        )
        return
    for number, template in enumerate(templates, 1):
        try:
            entry, picture = catalogue.read(template)
        except (KeyError, TypeError, AttributeError):
            yield SourceProblem(f"{name}, template {number} lacks an id, a name or a picture.")
        else:
            yield SourceEntry(entry, name, entry.id, f"{name}, {entry.title}", picture or None)
