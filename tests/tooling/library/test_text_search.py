import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.tooling.library.helpers import add, ids, write_rows
from tooling.library import Library
from tooling.library.terms import query_terms, terms
from tooling.sentences import MAX_SIZE, split_passages

ENTRIES = [
    {"id": "boi", "title": "Dat Boi", "text": "A green frog riding a unicycle."},
    {"id": "fine", "title": "This Is Fine", "text": "A dog drinks coffee in a burning room."},
    {"id": "wine", "title": "Wine Mom", "text": "Fine wine, fine cheese and a fine evening."},
    {"id": "bf", "title": "Distracted Boyfriend", "aliases": ["disloyal man", "分心男友"]},
    {"id": "poke", "title": "Pokémon", "text": "Pikachu's surprised face."},
    {"id": "yao", "title": "姚明", "text": "姚明是中国著名的篮球运动员，他的笑脸成了表情包。"},
    {"id": "lie", "title": "躺平", "text": "年轻人拒绝加班和竞争，选择低欲望的生活。猫也一样。"},
    {"id": "alom", "title": "হিরো আলম", "text": "হিরো আলম বগুড়ার একজন অভিনেতা ও গায়ক।"},
    {"id": "rab", "title": "র\u200d্যাব", "text": "বাংলাদেশের একটি বাহিনী, ২০০৪ সালে গঠিত।"},
    {"id": "cat", "title": "বিড়াল", "text": "এই প্রাণী মাছ খেতে ভালোবাসে।"},
]


@pytest.fixture
def filled(library, tmp_path):
    add(library, write_rows(tmp_path / "entries.jsonl", *ENTRIES))
    return library


@pytest.mark.parametrize(
    ("words", "best"),
    [
        ("what is the meme with frogs on unicycles?", "boi"),
        ("this is fine", "fine"),
        ("DISLOYAL MAN", "bf"),
        ("pokemon", "poke"),
        ("nobody at the office party expected dat boi to show up wearing a velvet tuxedo", "boi"),
        ("ｐｉｋａｃｈｕ", "poke"),
        ("篮球", "yao"),
        ("躺平是什么意思", "lie"),
        ("猫", "lie"),
        ("分心男友", "bf"),
        ("হিরো আলমের", "alom"),
        ("বগুড়া", "alom"),
        ("র্যাব", "rab"),
        ("বাংলাদেশ 2004", "rab"),
        ("বি\u09dcালটিকে", "cat"),
    ],
)
def test_keywords_find_the_entry_in_each_language(filled, words, best):
    assert ids(filled.search_text(words))[:1] == [best]


@pytest.mark.parametrize(
    "words",
    [
        "",
        " ",
        "?!",
        "what is the price of copper in a mine",
        "green tea harvest season",
        "今天的天气",
        "হার",
        "মিছে",
    ],
)
def test_nothing_relevant_gives_no_hits(filled, words):
    assert filled.search_text(words) == []


@pytest.mark.parametrize(
    "words", ['"unicycle', "unicycle*", "-unicycle", "NOT frog unicycle", "names:(frog unicycle"]
)
def test_query_syntax_stays_text(filled, words):
    assert ids(filled.search_text(words)) == ["boi"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(words=st.text(st.characters()))
@example(words="frog \ud83d \0")
def test_any_query_gives_at_most_the_limit(filled, words):
    assert len(filled.search_text(words, limit=2)) <= 2


def test_a_long_document_gives_its_best_passage_and_leaves_room_for_others(library, tmp_path):
    text = "The walrus swims. " * 9000 + "The walrus owned a blue bucket. " + "It swims. " * 99
    rows = [{"id": "long", "title": "Long", "text": text}]
    rows.append({"id": "short", "title": "Zoo", "text": "It has lions, tigers and one walrus."})
    add(library, write_rows(tmp_path / "t.jsonl", *rows))

    hit = library.search_text("blue bucket")[0]
    assert "blue bucket" in hit.text
    assert len(hit.text) <= MAX_SIZE
    assert sorted(ids(library.search_text("walrus"))) == ["long", "short"]


@given(st.lists(st.sampled_from(["word ", "End. ", "字", "。", "কি। ", "\n", "x" * 400])))
@example(["字"] * 2000)
def test_passages_are_bounded_and_lose_no_character(parts):
    passages = split_passages("".join(parts))
    assert all(0 < len(passage) <= MAX_SIZE for passage in passages)
    assert "".join("".join(passages).split()) == "".join("".join(parts).split())


@given(st.text())
def test_terms_ignore_normal_form_and_include_the_query_terms(text):
    assert terms(unicodedata.normalize("NFD", text)) == terms(text)
    assert set(query_terms(text)) <= set(terms(text))


@pytest.mark.models
def test_meaning_crosses_languages_and_invents_no_match_in_bengali():
    pytest.importorskip("transformers")
    with tempfile.TemporaryDirectory() as folder, Library(folder, create=True) as library:
        add(library, write_rows(Path("entries.jsonl"), *ENTRIES))

        assert ids(library.search_text("Chinese basketball star")) == ["yao"]
        assert ids(library.search_text("骑独轮车的青蛙"))[:1] == ["boi"]
        assert ids(library.search_text("puppy calm while the house is on fire"))[:1] == ["fine"]
        assert ids(library.search_text("অভিনেতা")) == ["alom"]
        assert library.search_text("আজ ঢাকায় অনেক বৃষ্টি হচ্ছে") == []
        assert library.search_text("quarterly tax return deadline") == []
