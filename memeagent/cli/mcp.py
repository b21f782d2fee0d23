"""`memeagent mcp`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, command
from tooling.hub import require

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(AGENT, CALLS)
async def mcp(
    settings: "Settings",
    allow: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A folder whose pictures the host may read. Repeatable."),
    ] = None,
) -> None:
    """Serve the tools and their guides to an MCP host, over stdio."""
    require("mcp", "The MCP server", "mcp")
    from memeagent.mcp.server import open_server

    async with open_server(settings, allow or ()) as server:
        await server.run_stdio_async()
