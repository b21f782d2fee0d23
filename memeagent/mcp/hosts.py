"""What real MCP hosts do to a tool's description, and to the arguments of a call."""

import re
from typing import Any

from mcp.server.mcpserver import MCPServer

from guides.export import guided
from guides.format import Guide
from tooling.tools.crop import BOX_NAMES

LONGEST_DESCRIPTION = 2048
"""Claude Code cuts a description here. It counts in UTF-16 units, as JavaScript does."""

_PROSE = ("query", "context", "question")
_TEXTS = (*_PROSE, "image", "id", "after", "crop", "lang")
_NULL_AS_TEXT = ("null", "None", "undefined", ["null"])


def fitted(description: str, guide: Guide, reminder: str) -> tuple[str, str]:
    """Return a tool's description with the rules that fit, and the text to follow each result.

    That text is the other rules, and then the reminder.
    """
    kept: dict[str, tuple[str, ...]] = {}
    others = []
    for section, rule in guide.rules:
        more = kept | {section: (*kept.get(section, ()), rule)}
        if len(guided(description, Guide(more)).encode("utf-16-le")) <= 2 * LONGEST_DESCRIPTION:
            kept = more
        elif f"\n- {rule}\n" not in f"{reminder}\n":
            others.append(rule)
    rest = "\n- ".join(["The rest of your guide to this tool:", *others]) if others else ""
    return guided(description, Guide(kept)), f"{rest}\n{reminder}".strip()


class HostServer(MCPServer):
    """A server that reads arguments in the forms that hosts send, whatever the schema says."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        given = {}
        for key, value in arguments.items():
            # Hosts fill in the arguments that their model left out.
            if value in (None, "", []) or (value in _NULL_AS_TEXT and key not in _PROSE):
                continue
            if key in BOX_NAMES.choices:
                given["box"] = re.findall(r"[^\s,()\[\]]+", value) if type(value) is str else value
            else:
                given[key] = str(value) if key in _TEXTS and type(value) in (int, float) else value
        return await super().call_tool(name, given, context)
