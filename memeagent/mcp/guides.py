"""The guides that the MCP server serves, which must be for its own tools."""

from collections.abc import Collection
from pathlib import Path

from guides.export import name_of, recorded_agent
from guides.format import Guides, warn_of_strays
from memeagent.starting_guides import load_guides
from tooling.tools import DESCRIPTIONS
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.prompts import clip


def guides_to_serve(folder: Path | None, tools: Collection[str]) -> Guides:
    """Read the guides for a server with these tools.

    Raises:
        SetupError: They are for other tools, and a host would take them for advice on memes.
    """
    guides = load_guides(folder)
    if folder is None:
        return guides
    # This loads the model clients, which a server with the packaged guides may never need.
    from memeagent.agent.agent import EXPLAIN, policy_of, warn_if_for_another_task

    recorded = recorded_agent(guides)
    theirs = {*guides.tools, *map(name_of, recorded[1] if recorded else ())}
    if recorded and not policy_of(guides):
        # Another agent's tool may share a name with one of ours, but not its description too.
        fits = any(
            tool["function"].get("description") == DESCRIPTIONS.get(name_of(tool), False)
            for tool in recorded[1]
        )
    else:
        fits = not theirs or not theirs.isdisjoint(tools)
    if not fits:
        names = clip(", ".join(sorted(theirs)), 200) or "none"
        raise SetupError(
            f"The guides in {folder} are for another agent's tools ({names}), and this server "
            f"offers only memeagent's ({', '.join(tools)}). Give guides that `adapt` wrote, or "
            "leave out --guides and the guides setting. To give these to their own agent, use "
            "`memeagent guides export` or apply_guides."
        )
    warn_of_strays(guides, tools)
    warn_if_for_another_task(guides, EXPLAIN)
    return guides
