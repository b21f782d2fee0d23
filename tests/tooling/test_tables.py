import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooling.tables import read_table, read_text
from tracebuilder.runtime.errors import SetupError

KNOWN = ("id", "image_path", "text")
RECORDS = [{"id": "1", "text": "梨谱"}, {"id": "2", "text": "b"}]
UNICODE = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
]
cells = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cf"]) | st.sampled_from('",;|\t\n'))


def saved(content, name="notes.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def rows(content, name="notes.csv"):
    return list(read_table(saved(content, name), known=KNOWN))


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_unicode_form_and_line_end_gives_the_same_text(encoding, end):
    assert read_text(saved(f"一个梨{end}বাংলা 🐸{end}".encode(encoding))) == "一个梨\nবাংলা 🐸\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,text\n1,It’s a “naïve” café joke – the coffee costs 5 € and is cold\n", "cp1252"),
        ("id,text\n1,Müller pays £5 for it\n2,The dog says that it is fine\n", "cp1252"),
        ("id;text\n1;Der Hund möchte nicht über die Straße gehen\n", "cp1252"),
        ("id,text\n1,今天不想上班，只想在家睡觉 🐸\n", "gb18030"),
        ("id\n梨谱", "gbk"),
        ("这个表情包用来表达对某件事情感到非常惊讶", "gbk"),
        ("この猫は月曜日がとても嫌いだと言っています", "cp932"),
        ("이 고양이는 월요일을 정말 싫어한다고 말합니다", "cp949"),
        ("Этот кот очень не любит работать утром", "cp1251"),
        ("Ten kot mówi, że już nie może dłużej być w pracy, więc śpi", "cp1250"),
    ],
)
def test_a_legacy_encoding_is_read_with_a_warning(text, encoding, caplog):
    assert read_text(saved(text.encode(encoding))) == text
    assert "not UTF-8" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("梨谱\n".encode() + b"\xff", "not UTF-8"),
        (b"{\\rtf1 id,text}", "rich text"),
        ("id".encode("utf-16")[:-1], "cut off"),
        (b"PK\x03\x04", "zip"),
        (bytes(range(1, 100)), "not a text file"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(content, cause):
    with pytest.raises(SetupError, match=rf"notes\.csv.*{cause}.*Save it as UTF-8"):
        read_text(saved(content))


def test_a_missing_or_huge_file_is_refused(monkeypatch):
    monkeypatch.setattr("tracebuilder.runtime.files.MAX_BYTES", 3)
    with pytest.raises(SetupError, match="over the limit"):
        read_text(saved("four"))
    with pytest.raises(SetupError, match=r"absent\.csv"):
        read_table(Path("absent.csv"), known=KNOWN)


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n1,梨谱\n2,b",
        "sep=:\nid:text\n1:梨谱\n2:b\n",
        'My memes, "2024\nText\n\n;;\n ID ; TEXT ;\n1;梨谱;\n;;\n2;b;\n',
        ',id,text\n0,1,梨谱\n\ufeff,id,text\n1, "2" , "b" \n\x1a',
        "```csv\nid|text\n1|梨谱\n2|b\n```\n",
        '// notes\n{"ID": "1", "Text": "梨谱"},\n\n{"id": "2", "text": "b"}',
        json.dumps(RECORDS, indent=2),
        json.dumps({"id": "my-set", "data": RECORDS}),
        json.dumps({"first": RECORDS[0], "text": RECORDS[1]}),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
)
@pytest.mark.parametrize("name", ["notes.csv", "notes.json"])
def test_untidy_files_give_the_clean_records_whatever_their_suffix(content, name):
    assert [row.fields for row in rows(content, name)] == RECORDS


def test_column_names_become_snake_case():
    [row] = rows("Image Path,altText,SOURCE-URL\na,b,c")
    assert list(row.fields) == ["image_path", "alt_text", "source_url"]


def test_rows_are_numbered_as_a_spreadsheet_shows_them():
    found = rows('Title\nid,text\n1,"two\nlines"\n\n2,b\n')
    assert [row.where for row in found] == ["notes.csv, row 3", "notes.csv, row 5"]


def test_an_object_of_records_keeps_every_key_even_a_repeated_one():
    found = rows('{"a": {"text": "x"}, "a": {"text": "y"}}')
    assert [(row.key, row.fields["text"]) for row in found] == [("a", "x"), ("a", "y")]


