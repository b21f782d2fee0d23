"""`memeagent serve`, `mcp` and `doctor`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, CALLS, FAILED, TEACHERS, AsJson, command
from memeagent.cli.terminal import note, print_json, say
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
        Path | None, typer.Option(metavar="FILE", help="Review what detect --out wrote instead.")
    ] = None,
) -> None:
    """Serve a page and an HTTP API for explaining memes, or for reviewing verdicts."""
    require("serve", "The server", "fastapi", "uvicorn")
    from memeagent.models.roles import agent_is_embedded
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


@command(AGENT, CALLS, TEACHERS)
async def doctor(settings: "Settings", as_json: AsJson = False) -> int:
    """Try each configured model and search provider, and say what to mend."""
    from memeagent.doctor import Finding, examine

    def show(finding: Finding) -> None:
        style = {"ok": "green", "note": "yellow", "FAIL": "red"}[finding.status]
        if not as_json:
            say(f"{finding.status:<5} {finding.subject}: {finding.text}", style)

    findings = await examine(settings, show)
    healthy = all(finding.status != "FAIL" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    return 0 if healthy else FAILED
