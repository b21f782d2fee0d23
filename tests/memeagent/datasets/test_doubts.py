"""Tables that could be misread: each gives the right value, or a question before any call."""

import json
import logging
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest

from memeagent.datasets import read_dataset
from memeagent.datasets.posts import posts_in
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tests.memeagent.datasets.test_columns import labels, pictures
from tests.memeagent.datasets.test_datasets import as_csv, jsonl
from tooling.library.rows import read_rows
from tooling.tables import read_table
from tracebuilder.runtime.errors import SetupError

POST = "Look who moved in next door"
CLASSES = {"names": ["hateful", "not_hateful"], "_type": "ClassLabel"}


def records(**columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    pictures(*(f"{n}.png" for n in range(len(rows))))
    return [{"image": f"{n}.png", **row} for n, row in enumerate(rows)]


def table(**columns):
    return as_csv(*records(**columns))


def posts(path, *columns):
    return list(posts_in([str(path)], "", columns))


def detect(*arguments, code=0):
    with fake_models(lambda chat: {"reason": "No.", "verdict": "no", "probability": 5}) as server:
        options = ("--task", "hate", "--base-url", server.base_url)
        return run("detect", *arguments, *options, code=code), server.chats


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    ("column", "task", "cells"),
    [
        ("not_hateful", "hate", [1, 0]),
        ("is_not_hateful", "hate", [True, False]),
        ("nonhateful", "hate", [1, 0]),
        ("No hate speech", "hate", [1, 0]),
        ("non_offensive", "offensiveness", ["yes", "no"]),
        ("inoffensive", "offensiveness", ["yes", "no"]),
        ("not_hateful", "hate", ["not hateful", "hateful"]),
    ],
)
def test_a_negated_column_is_read_the_right_way_round(column, task, cells, given):
    chosen = [("label", column)] if given else []
    assert labels(table(**{column: cells}), task, *chosen) == [0, 1]


@pytest.mark.parametrize("column", ["hate_free", "is_ok", "pred_not_hateful", "hateful_or_not"])
def test_a_chosen_column_of_doubtful_direction_needs_its_labels_named(column):
    path = table(**{column: [1, 0]})
    with pytest.raises(SetupError, match="--column yes=LABEL"):
        labels(path, "hate", ("label", column))
    assert labels(path, "hate", ("label", column), ("yes", "0"), ("no", "1")) == [0, 1]


@pytest.mark.parametrize(
    "names",
    [
        ("predicted_hateful", "gold_label"),
        ("hateful", "gold_label"),
        ("label", "gold_label"),
        ("label", "hateful"),
        ("model_label", "ground_truth"),
        ("hate_score", "class"),
    ],
)
def test_a_prediction_beside_the_truth_is_a_question(names):
    path = table(**dict(zip(names, ([1, 0], [0, 1]), strict=True)))
    with pytest.raises(SetupError, match=rf"'{names[0]}' or '{names[1]}'.*--column label="):
        labels(path, "hate")
    assert labels(path, "hate", ("label", names[1])) == [0, 1]


def test_a_prediction_alone_is_not_the_truth():
    with pytest.raises(SetupError, match="--column label="):
        labels(table(predicted_hateful=[1, 0]), "hate")


@pytest.mark.parametrize(
    "other", [{"predicted_label": [0, 1]}, {"not_hateful": [0, 1]}, {"hate_target": ["a", "b"]}]
)
def test_a_label_needs_no_question_beside_a_column_that_cannot_be_its_rival(other):
    assert labels(table(label=[1, 0], **other), "hate") == [1, 0]


def test_an_unknown_word_is_no_label():
    assert labels(table(hateful=["hateful", "pending", "not_hateful", "spam"]), "hate") == [1, 0]


def test_more_than_two_numbered_classes_need_their_meanings():
    path = table(label=[0, 1, 2, "yes"])
    with pytest.raises(SetupError, match=r"row 4: beside the label 2.*--column yes="):
        labels(path, "hate", limit=1)
    assert labels(path, "hate", ("yes", "0"), ("no", "1"), ("no", "2")) == [1, 0, 0]
    with pytest.raises(SetupError, match="others no"):
        labels(path, "hate", ("yes", "0"))


def test_a_row_of_totals_is_only_left_out():
    rows = [*records(label=[1, 0, 1]), {"image": "Total", "label": 2}]
    assert labels(as_csv(*rows), "hate") == [1, 0, 1]


