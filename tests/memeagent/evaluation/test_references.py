from pathlib import Path

import pytest

from memeagent.datasets import Meme
from memeagent.evaluation.references import is_answer_key
from tooling.hits import Hit
from tooling.search import Sources

LORE = "It keeps count of every single ant that it has ever eaten."
REFERENCE = f'This is Aardart. Its entry says: "{LORE}" The joke is that it tracks its meals.'


@pytest.mark.parametrize(
    ("text", "entity", "withheld"),
    [(LORE, "aardart", False), (REFERENCE, "aardart", True), (LORE, None, True)],
)
async def test_a_reference_may_quote_the_notes_on_an_entity(text, entity, withheld):
    meme = Meme(id="m", image=Path("m.png"), references=(REFERENCE,), where="row 1")
    check = is_answer_key(meme, None, Sources())

    assert await check(Hit(id="aardart", title="Aardart", text=text, entity=entity)) is withheld
