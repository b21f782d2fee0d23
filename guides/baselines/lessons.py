"""What the baselines share: lessons kept in sections after the shared guide's own."""

from collections.abc import Sequence

from guides import editing
from guides.harness import Harness
from guides.history import Edit, Epoch
from guides.text import Guides, with_guide
from tracebuilder.prompting import Prompts
from tracebuilder.records import Example

PROMPTS = Prompts("guides")


async def take(
    harness: Harness, epoch: Epoch, guides: Guides, edit: Edit, seen: Sequence[Example]
) -> Guides:
    """Record an edit, and apply it unless the size budget or the leak screen refuses it."""
    options = harness.options
    edit.new = editing.tidy(edit.new)
    epoch.edits.append(edit)
    objection = editing.objection(guides.shared, edit, options.baseline_budget)
    if objection and (objection[0] != "duplicate" or options.baseline_budget):
        edit.fate, edit.detail = objection
    elif (
        edit.new
        and options.screen_baselines
        and (leak := await harness.screen.objection(edit.new, seen))
    ):
        edit.fate, edit.detail = "leak", leak
    else:
        return with_guide(guides, None, editing.apply(guides.shared, edit))
    return guides
