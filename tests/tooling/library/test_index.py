"""The index as a library grows, with its thresholds made small."""

import shutil
import sys

import numpy as np
import pytest

from tests.fakes.commands import run
from tests.tooling.library.helpers import add, ids, write_rows
from tooling.library import Library, clusters, index, spaces, text_search

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="no FAISS beside torch there")


@pytest.fixture(autouse=True)
def small(monkeypatch, models):
    monkeypatch.setattr(index, "CLUSTERED_FROM", 300)
    monkeypatch.setattr(index, "MOST_UNCLUSTERED", 50)


def grow(library, numbers, word="note"):
    rows = ({"id": f"n{n}", "title": f"{word}{n}", "text": f"topic{n % 9} x{n}"} for n in numbers)
    add(library, write_rows(library.folder.parent / f"{word}{numbers[0]}.jsonl", *rows))


def manifest(library):
    with library.database.reading() as db:
        found = clusters.load(library.database, spaces.find_space(db, "passages"))
    return found and found.manifest


@pytest.fixture
def nearest(library, models):
    """A search by vectors alone, which gives passage rows. One index serves the whole test."""
    passages = index.Index(library.database, "passages")

    def search(words, k=1):
        with library.database.reading() as db:
            space = spaces.find_space(db, "passages")
        (near,) = passages.nearest(space, models.sentences.embed([words]), k)
        return [row for row, _ in near]

    return search


@pytest.mark.slow
def test_the_index_changes_kind_as_the_library_grows_and_shrinks(library, nearest):
    grow(library, range(200))
    assert [path.name for path in library.folder.iterdir()] == ["library.sqlite"]

    grow(library, range(200, 320))
    first = manifest(library)
    assert (first.trained_on, first.last) == (320, 320)

    grow(library, range(320, 330))
    assert manifest(library) == first
    assert nearest("note325 topic1 x325") == [326]

    grow(library, range(330, 400))
    assert (manifest(library).trained_on, manifest(library).last) == (320, 400)
    assert nearest("note325 topic1 x325", 3).count(326) == 1

    grow(library, range(400, 1000))
    assert manifest(library).trained_on == 1000
    assert len(list(library.folder.glob("*.faiss"))) == 1

    library.remove(f"n{n}" for n in range(500))
    assert manifest(library).trained_on == 500
    library.remove(f"n{n}" for n in range(500, 900))
    assert not list(library.folder.glob("index-*"))
    assert nearest("note950 topic5 x950") == [951]


def test_a_search_reads_only_the_vectors_that_are_new(library, nearest, monkeypatch):
    grow(library, range(100))
    nearest("note1")
    grow(library, range(100, 110))
    read, real = [], spaces.vectors_after
    monkeypatch.setattr(spaces, "vectors_after", lambda *a: read.append(a[-1]) or real(*a))

    assert nearest("note105 topic6 x105") == [106]
    assert read == [100]


def test_removed_entries_leave_no_gap_in_the_results(library, nearest):
    grow(library, range(600))
    before = manifest(library)
    gone = nearest("topic3", 60)
    library.remove(f"n{row - 1}" for row in gone)

    found = nearest("topic3", 5)
    assert manifest(library) == before
    assert len(found) == 5
    assert not set(found) & set(gone)


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["missing", "cut", "noise", "manifest", "later", "foreign"])
def test_a_bad_index_costs_speed_and_is_restored(library, nearest, tmp_path, caplog, harm):
    grow(library, range(320))
    (file,), about = library.folder.glob("*.faiss"), library.folder / "index-passages.json"
    if harm == "foreign":
        with Library(tmp_path / "other", create=True) as other:
            grow(other, range(320), "else")
        for path in other.folder.glob("index-*"):
            shutil.copy(path, library.folder)
    else:
        {
            "missing": file.unlink,
            "cut": lambda: file.write_bytes(file.read_bytes()[:999]),
            "noise": lambda: file.write_bytes(b"x" * file.stat().st_size),
            "manifest": lambda: about.write_text("{"),
            "later": lambda: about.write_text(about.read_text().replace('t":1', 't":2', 1)),
        }[harm]()

    assert nearest("note7 topic7 x7") == [8]
    assert "memeagent library index" in caplog.text
    run("library", "index", "--library", library.folder)
    assert manifest(library).last == 320


@pytest.mark.slow
def test_vectors_without_clusters_are_searched_more_widely(library, models):
    def scattered(texts):
        vectors = np.random.default_rng(models.sentences.embedded).normal(size=(len(texts), 48))
        models.sentences.embedded += 1
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    models.sentences.embed = scattered
    grow(library, range(4000))
    with library.database.reading() as db:
        space = spaces.find_space(db, "passages")
        items, stored = spaces.vectors_in_rows(db, space, list(range(1, 4001)))
    queries = scattered(range(100))
    truth = np.array(items)[np.argsort(-queries @ stored.T)[:, :5]]
    found = index.Index(library.database, "passages").nearest(space, queries, 5)

    kept = [row in right for near, right in zip(found, truth, strict=True) for row, _ in near]
    assert np.mean(kept) >= 0.95
    assert manifest(library).probes > 16


def test_common_words_do_not_hide_a_rare_one(library, keywords_only, monkeypatch):
    grow(library, range(90))
    monkeypatch.setattr(text_search, "MOST_SCORED", 5)

    assert ids(library.search_text("topic2 x47"))[0] == "n47"
    assert len(library.search_text("topic2")) == 5
