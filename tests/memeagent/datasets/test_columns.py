"""Sets laid out as their authors publish them. The rows are invented."""

import json
import logging
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memeagent.datasets import read_dataset
from memeagent.detection.labelled import read_labelled
from memeagent.detection.policies import choose_policy, label_of
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tests.memeagent.datasets.test_datasets import as_csv, jsonl, picture
from tracebuilder.runtime.errors import SetupError

MET = (
    "sentiment category,sentiment degree,intention detection,offensiveness detection,"
    "metaphor occurrence,metaphor category,target domain,source domain,target modality,"
    "source modality"
)


def labels(path, task, *columns, limit=None):
    policy = choose_policy(task, None)
    return [label_of(meme, policy) for meme in read_labelled(Path(path), columns, policy, limit)]


def pictures(*names):
    for name in names:
        picture(name)


def test_a_list_of_labels_gives_the_one_that_answers():
    pictures("images/1.png", "images/2.png", "images/3.png")
    found = [["somewhat harmful", "individual"], ["not harmful"], ["very harmful", "society"]]
    rows = [{"image": f"{n}.png", "labels": one} for n, one in enumerate(found, 1)]

    assert labels(jsonl(*rows, name="annotations/val.jsonl"), "harmfulness") == [1, 0, 1]


def test_the_column_named_for_the_task_is_the_label_and_nested_ones_are_ignored(caplog):
    pictures("img/1.png", "img/2.png")
    rows = [
        {"img": "img/1.png", "gold_hate": ["hateful"], "pc": [["race"], ["race"]]},
        {"img": "img/2.png", "gold_hate": ["not_hateful"], "pc": "None"},
    ]
    with caplog.at_level(logging.INFO):
        assert labels(jsonl(*rows, name="dev_seen.json"), "hatefulness") == [1, 0]
    assert caplog.messages == ["dev_seen.json: image from 'img', label from 'gold_hate'."]


@pytest.mark.parametrize("command", ["eval", "detect"])
def test_a_transcription_reaches_the_model(command):
    picture("2.jpg")
    row = {"file_name": "2.jpg", "misogynous": 1, "shaming": 0, "Text Transcription": "COLD KETTLE"}
    verdict = {"reason": "It is.", "verdict": "yes", "probability": 90}
    with fake_models(lambda chat: verdict) as server:
        options = ("--task", "misogyny", "--base-url", server.base_url)
        run(command, as_csv(row, separator="\t"), *options)
    assert "COLD KETTLE" in server.chats[0].text


@pytest.mark.parametrize(
    ("first", "domain", "padding"),
    [("file_name", "Monday", "," * 243), ("images_name", "周一", "")],
)
def test_numbered_grades_in_a_code_page_with_cells_that_look_like_names(first, domain, padding):
    grades = ["2(moderately)", "0(non-offensive)", "1(slightly)", "3(very)"] * 10
    lines = [f"{first},{MET}"]
    for n, grade in enumerate(grades):
        picture(f"images/image_ ({n}).jpg")
        cells = f"4(sorrow),1(slightly),4(offensive),{grade},1,complementary,{domain},kettle,text"
        lines.append(f"image_ ({n}).jpg,{cells},{'图像' if n == 7 else 'image'}")
    Path("label.csv").write_bytes("".join(f"{line}{padding}\r\n" for line in lines).encode("gbk"))

    assert labels("label.csv", "offensiveness") == [1, 0, 1, 1] * 10


def test_memotions_grades_mean_yes_and_other_words_are_no_label():
    found = ["general", "not_sarcastic", "twisted_meaning", "unsure", "pending", "spam"]
    pictures(*(f"{n}.png" for n in range(6)))
    rows = [{"name": f"{n}.png", "sarcasm": one} for n, one in enumerate(found)]

    assert labels(as_csv(*rows), "sarcasm") == [1, 0, 1]


def test_a_folder_for_each_class():
    pictures("set/hateful/2020/a.png", "set/not_hateful/a.png", "set/other/a.png")
    assert labels("set", "hatefulness") == [1, 0]


def test_an_imagefolder_is_read_through_its_metadata():
    picture("set/train/a.png")
    jsonl({"file_name": "a.png", "label": 1}, name="set/train/metadata.jsonl")
    assert labels("set", "sarcasm") == [1]

    jsonl({"file_name": "a.png", "label": 1}, name="set/test/metadata.jsonl")
    with pytest.raises(SetupError, match="several sets"):
        labels("set", "sarcasm")


