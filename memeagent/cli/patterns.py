"""`memeagent patterns`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, AsJson, Data, command
from memeagent.cli.terminal import print_json, progress_bars, say

if TYPE_CHECKING:
    from memeagent.settings import Settings

app = typer.Typer(help="Misjudgment patterns for detect --method patmd.", no_args_is_help=True)


@app.command()
@command("column task policy limit", AGENT, CALLS)
async def build(
    settings: "Settings",
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the patterns go.")],
    as_json: AsJson = False,
    task: str | None = None,
    policy: str | None = None,
    limit: int | None = None,
) -> None:
    """Draw a pattern from each labelled meme, noting the mistakes that the model really makes."""
    from memeagent.detection.labelled import build_patterns
    from memeagent.detection.policies import choose_policy

    chosen = choose_policy(task, policy)
    with progress_bars() as progress:
        built = await build_patterns(settings, data, out, chosen, limit, progress)
    if as_json:
        return print_json(built)
    return say(f"{built['patterns']} patterns in {out}, {built['mistakes']} from real mistakes.")
