"""What earlier releases stored must open whole. The samples are never regenerated."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from guides.run.folder import read_history
from memeagent import load_guides
from memeagent.detection.patterns import PatternBase
from memeagent.detection.policies import choose_policy
from memeagent.evaluation import demonstrations
from memeagent.evidence import encoders
from memeagent.evidence.storage import load_ranker
from tests.fakes.commands import run
from tests.fakes.world import LESSON
from tests.memeagent.evidence.test_evidence import PICTURE, HashedPieces
from tests.tooling.library.helpers import noise
from tooling.library import Library
from tracebuilder.runtime.journal import Journal

SAMPLES = Path(__file__).parent / "formats"


@pytest.fixture(params=sorted(path.name for path in SAMPLES.iterdir()))
def stored(request, tmp_path, quick_embedders):
    """A later folder holds only the formats that changed."""
    shutil.copytree(SAMPLES / "1", tmp_path / "stored")
    return shutil.copytree(SAMPLES / request.param, tmp_path / "stored", dirs_exist_ok=True)


def test_guides(stored):
    guides = load_guides(stored / "guides")

    assert guides.shared.sections["Principles"][-1] == LESSON
    assert sorted(guides.tools) == ["crop", "image_search", "text_search"]
    assert guides.about["validation"]["after"] == 12


def test_a_run(stored):
    history = read_history(stored / "run")

    assert history.groups[0].build.trace.claims[0].quote == "stands for guidance"
    assert list(history.origins()["shared.md"]) == [LESSON]
    with closing(Journal(stored / "run" / "journal.sqlite")) as journal:
        assert dict(journal.spending()) == history.usage
    assert LESSON in Path(run("report", stored / "run").out.strip()).read_text("utf-8")


def test_a_library(stored, meme):
    with Library(stored / "library") as library:
        assert [entry.id for entry in library.entries()][:2] == ["dots", "tower"]
        assert library.search_text("圆点")[0].url == "https://dots.example/"
        assert library.search_picture(Image.open(meme))[0].id == "dots"


def test_a_library_with_entities_and_figures(tmp_path, quick_embedders, caplog):
    with Library(shutil.copytree(SAMPLES / "2" / "library", tmp_path / "stored")) as library:
        hits = library.search_picture(Image.blend(noise(1), noise(50), 0.35), similar=True)

    assert [(hit.entity, hit.match) for hit in hits] == [("Rex", "similar")] and not caplog.text


def test_patterns_and_demonstrations(stored):
    base = PatternBase.load(stored / "patterns", choose_policy("offensiveness", None))

    assert [(p.risk, p.made) for p in base.patterns] == [("missed", True), ("imagined", False)]
    assert "Marlowe Quist" in demonstrations.read(stored / "demonstrations")[0].reference


def test_a_ranker(stored, monkeypatch):
    monkeypatch.setattr(encoders, "text_encoder", lambda name: HashedPieces())
    ranker = load_ranker(stored / "ranker")

    scores = ranker.scores(PICTURE, "kvrtz blmnp", ["so kvrtz blmnp", "so dfgst"])
    assert scores == pytest.approx([0.976, 0.031], abs=0.002)
