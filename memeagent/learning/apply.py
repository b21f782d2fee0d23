"""`apply_guides`: putting guides into another agent, with the step that ours takes for granted."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from guides import apply
from guides.apply import Applied, ToolLike
from guides.format import Guide, Guides
from memeagent.learning.export import is_for_memes
from memeagent.starting_guides import load_guides

_SEARCH = "image_search"
_SEARCH_FIRST = (
    "Your first step, for every meme, is to call {} on the whole meme. "
    "Give no answer before you have its result."
)
"""Our agent is handed this search with its request, so no failure ever teaches `adapt` the rule."""
_CALL_FIRST = "Call it first, on the whole meme, for every meme."
_CALL_LATER = f"Call it only after {_SEARCH} has given its result."


def apply_guides(
    guides: Guides | str | os.PathLike[str],
    tools: Iterable[ToolLike],
    prompt: str = "",
    *,
    names: Mapping[str, str] | None = None,
    remind: bool = False,
) -> Applied:
    """Return copies of the tools with their guides in their descriptions, and the guided prompt.

    `names` maps a tool's name in the guides to its name in `tools`. Guides that were applied
    earlier are replaced.

    With `remind`, each tool returns its result as text, followed by the Reasoning of its guide.
    Guides for explaining memes then also tell the agent to begin with its picture search.

    Raises:
        SetupError: The guides cannot be read, or a tool or a name cannot be used.
    """
    guides = guides if isinstance(guides, Guides) else load_guides(guides)
    made, names = apply.as_tools(tools), names or {}
    search = names.get(_SEARCH, _SEARCH)
    can_search = _SEARCH in guides.tools and any(tool.name == search for tool in made)
    first = ""
    if remind and can_search and is_for_memes(guides):
        first = _SEARCH_FIRST.format(search)
        guides = replace(guides, tools={n: _in_order(n, g) for n, g in guides.tools.items()})
    return apply.add_guides(guides, made, prompt, names=names, remind=remind, first_step=first)


def _in_order(tool: str, guide: Guide) -> Guide:
    """Return a tool's guide with a first rule that says when its turn comes.

    A small model chooses its first call from the tools' descriptions, whatever the prompt says.
    """
    rule = _CALL_FIRST if tool == _SEARCH else _CALL_LATER
    planning = (rule, *guide.sections.get("Planning", ()))
    return replace(guide, sections={**guide.sections, "Planning": planning})
