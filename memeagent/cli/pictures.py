"""`memeagent explain` and `memeagent detect`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, AsJson, command
from memeagent.cli.terminal import note

if TYPE_CHECKING:
    from memeagent.settings import Settings

Images = Annotated[
    list[str],
    typer.Argument(
        metavar="IMAGE...",
        help="Files, folders, URLs, - for stdin, or a table with image and context.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also write a .jsonl or .csv file. Run again to resume it."),
]


@command("context question column", AGENT, CALLS, "top_k ranker ray workers")
async def explain(
    settings: "Settings",
    images: Images,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="agent, direct, rag, qrc or background.")
    ] = "agent",
    out: Out = None,
    as_json: AsJson = False,
) -> int:
    """Explain memes."""
    from memeagent import api
    from memeagent.batch.running import Recipe
    from memeagent.cli import batch, views
    from memeagent.explanation.methods import method_named

    method_named(method)
    several = batch.are_several(images)
    on_step = None if settings.ray else partial(views.print_step, several)
    recipe = Recipe(partial(api.explain_picture, method=method, on_step=on_step))
    columns = ("image", "method", "explanation", "entities", "unidentified", "sources")
    file = batch.results_file(
        out, settings, columns, {"method": method}, ["context"], question=settings.question
    )
    show = partial(views.print_explanation, with_name=several)
    counts = await batch.stream(settings, recipe, images, show, as_json, file)
    return batch.exit_code(counts)


@command("task policy context column patterns pool", AGENT, CALLS, "ranker embedder ray workers")
async def detect(
    settings: "Settings",
    images: Images,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="direct, background, qrc, patmd, mind, discuss or agent. "
            "By default direct, or agent when guides are given.",
        ),
    ] = None,
    riskiest_first: Annotated[
        bool, typer.Option("--riskiest-first", help="Sort the results, once all are in.")
    ] = False,
    out: Out = None,
    as_json: AsJson = False,
    task: str | None = None,
    policy: str | None = None,
    patterns: Path | None = None,
    pool: Path | None = None,
) -> int:
    """Say whether memes are hateful, offensive or the like, or break a policy of yours."""
    from memeagent.batch.running import Recipe
    from memeagent.cli import batch, views
    from memeagent.detection.detector import Detector, advice, by_risk

    detector = Detector(settings, task, policy, method, patterns, pool)
    columns = ("image", "task", "method", "status", "label", "score", "reason", "sources")
    same = {"task": detector.policy.name, "method": detector.method}
    later = ("rule", "context")
    file = batch.results_file(out, settings, columns, same, later, patterns=patterns, pool=pool)
    show = partial(views.print_detection, adjective=detector.policy.adjective)
    recipe = Recipe(detector, advice, detector.prepare, detector.policy.name)
    order = by_risk if riskiest_first else None
    counts = await batch.stream(settings, recipe, images, show, as_json, file, order)
    if counts.total() > 1:
        note(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    return batch.exit_code(counts)