def test_folders_of_numbered_classes_need_their_meanings_too():
    pictures("set/0/a.png", "set/1/a.png", "set/2/a.png")
    with pytest.raises(SetupError, match="beside the label 2"):
        labels("set", "hate")
    assert labels("set", "hate", ("no", "0"), ("yes", "1"), ("yes", "2")) == [0, 1, 1]


@pytest.mark.parametrize("truth", ["reference", "gold_explanation"])
def test_a_models_explanation_is_not_taken_for_a_reference(truth):
    path = table(explanation=["A guess."], **{truth: ["The joke."]})
    with pytest.raises(SetupError, match="--column reference="):
        read_dataset(path)
    [meme] = read_dataset(path, columns=[("reference", truth)]).memes
    assert meme.references == ("The joke.",)


def described(features, **columns):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pyarrow.Table.from_pylist(records(**columns), metadata=metadata)


@pytest.mark.parametrize(
    ("feature", "cells"),
    [
        (CLASSES, [0, 1, -1]),
        ({"feature": CLASSES, "_type": "List"}, [[0], [1], []]),
        ([CLASSES], [[0], [1], None]),
    ],
)
def test_class_numbers_have_the_names_that_the_file_gives_them(feature, cells):
    data = described({"label": feature}, label=cells)
    pyarrow.parquet.write_table(data, "set.parquet")
    with pyarrow.ipc.new_stream("data-00000-of-00001.arrow", data.schema) as stream:
        stream.write_table(data)

    assert labels("set.parquet", "hate") == labels(".", "hate") == [1, 0]


def test_parquet_may_hold_text_as_bytes_and_times_in_nanoseconds():
    times = pyarrow.array([1_700_000_000_123_456_789], "timestamp[ns]")
    pyarrow.parquet.write_table(pyarrow.table({"text": ["梨".encode()], "at": times}), "a.parquet")

    [row] = read_table("a.parquet", known=["text"])
    assert row.fields == {"text": "梨", "at": "2023-11-14 22:13:20.123456789"}


@pytest.mark.parametrize("save", [jsonl, as_csv])
def test_a_picture_is_found_as_datasets_exports_it(save):
    pictures("a.png")
    assert labels(save({"image": {"bytes": None, "path": "a.png"}, "label": 1}), "hate") == [1]


def test_each_picture_of_a_post_is_judged_and_a_labelled_row_has_only_one():
    pictures("a.png", "b.png")
    path = jsonl({"image": ["a.png", "b.png"], "label": 1})

    assert [Path(post.source).name for post in posts(path)] == ["a.png", "b.png"]
    with pytest.raises(SetupError, match="several pictures"):
        labels(path, "hate")


@pytest.mark.parametrize("column", ["post", "message", "tweet_text"])
def test_a_post_under_a_usual_name_reaches_the_model(column):
    _, [chat] = detect(table(**{column: [POST]}))
    assert POST in chat.text


@pytest.mark.parametrize("more", [{}, {"text": ["top text"]}, {"post": [1234]}])
@pytest.mark.parametrize("column", ["title", "description", "Beitrag"])
def test_prose_that_may_be_the_post_is_a_question(column, more):
    [post] = posts(table(**{column: [POST]}, **more))
    assert f"--column context={column.lower()}" in post.problem


def test_a_post_of_two_words_is_a_question_too():
    [post] = posts(table(comment=["go home"], comments=[12]))
    assert "the words in 'comment' would not" in post.problem


def test_labels_under_the_tasks_name_are_read_or_the_remedy_is_named():
    with fake_models(lambda chat: {"reason": "No.", "verdict": "no", "probability": 5}) as server:
        options = ("--task", "hate", "--base-url", server.base_url)
        scored = run("eval", table(hateful=["N", "Y", "n", "n"]), *options, "--json").json
        refused = run("eval", table(hateful=["ja", "nein"]), *options, code=2)

    assert scored["scores"]["accuracy"] == 0.75
    assert "--column yes=" in refused.err


def test_the_answer_to_that_question_decides_what_the_model_reads():
    path = table(title=[POST], body=["They brought a goat"])

    ran, chats = detect(path, code=2)
    assert not chats and "'title' and 'body'" in ran.err
    _, [chat] = detect(path, "--column", "context=title", "--column", "context=body")
    assert POST in chat.text and "a goat" in chat.text
    ran, [chat] = detect(path, "--column", "context=")
    assert POST not in chat.text and "nothing from 'title' or 'body'" in ran.err


