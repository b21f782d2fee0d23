import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.fakes.http import Reply, serve
from tests.tooling.library.helpers import (
    COLOURS,
    HashedWords,
    Models,
    add,
    counts,
    ids,
    jina,
    jina_options,
    noise,
    write_pictures,
    write_rows,
)
from tooling import hub
from tooling.library import Library, index
from tracebuilder.runtime.errors import SearchError, SetupError


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "library.sqlite")) as db:
        return db.execute(statement).fetchall()


def test_a_picture_finds_its_entry_and_a_stranger_finds_none(library, tmp_path):
    assert not library.has_pictures
    assert library.search_picture(noise(0)) == []
    add(library, write_pictures(tmp_path / "memes", 4))

    assert library.has_pictures
    assert [(h.id, h.region) for h in library.search_picture(noise(2))] == [("p2", "whole picture")]
    assert library.search_picture(noise(99)) == []
    assert len(library.match_picture(noise(99), limit=3)) == 3


def test_removal_reaches_other_readers_and_no_row_is_reused(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 2)
    add(library, folder)
    with Library(library.folder) as reader:
        assert ids(reader.search_picture(noise(1))) == ["p1"]

        assert library.remove(["p1", "unknown", "p1"]) == ["p1"]

        assert (reader.search_picture(noise(1)), reader.search_text("p1")) == ([], [])
        assert (reader.picture("p1"), len(reader)) == (None, 1)
    add(library, folder)
    for table in ("entries", "pictures", "passages", "pictures_vectors", "keywords"):
        assert sql(library.folder, f"SELECT rowid FROM {table} ORDER BY 1") == [(1,), (3,)]


def test_a_missing_foreign_or_newer_library_is_refused_and_left_alone(library, tmp_path):
    with pytest.raises(SetupError, match="library add"):
        Library(tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()

    sql(tmp_path, "CREATE TABLE books (title)")
    with pytest.raises(SetupError, match="another program"):
        Library(tmp_path, create=True)
    with pytest.raises(SetupError, match="is a file"):
        Library(tmp_path / "library.sqlite", create=True)

    (tmp_path / "library.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(SetupError, match="damaged"):
        Library(tmp_path, create=True)

    sql(library.folder, "PRAGMA user_version = 4")
    with pytest.raises(SetupError, match="Upgrade"):
        Library(library.folder)


def test_a_read_only_library_is_searched_but_not_changed(library, tmp_path, monkeypatch):
    folder = write_pictures(tmp_path / "memes", 2)
    add(library, folder)
    # File modes do not bind root, so the file is opened as SQLite would open a protected one.
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda path, *args, **more: connect(f"{path.as_uri()}?mode=ro", *args, uri=True, **more),
    )
    with Library(library.folder) as locked:
        assert ids(locked.search_picture(noise(1))) == ids(locked.search_text("p1")) == ["p1"]
        with pytest.raises(SetupError, match="cannot be written"):
            locked.remove(["p1"])
    assert [path.name for path in library.folder.iterdir()] == ["library.sqlite"]


@pytest.mark.slow
def test_threads_can_search_while_two_writers_add_the_same_source(library, tmp_path):
    add(library, write_pictures(tmp_path / "first", 1))
    more = write_pictures(tmp_path / "more", 70)
    with Library(library.folder) as other, ThreadPoolExecutor(6) as pool:
        adds = [pool.submit(add, one, more) for one in (library, other)]
        found = list(pool.map(lambda _: ids(library.search_text("p0")), range(40)))

    assert found == [["p0"]] * 40
    assert sum(done.result().added for done in adds) == 69
    assert sql(library.folder, "SELECT count(*) FROM pictures_vectors") == [(70,)]


def test_another_embedder_is_refused_until_the_library_is_re_embedded(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 3)
    add(library, folder)
    with Library(library.folder, embedder="open_clip") as other:
        for attempt in (lambda: other.search_picture(noise(1)), lambda: add(other, folder)):
            with pytest.raises(SetupError, match=r"embedded with dinov2.*library reembed"):
                attempt()
        assert ids(other.search_text("p1")) == ["p1"]

        other.reembed("open_clip")

        assert ids(other.search_picture(noise(1))) == ["p1"]
    assert library.embedder.startswith("open_clip:")
    assert ids(library.search_picture(noise(2))) == ["p2"]
    assert sql(library.folder, "SELECT count(*) FROM pictures_vectors") == [(3,)]


def test_a_model_that_changed_under_its_name_is_noticed(library, models, tmp_path):
    add(library, write_pictures(tmp_path / "memes", 2))
    models.dinov2.side = 5
    with pytest.raises(SetupError, match="reembed"):
        library.search_picture(noise(1))

    library.reembed()

    assert ids(library.search_picture(noise(1))) == ["p1"]


def test_text_vectors_of_another_encoder_are_unused_until_replaced(library, models, caplog):
    add(library, write_rows(Path("t.jsonl"), {"title": "frog"}))
    models.sentences = HashedWords("newer")
    assert library.search_text("toad") == []
    assert "keywords alone" in caplog.text

    library.reembed()

    assert ids(library.search_text("toad")) == ["frog"]


@pytest.mark.slow
@pytest.mark.parametrize("fill", [add, Library.reembed])
def test_without_torch_keywords_work_and_vectors_come_later(tmp_path, monkeypatch, caplog, fill):
    monkeypatch.setattr(hub, "installed", lambda *modules: False)
    folder = write_pictures(tmp_path / "memes", 2)
    (folder / "p1.txt").write_text("frog", encoding="utf-8")
    with Library(tmp_path / "library", create=True) as library:
        report = add(library, folder)
        assert (counts(report), report.problems) == ((2, 0, 0), [])
        assert ids(library.search_text("frogs")) == ["p1"]
        (notice,) = caplog.messages
        assert ".[local]" in notice
        assert not library.has_pictures
        with pytest.raises(SetupError, match=r"\.\[local\]"):
            library.search_picture(noise(1))

    Models().install(monkeypatch.setattr)
    with Library(tmp_path / "library") as library:
        fill(library)
        assert ids(library.search_picture(noise(1))) == ids(library.search_text("toad")) == ["p1"]


def test_words_find_pictures_by_their_text(library, tmp_path):
    write_pictures(tmp_path, 1)
    rows = [{"title": f"Frog {number}"} for number in range(200)]
    rows.append({"title": "Dat Boi", "text": "A green frog on a unicycle", "image": "p0.png"})
    add(library, write_rows(tmp_path / "t.jsonl", *rows))
    assert ids(library.search_pictures_by_words("frog")) == ["dat-boi"]


def test_with_jina_words_find_pictures_by_their_looks(models, tmp_path):
    for number, colour in enumerate(COLOURS.values()):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"p{number}.png")
    with serve(jina) as server:
        with Library("library", create=True, embedder="jina", **jina_options(server)) as library:
            add(library, tmp_path)
            assert ids(library.search_pictures_by_words("green", limit=1)) == ["p1"]
        sent = len(server.requests)

        noise(0).save(tmp_path / "new.png")
        with Library("library", **jina_options(server)) as library:
            assert add(library, tmp_path, offline=True).added == 1
        with Library("library", **jina_options(server) | {"upload_images": False}) as library:
            assert add(library, tmp_path).added == 0
            assert not library.has_pictures
            with pytest.raises(SetupError, match="--upload-images"):
                library.search_picture(noise(0))
        assert len(server.requests) == sent


