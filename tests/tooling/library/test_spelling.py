import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.tooling.library.helpers import add, ids, write_rows
from tooling.library import Library

VARIANTS = [
    ("貓咪後悔", "猫咪后悔"),
    ("ピカチュウ", "ぴかちゅう"),
    ("ｶﾋﾞｺﾞﾝ", "カビゴン"),
    ("ёжик", "Ежик"),
    ("за́мок", "замок"),
    ("أَحْمَـد", "احمد"),
    ("قهوة", "قهوه"),
    ("کیک", "كيك"),
    ("שָׁלוֹם", "שלום"),
    ("ΚΑΦΕΣ", "καφές"),
    ("IŞIK", "ışık"),
    ("Łódź", "lodz"),
    ("ज़रूर", "जरूर"),
]


@pytest.mark.parametrize("side", [0, 1])
def test_a_word_is_found_under_its_other_spelling(library, tmp_path, side, keywords_only):
    rows = [{"id": n, "title": "Note", "text": pair[side]} for n, pair in enumerate(VARIANTS, 1)]
    add(library, write_rows(tmp_path / "notes.jsonl", *rows))

    for n, pair in enumerate(VARIANTS, 1):
        assert ids(library.search_text(pair[1 - side])) == [str(n)], pair


def test_a_released_library_finds_its_own_spelling_and_the_others_once_upgraded(
    keywords_only, tmp_path
):
    shutil.copytree(Path(__file__).parents[2] / "formats/1/library", "old")
    with closing(sqlite3.connect("old/library.sqlite")) as db, db:
        (row,) = db.execute("SELECT row FROM passages").fetchone()
        db.execute("UPDATE passages SET text = 'ёжик' WHERE row = ?", [row])
        db.execute("UPDATE keywords SET body = 'ёжик' WHERE rowid = ?", [row])

    with Library("old") as library:
        assert library.search_text("ёжик") and not library.search_text("ежик")

        add(library, write_rows(tmp_path / "more.jsonl", {"title": "More"}))

        assert library.search_text("ёжик") and library.search_text("ежик")
