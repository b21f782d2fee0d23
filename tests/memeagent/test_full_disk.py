"""A limit on the size of files stands in for a disk that fills. Writes fail the same way."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tests.fakes.world import draw

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="no limits")]

CRAMPED = """
import resource, sys
sys.dont_write_bytecode = True
room = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
from tests.tooling.library.helpers import Models
Models().install()
from memeagent.cli import main
main()
"""


@pytest.fixture
def fills(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    def fills(room, *arguments):
        command = [sys.executable, "-c", CRAMPED, str(room), *map(str, arguments)]
        ran = subprocess.run(command, capture_output=True, text=True)
        assert ran.returncode == 1 and "Traceback" not in ran.stderr, ran.stderr
        assert "The disk is full" in ran.stderr
        return ran.stderr

    return fills


def test_a_results_file_that_ends_in_a_cut_line_is_resumed(fills):
    names = [str(draw(Path(f"{number}.png"), number)) for number in range(2)]
    with fake_models(lambda chat: {"explanation": " ".join(map(str, range(450)))}) as server:
        command = ("explain", *names, "--base-url", server.base_url, "--out", "out.jsonl")
        assert "out.jsonl" in fills(3000, *command)
        run(*command)

    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["image"] for line in lines] == names
    assert len(server.chats) == 3


@pytest.mark.parametrize("room", [10_000, 300_000])
def test_a_run_resumes_to_the_same_guides(fills, world, room):
    assert "learned" in fills(room, *world.command())
    world.adapt()
    world.adapt(out="unhindered")

    assert world.files() == world.files("unhindered")


def test_a_library_takes_the_rest_later(fills, quick_embedders):
    rows = (json.dumps({"title": f"Note {n}", "text": f"Word{n} " * 99}) for n in range(300))
    Path("notes.jsonl").write_text("\n".join(rows))

    assert "library.sqlite" in fills(400_000, "library", "add", "notes.jsonl")
    report = run("library", "add", "notes.jsonl", "--json").json
    assert report["skipped"] and report["added"] + report["skipped"] == 300
