import csv
import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memeagent.evidence.cases import Evidence, GradedMeme
from memeagent.evidence.overlap import clean, rarest_shared, shared_letters, wording_of
from memeagent.evidence.rankers import Ranked, score
from memeagent.evidence.reader import read_evidence
from tests.tooling.library.helpers import write_pictures, write_rows
from tooling.sentences import split_sentences
from tracebuilder.runtime.errors import SetupError


@pytest.fixture
def read(tmp_path):
    write_pictures(tmp_path / "images", 2)

    def read(*rows, name="data.jsonl"):
        path = tmp_path / name
        if name.endswith(".jsonl"):
            return read_evidence(write_rows(path, *rows))
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)
        return read_evidence(path)

    return read


def row(relevance=1, **more):
    return {"image": "p0.png", "text": "words", "sentence": "One.", "relevance": relevance} | more


def test_cleaning_keeps_bengali_whole():
    text = "র\u200d্যাব কিন্তু উদ্\u200cযাপন করেনি। দাম ৳৫০॥"
    assert clean(f"\ufeff{text}\n https://a.example/x?y=1") == text


def test_cleaning_gives_both_spellings_of_a_vowel_sign_one_form():
    assert clean("ক\u09c7\u09beন") == clean("ক\u09cbন")


def test_cleaning_drops_markup_but_not_what_resembles_it():
    assert clean("<b>R&D</b>&nbsp;if a<c>d &copy \x1b[32mok\x00") == "R&D if a<c>d &copy ok"


@pytest.mark.parametrize(
    "sentences",
    [
        ["ড. ইউনূস এসেছেন। ", "কেন?", "দাম ২.৫ টাকা৷", "শেষ | ", "আর নেই॥"],
        ['তিনি বললেন, "যাব।" ', "তারপর গেলেন"],
        ["George W. Bush led the U.S. Army. ", 'Dr. No said "Stop!" ', "It grew 2.9%.[3] ", "Why?"],
        ["It sells figs, nuts etc. and more. ", "Yahoo! is a site."],
        ["all in lower case. ", "and so is this"],
        ["他来了。", "「真的吗？」", "是的"],
        ["no stop\r\n\r\n", "1. A numbered line."],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(sentences):
    assert split_sentences("".join(sentences)) == [sentence.strip() for sentence in sentences]


@given(st.text('aB কি্র\u200d।|.?"\n中。1'))
def test_splitting_loses_no_letter_and_parts_no_sign_from_its_letter(text):
    sentences = split_sentences(text)
    assert [c for c in "".join(sentences) if c.isalnum()] == [c for c in text if c.isalnum()]
    assert sum(sentence.count("কি") for sentence in sentences) == text.count("কি")


def test_rare_and_inflected_words_count_as_shared():
    meme = wording_of("THE VACCINES")
    assert shared_letters(meme, wording_of("a vaccine")) > 0.8
    assert shared_letters(meme, wording_of("the harbour")) < 0.05
    assert rarest_shared(wording_of("ঢাকার যানজট"), wording_of("ঢাকা শহর")) > 1


def test_rows_of_one_meme_make_one_case_wherever_its_words_stand(read):
    (case,) = read(row(0, text=""), row(2, sentence="Two."), row(1, text=None)).cases
    assert (case.words, case.grades) == ("words", (0, 2, 1))


def test_missing_words_come_from_ocr_and_never_from_the_sentence(read, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "read")
    assert read(row(text=None)).cases[0].words == "read"


@pytest.mark.parametrize(
    ("written", "grade"),
    [("২", 2), (1.0, 1), ("2,0", 2), (False, 0), ("Not_Relevant", 0), ("Partially relevant", 1)],
)
def test_grades_are_read_as_people_write_them(read, written, grade):
    assert read(row(written)).cases[0].grades == (grade,)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        *((row(grade), "Give 0, 1 or 2") for grade in (3, -1, 0.5, "", None, "N/A", [0, 1])),
        (row(None, label=1), "has no grade"),
        (row(sentence=" "), "has no sentence"),
        (row(image="gone.png"), "was not found"),
        ({"image": "p0.png", "sentences": ["A", "B"], "labels": [1]}, "2 sentences and 1 grades"),
        ({"image": "p0.png", "sentences": "[‘A’]", "labels": [1]}, "Mend its quotes"),
    ],
)
def test_a_bad_row_is_named_and_costs_only_itself(read, bad, cause):
    evidence = read(row(), bad)
    (problem,) = evidence.problems
    assert "row 2" in problem and cause in problem
    assert evidence.cases[0].grades == (1,)


