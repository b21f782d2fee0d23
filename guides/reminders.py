"""The rules to say again at the moment they apply, since a small model heeds what it read last."""

import re
from collections.abc import Collection, Iterable, Sequence

from guides.format import SHARED_SECTIONS, TOOL_SECTIONS, Guides, guide_of, named_for

_EXAMPLES = SHARED_SECTIONS[1]


def reminders(guides: Guides, tools: Sequence[str], skip: Collection[str] = ()) -> dict[str, str]:
    """By tool, the text that follows its result. Under "", the text that follows the request.

    A shared rule is among them if it names the tool and is no example. No rule in `skip` is.
    """
    guides = named_for(guides, tools)
    planning, reasoning = TOOL_SECTIONS

    def shared(names: Iterable[str]) -> list[str]:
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
    before.append(_listed("this task", shared(tools)))
    after = {t: _listed("this result", [*own(t, reasoning), *shared([t])]) for t in tools}
    return {"": "\n".join(filter(None, before)), **after}


def _listed(subject: str, rules: Sequence[str]) -> str:
    return "\n- ".join([f"Your guide to {subject}:", *rules]) if rules else ""
