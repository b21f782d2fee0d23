"""`memeagent doctor`."""

from typing import TYPE_CHECKING

from memeagent.cli.options import AGENT, CALLS, FAILED, TEACHERS, AsJson, command
from memeagent.cli.terminal import print_json, say

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(AGENT, CALLS, TEACHERS)
async def doctor(settings: "Settings", as_json: AsJson = False) -> int:
    """Try each configured model and search provider, and say what to mend."""
    from memeagent.doctor import CheckResult, examine

    def show(finding: CheckResult) -> None:
        style = {"ok": "green", "note": "yellow", "FAIL": "red"}[finding.status]
        if not as_json:
            say(f"{finding.status:<5} {finding.subject}: {finding.text}", style)

    findings = await examine(settings, show)
    healthy = all(finding.status != "FAIL" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    return 0 if healthy else FAILED
