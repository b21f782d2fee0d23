"""`memeagent eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memeagent.cli.detect import Patterns, Pool
from memeagent.cli.options import (
    AGENT,
    FAILED,
    RETRIEVAL,
    AsJson,
    Data,
    Limit,
    Policy,
    Task,
    command,
)

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(*AGENT, *RETRIEVAL, "embedder", "judge_base_url")
def evaluate(
    settings: "Settings",
    data: Data,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A method of explain or detect, icl, or caption."),
    ] = None,
    task: Task = None,
    policy: Policy = None,
    patterns: Patterns = None,
    pool: Pool = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="evidence-recall, bertscore or clipscore. Repeatable."),
    ] = None,
    judge_model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A model, keys or similarity. Repeatable."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Other guides, or start, for a paired difference."),
    ] = None,
    demonstrations: Annotated[
        Path | None, typer.Option(metavar="DIR", help="What adapt --method icl wrote.")
    ] = None,
    preset: Annotated[
        Literal["paper"] | None, typer.Option(help="Do not withhold the answer key from the tools.")
    ] = None,
    limit: Limit = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each meme's result as JSONL.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score explanations against references, or with --task verdicts against labels."""
    import asyncio
    from dataclasses import asdict

    from guides.files import write_atomically
    from memeagent import evaluation
    from memeagent.cli import views
    from memeagent.cli.terminal import note, print_json, progress_bars, say
    from memeagent.detection import labelled
    from memeagent.detection.detector import Choices
    from memeagent.detection.policies import choose_policy
    from tracebuilder.errors import SetupError
    from tracebuilder.prompting import to_json

    if out:
        _check_out(out)
    with progress_bars() as progress:
        if task or policy:
            if judge_model or against or demonstrations or metric:
                raise SetupError(
                    "Verdicts are scored against labels. Leave out the judge's options."
                )
            choices = Choices(choose_policy(task, policy), method, patterns, pool)
            summary, rows = asyncio.run(labelled.evaluate(settings, data, choices, limit, progress))
            failures = [f"{row['status']}: {row['reason']}" for row in rows if row["label"] is None]
        else:
            request = evaluation.Request(
                data,
                method or "agent",
                judges=judge_model or (),
                against=against,
                demonstrations=demonstrations,
                limit=limit,
                withhold_answers=not preset,
                metrics=metric or (),
            )
            summary, results = asyncio.run(evaluation.evaluate(settings, request, progress))
            rows = [asdict(row) for row in results]
            failures = [failure for row in results for failure in row.failures]
    if as_json:
        print_json(summary)
    else:
        views.print_scores(summary)
        if "keys" in summary and summary["keys"]["both"] is not None:
            shares = ", ".join(f"{part} {share:.1%}" for part, share in summary["keys"].items())
            say(f"Keys found, as shares of the scored memes: {shares}.", "bold")
    if out:
        write_atomically(out, "".join(to_json(row) + "\n" for row in rows))
    if failures:
        note(
            f"Some memes are unscored, and left out of the figures. For example: {failures[0]}",
            "yellow",
        )
    if summary["unscored"] == summary["n"]:
        raise typer.Exit(FAILED)


def _check_out(out: Path) -> None:
    """Only an earlier evaluation's rows may be replaced."""
    from memeagent.batch.results import check_writable
    from tracebuilder.errors import SetupError

    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise SetupError(f"{out} is not a .jsonl file. Give --out one of those.")
    if out.exists():
        with out.open("rb") as file:
            first = file.readline()
        if first and not (b'"tool_calls": ' in first or b'"expected": ' in first):
            raise SetupError(f"{out} holds something else than scores. Give --out a new file.")
    check_writable(out)
