"""Applying an edit to a guide, within the limits that keep it short and well formed."""

import re
from collections.abc import Sequence
from typing import Protocol

from guides.format import Guide, Guides, guide_of, tool_of, with_guide
from guides.run.harness import Harness
from guides.run.history import Edit, EditFate, Epoch
from tracebuilder.groups import Attempt
from tracebuilder.runtime.prompts import Prompts, escape_markup
from tracebuilder.traces import Example
from tracebuilder.words import rouge_l, stems

LONGEST_RULE = 600
"""The size limit of one rule, in UTF-8 bytes."""
_FEWEST_LETTERS = 8
_SAME_RULE = 0.8
"""The ROUGE-L from which two rules count as duplicates."""

PROMPTS = Prompts("guides")


def tidy(rule: str) -> str:
    """Return a model's rule as one line that can open no heading, list, fence or comment."""
    line = escape_markup(" ".join(rule.split())).replace("```", "`").replace("<!--", "‹!--")
    return re.sub(r"^(?:(?:[-*+]|#+|\d+[.)]|\[\d+\])\s+)+", "", line)


class Proposed(Protocol):
    """An edit as a model writes it, with rules by their numbers."""

    @property
    def action(self) -> str: ...

    section: str
    rules: list[int]
    text: str


def _section(proposal: Proposed, guide: Guide) -> str | None:
    wanted = proposal.section.strip("# ").casefold()
    return next((name for name in guide.sections if name.casefold() == wanted), None)


def is_rule(text: str) -> bool:
    """Whether a text could be a rule. A small model may give a lone word, such as a heading."""
    is_one_word = text.isascii() and len(text.split()) < 2
    return sum(map(str.isalpha, text)) >= _FEWEST_LETTERS and not is_one_word


def fault_in(proposal: Proposed, guide: Guide) -> str | None:
    """Return what the model must correct in its proposal, or None if it is well formed."""
    if proposal.action in ("add", "modify") and not is_rule(tidy(proposal.text)):
        return "text must be a whole rule, in words"
    if proposal.action == "add" and not _section(proposal, guide):
        return f"section must be one of {list(guide.sections)}"
    if proposal.action in ("modify", "delete"):
        most = 1 if proposal.action == "delete" else 3
        numbers = range(1, len(guide.rules) + 1)
        if not 1 <= len(proposal.rules) <= most or not all(n in numbers for n in proposal.rules):
            return f"rules must list at most {most} of the guide's {len(numbers)} rule numbers"
    return None


def edit_of(proposal: Proposed, guide: Guide, edit: Edit) -> Edit:
    """Fill a blank edit in from a proposal that has no fault, and return it."""
    if proposal.action == "none":
        edit.fate = "no change"
    elif proposal.action == "add":
        edit.section = _section(proposal, guide) or ""
    else:
        old = [guide.rules[number - 1] for number in sorted(set(proposal.rules))]
        edit.section, edit.old = old[0][0], tuple(rule for _, rule in old)
    if proposal.action in ("add", "modify"):
        edit.new = tidy(proposal.text)
    return edit


def edited(guides: Guides, edit: Edit) -> Guides:
    tool = tool_of(edit.guide)
    return with_guide(guides, tool, apply(guide_of(guides, tool), edit))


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
        return edited(guides, edit)
    return guides
