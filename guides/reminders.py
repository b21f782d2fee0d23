"""The rules to say again at the moment that they apply, since a model heeds what it read last."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from guides.format import SHARED_SECTIONS, TOOL_SECTIONS, Guides, guide_of, named_for

_EXAMPLES = SHARED_SECTIONS[1]


@dataclass(frozen=True)
class Reminders:
    """The text to repeat to an agent after the user's request, and after each tool's result."""

    after_request: str = ""
    """Each tool's Planning, and the shared rules that name any tool."""
    after_result: Mapping[str, str] = field(default_factory=dict)
    """For each tool, its Reasoning and the shared rules that name it."""


def reminders(guides: Guides, tools: Sequence[str], skip: Collection[str] = ()) -> Reminders:
    """Return the reminders for an agent with these tools. They omit examples, and `skip`."""
    guides = named_for(guides, tools)
    planning, reasoning = TOOL_SECTIONS

    def shared_naming(names: Iterable[str]) -> list[str]:
        wanted = {*names}
        return [
            rule
            for section, rule in guides.shared.rules
            if section != _EXAMPLES and rule not in skip
            if wanted.intersection(re.findall(r"[\w-]+", rule))
        ]

    def own(tool: str, section: str) -> Sequence[str]:
        return [r for r in guide_of(guides, tool).sections.get(section, ()) if r not in skip]

    before = [_listed(tool, own(tool, planning)) for tool in tools]
    before.append(_listed("this task", shared_naming(tools)))
    after = {t: _listed("this result", [*own(t, reasoning), *shared_naming([t])]) for t in tools}
    return Reminders("\n".join(filter(None, before)), after)


def _listed(subject: str, rules: Sequence[str]) -> str:
    return "\n- ".join([f"Your guide to {subject}:", *rules]) if rules else ""
