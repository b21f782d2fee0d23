import asyncio
import time
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

from memeagent.datasets import Meme
from memeagent.references import is_answer_key
from tooling.hits import Hit
from tooling.search import Sources
from tooling.vision.pictures import load_picture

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


async def test_hits_that_are_checked_together_read_the_meme_once(meme, monkeypatch):
    reads, sources = [], Sources()

    def load():
        reads.append(meme)
        time.sleep(0.05)
        return load_picture(meme)

    monkeypatch.setattr(sources, "picture_of", AsyncMock(return_value=load_picture(meme)))
    check = is_answer_key(Meme(id="m", image=meme), load, sources)

    assert await asyncio.gather(*(check(Hit(id=id, title=id)) for id in "abc")) == [True] * 3
    assert reads == [meme]
