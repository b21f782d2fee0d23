"""The benchmark of an unwritten standard, against the scripted server. It shows no gain."""

import json

import pytest

from benchmarks import house_standard
from tests.fakes.world import LESSON


@pytest.mark.slow
def test_adapt_learns_and_is_tested_on_the_new_labels(world, tmp_path, monkeypatch, capfd):
    folder = tmp_path / "data" / "multioff"
    folder.mkdir(parents=True)
    for number, split in enumerate(("adapt", "validation", "test"), 2):
        rows = world.write(split, [f"hard{number}0", f"easy{number}1"]).read_text().splitlines()
        labelled = (
            row | {"image": str(world.folder / row["image"]), "label": "offensive"}
            for row in map(json.loads, rows)
        )
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, labelled)))
    (removed := tmp_path / "removed.txt").write_text("easy21\neasy31\neasy41\n")
    monkeypatch.setattr(house_standard, "REMOVED", removed)
    monkeypatch.setenv("MEMEAGENT_TEST_DATA", str(folder.parent))

    def rollout(chat):
        keeps = LESSON in chat.system and world.meme(chat).startswith("hard")
        return {"reason": "It mocks someone.", "verdict": "no" if keeps else "yes"}

    world.rollout = rollout
    given = ["--base-url", world.server.base_url, "--out", str(tmp_path / "guides")]

    assert house_standard.main(given) == 0

    assert "7.50 → 15.00 of 15, a gain of +7.50" in capfd.readouterr().out
    assert house_standard.POLICY in world.told()
