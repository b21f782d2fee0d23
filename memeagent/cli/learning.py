"""`memeagent adapt`, `learn`, `eval`, `report` and `patterns`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memeagent.cli.options import AGENT, CALLS, FAILED, TEACHERS, AsJson, Data, command
from memeagent.cli.terminal import note, print_json, progress_bars, say
from tracebuilder.runtime.errors import RoleFailed, SetupError

if TYPE_CHECKING:
    from memeagent.settings import Settings

patterns = typer.Typer(help="Misjudgment patterns for detect --method patmd.", no_args_is_help=True)


@command(
    "validation column task policy record_prompt preset limit epochs group_size batch_size",
    "pass_mark",
    "no_early_stop no_tracebuilder no_tool_guides max_calls max_tokens max_cost dry_run fresh",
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
) -> None:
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


@command("guides record_prompt base_url curator_model curator_base_url max_calls max_tokens fresh")
async def learn(
    logs: Annotated[
        Path,
        typer.Argument(help="JSONL of OpenAI messages, with a score, comment or corrected_answer."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the guides go.")],
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Learn guides for any agent, from its logged conversations and the feedback on them."""
    from memeagent.cli import views
    from memeagent.learning.learn import alearn

    with progress_bars() as progress:
        learned = await alearn(logs=logs, out=out, progress=progress, **keywords)
    if as_json:
        print_json(learned.summary)
    else:
        views.print_learned(learned)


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
    from memeagent.learning.report import pages, scores

    if out:
        results.check_scores_file(out)
    if report and (keywords.get("task") or keywords.get("policy")):
        raise SetupError("--report shows explanations. For verdicts, give --out.")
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
    views.note_unscored(rows)
    return FAILED if summary["unscored"] == summary["n"] else 0


@command()
def report(
    run: Annotated[
        Path,
        typer.Argument(help="A run folder, the guides folder beside it, or eval's --out file."),
    ],
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another --out file of eval, to compare.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default in the run folder, or beside the file."),
    ] = None,
) -> None:
    """Write a run or an evaluation up as one self-contained HTML page."""
    from memeagent.learning.report import scores, write_report

    run, against, out = run.expanduser(), against and against.expanduser(), out and out.expanduser()
    if against or (run.suffix.lower() == ".jsonl" and not run.is_dir()):
        print(scores.report_files(run, against, out))
    else:
        print(write_report(run, out))


@patterns.command()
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
    from memeagent.detection.policies import choose_policy
    from memeagent.evaluation.verdicts import build_patterns

    chosen = choose_policy(task, policy)
    with progress_bars() as progress:
        built = await build_patterns(settings, data, out, chosen, limit, progress)
    if as_json:
        return print_json(built)
    return say(f"{built['patterns']} patterns in {out}, {built['mistakes']} from real mistakes.")
