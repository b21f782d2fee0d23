"""What `adapt --dry-run` prints."""

import json

from tests.fakes.commands import run
from tests.fakes.world import draw


def test_learning_from_labels_counts_no_call_to_a_judge(tmp_path):
    rows = [{"image": str(draw(tmp_path / f"{n}.png", n)), "label": n % 2} for n in range(8)]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    policy = ("--policy", "No jokes about boats.")

    ran = run("adapt", data, "--out", "g", *policy, "--judge-model", "big", "--dry-run", "--json")

    for case in ("likely", "worst"):
        assert "judge" not in ran.json[case] and ran.json[case]["agent"]["calls"]
