"""`memeagent adapt` and `memeagent report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from memeagent.cli.options import (
    AGENT,
    PRICES,
    TEACHERS,
    AsJson,
    Data,
    Limit,
    Policy,
    Task,
    command,
)

if TYPE_CHECKING:
    from memeagent.settings import Settings


def _count(help: str) -> Any:
    return typer.Option(min=1, metavar="N", help=help)


@command(*AGENT, *TEACHERS, *PRICES)
def adapt(
    settings: "Settings",
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the guides go.")],
    validation: Annotated[
        Path | None, typer.Option(metavar="DATA", help="By default 30% of DATA is held out.")
    ] = None,
    method: Annotated[
        Literal["mememind", "ace", "tf-grpo", "icl"], typer.Option(help="Ours, or a baseline.")
    ] = "mememind",
    task: Task = None,
    policy: Policy = None,
    preset: Annotated[
        Literal["paper"] | None, typer.Option(help="The published settings, our additions off.")
    ] = None,
    limit: Limit = None,
    epochs: Annotated[int, _count("Passes over the data.")] = 3,
    group_size: Annotated[int, _count("Rollouts of each meme.")] = 8,
    batch_size: Annotated[int | None, _count("Groups for each edit. 10 by default.")] = None,
    pass_mark: Annotated[
        float, typer.Option(min=0, max=15, metavar="POINTS", help="Out of 15. Unused with keys.")
    ] = 10,
    no_early_stop: Annotated[
        bool, typer.Option("--no-early-stop", help="Finish a group after a rollout has passed.")
    ] = False,
    no_tracebuilder: Annotated[
        bool, typer.Option("--no-tracebuilder", help="Ablation: build no traces.")
    ] = False,
    no_tool_guides: Annotated[
        bool, typer.Option("--no-tool-guides", help="Ablation: only the shared guide.")
    ] = False,
    max_calls: Annotated[
        int | None, _count("A hard cap on model requests, over all roles.")
    ] = None,
    max_tokens: Annotated[int | None, _count("A cap on tokens, over all roles.")] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="AMOUNT", help="A cap on money, given prices.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the spending.")] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Put an earlier run aside rather than resume it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Learn guides from memes with reference explanations, or with --task from labels."""
    import asyncio
    import gc

    from guides.options import PAPER, Options
    from memeagent import adaptation, demonstrations
    from memeagent.cli import views
    from memeagent.cli.terminal import note, print_json, progress_bars, say
    from memeagent.detection.policies import choose_policy
    from tracebuilder.budget import Caps
    from tracebuilder.errors import RoleFailed, SetupError

    options = Options(
        method="mememind" if method == "icl" else method,
        epochs=epochs,
        group_size=group_size,
        batch_size=batch_size,
        pass_mark=pass_mark,
        early_stop=not no_early_stop,
        tracebuilder=not no_tracebuilder,
        tool_guides=not no_tool_guides,
    ).model_copy(update=PAPER if preset else {})
    caps = Caps(calls=max_calls, tokens=max_tokens, cost=max_cost)
    detecting = choose_policy(task, policy) if task or policy else None
    request = adaptation.Request(
        data, out.expanduser(), validation, options, caps, fresh, detecting, limit
    )
    if method == "icl":
        if detecting:
            raise SetupError("--method icl is for explanations. Leave out --task.")
        memes = adaptation.split_data(request)[0]
        ids = [] if dry_run else demonstrations.save(memes, request.out)
        if as_json:
            return print_json({"demonstrations": str(out), "memes": ids, "usage": {"calls": 0}})
        return say(f"{len(ids)} demonstrations saved in {out}. They hold reference answers.")
    if dry_run:
        estimate = adaptation.estimate_run(settings, request)
        return print_json(estimate) if as_json else views.print_estimate(estimate)
    # What the imports made lives for ever, and the collector need not walk it again and again.
    gc.freeze()
    try:
        with progress_bars() as progress:
            learned = asyncio.run(adaptation.adapt(settings, request, progress))
    except (KeyboardInterrupt, RoleFailed):
        if (request.out / "shared.md").exists():
            note(f"The best guides so far are in {out}. The same command resumes the run.", "")
        raise
    return print_json(learned.summary) if as_json else views.print_learned(learned)


@command()
def report(
    run: Annotated[Path, typer.Argument(help="A run folder, or the guides folder beside it.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default report.html in the run folder.")
    ] = None,
) -> None:
    """Write a run up as one self-contained HTML page."""
    from memeagent.report import write_report

    print(write_report(run.expanduser(), out))
