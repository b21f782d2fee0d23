"""`memeagent serve`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, command
from memeagent.serve.config import TOKEN_VARIABLE, Config

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(*AGENT)
def serve(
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
) -> None:
    """Serve a page and an HTTP API for explaining memes."""
    import asyncio

    from tooling.errors import require

    require("serve", "The server", "fastapi", "uvicorn")
    config = Config(
        host=host,
        port=port,
        token=os.environ.get(TOKEN_VARIABLE, "").strip() or None,
        allow_hosts=tuple(allow_host or ()),
        queue=queue,
        max_upload=max_upload * 10**6,
    )
    asyncio.run(_serve(settings, config))


async def _serve(settings: "Settings", config: Config) -> None:
    from memeagent.cli.terminal import note
    from memeagent.serve.running import open_server

    async with open_server(settings, config) as server:
        print(server.url, flush=True)
        token = f" It asks for the token in {TOKEN_VARIABLE}." if config.token else ""
        note(f"Open this address in a browser.{token} Ctrl-C stops the server.")
        await server.until_stopped()
