"""`memeagent explain`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, AsJson, Images, Out, command

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command("context question column", AGENT, CALLS, "price top_k ranker ray workers")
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
        out,
        settings,
        columns,
        {"method": method},
        ["context", "summary", "translation", "notice"],
        question=settings.question,
    )
    show = partial(views.print_explanation, with_name=several)
    counts = await batch.stream(settings, recipe, images, show, as_json, file)
    return batch.exit_code(counts)