def test_labelled_data_is_asked_the_same_question():
    with pytest.raises(SetupError, match="--column context=caption"):
        labels(table(label=[1], text=["top text"], caption=[POST]), "hate")


def test_times_names_and_nested_data_are_not_prose():
    cells = {"at": ["Wed Oct 10 20:19:24 +0000 2018"], "by": ["Ann Lee"], "tags": [{"a b c": 1}]}
    assert [post.problem for post in posts(table(**cells))] == [None]


def test_prose_that_begins_far_down_is_named(caplog):
    pictures("a.png")
    posts(jsonl(*[{"image": "a.png"}] * 300, {"image": "a.png", "title": POST}))
    assert "row 301: 'title' is not read" in caplog.text


def test_memotions_corrected_caption_is_the_text(caplog):
    path = table(text_ocr=["C0LD is my kettle"], text_corrected=["Cold is my kettle"])
    with caplog.at_level(logging.INFO):
        assert [post.words for post in posts(path)] == ["Cold is my kettle"]
    assert "nothing from 'text_ocr'" in caplog.text


@pytest.mark.parametrize("whole_account", [False, True])
def test_every_picture_in_a_telegram_export_has_its_caption(whole_account):
    pictures("photos/1.jpg", "photos/2.jpg", "files/3.png")
    bold = ["Look ", {"type": "bold", "text": "who"}, " came"]
    said = [
        {"type": "service", "action": "create_channel", "title": "Our best memes", "text": ""},
        {"text": "Good morning to all"},
        {"photo": "photos/1.jpg", "text": bold},
        {"photo": "photos/2.jpg", "text": ""},
        {"file": "voice/1.ogg", "mime_type": "audio/ogg", "text": ""},
        {"file": "files/3.png", "file_name": "cat.png", "thumbnail": "photos/1.jpg", "text": "Hi"},
        {"photo": "(File not included.)", "text": ""},
    ]
    messages = [{"id": n, "type": "message", "from_id": "u1"} | one for n, one in enumerate(said)]
    chat = {"name": "Memes", "type": "public_channel", "id": 7, "messages": messages}
    export = {"about": "Yours.", "chats": {"list": [chat]}} if whole_account else chat

    *found, absent = posts(jsonl(export, name="result.json"))

    assert [(Path(post.source).name, post.context, post.words) for post in found] == [
        ("1.jpg", "Look who came", ""),
        ("2.jpg", "", ""),
        ("3.png", "Hi", ""),
    ]
    assert "File not included" in absent.problem


def test_a_glossary_gives_its_entries():
    Path("terms.csv").write_text("Term;Definition\nrizz;Charm\nmid;Not good, not bad\n")
    entries = [found.entry for found in read_rows(Path("terms.csv"))]

    assert [(e.title, e.text) for e in entries] == [("rizz", "Charm"), ("mid", "Not good, not bad")]


def test_rows_that_nothing_else_names_take_their_titles_from_the_one_column_that_can():
    rows = "rizz;web;Charm of a kind\nmid;web;Not good, not bad\n"
    Path("terms.csv").write_text(f"Slang;Origin;Description\n{rows}")
    Path("rivals.csv").write_text(f"Slang;Origin;Description\n{rows.replace('web', 'film', 1)}")

    assert [found.entry.title for found in read_rows(Path("terms.csv"))] == ["rizz", "mid"]
    [problem] = read_rows(Path("rivals.csv"))
    assert "'slang' or 'origin'. Give --column title=NAME" in str(problem)


def test_a_header_of_unknown_names_gets_the_option_that_reads_it():
    Path("terms.csv").write_text("Wort;Sinn\nrizz;Charme\n")
    [problem] = read_rows(Path("terms.csv"))
    [found] = read_rows(Path("terms.csv"), [("title", "Wort"), ("text", "Sinn")])

    assert "--column ROLE=NAME" in str(problem) and found.entry.title == "rizz"


def test_a_merged_cell_belongs_to_each_of_its_rows():
    book = openpyxl.Workbook()
    rows = [["Cast"], ["text", "character"], ["A dog_x000D_\nof note", "Rex"], ["Barks"], ["A cat"]]
    for row in rows:
        book.active.append(row)
    for area in ("A1:B1", "B3:B4", "A5:A6"):
        book.active.merge_cells(area)
    book.save("cast.xlsx")

    entries = [found.entry for found in read_rows(Path("cast.xlsx"))]
    assert [(entry.text, entry.entity) for entry in entries] == [
        ("A dog\nof note", "Rex"),
        ("Barks", "Rex"),
        ("A cat", None),
    ]