def test_a_row_may_hold_a_whole_passage(read):
    first, second = read(
        ["Image", "Sentences", "Context", "Labels", "OCR text"],
        ["p0.jpg", str(["It's one.", "", "Three"]), "", "[1, 1, 0]", "a"],
        ["p1.png", "", "এক। দুই।", "0, 2", "b"],
        name="data.csv",
    ).cases
    assert (first.sentences, first.grades) == (("It's one.", "Three"), (1, 0))
    assert (second.sentences, second.grades) == (("এক।", "দুই।"), (0, 2))


def test_data_without_sentences_says_which_columns_it_needs(read):
    with pytest.raises(SetupError, match="'sentence' and 'relevance'"):
        read({"image": "p0.png", "reference": "A joke."})
    with pytest.raises(SetupError, match="has no rows"):
        read(["image", "sentence", "relevance"], name="data.csv")


def test_both_memex_formats_give_the_same_grades(data):
    packed = [read_evidence(data / "memex" / f"{split}.jsonl") for split in ("adapt", "test")]
    upstream = read_evidence(data / "memex/upstream-sample/sample.csv")
    assert [sum(len(case.grades) for case in part.cases) for part in packed] == [27, 68]
    assert (len(upstream.cases), upstream.problems, upstream.derived) == (10, [], False)
    grades = {case.image: case.grades for part in packed for case in part.cases}
    assert all(case.grades == grades[case.image] for case in upstream.cases)


def derived(*backgrounds):
    cases = [
        GradedMeme(Path(str(number)), "", tuple(statements), (1,) * len(statements))
        for number, statements in enumerate(backgrounds)
    ]
    return Evidence(Path("data"), cases, derived=True)


def graded(case, grade):
    return [text for text, given in zip(case.sentences, case.grades, strict=True) if given == grade]


@given(st.lists(st.sets(st.sampled_from("abcdef"), min_size=1), min_size=1), st.integers(0, 9))
def test_derived_pairs_are_balanced_and_no_meme_meets_its_own_statement(backgrounds, seed):
    backgrounds = [*map(sorted, backgrounds), ["A.", "g"]]
    for case in derived(*backgrounds).pairs(seed=seed):
        own = {text.lower()[0] for text in backgrounds[int(case.image.name)]}
        assert len(graded(case, 0)) == len(graded(case, 1)) > 0
        assert not own & {text.lower()[0] for text in graded(case, 0)}


def test_negatives_are_a_uniform_and_repeatable_draw():
    evidence = derived(["a"], ["b", "c", "d"], ["e"])
    drawn = Counter(graded(evidence.pairs(seed=seed)[0], 0)[0] for seed in range(600))
    assert drawn.keys() == set("bcde") and min(drawn.values()) > 120
    assert evidence.pairs() == evidence.pairs()


def test_one_meme_is_too_few_to_derive_pairs_from(read):
    evidence = read({"image": "p0.png", "text": "a", "background": ["One."]}, {"image": "p1.png"})
    with pytest.raises(SetupError, match="too few memes"):
        evidence.pairs()


def test_held_out_memes_lend_no_statement_to_training():
    parts = derived(*([letter] for letter in "abcdefghij")).hold_out()
    learnt, held = ({text for case in part.pairs(20) for text in case.sentences} for part in parts)
    assert (len(learnt), len(held), learnt & held) == (8, 2, set())


def scored(truth, given, grades):
    case = GradedMeme(Path("a"), "", ("",) * len(truth), truth)
    return json.loads(json.dumps(score([case], [[Ranked(0, grade) for grade in given]], grades)))


def test_macro_f1_weighs_each_grade_the_same():
    scores = scored((0, 0, 0, 1, 2, 2), (0, 0, 1, 1, 1, 2), (0, 1, 2))
    assert (scores["n"], scores["accuracy"]) == (6, 0.667)
    assert scores["macro_f1"] == round((0.8 + 0.5 + 2 / 3) / 3, 3)


def test_two_grades_meet_three_as_relevant_or_not():
    assert scored((0, 1, 1), (0, 1, 2), (0, 1, 2))["macro_f1"] == 1
    assert scored((0, 1, 2), (0, 1, 1), (0, 1))["macro_f1"] == 1
