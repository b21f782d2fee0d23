"""`memeagent explain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, BAD_INPUT, FAILED, AsJson, command

if TYPE_CHECKING:
    from memeagent.settings import Settings

Images = Annotated[
    list[str], typer.Argument(metavar="IMAGE...", help="Files, folders, URLs, or - for stdin.")
]


@command(*AGENT)
def explain(
    settings: "Settings",
    images: Images,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="agent, or direct for no tools.")
    ] = "agent",
    as_json: AsJson = False,
) -> None:
    """Explain memes."""
    import asyncio

    raise typer.Exit(asyncio.run(_explain(settings, images, method, as_json)))


async def _explain(settings: "Settings", images: list[str], method: str, as_json: bool) -> int:
    from contextlib import aclosing
    from functools import partial

    from memeagent.batches import Batch, Failure
    from memeagent.cli import views
    from memeagent.cli.terminal import note, print_json
    from memeagent.explaining import advice, explain_picture
    from memeagent.inputs import expand
    from memeagent.methods.explaining import method_named

    method_named(method)
    several = len(images) > 1 or any(name != images[0] for name in expand(images))
    work = partial(explain_picture, method=method, on_step=partial(views.print_step, several))
    kinds: set[str] = set()
    async with Batch(settings) as batch, aclosing(batch.each(work, expand(images))) as results:
        async for result in results:
            kinds.add(result.kind if isinstance(result, Failure) else "done")
            if isinstance(result, Failure):
                where = f"{result.image}: " if several and result.kind != "input" else ""
                note(f"Error: {where}{result.error}", "red")
                if as_json:
                    print_json({"image": result.image, "error": result.error, "kind": result.kind})
            elif as_json:
                print_json(result.model_dump(mode="json"))
            else:
                views.print_explanation(result, with_name=several)
        if "done" in kinds and batch.explainer and (line := advice(batch.explainer)):
            note(line)
    return 0 if kinds == {"done"} else BAD_INPUT if kinds == {"input"} else FAILED
