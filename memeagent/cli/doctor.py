"""`memeagent doctor`."""

from typing import TYPE_CHECKING

import typer

from memeagent.cli.options import AGENT, FAILED, TEACHERS, AsJson, command

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(*AGENT, *TEACHERS)
def doctor(settings: "Settings", as_json: AsJson = False) -> None:
    """Try each configured model and search provider, and say what to mend."""
    import asyncio

    from memeagent.cli.terminal import print_json, say
    from memeagent.doctor import Finding, examine

    def show(finding: Finding) -> None:
        style = {"ok": "green", "note": "yellow", "FAIL": "red"}[finding.status]
        if not as_json:
            say(f"{finding.status:<5} {finding.subject}: {finding.text}", style)

    findings = asyncio.run(examine(settings, show))
    healthy = all(finding.status != "FAIL" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    raise typer.Exit(0 if healthy else FAILED)