def test_an_embedder_that_fails_costs_neither_entries_nor_old_vectors(library, tmp_path):
    folder = write_pictures(tmp_path / "memes", 2)
    add(library, folder)
    with serve(lambda request: Reply({"detail": "No balance"}, 403)) as server:
        with Library(library.folder, **jina_options(server)) as other, pytest.raises(SearchError):
            other.reembed("jina")
        with Library("new", create=True, embedder="jina", **jina_options(server)) as new:
            report = add(new, folder)
    assert ids(library.search_picture(noise(1))) == ["p1"]
    assert report.added == 2
    assert ["balance" in problem for problem in report.problems] == [True]


KILLED = """
import os, sys, psutil
from tests.tooling.library.helpers import Models, add
from tooling.library import Library, store

def kill_at(owner, name, call):
    real, calls = getattr(owner, name), []
    def deadly(*args):
        calls.append(1)
        if len(calls) == call:
            psutil.Process().kill()
        return real(*args)
    setattr(owner, name, deadly)

models = Models().install()
library = Library(sys.argv[1], create=True)
"""


def run_until_killed(library, steps):
    command = [sys.executable, "-c", KILLED + steps, str(library.folder)]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run(command, env=env, capture_output=True, check=False)
    assert done.returncode != 0
    assert done.stderr == b""


@pytest.mark.slow
def test_an_add_killed_in_mid_write_is_finished_by_the_next(library, models, tmp_path):
    folder = write_pictures(tmp_path / "memes", 80)
    run_until_killed(
        library,
        # A tiny cache sends the unfinished transaction to the file itself.
        "with library.database.reading() as db: db.execute('PRAGMA cache_size = 1')\n"
        "kill_at(store, 'put', 78); add(library, 'memes')",
    )
    assert (library.folder / "library.sqlite-journal").exists()
    assert len(library) == 64

    assert counts(add(library, folder)) == (16, 0, 64)
    assert models.dinov2.embedded == 16
    assert sql(library.folder, "PRAGMA integrity_check") == [("ok",)]
    assert ids(library.search_picture(noise(9))) == ["p9"]


@pytest.mark.slow
def test_a_killed_reembed_leaves_the_old_vectors_and_is_resumed(library, models, tmp_path):
    add(library, write_pictures(tmp_path / "memes", 20))
    run_until_killed(
        library, "kill_at(models.open_clip, 'embed_pictures', 2); library.reembed('open_clip')"
    )
    assert library.embedder == models.dinov2.name
    assert ids(library.search_picture(noise(3))) == ["p3"]

    library.reembed("open_clip")

    assert (library.embedder, models.open_clip.embedded) == (models.open_clip.name, 4)
    assert ids(library.search_picture(noise(3))) == ["p3"]


@pytest.mark.skipif(sys.platform == "darwin", reason="FAISS may not share a process with torch")
def test_the_stand_in_for_faiss_on_macos_agrees_with_it():
    import faiss

    vectors = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32)
    found = []
    for one in (faiss.IndexFlatIP(16), index.NumpyIndex(16)):
        one.add(vectors[:20])
        one.add(vectors[20:])
        found.append(one.search(vectors[:3], 5))
    assert np.allclose(found[0][0], found[1][0], atol=1e-4)
    assert np.array_equal(found[0][1], found[1][1])
