"""The tables of docs/reference.md. `python -m tests.manual.reference` writes them anew."""

import re
from collections import defaultdict
from pathlib import Path
from typing import get_args

import typer

from guides import format
from memeagent.cli.app import app
from memeagent.cli.options import _FLAGS
from memeagent.datasets.records import LONGEST_CONTEXT
from memeagent.detection.policies import _LONGEST_POLICY
from memeagent.models.endpoint.connection import LONGEST_REPLY
from memeagent.serve.config import Config
from memeagent.serve.review.verdicts import _LONGEST_NOTE
from memeagent.settings import LONGEST_QUESTION, AllSettings
from tooling.library.files import MAX_NOTE_BYTES
from tooling.vision import pictures
from tooling.web import fetch
from tracebuilder.runtime import files

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
GENERATED = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.S)


def _commands(group, path=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{path}{name} ")
        else:
            yield path + name, command


COMMANDS = dict(_commands(typer.main.get_command(app)))


def _parameters(command, kind):
    return [one for one in command.params if one.param_type_name == kind]


def _shared_with_settings(option):
    """Whether the flag is a setting's. A command may also have a flag of its own by that name."""
    return option.name in AllSettings.model_fields and option.help == _FLAGS[option.name][2]


def flag_help():
    """Return the help of each setting that has a flag."""
    options = (one for c in COMMANDS.values() for one in _parameters(c, "option"))
    return {one.name: one.help for one in options if _shared_with_settings(one)}


def _code(*texts):
    return ", ".join(f"`{text}`" for text in texts)


def _prose(text):
    """Return help as Markdown, with its addresses as code."""
    return re.sub(r"(local:<.*?>|https?://\S*\w|hf://\S*…)", r"`\1`", text)


def _usage(option):
    if option.is_flag:
        return option.opts[0]
    value = option.metavar or "|".join(get_args(option.type_descriptor.annotation))
    return f"{option.opts[0]} {value}"


def commands():
    yield "Command", "What it does"
    for name, command in COMMANDS.items():
        words = [one.metavar or one.name.upper() for one in _parameters(command, "argument")]
        words += [_usage(one) for one in _parameters(command, "option") if one.required]
        yield _code(" ".join([name, *words])), _prose(command.help)


def flags():
    takers = defaultdict(list)
    for name, command in COMMANDS.items():
        for one in _parameters(command, "option"):
            if not _shared_with_settings(one):
                default = f" By default {_code(one.default)}." if one.default else ""
                takers[_usage(one), _prose(one.help) + default].append(name)
    yield "Flag", "Commands", "Meaning"
    for (usage, meaning), names in sorted(takers.items()):
        yield _code(usage), ", ".join(names), meaning


def settings():
    helps = flag_help()
    yield "Setting", "Has a flag", "Default", "Meaning"
    for name, field in AllSettings.model_fields.items():
        unset = field.default_factory or field.default in (None, "", ())
        default = str(field.default).lower() if field.annotation is bool else field.default
        yield (
            _code(name),
            "yes" if name in helps else "",
            "" if unset and field.annotation is not bool else _code(default),
            _prose(helps.get(name) or field.description),
        )


def limits():
    sizes = {
        "A picture or a video": pictures.MAX_BYTES,
        "A picture that a model or a page names by its URL": fetch.MAX_BYTES,
        "An upload to `serve`, unless `--max-upload` is given": Config.max_upload,
        "A table, a log or another text file; a workbook once unpacked": files.MAX_BYTES,
        "A note in a library": MAX_NOTE_BYTES,
        "One guide": format.MAX_BYTES,
        "A model's reply": LONGEST_REPLY,
    }
    lengths = {
        "A post's text": LONGEST_CONTEXT,
        "A policy": _LONGEST_POLICY,
        "A reviewer's note": _LONGEST_NOTE,
        "A question": LONGEST_QUESTION,
    }
    yield "Input", "At most"
    yield "A picture, or a frame of a video", f"{pictures.MAX_PIXELS / 1e6:g} million pixels"
    yield from ((name, f"{size / 1e6:g} MB") for name, size in sizes.items())
    yield from ((name, f"{length:,} characters") for name, length in lengths.items())


TABLES = {table.__name__: table for table in (commands, flags, settings, limits)}


def current():
    """Return the page with its tables as the code has them now."""

    def table(marker):
        head, *rows = TABLES[marker[1]]()
        cells = ([c.replace("|", r"\|") for c in row] for row in (head, ["---"] * len(head), *rows))
        lines = "".join(f"| {' | '.join(row)} |\n" for row in cells)
        return f"<!-- generated: {marker[1]} -->\n\n{lines}\n<!-- end -->"

    return GENERATED.sub(table, PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current(), "utf-8")
