"""`memeagent detect`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, AsJson, Images, Out, command
from memeagent.cli.terminal import note

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(
    "task policy context column patterns pool", AGENT, CALLS, "price ranker embedder ray workers"
)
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
    later = ("rule", "context", "notice", "text")
    flags = {"patterns": patterns, "pool": pool, "policy": policy and detector.policy.definition}
    file = batch.results_file(out, settings, columns, same, later, **flags)
    show = partial(views.print_detection, adjective=detector.policy.adjective)
    recipe = Recipe(detector, advice, detector.prepare, detector.policy.name)
    order = by_risk if riskiest_first else None
    counts = await batch.stream(settings, recipe, images, show, as_json, file, order)
    if counts.total() > 1:
        note(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    return batch.exit_code(counts)
