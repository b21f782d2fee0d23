"""The commands, put together."""

from typing import Annotated

import typer

from memeagent.cli import (
    adapt,
    detect,
    doctor,
    evaluate,
    evidence,
    explain,
    guides,
    learn,
    library,
    mcp,
    patterns,
    report,
    serve,
)

app = typer.Typer(
    help="Explain memes with a tool-using agent, and teach it with guides instead of training.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(explain.explain)
app.command()(detect.detect)
app.command()(adapt.adapt)
app.command()(learn.learn)
app.command("eval")(evaluate.evaluate)
app.command()(report.report)
app.command()(doctor.doctor)
app.command()(mcp.mcp)
app.command()(serve.serve)
app.add_typer(library.app, name="library")
app.add_typer(guides.app, name="guides")
app.add_typer(patterns.app, name="patterns")
app.add_typer(evidence.app, name="evidence")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"memeagent {version('memeagent')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
