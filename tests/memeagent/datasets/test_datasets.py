import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from memeagent.datasets import read_dataset
from tracebuilder.runtime.errors import SetupError

GOOD = {"image": "a.png", "reference": "A joke."}


def picture(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 40), "red").save(name)


def jsonl(*records, name="memes.jsonl"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(map(json.dumps, records)), encoding="utf-8")
    return Path(name)


def as_csv(*records, encoding="utf-8", separator=","):
    with Path("memes.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, records[0], delimiter=separator)
        writer.writeheader()
        writer.writerows(records)
    return Path("memes.csv")


def content(path):
    memes, problems = read_dataset(path)
    assert not problems
    return [meme.model_dump(exclude={"where"}) for meme in memes]


@pytest.fixture(autouse=True)
def a_picture(isolated):
    picture("a.png")


def test_every_field_is_read():
    record = GOOD | {"id": 7.0, "references": ["Another.", "A joke."], "background": "* One\n* Two"}
    record |= {"description": "A dog", "text": ["such", "wow"], "language": "ZH_tw"}
    record |= {"category": "pets", "source": "reddit", "url": "https://a.example/1", "label": 0}

    [meme] = read_dataset(jsonl(record)).memes

    assert meme.reference == "A joke."
    assert meme.model_dump(exclude_defaults=True) == {
        "id": "7",
        "image": Path.cwd() / "a.png",
        "references": ("A joke.", "Another."),
        "background": ("One", "Two"),
        "description": "A dog",
        "text": "such\nwow",
        "language": "zh-tw",
        "category": "pets",
        "source": "https://a.example/1",
        "label": "0",
        "where": "memes.jsonl, row 1",
    }


@pytest.mark.parametrize(
    ("columns", "references"),
    [
        ({"references": '["a", "b"]'}, ("a", "b")),
        ({"references": "['a', \"it's\"]"}, ("a", "it's")),
        ({"Reference 1": "a", "Reference 2": "b", "Reference 3": "#N/A"}, ("a", "b")),
        ({"Explanation": "[sighs] a\nb [sic]"}, ("[sighs] a\nb [sic]",)),
    ],
)
def test_a_spreadsheet_can_hold_several_references(columns, references):
    assert read_dataset(as_csv({"image": "a.png", **columns})).memes[0].references == references


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": ""}, "names no picture"),
        ({"image": "absent.png"}, "not found"),
        ({"image": "x" * 5000}, "not found"),
        ({"image": "nul\x00/a.png"}, "not found"),
        ({"image": "cats/b.png"}, "not found"),
        ({"image": "https://a.example/a.png"}, "Download it"),
        ({"image": "broken.png"}, "broken.png"),
        ({"image": "b.webp"}, "could be b.jpg or b.png"),
        ({"reference": "#NAME?"}, "has no reference"),
        ({"reference": {"en": "A joke."}}, "nested"),
        ({"id": "first"}, "repeats the id 'first' of memes.jsonl, row 1"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_kept(change, cause):
    picture("images/b.png")
    picture("images/b.jpg")
    Path("broken.png").write_bytes(Path("a.png").read_bytes()[:50])

    memes, [problem] = read_dataset(
        jsonl(GOOD | {"id": "first"}, GOOD | change, GOOD | {"id": "last"})
    )

    assert [meme.id for meme in memes] == ["first", "last"]
    assert problem.startswith("memes.jsonl, row 2: ") and cause in problem


def test_no_usable_row_is_an_error_with_the_first_problems():
    with pytest.raises(SetupError, match=r"(?s)row 1: has no label.*and 2 more"):
        read_dataset(jsonl(*[GOOD] * 7), need="label")


def test_a_missing_id_is_the_same_however_the_path_is_written():
    picture("set/pics/b.png")
    spellings = ["pics/b.png", ".\\pics\\b.png", str(Path("set/pics/b.png").absolute())]
    for spelling in spellings:
        [meme] = read_dataset(jsonl(GOOD | {"image": spelling}, name="set/memes.jsonl")).memes
        assert meme.id == "pics/b.png"


@pytest.mark.parametrize("actual", ["set/b.JPG", "set/images/B.jpg", "images/b.webp"])
def test_a_picture_is_found_by_its_stem_nearby(actual):
    picture(actual)
    [meme] = read_dataset(jsonl(GOOD | {"image": "b.png"}, name="set/memes.jsonl")).memes
    assert meme.image.samefile(actual)


@pytest.mark.parametrize(
    ("text", "reference", "language"),
    [
        ("真是梨谱", "A pun.", "zh"),
        ("苯Bee", "这是一个谐音梗。", "zh"),
        ("月曜日が嫌い", "A joke.", "ja"),
        ("월요일 싫어", "A joke.", "ko"),
        ("আমি ভাত খাই lol", "A joke.", "bn"),
        ("Это шутка", "A joke.", ""),
        ("Me on Monday ¯\\_(ツ)_/¯", "A joke.", ""),
        ("草", "A joke.", ""),
    ],
)
def test_language_is_detected_only_where_the_script_tells(text, reference, language):
    [meme] = read_dataset(jsonl(GOOD | {"text": text, "reference": reference})).memes
    assert meme.language == language


@pytest.mark.parametrize(
    ("written", "label"),
    [("Non-offensiv", "non-offensive"), ("1.0", "1"), ("１", "1"), (False, "false")],
)
def test_labels_are_tidied_and_need_no_reference(written, label):
    [meme] = read_dataset(jsonl({"image": "a.png", "label": written}), need="label").memes
    assert (meme.label, meme.reference) == (label, "")


def test_a_folder_pairs_each_picture_with_the_text_beside_it():
    for name in ("a.png", "deep/b.jpg", "lonely.png", "unreadable.png"):
        picture(f"set/{name}")
    Path("set/a.TXT").write_text("梨谱\r\nA pun.\r\n", encoding="utf-16", newline="")
    Path("set/deep/b.jpg.txt").write_text("A joke.", encoding="utf-8")
    Path("set/unreadable.txt").write_bytes(b"%PDF-1.4")

    memes, [lonely, unreadable] = read_dataset(Path("set"))

    assert {meme.id: meme.reference for meme in memes} == {
        "a.png": "梨谱\nA pun.",
        "deep/b.jpg": "A joke.",
    }
    assert "lonely.txt" in lonely and "pdf" in unreadable


def test_a_folder_that_holds_a_table_points_to_it():
    jsonl(GOOD)
    with pytest.raises(SetupError, match=r"name the file itself: memes\.jsonl"):
        read_dataset(Path())


def test_memecap_records_are_read_with_their_title():
    record = {"img_fname": "a.png", "post_id": "d0", "title": "He did it", "category": "memes"}
    record |= {
        "meme_captions": ["Proud.", "Happy."],
        "img_captions": ["A ring."],
        "metaphors": [{}],
    }

    [meme] = read_dataset(jsonl([record], name="memes.json")).memes

    assert (meme.id, meme.references, meme.description) == ("d0", ("Proud.", "Happy."), "A ring.")
    assert "He did it" in meme.background[0]


@pytest.mark.parametrize(
    ("name", "file", "need", "same"),
    [
        (
            "memeintent",
            "meme_intent.json",
            "reference",
            ("references", "background", "description"),
        ),
        ("punmemecn", "_Meta.json", "reference", ("references", "text", "language")),
        ("multioff", "Training_meme_dataset.csv", "label", ("label",)),
    ],
)
def test_upstream_files_agree_with_the_packed_sets(data, name, file, need, same):
    lines = b"".join(path.read_bytes() for path in (data / name).glob("*.jsonl")).splitlines()
    packed = {record["id"]: record for record in map(json.loads, lines)}

    memes, problems = read_dataset(data / name / "upstream-sample" / file, need=need)

    assert (len(memes), problems) == (10, [])
    for meme in memes:
        read = meme.model_dump(mode="json")
        assert [read[field] for field in same] == [packed[meme.image.stem][field] for field in same]


def test_evidence_data_is_refused_as_such():
    with pytest.raises(SetupError, match="evidence data"):
        read_dataset(
            as_csv({"image": "a.png", "sentences": "['a']", "labels": "[1]"}), need="label"
        )


sentences = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf"]) | st.sampled_from('",;\n'))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.slow
@given(
    st.lists(st.tuples(sentences, st.lists(sentences, max_size=2)), min_size=1, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(",;\t"),
)
def test_every_format_gives_the_same_memes(rows, encoding, separator):
    records = [
        {"id": f"m{n}", "image": "a.png", "reference": f"A {reference}", "background": background}
        for n, (reference, background) in enumerate(rows)
    ]
    expected = content(jsonl(*records))

    assert content(jsonl(records, name="list.json")) == expected
    assert (
        content(jsonl({record["id"]: record for record in records}, name="keyed.json")) == expected
    )
    assert content(as_csv(*records, encoding=encoding, separator=separator)) == expected


@pytest.mark.slow
@given(
    st.dictionaries(
        st.sampled_from(["id", "image", "reference", "background", "text", "label"]), json_values
    )
)
def test_any_record_becomes_a_meme_or_a_problem(change):
    memes, problems = read_dataset(jsonl(GOOD | {"id": "first"}, GOOD | change))
    assert len(memes) + len(problems) == 2
