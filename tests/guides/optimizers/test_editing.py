"""The size limits on an edit."""

import pytest

from guides.format import Guide
from guides.optimizers.editing import objection
from guides.run.history import Edit


@pytest.mark.parametrize("letter", ["abc", "字"])
def test_a_rule_over_the_limit_may_shrink_and_not_grow_in_any_script(letter):
    guide = Guide({"Principles": (letter * 300,)})

    def change_to(repeats):
        edit = Edit(guide="shared.md", batch=1, old=(letter * 300,), new=letter * repeats)
        return objection(guide, edit, budget=4000)

    assert change_to(250) is None
    assert change_to(301)[0] == "budget"
