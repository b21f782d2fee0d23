"""`memeagent adapt`."""

import gc
from pathlib import Path
from typing import Annotated, Any

import typer

from memeagent.cli.options import AGENT, CALLS, FAILED, LEARNING, TEACHERS, AsJson, Data, command
from memeagent.cli.terminal import note, print_json, progress_bars, say
from tracebuilder.runtime.errors import RoleFailed


@command(
    "validation column task policy record_prompt",
    LEARNING,
    AGENT,
    CALLS,
    TEACHERS,
    "price judge_price verifier_price curator_price builder_price",
)
async def adapt(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the guides go.")],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="Ours, or a baseline such as ace, tf-grpo or icl.")
    ] = "mememind",
    as_json: AsJson = False,
    **keywords: Any,
) -> int:
    """Learn guides from memes with reference explanations, or with --task from labels."""
    from asyncio import CancelledError

    from memeagent import api
    from memeagent.cli import views

    # What the imports made lives for ever, and the collector need not walk it again and again.
    gc.freeze()
    try:
        with progress_bars() as progress:
            learned = await api.aadapt(data, out, method=method, progress=progress, **keywords)
    except (CancelledError, KeyboardInterrupt, RoleFailed):
        if (out.expanduser() / "shared.md").exists():
            note(f"The best guides so far are in {out}. The same command resumes the run.", "")
        raise
    if as_json:
        print_json(learned.summary)
    elif method == "icl":
        count = len(learned.summary["memes"])
        say(f"{count} demonstrations saved in {out}. They hold reference answers.")
    elif keywords.get("dry_run"):
        views.print_estimate(learned.summary)
    else:
        views.print_learned(learned)
    return FAILED if views.test_failed(learned.summary) else 0
