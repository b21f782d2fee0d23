"""`memeagent eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from memeagent.cli.options import AGENT, CALLS, FAILED, AsJson, Data, command
from memeagent.cli.terminal import note, print_json, progress_bars


@command(
    "column task policy patterns pool against demonstrations preset limit",
    AGENT,
    CALLS,
    "top_k ranker embedder judge_base_url",
)
async def evaluate(
    data: Data,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A method of explain or detect, icl, or caption."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="evidence-recall, bertscore or clipscore. Repeatable."),
    ] = None,
    judge_model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A model, keys or similarity. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each meme's result as JSONL.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the results up as an HTML page.")
    ] = None,
    as_json: AsJson = False,
    **keywords: Any,
) -> int:
    """Score explanations against references, or with --task verdicts against labels."""
    from memeagent import api
    from memeagent.batch import results
    from memeagent.cli import views
    from memeagent.report import pages, scores

    if out:
        results.check_scores_file(out)
    if report:
        pages.check_page(report)
    keywords |= {"method": method, "metrics": metric or (), "judges": judge_model or ()}
    with progress_bars() as progress:
        summary, rows = await api.aevaluate(data, progress=progress, **keywords)
    (print_json if as_json else views.print_scores)(summary)
    if out:
        results.write_scores(out, rows)
    if report:
        note(f"Report: {scores.report_rows(data.stem, rows, report)}", "")
    views.note_failures(rows)
    return FAILED if summary["unscored"] == summary["n"] else 0
