"""`memeagent serve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, command
from memeagent.cli.terminal import note
from memeagent.serve.config import TOKEN_VARIABLE, Config
from tooling.hub import require

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(AGENT, CALLS)
async def serve(
    settings: "Settings",
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help=f"Beyond loopback, set {TOKEN_VARIABLE}.")
    ] = Config.host,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")
    ] = Config.port,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name that clients may use. Repeatable."),
    ] = None,
    queue: Annotated[
        int, typer.Option(min=0, metavar="N", help="Requests that may wait for their turn.")
    ] = Config.queue,
    max_upload: Annotated[
        int, typer.Option(min=1, max=50, metavar="MB", help="The largest picture file.")
    ] = Config.max_upload // 10**6,
    review: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Review what explain or detect wrote with --out."),
    ] = None,
) -> None:
    """Serve a page and an HTTP API for explaining memes, or for reviewing results."""
    require("serve", "The server", "fastapi", "uvicorn")
    from memeagent.models.defaults import agent_is_embedded
    from memeagent.serve.running import open_server

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    config = Config(
        host, port, token, tuple(allow_host or ()), queue, max_upload * 10**6, review=review
    )
    if not review and agent_is_embedded(settings):
        note("Loading the model. The address follows when it is ready.")
    async with open_server(settings, config) as server:
        print(server.url, flush=True)
        asks = f" It asks for the token in {TOKEN_VARIABLE}." if token else ""
        note(f"Open this address in a browser.{asks} Ctrl-C stops the server.")
        await server.until_stopped()
