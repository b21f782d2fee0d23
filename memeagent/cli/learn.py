"""`memeagent learn`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from memeagent.cli.options import FAILED, LEARNING, AsJson, command
from memeagent.cli.terminal import print_json, progress_bars


@command(
    "guides record_prompt keep_facts",
    LEARNING,
    "model base_url curator_model curator_base_url judge_model judge_base_url",
    "price curator_price judge_price",
)
async def learn(
    logs: Annotated[
        Path,
        typer.Argument(help="JSONL of logged messages, with a score, comment or corrected_answer."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the guides go.")],
    as_json: AsJson = False,
    **keywords: Any,
) -> int:
    """Learn guides for any agent, from its logged conversations and the feedback on them."""
    from memeagent.cli import views
    from memeagent.learning.learn import alearn

    with progress_bars() as progress:
        learned = await alearn(logs=logs, out=out, progress=progress, **keywords)
    if as_json:
        print_json(learned.summary)
    elif keywords.get("dry_run"):
        views.print_estimate(learned.summary)
    else:
        views.print_learned(learned)
    return FAILED if views.test_failed(learned.summary) else 0
