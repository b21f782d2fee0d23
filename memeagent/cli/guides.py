"""`memeagent guides`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from guides import format
from guides.export import write_files
from guides.format import Guides, to_files
from memeagent.cli.options import AsJson, command
from memeagent.cli.terminal import note, plain, print_diff, print_json
from memeagent.config_file import read_config
from memeagent.starting_guides import load_guides
from tracebuilder.runtime.errors import SetupError

app = typer.Typer(help="Read, compare, restore and export guides.", no_args_is_help=True)

Folder = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="By default the guides that explain uses.")
]
FolderOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The same as DIR.")]


def _chosen(folder: Path | None) -> Path | None:
    """Return the given folder, or else the one in the `guides` setting, if any.

    Only that setting is read, since loading them all would double the start time.
    """
    name = folder or os.environ.get("MEMEAGENT_GUIDES") or read_config().get("guides")
    return Path(name).expanduser() if name else None


def _in_use(folder: Path | None) -> Guides:
    return load_guides(_chosen(folder))


@app.command()
@command()
def show(
    folder: Folder = None,
    guides: FolderOption = None,
    origins: Annotated[
        bool, typer.Option("--origins", help="Say where each rule came from, and what it gained.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print guides as the agent reads them."""
    found = _in_use(folder := _chosen(folder or guides))
    whole: dict[str, object] = {**found.about, "files": to_files(found)}
    if origins:
        from guides.run import epochs
        from memeagent.cli import views

        if not folder:
            raise SetupError("The starting guides were not learned. Give a folder of guides.")
        whole["origins"] = rules = epochs.rules_with_origins(folder)
        if not as_json:
            return views.print_origins(rules)
    return print_json(whole) if as_json else print(plain(found.prompt()))


@app.command()
@command()
def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What adapt or learn wrote.")],
    epoch: Annotated[int, typer.Option(metavar="N", help="0 gives the starting guides.")],
) -> None:
    """Go back, or forward again, to the guides that a run had after an epoch."""
    from guides.run import epochs

    epochs.restore(folder.expanduser(), epoch)
    note(f"{folder} now holds the guides of epoch {epoch}.")


@app.command()
@command()
def diff(
    first: Annotated[Path | None, typer.Argument(metavar="[BEFORE]")] = None,
    second: Annotated[Path | None, typer.Argument(metavar="[AFTER]")] = None,
    guides: FolderOption = None,
) -> None:
    """Compare two guides folders, or one with the starting guides."""
    after = second or guides or first
    before = load_guides(first if second or guides else None)
    print_diff(format.diff(before, _in_use(after)) or "No difference.")


@app.command()
@command()
def export(
    folder: Folder = None,
    guides: FolderOption = None,
    form: Annotated[
        Literal["prompt", "json", "skill"],
        typer.Option(
            "--format", help="A system prompt, the same with OpenAI tools, or an Agent Skill."
        ),
    ] = "prompt",
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A file, or for a skill a folder.")
    ] = None,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What a skill does, and when to use it.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write guides in a form that other agents read."""
    from memeagent.learning import export as exports

    found = _in_use(folder or guides)
    if form == "skill":
        files = exports.skill_files(found, (out or Path()).expanduser(), description)
    elif description is not None:
        raise SetupError("Only a skill has a description. Add --format skill, or leave it out.")
    else:
        text = exports.json_export(found) if form == "json" else exports.prompt_text(found)
        if out is None or str(out) == "-":
            print(plain(text), end="")
            return
        files = {out.expanduser(): text}
    write_files(files, force=force)
    note(f"Wrote {', '.join(map(str, files))}.")
