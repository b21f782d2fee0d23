"""`memeagent explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CLUSTER, RETRIEVAL, AsJson, command

if TYPE_CHECKING:
    from memeagent.settings import Settings

Images = Annotated[
    list[str], typer.Argument(metavar="IMAGE...", help="Files, folders, URLs, or - for stdin.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also write a .jsonl or .csv file. Run again to resume it."),
]


@command(*AGENT, *RETRIEVAL, *CLUSTER)
def explain(
    settings: "Settings",
    images: Images,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="agent, direct, rag, qrc or background.")
    ] = "agent",
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Explain memes."""
    import asyncio
    from functools import partial

    from memeagent.batch.results import ResultsFile
    from memeagent.cli import views
    from memeagent.cli.batch import are_several, exit_code, facts_of, stream
    from memeagent.explaining import recipe

    several = are_several(images)
    columns = ("image", "method", "explanation", "entities", "unidentified", "sources")
    work = stream(
        settings,
        recipe(method, None if settings.ray else partial(views.print_step, several)),
        images,
        show=partial(views.print_explanation, with_name=several),
        as_json=as_json,
        out=ResultsFile(out, columns, {"method": method}, facts_of(settings)) if out else None,
    )
    raise typer.Exit(exit_code(asyncio.run(work)))
