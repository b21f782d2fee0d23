"""Applying guides to someone else's LangChain tools and prompt."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from guides.export import guided, name_of, recorded_agent
from guides.format import Guide, Guides, named_for
from guides.reminders import reminders
from tracebuilder.runtime.errors import SetupError

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

log = logging.getLogger(__name__)

ToolLike: TypeAlias = "BaseTool | Callable[..., Any]"

TOOL_NAME = re.compile(r"[\w-]+")

# A tool's name in a rule. It matches only ASCII, because Chinese puts no space around a name.
_NAME = r"[A-Za-z0-9_]+(?:-[A-Za-z0-9_]+)*"
_MENTION = re.compile(rf"(\b(?i:an?|the|each|every|one|another|its) )?({_NAME})(?=( tool)?)")


class Applied(NamedTuple):
    """The tools and the prompt that `apply_guides` returns, with the guides added to them."""

    tools: list["BaseTool"]
    prompt: str


def add_guides(
    guides: Guides,
    tools: Iterable[ToolLike],
    prompt: str,
    *,
    names: Mapping[str, str] | None = None,
    remind: bool = False,
    first_step: str = "",
) -> Applied:
    """Return copies of the tools and the prompt, with these guides in place of any earlier ones.

    `names` and `remind` are as for `memeagent.apply_guides`. `first_step` is a rule that ends the
    prompt, and is not repeated after a result.
    """
    from guides.reminding import reminding

    made, names = as_tools(tools), names or {}
    theirs = [tool.name for tool in made]
    guides = named_for(guides, [*theirs, *names])
    _check_names(names, guides, theirs)
    by_name = {name: guide for name, guide in guides.tools.items() if name not in names}
    by_name |= {names[name]: guide for name, guide in guides.tools.items() if name in names}
    if made and by_name and by_name.keys().isdisjoint(theirs):
        log.warning(
            "No tool got a guide: the guides are for %s. Map these to your tools with `names`.",
            ", ".join(sorted(by_name)),
        )

    renamed = Guides(
        _renamed(guides.shared, names),
        {name: _renamed(by_name.get(name, Guide({})), names) for name in theirs},
    )
    after_result = reminders(renamed, theirs).after_result if remind else {}

    def copy(tool: "BaseTool") -> "BaseTool":
        description = guided(tool.description, renamed.tools[tool.name])
        described = tool.model_copy(update={"description": description})
        return reminding(described, after_result.get(tool.name, ""))

    shared = dict(renamed.shared.sections)
    if first_step:
        shared["First step"] = (*shared.pop("First step", ()), first_step)
    return Applied([*map(copy, made)], guided(prompt, Guide(shared)))


def as_tools(tools: Iterable[ToolLike], *, for_guides: bool = False) -> list["BaseTool"]:
    """Return each as a LangChain tool. With `for_guides`, its name must suit a guide's file."""
    from langchain_core import tools as langchain

    made = []
    for number, tool in enumerate(tools, 1):
        if isinstance(tool, langchain.BaseTool):
            made.append(tool)
        elif callable(tool) and hasattr(tool, "__name__") and tool.__doc__:
            made.append(langchain.tool(tool))
        else:
            raise SetupError(
                f"Tool {number} ({getattr(tool, '__name__', type(tool).__name__)}) cannot be "
                "used. Give a LangChain tool, or a function with a docstring."
            )
    if repeated := _repeated(tool.name for tool in made):
        raise SetupError(f"Two tools are called {repeated!r}. Give each its own name.")
    if for_guides and (odd := [tool.name for tool in made if not TOOL_NAME.fullmatch(tool.name)]):
        raise SetupError(f"The tool name {odd[0]!r} cannot name a file. Use letters, _ and -.")
    return made


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _check_names(names: Mapping[str, str], guides: Guides, theirs: list[str]) -> None:
    _, recorded = recorded_agent(guides) or ("", [])
    ours = {*guides.tools, *map(name_of, recorded)}
    known = ", ".join(sorted(ours)) or "no tool"
    for our, their in names.items():
        if our not in ours:
            raise SetupError(
                f"names has the key {our!r}, but the guides know {known}. "
                "Map each name in the guides to the name of your tool."
            )
        if their not in theirs:
            raise SetupError(
                f"names maps {our!r} to {their!r}, which is not one of your tools "
                f"({', '.join(theirs)})."
            )
    if repeated := _repeated(names.values()):
        raise SetupError(f"names maps two guides to {repeated!r}. A tool takes one guide.")


def _renamed(guide: Guide, names: Mapping[str, str]) -> Guide:
    """Return the guide with each mention of a tool changed to the name that `names` gives it."""

    def rename(mention: re.Match[str]) -> str:
        article, name, says_tool = mention.groups("")
        # For a tool called `search`, "a search" is plain English and no mention.
        is_noun = article and name.isalpha() and name.islower() and not says_tool
        return article + (name if is_noun else names.get(name, name))

    return Guide(
        {
            section: tuple(_MENTION.sub(rename, rule) for rule in rules)
            for section, rules in guide.sections.items()
        }
    )