def test_a_workbook_is_read_from_its_one_table():
    pictures("a.png", "b.png")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Memes")
    for row in (["Round 2"], [], ["Image", "Label"], ["a.png", 1], [], ["b.png", False]):
        sheet.append(row)
    book.save("set.xlsx")

    assert labels("set.xlsx", "sarcasm") == [1, 0]


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: {"bytes": data, "path": None}])
def test_parquet_holds_its_pictures(wrap, monkeypatch, tmp_path):
    monkeypatch.setattr("tooling.tables.downloaded.user_cache_path", lambda *_, **__: tmp_path)
    picture("a.png")
    rows = [{"png": wrap(Path("a.png").read_bytes()), "label": label} for label in (1, 0)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "set.parquet")

    assert labels("set.parquet", "sarcasm") == [1, 0]


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"PAR1"])
def test_a_cut_workbook_or_parquet_file_is_named(start):
    Path("set.csv").write_bytes(start + bytes(40))
    with pytest.raises(SetupError, match=r"set\.csv cannot be read as"):
        read_dataset("set.csv")


def test_pictures_are_looked_for_near_the_table_and_in_the_folder_of_its_split():
    pictures("set/train_images/1.png", "set/test_images/1.png")
    row = {"name": "1.png", "reference": "A joke."}

    [meme] = read_dataset(jsonl(row, name="set/labels/test.jsonl")).memes
    assert meme.image.samefile("set/test_images/1.png")
    with pytest.raises(SetupError, match=r"test_images or \.\./train_images"):
        read_dataset(jsonl(row, name="set/labels/all.jsonl"))


def test_several_candidates_are_listed_and_the_option_chooses():
    pictures("a.png", "b.png")
    table = as_csv({"meme": "a.png", "blank": "b.png", "hate A": 1, "hate B": 0})

    with pytest.raises(SetupError, match=r"'meme' or 'blank'\. Choose with --column image="):
        labels(table, "hatefulness")
    with pytest.raises(SetupError, match=r"'hate_a' or 'hate_b'\. Choose with --column label="):
        labels(table, "hatefulness", ("image", "meme"))
    assert labels(table, "hatefulness", ("image", "meme"), ("label", "hate B")) == [0]


@pytest.mark.parametrize(
    ("option", "said"),
    [("label", "give ROLE=NAME"), ("colour=image", "Name each of"), ("label=x", "It has: image")],
)
def test_a_wrong_column_option_is_explained(option, said):
    picture("a.png")
    assert said in run("eval", as_csv({"image": "a.png"}), "--column", option, code=2).err


def test_rows_past_the_limit_are_not_checked(caplog):
    pictures("a.png", "b.png")
    rows = [("a.png", "maybe"), ("b.png", 1), ("lost.png", 0)]
    table = as_csv(*({"image": name, "label": label} for name, label in rows))

    assert labels(table, "sarcasm", limit=1) == [1]
    assert "lost" not in caplog.text


@pytest.mark.slow
@given(
    st.from_regex(r"[a-z]{3,6}_q", fullmatch=True),
    st.sampled_from(["Label", "labels", "hateful", "gold_hate", "Hate speech", "isHateful"]),
    st.sampled_from([(0, 1), ("No", "Yes"), ("non-hateful", "very hateful"), (["0"], ["1"])]),
    st.permutations(range(4)),
    st.sampled_from(["{}.png", "{}"]),
    st.booleans(),
)
def test_names_order_and_format_do_not_change_the_labels(image, label, words, order, name, csv):
    expected, rows = [1, 0, 0, 1, 1], []
    for n, answer in enumerate(expected):
        picture(f"{n}.png")
        cells = [(image, name.format(n)), (label, words[answer]), ("sarcasm", 1), ("by", "x y")]
        rows.append({cells[i][0]: cells[i][1] for i in order} | {"lang": "en"})
    if csv:
        rows = [
            {k: json.dumps(v) if isinstance(v, list) else v for k, v in r.items()} for r in rows
        ]

    assert labels((as_csv if csv else jsonl)(*rows), "hatefulness") == expected
