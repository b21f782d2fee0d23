"""Applying an edit to a guide, within the limits that keep it short and well formed."""

import re
from collections.abc import Sequence

from guides.format import Guide, Guides, with_guide
from guides.run.harness import Harness
from guides.run.history import Edit, EditFate, Epoch
from tracebuilder.groups import Attempt
from tracebuilder.runtime.prompts import Prompts, escape_markup
from tracebuilder.traces import Example
from tracebuilder.words import rouge_l, stems

LONGEST_RULE = 600
"""The size limit of one rule, in UTF-8 bytes."""
_SAME_RULE = 0.8
"""The ROUGE-L from which two rules count as duplicates."""

PROMPTS = Prompts("guides")


def tidy(rule: str) -> str:
    """Return a model's rule as one line that can open no heading, list, fence or comment."""
    line = escape_markup(" ".join(rule.split())).replace("```", "`").replace("<!--", "‹!--")
    return re.sub(r"^(?:(?:[-*+]|#+|\d+[.)]|\[\d+\])\s+)+", "", line)


def apply(guide: Guide, edit: Edit) -> Guide:
    """Return the guide with the edit made. Pinned rules always stay.

    The new rule takes the place of the first old one, or else goes to the end of its section.
    """
    sections: dict[str, list[str]] = {name: [] for name in guide.sections}
    unplaced = [edit.new] if edit.new else []
    for name, rule in guide.rules:
        if rule not in edit.old or rule in guide.pinned:
            sections[name].append(rule)
        elif name == edit.section and unplaced:
            sections[name].append(unplaced.pop())
    if unplaced:
        sections.setdefault(edit.section, []).extend(unplaced)
    return Guide({name: tuple(rules) for name, rules in sections.items()}, guide.pinned)


def objection(guide: Guide, edit: Edit, budget: int | None) -> tuple[EditFate, str] | None:
    """Return the fate and the reason if code refuses this edit, and otherwise None.

    A guide that is already over budget may still be edited, so long as it does not grow.
    """
    if guide.pinned.intersection(edit.old):
        return "no change", "a person has pinned the rule"
    if not edit.new:
        return None
    if edit.old == (edit.new,):
        return "no change", "the new rule is the old one"
    new = stems(edit.new)
    for _, rule in guide.rules:
        if rule not in edit.old and rouge_l(new, stems(rule)) >= _SAME_RULE:
            return "duplicate", f'the guide already says "{rule}"'
    if budget is None:
        return None
    longest = max([LONGEST_RULE, *(len(rule.encode()) for rule in edit.old)])
    if (length := len(edit.new.encode())) > longest:
        return "budget", f"the rule has {length} bytes, and the limit is {LONGEST_RULE}"
    if (size := apply(guide, edit).size) > max(budget, guide.size):
        return "budget", f"the guide would have {size} bytes, and the limit is {budget}"
    return None


async def take(
    harness: Harness,
    epoch: Epoch,
    guides: Guides,
    edit: Edit,
    seen: Sequence[Example],
    attempts: Sequence[Attempt],
) -> Guides:
    """Record an edit, and apply it unless the size budget or the leak screen refuses it.

    `seen` and `attempts` are what its author read.
    """
    options = harness.options
    edit.new = harness.portable(tidy(edit.new))
    epoch.edits.append(edit)
    refusal = objection(guides.shared, edit, options.baseline_budget)
    if refusal and (refusal[0] != "duplicate" or options.baseline_budget):
        edit.fate, edit.detail = refusal
    elif (
        edit.new
        and options.screen_baselines
        and (leak := await harness.screen.objection(edit.new, seen, attempts))
    ):
        edit.fate, edit.detail = "leak", leak
    else:
        return with_guide(guides, None, apply(guides.shared, edit))
    return guides
