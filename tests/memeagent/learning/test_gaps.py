"""What a build that fails still gives: its verified part, and what the library lacks."""

import csv
from pathlib import Path

import pytest

from memeagent.report import write_report
from tests.fakes.commands import run
from tests.fakes.http import Reply
from tests.fakes.models import calls
from tests.fakes.world import RIGHT, World, fenced
from tests.memeagent.report.test_report import words_in

SOUND, UNSOUND = "Lighthouses mean guidance.", "Marlowe Quist built the lighthouse."


@pytest.fixture
def thin(world):
    """The search knows about lighthouses, and nothing of the person."""
    needs = {
        "entities": ["Marlowe Quist", "the lighthouse"],
        "story": ["=his famous motto"],
        "regions": [],
    }
    cited = {"kind": "outside", "observation": 1, "quote": "stands for guidance"}
    world.needs = lambda chat: needs
    world.draft = lambda chat: {
        "answer": RIGHT,
        "claims": [cited | {"text": t} for t in (SOUND, UNSOUND)],
    }
    world.checks = lambda chat: {"checks": [{"claim": n, "supported": n == 1} for n in (1, 2)]}
    return world


@pytest.mark.slow
def test_the_curator_learns_from_the_verified_part_and_nothing_else(thin):
    assert thin.adapt("--json").json["traces_built"] == 0

    told = thin.told()
    assert fenced("The evidence", told) == "stands for guidance"
    assert UNSOUND not in told and "crop" not in fenced("Partly built trace[^:]*", told)


@pytest.mark.slow
def test_the_papers_preset_learns_nothing_from_a_failed_build(thin):
    thin.adapt("--preset", "paper")

    assert thin.chats("Proposal") and all(SOUND not in c.text for c in thin.chats("Proposal"))


@pytest.mark.slow
def test_gaps_name_only_what_no_tool_could_meet(thin):
    gaps = thin.adapt("--json").json["gaps"]

    assert gaps == [
        {"id": id, "needs": ["Marlowe Quist", "=his famous motto"]} for id in ("hard1", "hard2")
    ]
    assert "hard1 Marlowe Quist; =his famous motto" in words_in(
        write_report(thin.folder / "learned")
    )
    assert b"Quist" not in b"".join(thin.files().values())


def test_a_recovered_or_interrupted_build_is_no_gap(world):
    world.draft = lambda c: "?" if "hard1" in c.text else World.draft(world, c)
    summary = world.adapt("--json").json

    assert (summary["traces_built"], summary["gaps"], summary["gaps_file"]) == (1, [], None)


@pytest.mark.slow
def test_with_nothing_found_every_need_is_a_gap(thin):
    thin.plan = lambda chat: calls(("text_search", {}))

    assert len(thin.adapt("--json").json["gaps"][0]["needs"]) == 3


@pytest.mark.slow
def test_the_rows_can_be_filled_in_and_added_and_are_never_overwritten(thin, quick_embedders):
    path = Path(thin.adapt("--json").json["gaps_file"])
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [(row["need"], row["memes"]) for row in rows] == [
        ("Marlowe Quist", "hard1 | hard2"),
        ("'=his famous motto", "hard1 | hard2"),
    ]

    rows[0] |= {"title": "Marlowe Quist", "text": "A keeper of lighthouses."}
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    filled = path.read_bytes()

    assert "gaps-2.csv" in thin.adapt().out and path.read_bytes() == filled
    assert run("library", "add", path, "--library", "more", "--json").json["added"] == 1


@pytest.mark.slow
def test_a_fresh_runs_rows_join_the_earlier_ones_and_can_be_corrected(thin, quick_embedders):
    def fill_in(path, **cells):
        row = next(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([row, (row | {"title": "Rex"} | cells).values()])
        run("library", "add", path, "--library", "more")

    path = Path(thin.adapt("--json").json["gaps_file"])
    fill_in(path, text="Rex bakes.", image=str(thin.folder / "hard1.png"))
    assert thin.adapt("--fresh", "--json").json["gaps_file"] == str(path)
    fill_in(path, text="Rex sinks.")
    fill_in(path, text="Rex sings.")

    entries = run("library", "list", "--library", "more", "--json").lines
    held = [(entry["text"], entry["has_picture"]) for entry in entries]
    assert held == [("Rex bakes.", True), ("Rex sings.", False)]


@pytest.mark.slow
def test_a_run_that_a_model_ends_still_writes_its_gaps(thin):
    thin.lesson = lambda chat: Reply({"error": {"message": "Incorrect API key."}}, 401)
    thin.adapt(code=1)

    assert "Marlowe Quist" in (thin.folder / "learned.run" / "gaps.csv").read_text("utf-8-sig")
