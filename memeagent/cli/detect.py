"""`memeagent detect` and `memeagent patterns`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.explain import Images, Out
from memeagent.cli.options import AGENT, CLUSTER, AsJson, Data, Limit, Policy, Task, command

if TYPE_CHECKING:
    from memeagent.settings import Settings

patterns = typer.Typer(help="Misjudgment patterns for detect --method patmd.", no_args_is_help=True)

Patterns = Annotated[
    Path | None, typer.Option(metavar="DIR", help="For patmd: what patterns build wrote.")
]
Pool = Annotated[
    Path | None, typer.Option(metavar="DATA", help="For mind: a folder or data set of memes.")
]


@command(*AGENT, "ranker", "embedder", *CLUSTER)
def detect(
    settings: "Settings",
    images: Images,
    task: Task = None,
    policy: Policy = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="direct, background, qrc, patmd, mind, discuss or agent. "
            "By default direct, or agent when guides are given.",
        ),
    ] = None,
    patterns: Patterns = None,
    pool: Pool = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Say whether memes are hateful, offensive or the like, or break a policy of yours."""
    import asyncio
    from functools import partial

    from memeagent.batch.results import ResultsFile
    from memeagent.batch.running import Recipe
    from memeagent.cli import views
    from memeagent.cli.batch import exit_code, facts_of, stream
    from memeagent.cli.terminal import note
    from memeagent.detection.detector import Choices, Detector, advice
    from memeagent.detection.policies import choose_policy

    folders = (path.absolute() if path and settings.ray else path for path in (patterns, pool))
    choices = Choices(choose_policy(task, policy), method, *folders)
    columns = ("image", "task", "method", "status", "label", "score", "reason", "sources")
    same = {"task": choices.policy.name, "method": choices.method_under(settings)}
    facts = facts_of(settings) | {"--patterns": str(patterns), "--pool": str(pool)}
    work = stream(
        settings,
        Recipe(partial(Detector.open, choices=choices), advice),
        images,
        show=lambda detection: views.print_detection(detection, choices.policy.adjective),
        as_json=as_json,
        out=ResultsFile(out, columns, same, facts) if out else None,
    )
    counts = asyncio.run(work)
    if counts.total() > 1:
        note(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    raise typer.Exit(exit_code(counts))


@patterns.command()
@command(*AGENT)
def build(
    settings: "Settings",
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the patterns go.")],
    task: Task = None,
    policy: Policy = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Draw a pattern from each labelled meme, noting the mistakes that the model really makes."""
    import asyncio

    from memeagent.cli.terminal import print_json, progress_bars, say
    from memeagent.detection.labelled import build_patterns
    from memeagent.detection.policies import choose_policy

    chosen = choose_policy(task, policy)
    with progress_bars() as progress:
        built = asyncio.run(build_patterns(settings, data, out, chosen, limit, progress))
    if as_json:
        return print_json(built)
    return say(f"{built['patterns']} patterns in {out}, {built['mistakes']} from real mistakes.")
