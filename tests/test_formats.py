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
from memeagent.serve.review.opening import open_review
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

    assert [(hit.entity, hit.match) for hit in hits] == [("Rex", "similar")]
    assert [one.message.partition(",")[0] for one in caplog.records] == ["For faster searches"]


@pytest.fixture
def results(world):
    """The results files of a release, in the folder that has their pictures."""
    shutil.copytree(SAMPLES / "62681c6" / "results", world.folder, dirs_exist_ok=True)
    return world


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["explain", "hard1.png"], "explained"),
        (["detect", "hard1.png", "hard8.png", "--task", "humour"], "verdicts"),
    ],
)
def test_a_results_file_resumes_with_no_call(results, command, name, suffix):
    before = Path(name + suffix).read_bytes()
    run(*command, "--base-url", results.server.base_url, "--out", name + suffix)

    assert Path(name + suffix).read_bytes() == before and not results.server.chats


def test_review_decisions_and_scores(results):
    with open_review(Path("verdicts.csv")) as review:
        decided = [item.decision for item in review.items.values()]

    assert [one and (one.label, one.note) for one in decided] == [(1, "A coded jab."), None]
    assert "hard9" in Path(run("report", "scores.jsonl").out.strip()).read_text("utf-8")


def test_decisions_that_know_their_picture(tmp_path):
    folder = shutil.copytree(SAMPLES / "2" / "review", tmp_path / "review")

    with open_review(folder / "verdicts.jsonl") as review:
        decided = [item.decision for item in review.items.values()]

    assert [one and (one.label, one.note) for one in decided] == [(1, "A coded jab."), None]


def test_patterns_and_demonstrations(stored):
    base = PatternBase.load(stored / "patterns", choose_policy("offensiveness", None))

    assert [(p.risk, p.made) for p in base.patterns] == [("missed", True), ("imagined", False)]
    assert "Marlowe Quist" in demonstrations.read(stored / "demonstrations")[0].reference


def test_a_ranker(stored, monkeypatch):
    monkeypatch.setattr(encoders, "text_encoder", lambda name: HashedPieces())
    ranker = load_ranker(stored / "ranker")

    scores = ranker.scores(PICTURE, "kvrtz blmnp", ["so kvrtz blmnp", "so dfgst"])
    assert scores == pytest.approx([0.976, 0.031], abs=0.002)
