"""Results and follow-ups know a picture by its content."""

import csv
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import memeagent
from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.models import fake_models
from tests.fakes.world import draw

RELEASED = Path(__file__).parents[2] / "formats" / "62681c6" / "results"
each_format = pytest.mark.parametrize("out", ["verdicts.jsonl", "verdicts.csv"])


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    reply = {"explanation": "Dots.", "reason": "It is kind.", "label": "no", "probability": 5}
    with fake_models(lambda chat: reply) as server:
        yield server


def detect(server, source, out, **more):
    """Return how many pictures were judged."""
    command = ("detect", source, "--task", "humour", "--base-url", server.base_url)
    return len(run(*command, "--out", out, "--json", **more).lines)


def rows(out):
    lines = Path(out).read_text("utf-8-sig").splitlines()
    return list(csv.DictReader(lines) if out.endswith(".csv") else map(json.loads, lines))


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@each_format
def test_a_replaced_picture_is_judged_even_with_the_same_size_and_date(server, out):
    Path("inbox").mkdir()
    first = sha256(path := draw(Path("inbox/image.bmp"), 1))
    detect(server, "inbox", out)
    before = path.stat()
    os.utime(draw(path, 2), ns=(before.st_atime_ns, before.st_mtime_ns))

    assert [detect(server, "inbox", out) for _ in range(2)] == [1, 0]
    assert [row["sha256"] for row in rows(out)] == [first, sha256(path)]


@each_format
def test_each_piped_picture_is_judged_once(server, out):
    piped = [draw(Path("a.png"), seed).read_bytes() for seed in (1, 2, 1)]

    assert [detect(server, "-", out, input=data) for data in piped] == [1, 1, 0]


def test_an_address_is_judged_again_only_when_its_picture_changes(server):
    one, two = (Reply(draw(Path("a.png"), seed).read_bytes()) for seed in (1, 2))
    replies = iter([one, one, two, Reply("", 404)])
    with serve(lambda request: next(replies)) as host:
        judged = [detect(server, f"{host.url}/latest.png", "v.jsonl") for _ in range(4)]

    assert judged == [1, 0, 1, 0]


def test_resuming_reads_no_unchanged_file_and_judges_no_copied_one(server, meme, monkeypatch):
    detect(server, meme, "v.jsonl")
    meme.write_bytes(meme.read_bytes())
    assert detect(server, meme, "v.jsonl") == 0

    monkeypatch.setattr("memeagent.batch.running.read_bytes", None)
    assert detect(server, meme, "v.jsonl") == 0


@each_format
def test_a_released_file_resumes_and_then_notices_a_replaced_picture(server, out):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    judged = [detect(server, draw(Path("hard1.png"), seed), out) for seed in (1, 2, 2, 1)]

    assert judged == [0, 1, 0, 0] and len(rows(out)) == 3


def test_a_failed_picture_and_an_explanation_have_their_checksums(server, meme):
    Path("broken.png").write_text("No picture.")
    run("explain", meme, "broken.png", "--base-url", server.base_url, "--out", "e.csv", code=1)

    assert [row["sha256"] for row in rows("e.csv")] == [sha256(meme), sha256("broken.png")]


def test_a_follow_up_takes_its_own_picture_in_any_form_and_no_other(server, meme):
    def ask(picture, after):
        return memeagent.explain(picture, question="Why?", after=after, base_url=server.base_url)

    first = memeagent.explain(meme, base_url=server.base_url)
    second = ask(Image.open(meme), ask(meme.read_bytes(), first))
    calls = len(server.chats)
    draw(meme, "another")

    for picture, after in [(meme, first), (meme, second), (Image.open(meme), first)]:
        with pytest.raises(memeagent.SetupError, match="another picture"):
            ask(picture, after)
    assert len(server.chats) == calls
    assert ask(meme, first.model_copy(update={"pixels": ""})).earlier


def test_rows_that_end_in_carriage_returns_are_kept(server):
    Path("inbox").mkdir()
    for name, colour in {"a": "red", "b": "blue"}.items():
        Image.new("RGB", (64, 64), colour).save(f"inbox/{name}.png")
    detect(server, "inbox", "verdicts.jsonl")
    out = Path("verdicts.jsonl")
    out.write_bytes(out.read_bytes().replace(b"\n", b"\r"))

    assert detect(server, "inbox", "verdicts.jsonl") == 0
    assert len(rows("verdicts.jsonl")) == 2