def test_a_single_line_of_json_is_one_record():
    assert [row.fields for row in rows('{"id": 1, "more": {"a": 2}}')] == [
        {"id": 1, "more": {"a": 2}}
    ]


def test_typed_quotes_and_very_long_cells_are_kept():
    found = rows(f'id\ttext\n1\t"Fine," he says\n2\t{"a" * 200_000}')
    assert [row.fields["text"] for row in found] == ['"Fine," he says', "a" * 200_000]


@pytest.mark.parametrize(("bad", "cause"), [(b'2,"open', "quote"), (b"2,a,b", "3 cells")])
def test_one_bad_csv_row_costs_only_itself(bad, cause):
    first, second, third = rows("id,text\n1,梨谱\n".encode() + bad + b'\n3,"c, d"\n')

    assert (second.where, second.fields) == ("notes.csv, row 3", {}) and cause in second.problem
    assert (first.fields["text"], third.fields["text"]) == ("梨谱", "c, d")


@pytest.mark.parametrize(
    "bad",
    [
        '{"id": "cut',
        '{"id": ',
        "words",
        "12 monkeys",
        '{"id": 1, "ID": 2}',
        '{"id": "\\ud83d"}',
        '{"a":' * 5000,
    ],
    ids=lambda bad: bad[:20],
)
@pytest.mark.parametrize("at", [0, 1, 2])
def test_one_bad_json_line_costs_only_itself(bad, at):
    lines = [json.dumps(record) for record in RECORDS]
    lines.insert(at, bad)
    found = rows("\n".join(lines), "notes.jsonl")

    assert [row.fields for row in found if not row.problem] == RECORDS
    assert [row.where for row in found if row.problem] == [f"notes.jsonl, row {at + 1}"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "is empty"),
        ("1,a\n2,b", "no header row.*image_path"),
        ('[\n{"id": 1},\n{"id" 2}\n]', "line 3: is not valid JSON"),
        ('{"train": [{"id": 1}], "test": [{"id": 2}]}', "several tables"),
    ],
)
def test_a_file_that_is_unreadable_as_a_whole_names_the_cause(content, cause):
    with pytest.raises(SetupError, match=cause):
        rows(content)


@pytest.mark.slow
@given(
    st.lists(cells, min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(UNICODE),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_saves_is_read_back(texts, separator, encoding, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(
        [("id", "text"), *enumerate(texts)]
    )

    found = rows(file.getvalue().encode(encoding))

    assert [row.fields["text"] for row in found] == [text.strip() for text in texts]


@given(
    st.binary() | st.text('{}[]",:;\n\t\\ idtex01').map(str.encode),
    st.sampled_from([b"", b"id,text\n", b'{"id": 1}\n']),
)
def test_any_bytes_give_rows_or_a_message_that_names_the_file(noise, start):
    try:
        messages = [row.where for row in rows(start + noise)]
    except SetupError as error:
        messages = [str(error)]
    assert all("notes.csv" in message for message in messages)


@pytest.mark.parametrize(
    "document",
    [
        '{"title":{"0":"Kettle","1":"Toast"},"text":{"0":"It is cold.","1":"It is burnt."}}',
        '{"title":["Kettle","Toast"],"text":["It is cold.","It is burnt."]}',
        '{"columns":["title","text"],"index":[0,1],'
        '"data":[["Kettle","It is cold."],["Toast","It is burnt."]]}',
    ],
)
def test_a_table_stored_by_columns_gives_its_rows(tmp_path, document):
    (tmp_path / "notes.json").write_text(document)
    rows = read_table(tmp_path / "notes.json", known=["title", "text"])

    assert [row.fields for row in rows] == [
        {"title": "Kettle", "text": "It is cold."},
        {"title": "Toast", "text": "It is burnt."},
    ]


@pytest.mark.parametrize("last", ["It is burnt.", 'It measures 12"'])
def test_a_stray_quote_in_a_tsv_swallows_no_row(tmp_path, last):
    (tmp_path / "notes.tsv").write_text(f'title\ttext\nKettle\t"It is cold\nToast\t{last}\n')
    kettle, toast = read_table(tmp_path / "notes.tsv", known=["title", "text"])

    assert "quote" in kettle.problem and toast.fields["text"] == last
